"""Detecting video that decodes but cannot be analyzed: frozen, blank, or below the model's frame rate."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from datamodules.video.frames import Frame
from datamodules.video.gaps import Gap, append_gap
from datamodules.video.image_changes import NoSignalDetector, RepeatDetector, Sample
from datamodules.video.region import FrameSource

FRAME_RATE_TOLERANCE = 1.15
MIN_LOW_RATE_SECONDS = 1.0
MERGE_SECONDS = 1.0  # between two gaps of one kind


class SignalMonitor:
    """Passes frames through, and records the time ranges that must not count as scored.

    A time range is recorded once it has lasted long enough to be certain, back to its start.

    Args:
        min_frame_rate: The lowest rate of distinct frames at which the model's score is valid.
    """

    def __init__(self, min_frame_rate: float) -> None:
        self.min_frame_rate = min_frame_rate
        self._max_interval = FRAME_RATE_TOLERANCE / min_frame_rate
        self._no_signal: list[Gap] = []
        self._slow_timestamps: list[Gap] = []
        self._slow_content: list[Gap] = []
        self.reset_state()

    def reset_state(self) -> None:
        """Forget the previous frames, at a gap or at the end of a source."""
        self._previous_frame: Frame | None = None
        self._slow_since: float | None = None
        self._slow_count = 0
        self._no_signal_detector, self._repeat_detector = NoSignalDetector(), RepeatDetector(self._max_interval)

    @property
    def gaps(self) -> list[Gap]:
        return self._no_signal + self._slow_timestamps + self._slow_content

    def has_signal(self, start: float, end: float) -> bool:
        """Return False if the time range lies within a recent `no_signal` gap."""
        return not any(gap.start <= start + 1e-6 and end <= gap.end + 1e-6 for gap in self._no_signal[-3:])

    def has_low_frame_rate(self, start: float, end: float) -> bool:
        """Return True if the middle of the time range lies within a recent `low_frame_rate` gap."""
        recent = self._slow_timestamps[-3:] + self._slow_content[-3:]
        return any(gap.start <= (start + end) / 2 <= gap.end for gap in recent)

    def describe_gaps(self, gaps: Sequence[Gap]) -> str | None:
        """Summarize the `no_signal` and `low_frame_rate` gaps as a clause that can follow the video's name."""
        reasons = {
            "no_signal": "has no signal (a frozen or blank image)",
            "low_frame_rate": f"is below the model's minimum of {self.min_frame_rate:g} frames a second",
        }
        seconds = {kind: sum(gap.end - gap.start for gap in gaps if gap.kind == kind) for kind in reasons}
        return ", and ".join(f"{reasons[kind]} for {total:.1f} s" for kind, total in seconds.items() if total) or None

    def watch_source(self, source: FrameSource) -> FrameSource:
        return _MonitoredSource(source, self)

    def add_frame(self, frame: Frame, rate: float) -> None:
        previous, self._previous_frame = self._previous_frame, frame
        start, end = frame.tick / rate, (frame.tick + 1) / rate
        if previous is not None and frame.tick != previous.tick + 1:
            self.reset_state()
            previous, self._previous_frame = None, frame
        if previous is None or frame.index != previous.index:
            self._update_slow_run(frame, start, is_first=previous is None)
            sample = Sample.from_image(frame.image, start)
            self._no_signal_detector.add_sample(sample)
            if gap := self._repeat_detector.add_sample(sample):
                append_gap(self._slow_content, gap, MERGE_SECONDS)
        if self._slow_since is not None and self._slow_count > 1 and end - self._slow_since >= MIN_LOW_RATE_SECONDS:
            append_gap(self._slow_timestamps, Gap("low_frame_rate", self._slow_since, end))
        if (since := self._no_signal_detector.get_start(end)) is not None:
            append_gap(self._no_signal, Gap("no_signal", since, end), MERGE_SECONDS)

    def _update_slow_run(self, frame: Frame, time: float, is_first: bool) -> None:
        """A single long frame among short ones is a dropout, not a frame rate."""
        if frame.duration <= self._max_interval:
            self._slow_since, self._slow_count = None, 0
            return
        self._slow_since = time if self._slow_since is None else self._slow_since
        self._slow_count += 2 if is_first else 1


@dataclass(frozen=True)
class _MonitoredSource:
    source: FrameSource
    monitor: SignalMonitor

    def frames(self, rate: float, max_side: int, gray: bool) -> Iterator[Frame]:
        for frame in self.source.frames(rate, max_side, gray):
            self.monitor.add_frame(frame, rate)
            yield frame
        self.monitor.reset_state()
