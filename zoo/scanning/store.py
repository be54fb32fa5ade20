"""The event store: one SQLite database with a scan's sources, coverage, windows, events and undelivered alerts."""

import errno
import json
import sqlite3
import threading
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from datamodules.errors import ZooError
from datamodules.video.gaps import Gap
from zoo.scanning.config import EventConfig
from zoo.scanning.coverage import Coverage
from zoo.scanning.records import Event, Source

STORE_NAME = "events.sqlite"
SCHEMA_VERSION = 1
BUSY_TIMEOUT_SECONDS = 600.0  # while other ranks write
MAX_PENDING_WINDOWS = 500_000  # while the disk is full
PAGE_ROWS = 10_000
SCHEMA = """
CREATE TABLE metadata (key TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE sources (id TEXT PRIMARY KEY, name TEXT NOT NULL, status TEXT NOT NULL, properties TEXT NOT NULL);
CREATE TABLE gaps (
    source_id TEXT NOT NULL, position INTEGER NOT NULL, kind TEXT NOT NULL, start REAL NOT NULL, end REAL NOT NULL,
    PRIMARY KEY (source_id, position)
) WITHOUT ROWID;
CREATE TABLE windows (
    id INTEGER PRIMARY KEY AUTOINCREMENT, source_id TEXT NOT NULL, start REAL NOT NULL, end REAL NOT NULL,
    score REAL NOT NULL, left REAL NOT NULL, top REAL NOT NULL, right REAL NOT NULL, bottom REAL NOT NULL
);
CREATE INDEX windows_by_time ON windows (source_id, start);
CREATE TABLE events (
    id TEXT PRIMARY KEY, source_id TEXT NOT NULL, start REAL NOT NULL, end REAL NOT NULL, score REAL NOT NULL,
    box TEXT NOT NULL, peak REAL NOT NULL, at TEXT, continues_in TEXT, is_closed INTEGER NOT NULL,
    file_stem TEXT NOT NULL
);
CREATE INDEX events_by_time ON events (source_id, start);
CREATE TABLE undelivered_alerts (event_id TEXT PRIMARY KEY, payload TEXT NOT NULL);
CREATE TABLE files (path TEXT PRIMARY KEY);
"""
TABLES = ("metadata", "sources", "gaps", "windows", "events", "undelivered_alerts", "files")

WindowRow = tuple[str, float, float, float, float, float, float, float]  # source id, start, end, score, box


class CorruptStoreError(ZooError):
    """The file is not a readable SQLite database."""


@dataclass(frozen=True)
class StoredEvent:
    """An event with the name, without a suffix, of its thumbnail and its clip."""

    source_id: str
    event: Event
    is_closed: bool
    file_stem: str


@dataclass
class WriteBatch:
    """Changes that are committed together.

    Attributes:
        clear: Delete everything else first.
        window_resets: By source id, the second from which stored windows are deleted before `windows` are added.
        alerts: By event id, the payloads to deliver.
        files: Paths relative to the scan's directory, which the scan is about to write and may later delete.
    """

    clear: bool = False
    metadata: dict[str, Any] = field(default_factory=dict)
    sources: dict[str, Source] = field(default_factory=dict)
    window_resets: dict[str, float] = field(default_factory=dict)
    windows: deque[WindowRow] = field(default_factory=lambda: deque(maxlen=MAX_PENDING_WINDOWS))
    events: dict[str, StoredEvent] = field(default_factory=dict)
    alerts: dict[str, dict[str, Any]] = field(default_factory=dict)
    delivered_ids: set[str] = field(default_factory=set)
    files: set[str] = field(default_factory=set)

    def __bool__(self) -> bool:
        return any(vars(self).values())


