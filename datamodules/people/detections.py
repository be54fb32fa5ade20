"""The one type that detectors, the tracker and views exchange."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import cv2
import numpy as np

from datamodules.cache import Array, Arrays
from datamodules.video import Frame

# Detectors are loose, so that cached detections serve any stricter filter.
LOOSE_CONFIDENCE = 0.1
LOOSE_NMS = 0.7
UNTRACKED = -1


@dataclass(frozen=True)
class People:
    """One row for each person in each frame. Coordinates are fractions of the frame's width and height."""

    boxes: Array  # [N, 4]: left, top, right, bottom
    scores: Array  # [N]
    keypoints: Array  # [N, 17, 3]: x, y, confidence, in COCO order; [N, 0, 3] from a detector without pose
    frames: Array  # [N]
    ids: Array  # [N]

    @classmethod
    def seen(cls, frame: int, boxes: Array, scores: Array, keypoints: Array) -> People:
        """One frame's detections."""
        measured = (np.asarray(array, np.float32) for array in (boxes, scores, keypoints))
        return cls(*measured, frames=np.full(len(boxes), frame), ids=np.full(len(boxes), UNTRACKED))  # type: ignore[misc]

    @classmethod
    def nobody(cls) -> People:
        return cls.seen(0, np.zeros((0, 4)), np.zeros(0), np.zeros((0, 0, 3)))

    @classmethod
    def join(cls, parts: Sequence[People]) -> People:
        return cls(**{name: np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])})

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, rows: Array) -> People:
        return People(**{name: array[rows] for name, array in vars(self).items()})


class Detector(Protocol):
    def __call__(self, frames: Sequence[Frame]) -> list[People]:
        """The people in each frame."""


class Remembering:
    """A detector for one video that looks at no frame twice, starting from what `arrays` gave before.

    Unless it is to `keep` them, it forgets the frames that have gone by.
    """

    def __init__(self, detector: Detector, stored: Arrays | None = None, keep: bool = True) -> None:
        self._detector, self._keep = detector, keep
        self._known: dict[int, People] = {}
        self.learned = False
        if stored:
            people = People(**{name: array for name, array in stored.items() if name != "looked_at"})
            self._known = {int(number): people[people.frames == number] for number in stored["looked_at"]}

    def __call__(self, frames: Sequence[Frame]) -> list[People]:
        if new := {frame.index: frame for frame in frames if frame.index not in self._known}:
            self._known.update(zip(new, self._detector(list(new.values())), strict=True))
            self.learned = True
        if not self._keep:
            self._known = {frame.index: self._known[frame.index] for frame in frames}
        return [self._known[frame.index] for frame in frames]

    def arrays(self) -> Arrays:
        return as_arrays(self._known)


def as_arrays(by_frame: dict[int, People]) -> Arrays:
    return {"looked_at": np.array(list(by_frame)), **vars(People.join(list(by_frame.values())))}


def box_iou(first: Array, second: Array) -> Array:
    """Eq. 1 of the IDG paper, for every pair: [N, 4] and [M, 4] to [N, M]."""
    a, b = first[:, None], second[None]
    shared = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(0).prod(-1)
    union = (a[..., 2:] - a[..., :2]).prod(-1) + (b[..., 2:] - b[..., :2]).prod(-1) - shared
    return shared / np.maximum(union, 1e-12)


def suppress(boxes: Array, scores: Array, overlap: float) -> Array:
    """The rows that non-maximum suppression keeps, best first."""
    corner_and_size = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).astype(np.float64)
    return np.asarray(cv2.dnn.NMSBoxes(corner_and_size.tolist(), scores.tolist(), 0.0, overlap), np.int64)
