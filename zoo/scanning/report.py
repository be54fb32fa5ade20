"""A scan's HTML report: a timeline for each source, and the events, highest score first."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.errors import format_count
from datamodules.files import write_text
from zoo.evaluation.pages import address, render
from zoo.scanning import layout
from zoo.scanning.coverage import sum_coverages
from zoo.scanning.drawing import format_duration
from zoo.scanning.exports import label_sources
from zoo.scanning.records import Source
from zoo.scanning.store import EventStore

COLUMN_COUNT = 1000  # of a timeline; each shows the highest score in it
MAX_THUMBNAILS = MAX_IGNORED_FILES = 300  # so that the page stays small
LIVE_SCORE_SECONDS = 86_400


def write_report(store: EventStore, directory: Path, notice: str | None, is_live: bool = False) -> None:
    """With `is_live`, only recent scores are plotted, so that reading months of them does not delay an alert."""

    def get_link(*relative_paths: str) -> str | None:
        return next((path for path in relative_paths if (directory / path).exists()), None)

    stored_events = sorted(store.list_events(), key=lambda s: (-s.event.score, s.event.source, s.event.start))
    sources = store.list_sources()
    offsets = {source.id: source.offset for source in sources}
    next_ids = {source.previous_id: source.id for source in sources}
    events, events_by_source = [], defaultdict(list)
    for rank, stored in enumerate(stored_events, 1):
        thumbnail = get_link(layout.get_thumbnail_path(stored.file_stem)) if rank <= MAX_THUMBNAILS else None
        event = stored.event.as_json() | {
            "rank": rank,
            "is_closed": stored.is_closed,
            "thumbnail": thumbnail and address("image/jpeg", (directory / thumbnail).read_bytes()),
            "clip": get_link(layout.get_clip_path(stored.file_stem)),
        }
        events.append(event)
        events_by_source[stored.source_id].append(event)
        source_id = stored.source_id
        for _ in stored.event.continues_in or ():
            source_id = next_ids.get(source_id, source_id)
            end = stored.event.end + offsets[stored.source_id] - offsets[source_id]
            events_by_source[source_id].append(event | {"start": 0.0, "end": end})

    rows: list[dict[str, Any]] = [
        source.coverage.as_json()
        | {
            "name": label,
            "is_incomplete": source.coverage.status not in ("ok", "up") or bool(source.coverage.gaps),
            "threshold": source.config.threshold,
            "length": max(source.coverage.end, 0.01),
            "path": _build_score_path(store, source, source.coverage.end - LIVE_SCORE_SECONDS if is_live else 0),
            "has_older_scores": is_live and source.coverage.end > LIVE_SCORE_SECONDS,
            "events": events_by_source[source.id],
            "annotated": get_link(*(layout.get_annotated_path(source.name, key) for key in (source.id, None))),
        }
        for label, source in label_sources(sources).items()
    ]
    page = render(
        "scan",
        title=format_headline(len(events), sources),
        notice=notice,
        events=events,
        sources=rows,
        totals=sum_coverages(source.coverage for source in sources),
        ignored=store.get_metadata("ignored") or {},
        max_ignored=MAX_IGNORED_FILES,
        columns=COLUMN_COUNT,
        format_duration=format_duration,
        format_count=format_count,
    )
    write_text(directory / layout.REPORT, page)


def format_headline(event_count: int, sources: Sequence[Source]) -> str:
    """Summarize a scan, never calling video that was not analyzed free of events."""
    totals = sum_coverages(source.coverage for source in sources)
    unscored_seconds = totals["seconds"] - totals["scored"]
    events = format_count(event_count, "event") if event_count else "No events"
    clauses = [f"{events} in {format_duration(totals['scored'])} of scored video"]
    if not totals["scored"]:
        clauses = [f"{events}, but no video counts as scored" if event_count else "No video was scored"]
    if unscored_seconds >= 1:
        clauses.append(f"{format_duration(unscored_seconds)} not scored")
    if unread_count := sum(source.coverage.status in ("unreadable", "unfinished", "partial") for source in sources):
        clauses.append(f"{format_count(unread_count, 'source')} incomplete")
    return "; ".join(clauses)


def _build_score_path(store: EventStore, source: Source, since: float) -> str:
    """Return the SVG path of a timeline that is `COLUMN_COUNT` wide and 100 high."""
    column_seconds = max(source.coverage.end, 0.01) / COLUMN_COUNT
    heights = np.zeros(COLUMN_COUNT, int)
    for start, end, score in store.list_window_scores(source.id, column_seconds, since):
        first = min(int(start / column_seconds), COLUMN_COUNT - 1)
        columns = heights[first : max(first + 1, round(end / column_seconds))]
        np.maximum(columns, round(100 * score), out=columns)
    steps = np.flatnonzero(np.diff(heights, prepend=0))
    return "M0 100" + "".join(f"H{x}V{100 - heights[x]}" for x in steps) + f"H{COLUMN_COUNT}V100Z"