class EventStore:
    """Opens or creates the database at `path`. Any thread may call it, and several processes may open it.

    It uses SQLite's rollback journal, which unlike the write-ahead log works across machines. A failed write raises
    `OSError` and changes nothing.

    Raises:
        CorruptStoreError: From any method, if the file is damaged.
    """

    def __init__(self, path: Path, read_only: bool = False) -> None:
        self.path, self._lock = path, threading.RLock()
        self._written_gaps: dict[str, Sequence[Gap]] = {}
        with self._access_database():
            uri = f"{path.absolute().as_uri()}?mode={'ro' if read_only else 'rwc'}"
            self._connection = sqlite3.connect(
                uri, timeout=BUSY_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False, uri=True
            )
            try:
                self._prepare_schema(read_only)
            except BaseException:
                self._connection.close()
                raise

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def check_integrity(self) -> None:
        if self._query("PRAGMA quick_check(1)") != [("ok",)]:
            raise CorruptStoreError(f"{self.path} is damaged (it fails SQLite's check).")

    def write_batch(self, batch: WriteBatch) -> None:
        """Commit `batch` to the disk. The `revision` rises when a row that has been exported changes."""
        with self._open_transaction() as database:
            is_revised, revision = batch.clear, self.get_metadata("revision") or 0
            for table in TABLES if batch.clear else ():
                database.execute(f"DELETE FROM {table}")
            for source in batch.sources.values():
                is_revised |= self._write_source(source, {} if batch.clear else self._written_gaps)
            deletion = "DELETE FROM windows WHERE source_id = ? AND start >= ? - 0.0005"
            is_revised |= database.executemany(deletion, batch.window_resets.items()).rowcount > 0
            database.executemany("INSERT INTO windows VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", batch.windows)
            database.executemany(
                "INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET "
                "(start, end, score, box, peak, at, continues_in, is_closed) = (?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10)",
                map(_encode_event, batch.events.values()),
            )
            alerts = [(event_id, json.dumps(payload)) for event_id, payload in batch.alerts.items()]
            database.executemany("INSERT OR IGNORE INTO undelivered_alerts VALUES (?, ?)", alerts)
            database.executemany("DELETE FROM undelivered_alerts WHERE event_id = ?", zip(batch.delivered_ids))
            database.executemany("INSERT OR IGNORE INTO files VALUES (?)", zip(batch.files))
            metadata = batch.metadata | ({"revision": revision + 1} if is_revised else {})
            database.executemany(
                "REPLACE INTO metadata VALUES (?, ?)", [(k, json.dumps(v)) for k, v in metadata.items()]
            )
        self._written_gaps |= {s.id: s.coverage.gaps for s in batch.sources.values() if s.kind == "stream"}

    def close_open_events(self) -> None:
        """Close what a killed scan left open, at the last end that it stored."""
        with self._open_transaction() as database:
            database.execute("UPDATE events SET is_closed = 1 WHERE NOT is_closed")

    def delete_empty_sources(self, source_ids: Sequence[str]) -> None:
        """Delete those of `source_ids` that have no window and no event."""
        with self._open_transaction() as database:
            database.executemany(
                "DELETE FROM sources WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM windows WHERE source_id = ?1) "
                "AND NOT EXISTS (SELECT 1 FROM events WHERE source_id = ?1)",
                zip(source_ids),
            )
            database.execute("DELETE FROM gaps WHERE source_id NOT IN (SELECT id FROM sources)")

    def get_metadata(self, key: str) -> Any:
        rows = self._query("SELECT value FROM metadata WHERE key = ?", key)
        return json.loads(rows[0][0]) if rows else None

    def get_source_name(self, source_id: str) -> str:
        return self._query("SELECT name FROM sources WHERE id = ?", source_id)[0][0]

    def list_sources(self, source_id: str | None = None) -> list[Source]:
        """Return every source, oldest first, or only the one with `source_id`."""
        parameters = [source_id] if source_id else []
        gaps: defaultdict[str, list[Gap]] = defaultdict(list)
        condition = "WHERE source_id = ?" if source_id else ""
        for owner_id, *gap in self._query(
            f"SELECT source_id, kind, start, end FROM gaps {condition} ORDER BY source_id, position", *parameters
        ):
            gaps[owner_id].append(Gap(*gap))
        condition = "WHERE id = ?" if source_id else ""
        rows = self._query(f"SELECT id, properties FROM sources {condition} ORDER BY rowid", *parameters)
        return [_decode_source(properties, gaps[row_id]) for row_id, properties in rows]

    def list_events(self, overlapping: tuple[str, float, float] | None = None) -> list[StoredEvent]:
        """Return every event, oldest first, or those `overlapping` a source id, a start and an end."""
        condition = "WHERE source_id = ? AND end > ? AND start < ?" if overlapping else ""
        rows = self._query(
            f"SELECT events.*, properties FROM events JOIN sources ON sources.id = source_id {condition} "
            "ORDER BY events.rowid",
            *overlapping or (),
        )
        return [_decode_event(row) for row in rows]

    def iter_windows(self, after_id: int = 0) -> Iterator[tuple[int, WindowRow]]:
        """Yield the id and the row of each window stored after `after_id`."""
        while rows := self._query("SELECT * FROM windows WHERE id > ? ORDER BY id LIMIT ?", after_id, PAGE_ROWS):
            yield from ((row[0], row[1:]) for row in rows)
            after_id = rows[-1][0]

    def list_window_scores(
        self, source_id: str, bin_seconds: float = 0.001, since: float = 0.0
    ) -> list[tuple[float, float, float]]:
        """Return the start, the end and the highest score of the windows in each bin of time, in order."""
        return self._query(
            "SELECT min(start), max(end), max(score) FROM windows WHERE source_id = ? AND start >= ? "
            "GROUP BY CAST(start / ? AS INTEGER) ORDER BY 1",
            source_id,
            since,
            bin_seconds,
        )

    def list_undelivered_alerts(self) -> list[dict[str, Any]]:
        return [json.loads(row[0]) for row in self._query("SELECT payload FROM undelivered_alerts ORDER BY rowid")]

    def list_files(self) -> list[str]:
        return [row[0] for row in self._query("SELECT path FROM files")]

    def _prepare_schema(self, read_only: bool) -> None:
        (version,) = self._connection.execute("PRAGMA user_version").fetchone()
        if version > SCHEMA_VERSION:
            raise ZooError(f"{self.path} has schema version {version}. To open it, upgrade violence-zoo.")
        self._connection.execute("PRAGMA synchronous = EXTRA")  # also syncs the journal's deletion, which is the commit
        if not (version or read_only):
            self._connection.executescript(f"BEGIN; {SCHEMA} PRAGMA user_version = {SCHEMA_VERSION}; COMMIT;")

    def _write_source(self, source: Source, written_gaps: dict[str, Sequence[Gap]]) -> bool:
        """Write only the gaps that have changed, since a camera can have thousands. Return whether it was renamed."""
        database, gaps = self._connection, source.coverage.gaps
        name = source.name.encode(errors="backslashreplace").decode()
        is_renamed = bool(self._query("SELECT 1 FROM sources WHERE id = ? AND name != ?", source.id, name))
        database.execute(
            "INSERT INTO sources VALUES (?, ?, ?, ?) "
            "ON CONFLICT DO UPDATE SET (name, status, properties) = (?2, ?3, ?4)",
            (source.id, name, source.coverage.status, _encode_source(source)),
        )
        pairs = list(zip(gaps, written_gaps.get(source.id, ()), strict=False))
        first_changed = next((index for index, (new, old) in enumerate(pairs) if new != old), len(pairs))
        database.execute("DELETE FROM gaps WHERE source_id = ? AND position >= ?", (source.id, first_changed))
        rows = [(source.id, position, *gap) for position, gap in enumerate(gaps[first_changed:], first_changed)]
        database.executemany("INSERT INTO gaps VALUES (?, ?, ?, ?, ?)", rows)
        return is_renamed

    def _query(self, statement: str, *parameters: object) -> list[Any]:
        with self._access_database():
            return self._connection.execute(statement, parameters).fetchall()

    @contextmanager
    def _open_transaction(self) -> Iterator[sqlite3.Connection]:
        with self._access_database():
            self._connection.execute("BEGIN IMMEDIATE")
            try:
                yield self._connection
                self._connection.execute("COMMIT")
            finally:
                if self._connection.in_transaction:
                    self._connection.execute("ROLLBACK")

    @contextmanager
    def _access_database(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except sqlite3.DatabaseError as error:
                if error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                    raise CorruptStoreError(f"{self.path} is damaged ({error}).") from error
                if isinstance(error, sqlite3.OperationalError):
                    raise OSError(errno.EIO, str(error), str(self.path)) from error
                raise


def _encode_source(source: Source) -> str:
    """JSON can hold a file name that is not valid Unicode, which a TEXT column cannot."""
    coverage = vars(replace(source.coverage, gaps=()))
    start_time = source.start_time.isoformat() if source.start_time else None
    return json.dumps(
        vars(source) | {"config": source.config.as_json(), "start_time": start_time, "coverage": coverage}
    )


def _decode_source(properties: str, gaps: list[Gap]) -> Source:
    values = json.loads(properties)
    decoded = {
        "config": EventConfig.model_validate(values["config"]),
        "stamp": values["stamp"] and tuple(values["stamp"]),
        "fingerprint": tuple(values["fingerprint"]),
        "start_time": values["start_time"] and datetime.fromisoformat(values["start_time"]),
        "coverage": Coverage(**values["coverage"] | {"gaps": gaps}),
    }
    return Source(**values | decoded)


def _encode_event(stored: StoredEvent) -> tuple[object, ...]:
    event = stored.event
    continues_in = json.dumps(event.continues_in) if event.continues_in else None
    values = event.start, event.end, event.score, json.dumps(event.box), event.peak, event.at, continues_in
    return event.id, stored.source_id, *values, stored.is_closed, stored.file_stem


def _decode_event(row: tuple[Any, ...]) -> StoredEvent:
    event_id, source_id, start, end, score, box, peak, at, continues_in, is_closed, file_stem, properties = row
    name, later_names = json.loads(properties)["name"], json.loads(continues_in or "null")
    event = Event(event_id, name, start, end, score, json.loads(box), peak, at, later_names)
    return StoredEvent(source_id, event, bool(is_closed), file_stem)
