"""Who finds the people that a model's views need: nobody, a detector, two stages, or the demo's truth."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path

from datamodules import cache
from datamodules.cache import Arrays
from datamodules.people import bytetrack, weights
from datamodules.people.detections import Detector, Remembering
from datamodules.people.top_down import CLOSE_UP, TopDown
from datamodules.people.yolo import Yolo
from datamodules.preprocessing import Preprocessing
from datamodules.video import VideoReader

DEMO_BYTES = 1_000_000  # no demo clip is as large


def true_people(content: str) -> Arrays | None:
    """The true boxes and keypoints of a demo clip, which stand in for a detector's."""
    return cache.load(cache.entry("truth", content))


class Finder:
    """Holds the networks, which load on first use, and gives each video a detector of its own.

    Attributes:
        detector: None if the views need no people.
        pose: None if the views need no keypoints. It runs only if the detector turns out to have none.
    """

    def __init__(
        self, preprocessing: Preprocessing, detector: str | None = None, pose: str | None = None, device: str = "cpu"
    ) -> None:
        device = device if device.startswith("cuda") else "cpu"  # on any other, the engine is used
        self.device_type = device.partition(":")[0]
        self._max_side = preprocessing.sampling.max_side
        self.detector = self.pose = None
        if tracking := preprocessing.tracking:
            self.detector = _yolo(detector, tracking.detector_size, device, "--data.detector")
            if preprocessing.needs_keypoints:
                self.pose = _yolo(pose, CLOSE_UP, device, "--data.pose")
            if tracking.tracker == "bytetrack":
                bytetrack.load()

    @property
    def pinned(self) -> dict[str, str | None]:
        """Both weights, by names that mean the same bytes anywhere."""
        return {
            "detector": self.detector.pinned if self.detector else None,
            "pose": self.pose.pinned if self.pose else None,
        }

    def demo_content(self, path: Path) -> str:
        """The hash of a demo clip, for `on`. Any other video, or a model with no detector, needs none."""
        if self.detector and path.is_file() and path.stat().st_size < DEMO_BYTES:
            content = VideoReader(path).compute_content_hash()
            return content if true_people(content) else ""
        return ""

    def identity(self, content: str) -> object:
        """What the people found in a video depend on, for cache keys."""
        if self.detector and true_people(content):
            return "truth"
        return [stage.identity for stage in (self.detector, self.pose) if stage]

    @contextmanager
    def on(self, content: str, cached: bool) -> Iterator[Detector | None]:
        """The detector for one video. With `cached`, each stage's findings are read from the cache and kept there."""
        if self.detector is None:
            yield None
        elif truth := true_people(content):
            yield Remembering(self.detector, truth)
        else:
            made_from = content, self._max_side, self.detector.identity
            with ExitStack() as stages:
                entry = cache.entry("detections", *made_from) if cached else None
                detector = stages.enter_context(_remembered(self.detector, entry))
                if self.pose:
                    entry = cache.entry("poses", *made_from, self.pose.identity) if cached else None
                    detector = stages.enter_context(_remembered(TopDown(detector, self.pose), entry))
                yield detector


@contextmanager
def _remembered(detector: Detector, entry: Path | None) -> Iterator[Detector]:
    remembering = Remembering(detector, cache.load(entry) if entry else None, keep=entry is not None)
    yield remembering
    if entry and remembering.learned:
        cache.store(entry, remembering.arrays())


def _yolo(name: str | None, size: int, device: str, flag: str) -> Yolo:
    return _shared_yolo(weights.pin(name or weights.DEFAULT, flag), name or weights.DEFAULT, size, device, flag)


@lru_cache(maxsize=4)
def _shared_yolo(pinned: str, name: str, size: int, device: str, flag: str) -> Yolo:
    """So that calls to `predict` share a compiled network. `pinned` keeps a replaced file from being stale."""
    return Yolo(name, size, device, flag)
