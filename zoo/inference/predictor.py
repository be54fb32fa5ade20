"""The one predictor: a model's views, plus anything that scores them. It needs no PyTorch."""

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from datamodules.cache import Array
from datamodules.errors import UnreadableVideo, printable
from datamodules.finder import Finder
from datamodules.parallel import ahead
from datamodules.preprocessing import Preprocessing, Sample
from datamodules.sources.clip import LABELS
from datamodules.video import VideoReader
from datamodules.video.gaps import crop_gaps, resolve_gaps
from datamodules.video.monitor import SignalMonitor
from datamodules.video.region import CroppedSource, FrameSource, Region
from datamodules.views.base import Window
from zoo.inference.events import ScoredRange, compute_clip_score

MIN_MISSING_SECONDS = 1.0  # that make a prediction partial, since unlike a scan it has no list of gaps

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prediction:
    """What a model makes of one video.

    Attributes:
        label: None if it is unreadable, or is not violent but mostly has no signal or too low a frame rate.
        score: The probability that it is violent. None if it is unreadable, or no window has a signal.
        seconds: How much of it was read.
        cause: Why it is partial or unreadable.
        tracks: From the push model, the ids of the pair that scored highest.
        time: The second at which they touch.
        boxes: Where they are then or, from Motion, the look that scored highest: left, top, right and bottom,
            from 0 to 1.
    """

    path: str
    status: Literal["ok", "partial", "unreadable"]
    label: str | None = None
    score: float | None = None
    seconds: float = 0.0
    cause: str | None = None
    tracks: list[int] | None = None
    time: float | None = None
    boxes: list[list[float]] | None = None


@dataclass(frozen=True)
class ScoredWindow:
    """A window with its input and its score.

    Attributes:
        localization: What the views say of the candidate that scored highest, as fields of `Prediction`.
    """

    window: Window
    sample: Sample
    score: float
    localization: dict[str, Any]

    @property
    def scored_range(self) -> ScoredRange:
        return ScoredRange(self.window.start, self.window.end, self.score)


@dataclass(frozen=True)
class Predictor:
    """Scores videos, on any number of threads. It keeps nothing of them in the cache.

    Attributes:
        score: One window's probabilities: one in all, or one for each candidate in it, of which there may be none.
        concurrency: How many windows of one video may be scored at once.
    """

    preprocessing: Preprocessing
    score: Callable[[Sample], Array]
    threshold: float
    finder: Finder
    concurrency: int = 1

    def __call__(self, path: str | PathLike[str], fps: float | None = None, aspect: float | None = None) -> Prediction:
        """Score one video. `fps` and `aspect` are as for `VideoReader`."""
        try:
            return self.predict_video(VideoReader(Path(path), threads=True, fps=fps, aspect=aspect), str(path))[0]
        except UnreadableVideo as error:
            return Prediction(str(path), "unreadable", cause=error.cause)

    def predict_video(self, video: VideoReader, name: str) -> tuple[Prediction, list[ScoredRange], ScoredWindow | None]:
        """Return the prediction, every window's score, and the highest window.

        Raises:
            UnreadableVideo: No frame can be decoded, or the video is past a limit.
        """
        monitor = SignalMonitor(self.preprocessing.sampling.min_frame_rate)
        ranges, peak = [], None
        for scored in filter(None, self.score_windows(video, self.finder.demo_content(video.path), monitor=monitor)):
            ranges.append(scored.scored_range)
            peak = scored if peak is None or scored.score > peak.score else peak
        if video.timing_notice:
            log.warning("%s %s.", printable(name), video.timing_notice)
        gaps = crop_gaps(resolve_gaps(video.gaps + monitor.gaps), 0, video.seconds)
        missing_seconds = sum(gap.end - gap.start for gap in gaps if gap.kind == "missing")
        missing = f"has no frames for {missing_seconds:.1f} s" if missing_seconds >= MIN_MISSING_SECONDS else None
        cause = "; ".join(filter(None, [video.decode_error, missing, monitor.describe_gaps(gaps)])) or None
        prediction = Prediction(name, "partial" if cause else "ok", seconds=round(video.seconds, 3), cause=cause)
        if peak is None:
            return prediction, ranges, peak
        score = compute_clip_score(ranges)
        scored_seconds = video.seconds - sum(gap.end - gap.start for gap in gaps)
        invalid_seconds = sum(gap.end - gap.start for gap in gaps if gap.kind in ("no_signal", "low_frame_rate"))
        is_violent = score >= self.threshold
        label = LABELS[is_violent] if is_violent or scored_seconds >= invalid_seconds else None
        return replace(prediction, label=label, score=score, **peak.localization), ranges, peak

    def score_clip(self, video: VideoReader, content: str) -> float:
        """Score a dataset's clip from all of its windows, keeping its detections in the cache."""
        windows = self.score_windows(video, content, cached=True)
        return compute_clip_score([scored.scored_range for scored in windows if scored])

    def score_windows(
        self,
        source: FrameSource,
        content: str = "",
        cached: bool = False,
        monitor: SignalMonitor | None = None,
        region: Region = Region(),
    ) -> Iterator[ScoredWindow | None]:
        """Score each window of `source`, preparing the next one on another thread.

        Args:
            content: The video's content hash, under which its detections are looked up.
            cached: Keep its detections in the cache.
            monitor: Is given every frame. A window in which it finds no signal is not scored, and yields None.
            region: The part of each frame that the model sees.
        """

        def score_window(window: Window, sample: Sample) -> ScoredWindow:
            return ScoredWindow(window, sample, *self.judge_window(sample))

        def submit_window(window: Window) -> Callable[[], ScoredWindow] | None:
            if monitor and not monitor.has_signal(window.start, window.end):
                return None
            task = partial(score_window, window, self.preprocessing.of(window))
            return pool.submit(task).result if self.concurrency > 1 else task  # PyTorch is fastest on the main thread

        source = monitor.watch_source(source) if monitor else source
        with self.finder.on(content, cached) as detector, ThreadPoolExecutor(self.concurrency) as pool:
            windows = self.preprocessing.windows(CroppedSource(source, region), detector)
            for get_result in ahead(map(submit_window, windows), self.concurrency):
                yield get_result() if get_result else None

    def judge_window(self, sample: Sample) -> tuple[float, dict[str, Any]]:
        scores = self.score(sample)
        if not len(scores):
            return 0.0, {}
        best = int(scores.argmax())
        evidence: dict[str, Any] = {}
        for name, view in self.preprocessing.views.items():
            evidence |= view.evidence(sample[name], best)
        return float(scores[best]), evidence
