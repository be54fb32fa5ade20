"""Scanning one camera, or one file on a server."""

import logging
import threading
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

from datamodules.video.gaps import crop_gaps
from datamodules.video.resampler import FrameFormat
from datamodules.video.stream_reader import StreamReader
from zoo.inference.predictor import Predictor
from zoo.scanning.coverage import Coverage, Status, compute_gaps
from zoo.scanning.job import QueuedFrames, ScanJob
from zoo.scanning.records import EventChange, Message, Source, SourceProgress
from zoo.scanning.ring_buffer import FrameRingBuffer

log = logging.getLogger(__name__)


class StreamJob(ScanJob):
    """Continues the timeline of `source`, if an earlier scan began one. The time in between is `down`.

    Args:
        url: Holds secrets, so it is in no message.
        keep_frames: Keep the last seconds in `ring_buffer`, for clips.
    """

    def __init__(
        self, source: Source, url: str, predictor: Predictor, stop: threading.Event, keep_frames: bool
    ) -> None:
        super().__init__([source], replace(predictor, concurrency=1), stop)  # queued windows would add to the lag
        sampling, config = self.sampling, self.config
        self._earlier = source.coverage if source.start_time else Coverage()
        self._scored_intervals.append((0.0, self._earlier.end))
        self.ring_buffer = FrameRingBuffer(sampling.rate, config.aspect) if keep_frames else None
        side = config.region.get_frame_side(sampling.max_side)
        self.reader = StreamReader(
            url,
            source.name,
            FrameFormat(sampling.rate, side, predictor.preprocessing.grey, config.aspect),
            stop,
            self.ring_buffer.add_frame if self.ring_buffer else None,
            (source.start_time, self._earlier.end) if source.start_time else None,
        )
        self._is_complete = False
        self._reported_gap_count = 0
        self._wall_times: dict[float, datetime] = {}

    def iter_messages(self) -> Iterator[Message]:
        self.reader.thread.start()
        for run in self.reader.queue.iter_runs(max(1, round(self.sampling.window * self.sampling.rate))):
            for message in self._score_frames(QueuedFrames(run)):
                if isinstance(message, EventChange) and message.state == "opened":  # stored with its timeline's origin
                    yield SourceProgress(self._get_source())
                yield message
            if self.reader.error:
                yield from self._close_events()
        self._is_complete = not self._stop.is_set()
        yield from self._close_events()
        yield SourceProgress(self._get_source(), is_final=True)

    def get_active_sources(self) -> list[Source]:
        gaps = sorted(self._monitor.gaps, key=lambda gap: gap.start)
        if len(gaps) > self._reported_gap_count:
            log.warning("%s %s so far.", self.sources[0].name, self._monitor.describe_gaps(gaps[-1:]))
            self._reported_gap_count = len(gaps)
        return [self._get_source()]

    def _get_source(self) -> Source:
        reader, scored = self.reader, list(self._scored_intervals)
        known_gaps = [*self._earlier.gaps, *reader.get_gaps(), *self._monitor.gaps]
        end = max([scored[-1][1] if scored else 0.0, *(gap.end for gap in known_gaps)])
        gaps = compute_gaps(end, scored, known_gaps, "skipped", 1 / self.sampling.rate)
        error = None if reader.is_receiving else reader.error
        cause = error or self._monitor.describe_gaps(crop_gaps(gaps, self._earlier.end, end))
        coverage = Coverage("unfinished", end, gaps, cause)
        status: Status = "up" if reader.is_receiving else "down"
        if reader.is_recording:
            final_status: Status = "ok" if not cause else "partial" if reader.seconds else "unreadable"
            status = final_status if self._is_complete else "unfinished"
        elif not (cause or reader.start_time):
            coverage = replace(coverage, cause="no frame has been decoded")
        return replace(self.sources[0], start_time=reader.start_time, coverage=replace(coverage, status=status))

    def _locate_time(self, seconds: float) -> int:
        return 0

    def _get_wall_time(self, source: Source, seconds: float) -> datetime | None:
        """It is computed once, so that an event has the time of its alert."""
        if self.reader.is_recording:
            return None
        if seconds not in self._wall_times:
            self._wall_times = {seconds: self.reader.get_wall_time(seconds)}
        return self._wall_times[seconds]
