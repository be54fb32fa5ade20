"""What every view takes and gives."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from datamodules.cache import Array, Arrays
from datamodules.motion.changes import Change
from datamodules.people.detections import People
from datamodules.settings import Settings
from datamodules.video.frames import Frame


@dataclass(frozen=True)
class Window:
    """A stretch of video, at the analysis rate."""

    images: Sequence[Array]  # uint8: each RGB [H, W, 3] or, if no view needs colour, grey [H, W]
    people: People  # tracked; their `frames` index `images`
    rate: float = 1.0  # images a second
    start: float = 0.0  # seconds into the video
    changes: Sequence[Change] = ()  # into each image from the one before it, if a view needs them
    frames: Sequence[Frame] = ()  # that `images` came from, if they came from a video

    @property
    def end(self) -> float:
        return self.start + len(self.images) / self.rate

    @property
    def aspect(self) -> float:
        height, width = self.images[0].shape[:2]
        return width / height


class View(Settings):
    """Settings that turn a window into NumPy arrays."""

    inputs: ClassVar[tuple[str, ...]]  # the arrays that a network reads
    needs_keypoints: ClassVar[bool] = False

    @abstractmethod
    def __call__(self, window: Window) -> Arrays: ...

    @abstractmethod
    def mirror(self, arrays: Arrays) -> Arrays:
        """The arrays of the same window, seen in a mirror."""

    def evidence(self, arrays: Arrays, row: int) -> dict[str, Any]:
        """What a prediction can say of the candidate that scored highest, where a window has several."""
        return {}


def evenly_spaced(available: int, wanted: int) -> Array:
    """Indices from first to last, repeated when there are too few."""
    return np.linspace(0, available - 1, wanted).round().astype(np.int64)
