"""From a scan's messages to its event store. Nothing is announced before it has been committed."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from datamodules.files import atomic
from datamodules.video.probe import probe_recording
from zoo.scanning import layout
from zoo.scanning.clips import MARGIN_SECONDS, EventClipWriter
from zoo.scanning.directory import delete_files
from zoo.scanning.publisher import ExportPublisher
from zoo.scanning.records import Event, EventChange, Message, Source, SourceStarted, WindowScore
from zoo.scanning.store import EventStore, StoredEvent, WriteBatch

if TYPE_CHECKING:
    from zoo.scanning.webhook import WebhookSender

COMMIT_SECONDS = 1.0  # between commits that hold no alert and no closed event
MAX_END_CORRECTION_SECONDS = 1.0

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Listeners:
    """Who is told of events.

    Attributes:
        on_alert: Is called as a stream's event opens.
        on_event: Is called as an event closes, and again if a later scan extends it.
    """

    on_alert: Callable[[Event], None] = lambda _: None
    on_event: Callable[[Event], None] = lambda _: None
    webhook: WebhookSender | None = None


@dataclass
class _Announcements:
    """What follows the next commit."""

    changes: list[tuple[EventChange, StoredEvent]] = field(default_factory=list)
    finished_sources: list[Source] = field(default_factory=list)
    has_revised_event: bool = False


class ScanRecorder:
    """Batches messages into commits. One thread calls it.

    Args:
        batch: Changes for the first commit. If it clears the store, nothing is committed before the first window.
        publisher: None for a rank, since the ranks share the exported files.
        is_live: A failed write does not end the scan: changes wait in memory, and alerts are still announced.
        on_finished: Is called once a source's final coverage has been committed.

    Attributes:
        storage_error: The first failed write of a live scan.
    """

    def __init__(
        self,
        store: EventStore,
        batch: WriteBatch,
        clip_writer: EventClipWriter,
        publisher: ExportPublisher | None,
        listeners: Listeners,
        is_live: bool,
        on_finished: Callable[[Source], None],
    ) -> None:
        self._store, self._batch, self._clip_writer, self._publisher = store, batch, clip_writer, publisher
        self._listeners, self._is_live, self._directory = listeners, is_live, store.path.parent
        self._on_finished = on_finished
        self.is_waiting_to_clear = batch.clear
        self.storage_error: str | None = None
        self._is_failing = False
        self._announcements = _Announcements()
        self._earlier_events: dict[str, StoredEvent] = {}  # by the id of the open event that repeats one
        self._video_tasks: deque[tuple[Future[None], Source]] = deque()
        self._clip_tasks: list[Future[None]] = []
        self._commit_time = time.monotonic()

    def add_message(self, message: Message) -> None:
        if isinstance(message, WindowScore):
            self._add_window(message)
        elif isinstance(message, EventChange):
            self._add_change(message)
        elif isinstance(message, SourceStarted):
            source = self._batch.sources[message.source.id] = message.source
            self._batch.window_resets[source.id] = message.start
            self._batch.files.add(layout.get_annotated_path(source.name, source.id))
        elif not message.is_final:
            self._batch.sources[message.source.id] = message.source
        elif task := self._clip_writer.finish_source(message.source):
            self._video_tasks.append((task, message.source))  # a file is finished once its videos have been written
        else:
            self._finish_source(message.source)

    def flush(self, force: bool = False) -> None:
        """Commit if an announcement is waiting or a commit is due, and then announce. `force` also awaits videos."""
        self._collect_tasks(wait=force)
        is_due = force or self._announcements.changes or time.monotonic() - self._commit_time > COMMIT_SECONDS
        if self.is_waiting_to_clear or not is_due:
            return
        webhook = self._listeners.webhook
        while webhook and webhook.delivered_ids:
            self._batch.delivered_ids.add(webhook.delivered_ids.popleft())
        announcements, self._announcements = self._announcements, _Announcements()
        self._commit_time, was_failing = time.monotonic(), self._is_failing
        self._is_failing = False
        with self._tolerate_storage_error():
            is_cleared = self._commit_batch()
            self._publish_events(announcements, rewrite=is_cleared or was_failing)
        for change, stored in announcements.changes:
            self._announce_change(change, stored)
        for source in announcements.finished_sources:
            self._on_finished(source)
        if self._publisher and not self._is_failing:
            with self._tolerate_storage_error():
                self._publisher.publish_tables()
                if self._is_live:
                    self._publisher.publish_live_report(has_new_event=bool(announcements.changes))

    def publish_results(self, publisher: ExportPublisher) -> list[Source]:
        """Write every exported file at the end. Return all sources, including any that could not be stored."""
        with self._tolerate_storage_error():
            publisher.publish_all()
        return list(({source.id: source for source in self._store.list_sources()} | self._batch.sources).values())

    def _add_window(self, window: WindowScore) -> None:
        if self.is_waiting_to_clear:  # now, so that no new clip is deleted in place of an old one with its name
            self.is_waiting_to_clear = False
            self.flush(force=True)
        self._clip_writer.add_window(window)
        if window.is_valid or window.score >= window.source.config.low_threshold:
            left, top, right, bottom = window.box
            self._batch.windows.append(
                (window.source.id, window.start, window.end, window.score, left, top, right, bottom)
            )

    def _add_change(self, change: EventChange) -> None:
        event, source = change.event, change.source
        if change.state == "opened" and source.kind == "file" and not self._batch.clear:
            for earlier in self._store.list_events(overlapping=(source.id, event.start, event.end))[:1]:
                self._earlier_events[event.id] = earlier
        if event.id in self._earlier_events:
            if change.state == "closed":
                self._revise_event(change, self._earlier_events.pop(event.id))
            return
        file_stem = layout.get_event_stem(event.source, event.start, event.id)
        stored = self._batch.events[event.id] = StoredEvent(source.id, event, change.state == "closed", file_stem)
        if change.state == "opened":
            self._batch.files |= {layout.get_thumbnail_path(file_stem), layout.get_clip_path(file_stem)}
            if self._listeners.webhook:
                self._batch.alerts[event.id] = _build_alert(event)
        if change.state != "extended":
            self._announcements.changes.append((change, stored))
        if change.state == "closed" and source.kind == "file":
            self._clip_writer.end_clip(stored)

    def _revise_event(self, change: EventChange, earlier: StoredEvent) -> None:
        """An event that is found again keeps its id and sends no second alert.

        Its end may move back by part of a window, since the last window of a video is not on the stride.
        """
        old, new = earlier.event, change.event
        is_covered = new.start <= old.start and new.end > old.end - MAX_END_CORRECTION_SECONDS
        event = replace(new, id=old.id) if is_covered else replace(old, end=max(old.end, new.end))
        stored, clip_path = replace(earlier, event=event, is_closed=True), layout.get_clip_path(earlier.file_stem)
        self._batch.files |= {layout.get_thumbnail_path(earlier.file_stem), clip_path}
        if stored != earlier:
            self._batch.events[event.id] = stored
            self._announcements.changes.append((change, stored))
            self._announcements.has_revised_event = True
        elif not (self._directory / layout.get_thumbnail_path(stored.file_stem)).exists():
            self._write_thumbnail(change, stored)
        clip_seconds = probe_recording(self._directory / clip_path).duration or 0.0
        if stored != earlier or clip_seconds < event.end - event.start + 2 * MARGIN_SECONDS - 0.1:
            self._clip_writer.end_clip(stored)

    def _finish_source(self, source: Source) -> None:
        self._batch.sources[source.id] = source
        self._announcements.finished_sources.append(source)

    def _collect_tasks(self, wait: bool) -> None:
        while self._video_tasks and (wait or self._video_tasks[0][0].done()):
            task, source = self._video_tasks.popleft()
            if not isinstance(task.exception(), InterruptedError):
                with self._tolerate_storage_error():
                    task.result()
                    self._finish_source(source)
        for task in [task for task in self._clip_tasks if wait or task.done()]:
            self._clip_tasks.remove(task)
            with self._tolerate_storage_error():
                task.result()

    def _commit_batch(self) -> bool:
        """Return whether the store was cleared."""
        batch = self._batch
        if batch.clear:
            delete_files(self._directory, self._store.list_files())
        if batch:
            if self._publisher and self._publisher.cursor:
                batch.metadata["windows_cursor"] = self._publisher.cursor
            self._store.write_batch(batch)
            self._batch = WriteBatch()
        return batch.clear

    def _publish_events(self, announcements: _Announcements, rewrite: bool) -> None:
        if self._publisher:
            closed_events = [stored.event for _, stored in announcements.changes if stored.is_closed]
            self._publisher.publish_events(closed_events, rewrite or announcements.has_revised_event)

    def _announce_change(self, change: EventChange, stored: StoredEvent) -> None:
        listeners, is_stream = self._listeners, change.source.kind == "stream"
        if change.state == "opened" and (task := self._clip_writer.start_clip(stored)):
            self._clip_tasks.append(task)
        self._write_thumbnail(change, stored)
        if change.state == "closed":
            if is_stream:
                self._clip_writer.end_clip(stored)
            listeners.on_event(stored.event)
            return
        if listeners.webhook:
            listeners.webhook.send_alert(_build_alert(stored.event))
        if is_stream:
            listeners.on_alert(stored.event)

    def _write_thumbnail(self, change: EventChange, stored: StoredEvent) -> None:
        if change.thumbnail:
            path = self._directory / layout.get_thumbnail_path(stored.file_stem)
            with self._tolerate_storage_error(), atomic(path) as temporary_path:
                temporary_path.write_bytes(change.thumbnail)

    @contextmanager
    def _tolerate_storage_error(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if not self._is_live:
                raise
            description = f"{error.filename or self._directory}: {error.strerror or error}"
            if not self.storage_error:
                log.error("Results cannot be written (%s). Alerts continue, and writing is tried again.", description)
            self.storage_error, self._is_failing = self.storage_error or description, True


def _build_alert(event: Event) -> dict[str, Any]:
    return {"type": "alert", **event.as_json()}
