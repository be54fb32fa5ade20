"""Keeping a scan's exported files and its report up to date with its event store."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

from zoo.scanning.exports import WindowsCursor, append_events, export_coverage, export_events, export_windows
from zoo.scanning.records import Event
from zoo.scanning.report import write_report
from zoo.scanning.store import EventStore

MIN_EXPORT_SECONDS, MIN_REPORT_SECONDS = 1.0, 60.0  # between two writes
MAX_TIME_FRACTION = 0.02  # of a scan's time that goes on rewriting each file, since they grow with the scan


class Throttle:
    """Runs an action no more often than `min_seconds`, and less often the longer it takes."""

    def __init__(self, min_seconds: float) -> None:
        self._min_seconds, self._due_time = min_seconds, 0.0

    def run_if_due(self, action: Callable[[], None], force: bool = False) -> None:
        if force or time.monotonic() >= self._due_time:
            start_time = time.thread_time()
            action()
            cost = time.thread_time() - start_time
            self._due_time = time.monotonic() + max(self._min_seconds, cost / MAX_TIME_FRACTION)


class ExportPublisher:
    """Writes the files of `directory`. After a failed write, the next call makes them whole again.

    Args:
        notice: A warning for the top of the report.

    Attributes:
        cursor: To be saved in the store as `windows_cursor`.
    """

    def __init__(self, store: EventStore, directory: Path, notice: str | None) -> None:
        self._store, self._directory, self._notice = store, directory, notice
        stored_cursor = store.get_metadata("windows_cursor")
        self.cursor = WindowsCursor(*stored_cursor) if stored_cursor else None
        self._can_append_events = False
        self._tables_throttle, self._report_throttle = Throttle(MIN_EXPORT_SECONDS), Throttle(MIN_REPORT_SECONDS)
        self._event_report_throttle, self._has_new_event = Throttle(MIN_EXPORT_SECONDS), False

    def publish_events(self, new_events: Sequence[Event], rewrite: bool = False) -> None:
        can_append, self._can_append_events = self._can_append_events and not rewrite, False
        if not can_append:
            export_events(self._store, self._directory)
        elif new_events:
            append_events(new_events, self._directory)
        self._can_append_events = True

    def publish_tables(self, force: bool = False) -> None:
        self._tables_throttle.run_if_due(self._write_tables, force)

    def publish_live_report(self, has_new_event: bool) -> None:
        self._has_new_event |= has_new_event
        throttle = self._event_report_throttle if self._has_new_event else self._report_throttle
        throttle.run_if_due(self._write_live_report)

    def publish_all(self) -> None:
        self.publish_events([], rewrite=True)
        self.publish_tables(force=True)
        write_report(self._store, self._directory, self._notice)

    def _write_tables(self) -> None:
        export_coverage(self._store, self._directory)
        self.cursor = export_windows(self._store, self._directory, self.cursor)

    def _write_live_report(self) -> None:
        write_report(self._store, self._directory, self._notice, is_live=True)
        self._has_new_event = False
