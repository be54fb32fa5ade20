"""Scanning one file, or one camera's consecutive segment files."""

import logging
import threading
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

from datamodules.errors import printable
from datamodules.training_window import MAX_DURATION_RATIO
from datamodules.video.gaps import GapKind, crop_gaps
from datamodules.video.image_changes import MAX_KEYFRAME_SECONDS
from datamodules.video.timeline import Segment, TimelineReader
from datamodules.video.timestamps import ROUNDING_SECONDS
from zoo.inference.predictor import Predictor
from zoo.scanning.coverage import Coverage, Status, compute_gaps
from zoo.scanning.job import ScanJob
from zoo.scanning.records import Message, Source, SourceProgress, SourceStarted, WindowScore

log = logging.getLogger(__name__)


class FileJob(ScanJob):
    """Reads `sources` as one video. Finished sources at their start are context for the first unfinished one."""

    def __init__(self, sources: Sequence[Source], predictor: Predictor, stop: threading.Event) -> None:
        sampling = predictor.preprocessing.sampling
        # A file that is little longer than a window is scored as one, as in training.
        super().__init__(sources, predictor, stop, min(sampling.whole, MAX_DURATION_RATIO * sampling.window))
        self._first_index, self._start = 0, 0.0
        self._started_count = self._final_count = 0
        self._segments: list[Segment] = []

    def resume_from(self, sources: Sequence[Source], start: float) -> None:
        """Continue after the finished `sources`, reading them again from the timeline's second `start`."""
        self.sources, self._start = list(sources), start
        self._final_count = next(index for index, source in enumerate(sources) if not source.coverage.is_finished)
        context_offsets = [source.offset for source in sources[: self._final_count]]
        self._first_index = self._started_count = max(0, bisect_right(context_offsets, start + ROUNDING_SECONDS) - 1)
        if start > sources[0].offset:
            self._max_whole_seconds = 0.0

    def iter_messages(self) -> Iterator[Message]:
        paths = [Path(source.path or "") for source in self.sources[self._first_index :]]
        # A demo clip's ground truth is looked up by frame index, so none of its frames may be skipped.
        content = self._predictor.finder.demo_content(paths[0]) if len(self.sources) == 1 else ""
        offset = self.sources[self._first_index].offset
        reader = TimelineReader(paths, offset, self._start, not content, self.config.fps, self.config.aspect)
        self._segments = reader.segments
        for message in self._score_frames(reader, content):
            yield from self._start_sources()
            yield message
            if isinstance(message, WindowScore):  # a `no_signal` gap is recorded some seconds after its start
                yield from self._finish_sources(message.source.offset + message.start - MAX_KEYFRAME_SECONDS)
        is_complete = not self._stop.is_set()
        yield from self._start_sources()
        yield from self._close_events()
        if is_complete:
            yield from self._finish_sources(float("inf"))
        yield from (SourceProgress(source, is_final=True) for source in self.get_active_sources())

    def get_active_sources(self) -> list[Source]:
        indices = range(self._final_count, self._started_count)
        return [replace(self.sources[index], coverage=self._measure_coverage(index, False)) for index in indices]

    def _start_sources(self) -> Iterator[Message]:
        self._update_offsets()
        while self._started_count < self._first_index + len(self._segments):
            source = self.sources[self._started_count]
            if self._started_count >= self._final_count:
                source = self.sources[self._started_count] = replace(source, coverage=Coverage())
            self._started_count += 1
            yield SourceStarted(source, max(0.0, self._start - source.offset))

    def _finish_sources(self, before: float) -> Iterator[Message]:
        while self._final_count < self._started_count:
            index, segment = self._final_count, self._get_segment(self._final_count)
            if segment.duration is None or segment.offset + segment.duration > before:
                return
            if segment.timing_notice:
                log.warning("%s %s.", printable(self.sources[index].name), segment.timing_notice)
            self._final_count += 1
            self.sources[index] = replace(self.sources[index], coverage=self._measure_coverage(index, True))
            yield SourceProgress(self.sources[index], is_final=True)

    def _measure_coverage(self, index: int, is_final: bool) -> Coverage:
        segment, scored = self._get_segment(index), list(self._scored_intervals)
        offset, monitor_gaps = segment.offset, self._monitor.gaps
        end = segment.duration or 0.0
        if not is_final:
            reached = max([offset, *(stop for _, stop in scored[-1:]), *(gap.end for gap in monitor_gaps)])
            end = min(reached - offset, segment.seconds)
        known_gaps = crop_gaps(segment.gaps, 0, end) + crop_gaps(monitor_gaps, offset, offset + end, -offset)
        local_scored = [(start - offset, stop - offset) for start, stop in scored if stop > offset]
        default_kind: GapKind = "undecodable" if segment.read_error else "missing"
        gaps = compute_gaps(end, local_scored, known_gaps, default_kind, 1 / self.sampling.rate)
        if not is_final:
            return Coverage("unfinished", end, gaps)
        cause = "; ".join(filter(None, [segment.error, self._monitor.describe_gaps(gaps)])) or None
        coverage = Coverage("ok", end, gaps, cause)
        status: Status = "unreadable" if segment.read_error and not coverage.scored_seconds else "partial"
        return replace(coverage, status=status) if cause else coverage

    def _update_offsets(self) -> None:
        for index in range(self._started_count, self._first_index + len(self._segments)):
            self.sources[index] = replace(self.sources[index], offset=self._get_segment(index).offset)

    def _get_segment(self, index: int) -> Segment:
        return self._segments[index - self._first_index]

    def _locate_time(self, seconds: float) -> int:
        count = bisect_right(self._segments, seconds + ROUNDING_SECONDS, key=lambda segment: segment.offset)
        self._update_offsets()
        return self._first_index + max(0, count - 1)

    def _limit_time(self, seconds: float) -> float:
        last = self._segments[-1]
        is_last_source = self._first_index + len(self._segments) == len(self.sources)
        return min(seconds, last.offset + last.seconds) if is_last_source and last.duration else seconds

    def _get_wall_time(self, source: Source, seconds: float) -> datetime | None:
        return source.start_time + timedelta(seconds=seconds) if source.start_time else None
