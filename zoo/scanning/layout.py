"""The names of the files in a scan's directory."""

from pathlib import Path

from datamodules.cache import digest

EVENTS, WINDOWS, COVERAGE, REPORT = "events.jsonl", "windows.csv", "coverage.json", "report.html"
EXPORT_NAMES = (EVENTS, WINDOWS, COVERAGE, REPORT)
THUMBNAILS, CLIPS, ANNOTATED = MEDIA_DIRECTORIES = "thumbnails", "clips", "annotated"
COVERAGE_FORMAT = 1
WINDOW_COLUMNS = ("source", "start", "end", "score", "left", "top", "right", "bottom")


def get_source_stem(name: str, key: str | None = None) -> str:
    """Return a safe file stem for a source. `key` distinguishes sources with one name."""
    text = "".join(char if char.isascii() and char.isalnum() else "-" for char in Path(name).stem)[-40:].strip("-")
    return f"{text or 'video'}-{(key or digest(name))[:6]}"


def get_event_stem(name: str, start: float, key: str | None = None) -> str:
    """Return a stem that sorts by time within a source. `key` is the event's id, which format 1 lacks."""
    return f"{get_source_stem(name)}-{start:08.1f}" + (f"-{key[:6]}" if key else "")


def get_thumbnail_path(file_stem: str) -> str:
    return f"{THUMBNAILS}/{file_stem}.jpg"


def get_clip_path(file_stem: str) -> str:
    return f"{CLIPS}/{file_stem}.mp4"


def get_annotated_path(name: str, key: str | None = None) -> str:
    return f"{ANNOTATED}/{get_source_stem(name, key)}.mp4"
