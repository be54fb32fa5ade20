"""`events.jsonl`, `windows.csv` and `coverage.json`, which are written from the event store and can always be again."""

import csv
import io
import json
import os
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import batched
from pathlib import Path
from typing import BinaryIO, NamedTuple

from datamodules.files import atomic, cell, write_text
from zoo.scanning.coverage import sum_coverages
from zoo.scanning.layout import COVERAGE, COVERAGE_FORMAT, EVENTS, WINDOW_COLUMNS, WINDOWS
from zoo.scanning.records import Event, Source
from zoo.scanning.store import PAGE_ROWS, EventStore

CHECKSUM_BYTES = 256


class WindowsCursor(NamedTuple):
    """How much of the store `windows.csv` holds, so that a camera's months of rows are not written at each start."""

    revision: int
    last_id: int
    size: int
    checksum: int  # of the file's last bytes


def export_events(store: EventStore, directory: Path) -> None:
    write_text(directory / EVENTS, _format_events(stored.event for stored in store.list_events() if stored.is_closed))


def append_events(events: Iterable[Event], directory: Path) -> None:
    with (directory / EVENTS).open("a", encoding="utf-8", newline="") as file:
        file.write(_format_events(events))


def export_windows(store: EventStore, directory: Path, cursor: WindowsCursor | None) -> WindowsCursor:
    """Append the windows stored since `cursor`, or rewrite the file if it no longer matches. Return the new cursor."""
    path, revision = directory / WINDOWS, store.get_metadata("revision") or 0
    if cursor and cursor.revision == revision and path.is_file():
        with path.open("r+b") as file:
            if _compute_checksum(file, cursor.size) == cursor.checksum:
                file.truncate(cursor.size)
                return _append_windows(store, file, revision, cursor.last_id)
    with atomic(path) as temporary_path, temporary_path.open("w+b") as file:
        file.write(_format_rows([WINDOW_COLUMNS]))
        return _append_windows(store, file, revision, 0)


def export_coverage(store: EventStore, directory: Path) -> None:
    sources = store.list_sources()
    content = {
        "format": COVERAGE_FORMAT,
        "settings": store.get_metadata("settings"),
        **sum_coverages(source.coverage for source in sources),
        "sources": {
            label: source.coverage.as_json()
            | {"rule": source.config.as_json(), "place": source.location, "file": source.stamp, "id": source.id}
            | ({"at": source.start_time.astimezone().isoformat(timespec="seconds")} if source.start_time else {})
            for label, source in label_sources(sources).items()
        },
        "ignored": store.get_metadata("ignored") or {},
    }
    write_text(directory / COVERAGE, json.dumps(content, indent=1) + "\n")


def label_sources(sources: Sequence[Source]) -> dict[str, Source]:
    """Key sources by name, with a suffix for each whose name another recording has taken."""
    counts: Counter[str] = Counter()
    current_ids = {source.name: source.id for source in sources if not source.is_replaced}
    labeled = {}
    for source in sources:
        is_current = current_ids.get(source.name) == source.id
        counts[source.name] += not is_current
        labeled[source.name if is_current else f"{source.name} (replaced {counts[source.name]})"] = source
    return labeled


def _append_windows(store: EventStore, file: BinaryIO, revision: int, last_id: int) -> WindowsCursor:
    names: dict[str, str] = {}

    def get_name(source_id: str) -> str:
        if source_id not in names:
            names[source_id] = cell(store.get_source_name(source_id))
        return names[source_id]

    for page in batched(store.iter_windows(last_id), PAGE_ROWS, strict=False):
        file.write(_format_rows((get_name(row[0]), *row[1:]) for _, row in page))
        last_id = page[-1][0]
    file.flush()
    os.fsync(file.fileno())
    size = file.tell()
    return WindowsCursor(revision, last_id, size, _compute_checksum(file, size))


def _compute_checksum(file: BinaryIO, size: int) -> int:
    file.seek(max(0, size - CHECKSUM_BYTES))
    return zlib.crc32(file.read(min(size, CHECKSUM_BYTES)))


def _format_rows(rows: Iterable[Sequence[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode(errors="backslashreplace")


def _format_events(events: Iterable[Event]) -> str:
    return "".join(json.dumps(event.as_json()) + "\n" for event in events)
