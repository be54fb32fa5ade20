"""Scans that write nothing: the events for `zoo.scan`, and the window scores for `calibrate`."""

import logging
from collections import defaultdict
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from typing import Any

from datamodules.errors import ZooError, listing
from datamodules.video.discovery import log_skipped_files
from zoo.inference.events import ScoredRange
from zoo.inference.predictor import Predictor
from zoo.scanning.config import EventConfig
from zoo.scanning.directory import make_output_filter
from zoo.scanning.planning import plan_scan
from zoo.scanning.progress import ScanProgress
from zoo.scanning.records import Event, EventChange, Source, SourceProgress, WindowScore
from zoo.scanning.scanner import Scanner

log = logging.getLogger(__name__)


def iter_events(
    inputs: Sequence[tuple[str, EventConfig]],
    predictor: Predictor,
    on_alert: Callable[[Event], object] | None,
    coverage: dict[str, Any] | None,
) -> Generator[Event]:
    """Yield each event as it closes. The arguments are as for `zoo.scan`."""
    plan = plan_scan(inputs, is_excluded=make_output_filter())
    log_skipped_files(plan.ignored)
    final_sources = {}
    with closing(Scanner(plan, predictor).iter_messages()) as messages:
        for message in messages:
            if isinstance(message, EventChange):
                if message.state == "closed":
                    yield message.event
                elif message.state == "opened" and on_alert:
                    on_alert(message.event)
            elif isinstance(message, SourceProgress):
                if coverage is not None:
                    coverage[message.source.name] = message.source.coverage.as_json()
                elif message.is_final:
                    final_sources[message.source.id] = message.source
    if causes := _list_causes(final_sources):
        raise ZooError(f"Not all of the video could be analyzed:{listing(causes)}")


def score_timelines(
    inputs: Sequence[tuple[str, EventConfig]], predictor: Predictor
) -> tuple[list[list[ScoredRange]], float]:
    """Return the windows of each sequence of files, without those in its gaps, and the seconds that were scored.

    Raises:
        ZooError: Nothing was scored.
    """
    plan = plan_scan(inputs, is_excluded=make_output_filter())
    log_skipped_files(plan.ignored)
    windows: defaultdict[str, list[ScoredRange]] = defaultdict(list)
    sources: dict[str, Source] = {}
    with closing(ScanProgress(plan.seconds)) as progress, closing(Scanner(plan, predictor).iter_messages()) as messages:
        for message in messages:
            if isinstance(message, WindowScore):
                windows[message.source.id].append(ScoredRange(message.start, message.end, message.score))
                progress.add_window(message)
            elif isinstance(message, SourceProgress) and message.is_final:
                sources[message.source.id] = message.source
    seconds, causes = sum(source.coverage.scored_seconds for source in sources.values()), _list_causes(sources)
    if not seconds:
        raise ZooError(f"None of the video could be analyzed:{listing(causes)}")
    if causes:
        log.warning("Only the scored parts of these count:%s", listing(causes))
    timelines = [[w for i in ids for w in _select_valid_windows(sources[i], windows[i])] for ids in plan.timelines]
    return timelines, seconds


def _select_valid_windows(source: Source, windows: Sequence[ScoredRange]) -> list[ScoredRange]:
    """Return the windows that are not wholly within a gap, in timeline seconds."""
    return [
        ScoredRange(source.offset + start, source.offset + end, score)
        for start, end, score in windows
        if not any(gap.start <= start and end <= gap.end for gap in source.coverage.gaps)
    ]


def _list_causes(sources: Mapping[str, Source]) -> list[str]:
    return [f"{source.name}: {source.coverage.cause}" for source in sources.values() if source.coverage.cause]
