"""Building an event store from a scan's exported files: those of format 1, or those beside a damaged store."""

import csv
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from datamodules.cache import digest
from datamodules.files import cell
from datamodules.video.gaps import Gap, resolve_gaps
from datamodules.video.urls import STREAM_SCHEME, WEBCAM, redact_url
from zoo.io.output_directory import MARKER
from zoo.scanning import layout
from zoo.scanning.config import EventConfig
from zoo.scanning.coverage import Coverage
from zoo.scanning.records import Event, Source
from zoo.scanning.store import StoredEvent, WindowRow, WriteBatch

RANK_DIRECTORIES = ".ranks/rank-*"  # format 1: the results of ranks that were killed before they were merged
NAME_SUFFIX = re.compile(r"(?P<name>.*?)(?P<copy> \(\d+\))?(?P<replaced> \(replaced \d+\))?", re.DOTALL)


def has_exported_scan(directory: Path) -> bool:
    """Return whether `scan` wrote to `directory`. After a power cut, only format 1's marker may be left to say so."""
    with suppress(OSError, ValueError):
        if layout.EVENTS in (directory / MARKER).read_text().split():
            return True
    return bool(_read_coverage(directory))


def read_exported_scan(directory: Path, with_windows: bool = True) -> WriteBatch:
    """Read whatever is intact. Events and windows of a source that `coverage.json` lacks are kept as unfinished."""
    batch = WriteBatch()
    batch.windows = type(batch.windows)()  # without a limit
    sources: dict[str, Source] = {}
    windows: dict[tuple[str, float], WindowRow] = {}
    for part in [directory, *sorted(directory.glob(RANK_DIRECTORIES))]:
        coverage = _read_coverage(part)
        if coverage.get("settings"):
            batch.metadata.setdefault("settings", coverage["settings"])
        for label, values in coverage.get("sources", {}).items():
            if label not in sources or values["scored"]:
                sources[label] = _convert_source(label, values)
        for values in _read_events(part):
            source = sources.setdefault(values["source"], _convert_source(values["source"]))
            stored = _convert_event(directory, source, values)
            batch.events[stored.event.id] = stored
        labels = {cell(label).encode(errors="backslashreplace").decode(): label for label in sources}
        for name, numbers in _read_windows(part) if with_windows else ():
            label = labels.get(name, name)
            source = sources.get(label) or sources.setdefault(label, _convert_source(label))
            windows[source.id, numbers[0]] = (source.id, *numbers)
    batch.sources = {source.id: source for source in sources.values()}
    batch.windows.extend(windows.values())
    stems = [stored.file_stem for stored in batch.events.values()]
    paths = [*map(layout.get_thumbnail_path, stems), *map(layout.get_clip_path, stems)]
    paths += [layout.get_annotated_path(label, key) for label, s in sources.items() for key in (None, s.id)]
    batch.files = {path for path in paths if (directory / path).is_file()}
    return batch


def _convert_source(label: str, values: dict[str, Any] | None = None) -> Source:
    parts = NAME_SUFFIX.fullmatch(label)
    assert parts
    is_stream = bool(STREAM_SCHEME.match(label) or WEBCAM.fullmatch(parts["name"]))
    name = (redact_url(parts["name"]) if is_stream else parts["name"]) + (parts["copy"] or "")
    source = Source(digest(label)[:16], name, "stream" if is_stream else "file", EventConfig(threshold=0.5))
    if values is None:
        return source
    gaps = resolve_gaps([Gap(gap["kind"], gap["start"], gap["end"]) for gap in values["gaps"]])
    end = values["scored"] + sum(max(0.0, gap.end - max(0.0, gap.start)) for gap in gaps)
    return replace(
        source,
        id=values.get("id", source.id),
        config=EventConfig.model_validate(values["rule"]),
        location=None if is_stream else values["place"],
        stamp=values["file"] and tuple(values["file"]),
        start_time=datetime.fromisoformat(values["at"]) if "at" in values else None,
        is_replaced=bool(parts["replaced"]),
        coverage=Coverage(values["status"], end, gaps, values["cause"]),
    )


def _convert_event(directory: Path, source: Source, values: dict[str, Any]) -> StoredEvent:
    file_stem = layout.get_event_stem(values["source"], values["start"])
    if "id" in values and not (directory / layout.get_thumbnail_path(file_stem)).exists():
        file_stem = layout.get_event_stem(values["source"], values["start"], values["id"])
    fields: dict[str, Any] = {"id": digest(source.id, values["start"])[:16], **values, "source": source.name}
    event = Event(**fields)
    return StoredEvent(source.id, event, True, file_stem)


def _read_coverage(directory: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        content = json.loads((directory / layout.COVERAGE).read_bytes())
        if isinstance(content, dict) and content.keys() >= {"format", "settings", "sources"}:
            return content
    return {}


def _read_events(directory: Path) -> Iterator[dict[str, Any]]:
    """A power cut may leave half a line, and a later scan may have appended an event to that."""
    path = directory / layout.EVENTS
    for line in path.read_bytes().splitlines() if path.is_file() else ():
        with suppress(ValueError):
            values = json.loads(line[max(0, line.rfind(b'{"id"'), line.rfind(b'{"source"')) :])
            if isinstance(values, dict) and values.keys() >= {"source", "start", "end", "score", "box", "peak"}:
                yield {name: value for name, value in values.items() if name in Event.__dataclass_fields__}


def _read_windows(directory: Path) -> Iterator[tuple[str, tuple[float, float, float, float, float, float, float]]]:
    path = directory / layout.WINDOWS
    if not path.is_file():
        return
    with path.open(encoding="utf-8", errors="backslashreplace", newline="") as file:
        for row in csv.reader(line.replace("\0", "") for line in file):
            with suppress(ValueError):  # the header, or half a row
                start, end, score, left, top, right, bottom = map(float, row[1:])
                yield row[0], (start, end, score, left, top, right, bottom)
