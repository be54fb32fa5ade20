"""The unit of a scan's work: one timeline, from frames to messages."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np

from datamodules.cache import Array, digest
from datamodules.video.frames import DecodedFrame, Frame
from datamodules.video.gaps import Interval, merge_intervals
from datamodules.video.monitor import SignalMonitor
from datamodules.video.region import FrameSource, Region
from zoo.inference.events import EventDetector, EventUpdate, ScoredRange
from zoo.inference.predictor import Predictor, ScoredWindow
from zoo.scanning.drawing import render_thumbnail
from zoo.scanning.records import Event, EventChange, Message, Source, WindowScore
from zoo.scanning.tracks import TrackLinker


class ScanJob(ABC):
    """Scores one camera, or one sequence of segment files. Times within it are on that timeline.

    Args:
        sources: In recording order. They share one config.
        max_whole_seconds: Video of up to this length is one window.
    """

    def __init__(
        self, sources: Sequence[Source], predictor: Predictor, stop: threading.Event, max_whole_seconds: float = 0.0
    ) -> None:
        self.sources, self.config, self._stop = list(sources), sources[0].config, stop
        self._predictor, self._max_whole_seconds = predictor, max_whole_seconds
        self.sampling = predictor.preprocessing.sampling
        self._monitor = SignalMonitor(self.sampling.min_frame_rate)
        self._detector = EventDetector(self.config.threshold, self.config.min_length)
        self._linker = TrackLinker(self.config.region)
        self._scored_intervals: list[Interval] = []
        self._peaks: dict[ScoredRange, tuple[list[float], DecodedFrame | None]] = {}

    @abstractmethod
    def iter_messages(self) -> Iterator[Message]:
        """Run the job, until its video ends or it is stopped."""

    @abstractmethod
    def get_active_sources(self) -> list[Source]:
        """Return the sources being read, with their coverage so far. Another thread may call it."""

    @abstractmethod
    def _locate_time(self, seconds: float) -> int:
        """Return the index of the source that holds a second of the timeline."""

    @abstractmethod
    def _get_wall_time(self, source: Source, seconds: float) -> datetime | None:
        """Return the date and time of a second of `source`, if it is known."""

    def _limit_time(self, seconds: float) -> float:
        """The last tick of a video may outlast its last frame."""
        return seconds

    def _score_frames(self, frames: FrameSource, content: str = "") -> Iterator[Message]:
        sampling = self.sampling.model_copy(update={"whole": self._max_whole_seconds})
        preprocessing = self._predictor.preprocessing.model_copy(update={"sampling": sampling})
        predictor = replace(self._predictor, preprocessing=preprocessing)
        for scored in predictor.score_windows(frames, content, monitor=self._monitor, region=self.config.region):
            yield from self._add_window(scored) if scored else self._close_events()
            if self._stop.is_set():
                return

    def _add_window(self, scored: ScoredWindow) -> Iterator[Message]:
        window = scored.window
        scored_range = ScoredRange(round(window.start, 3), round(window.end, 3), round(scored.score, 4))
        box = self.config.region.to_frame_coordinates(
            _enclose_boxes(scored.localization.get("boxes") or window.people.boxes)
        )
        self._scored_intervals[-1:] = merge_intervals([*self._scored_intervals[-1:], (window.start, window.end)])
        source = self.sources[self._locate_time(window.start)]
        start, end = (round(time - source.offset, 3) for time in (window.start, self._limit_time(window.end)))
        is_valid = not self._monitor.has_low_frame_rate(window.start, window.end)
        yield WindowScore(
            source, max(0.0, start), end, scored_range.score, box, self._linker.link_tracks(window), is_valid
        )

        self._peaks[scored_range] = box, _select_middle_frame(window.frames)
        yield from map(self._build_change, self._detector.add_window(scored_range))
        run = self._detector.run
        self._peaks = {run.peak: self._peaks[run.peak]} if run else {}

    def _close_events(self) -> Iterator[Message]:
        yield from map(self._build_change, self._detector.close())
        self._peaks = {}

    def _build_change(self, update: EventUpdate) -> EventChange:
        end = self._limit_time(update.end)
        source, *later_sources = self.sources[self._locate_time(update.start) : self._locate_time(end - 0.01) + 1]
        start, (box, frame) = max(0.0, round(update.start - source.offset, 3)), self._peaks[update.peak]
        wall_time = self._get_wall_time(source, start)
        event = Event(
            id=digest(source.id, start)[:16],
            source=source.name,
            start=start,
            end=round(end - source.offset, 3),
            score=update.peak.score,
            box=box,
            peak=round((update.peak.start + self._limit_time(update.peak.end)) / 2 - source.offset, 3),
            at=wall_time.astimezone().isoformat(timespec="seconds") if wall_time else None,
            continues_in=[later.name for later in later_sources] or None,
        )
        thumbnail = render_thumbnail(frame, box, self.config) if frame and update.state != "extended" else None
        return EventChange(update.state, source, event, thumbnail)


@dataclass(frozen=True)
class QueuedFrames:
    """Frames that were sampled before the model asked for them, as a `FrameSource`."""

    iterator: Iterator[Frame]

    def frames(self, rate: float, max_side: int, gray: bool) -> Iterator[Frame]:
        return self.iterator


def _select_middle_frame(frames: Sequence[Frame]) -> DecodedFrame | None:
    middle = frames[len(frames) // 2].tick
    return min(frames, key=lambda frame: (frame.decoded is None, abs(frame.tick - middle))).decoded


def _enclose_boxes(boxes: Sequence[Sequence[float]] | Array) -> Sequence[float]:
    """Return one box around them all, or the whole frame if there are none."""
    return [*np.min(boxes, 0)[:2], *np.max(boxes, 0)[2:]] if len(boxes) else Region()
