"""What changed from each grey frame to the next, once the camera's own movement is taken out."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from datamodules.cache import Array

SKETCH_AREA = 144 * 144  # pixels in the small copy on which the camera is followed and motion is found
NOISE = 6  # grey levels by which a pixel may differ and not have changed
RESTLESS = 0.03  # the share of changed pixels from which the camera may have moved
# A fight that fills the picture can be mistaken for the camera. It is believed if this share of change, or less, stays.
UNEXPLAINED = 0.8
GRID, FEWEST_POINTS = (12, 8), 12


@dataclass(frozen=True)
class Change:
    """
    Attributes:
        pyramid: The signed difference, int16: at the frame's size, then halved again and again.
        sketch: The later frame, small.
        amount: At the sketch's size, how far each pixel changed beyond the whole picture's change in brightness.
        aim: How far the camera has turned, across and down, in pictures.
    """

    pyramid: list[Array]
    sketch: Array
    amount: Array
    aim: Array

    @cached_property
    def total(self) -> int:
        """Of the amount, less what compression adds to a repeated frame."""
        return int(np.maximum(self.amount - NOISE // 2, 0).sum())

    def crop(self, box: Sequence[float], size: int) -> Array:
        """[size, size] of a box from 0 to 1, from the smallest level that has nearly enough pixels."""
        width = box[2] - box[0]
        level = next((x for x in reversed(self.pyramid) if width * x.shape[1] >= 0.75 * size), self.pyramid[0])
        return cv2.resize(inside(level, box), (size, size))


def inside(image: Array, box: Sequence[float]) -> Array:
    """At least one pixel."""
    height, width = image.shape[:2]
    left, top = min(round(box[0] * width), width - 1), min(round(box[1] * height), height - 1)
    return image[top : max(top + 1, round(box[3] * height)), left : max(left + 1, round(box[2] * width))]


class Changes:
    """Call it with one video's images [H, W], in order. The first is compared with itself."""

    def __init__(self, steady: bool) -> None:
        self._steady, self._aim = steady, np.zeros(2)
        self._last: tuple[Array, Array] | None = None

    def __call__(self, image: Array) -> Change:
        sketch = _sketch(image)
        (before, sketch_before), self._last = self._last or (image, sketch), (image, sketch)
        if self._steady and (camera := _camera(sketch_before, sketch)) is not None:
            size = np.array(sketch.shape[::-1])
            self._aim = self._aim + (camera @ (*size / 2, 1)) / size - 0.5
            camera[:, 2] *= image.shape[0] / sketch.shape[0]
            before = _warp(before, camera, image)
        pyramid = _pyramid(cv2.subtract(image, before, dtype=cv2.CV_16S))
        amount = cv2.resize(pyramid[-1], sketch.shape[::-1], interpolation=cv2.INTER_AREA)
        return Change(pyramid, sketch, np.abs(amount - round(median(amount))), self._aim)


def median(image: Array) -> float:
    """Of a sixteenth of its pixels."""
    some = np.sort(image[::4, ::4], None)
    return float(some[len(some) // 2])


def _pyramid(image: Array) -> list[Array]:
    levels = [image]
    while image.size >= 4 * SKETCH_AREA and min(image.shape) > 1:
        height, width = (side // 2 for side in image.shape)  # an exact half takes OpenCV's fast path
        levels.append(
            image := cv2.resize(image[: 2 * height, : 2 * width], (width, height), None, 0, 0, cv2.INTER_AREA)
        )
    return levels


def _sketch(image: Array) -> Array:
    scale = (SKETCH_AREA / image.size) ** 0.5
    height, width = (max(1, round(side * scale)) for side in image.shape)
    return cv2.resize(_pyramid(image)[-1], (width, height), interpolation=cv2.INTER_AREA)


def _camera(before: Array, after: Array) -> Array | None:
    """The shift, turn and zoom [2, 3] from `after`'s pixels to `before`'s, or None if the camera stood still."""

    def changed(image: Array) -> int:
        return int(np.count_nonzero(cv2.absdiff(image, after) > NOISE))

    if (at_rest := changed(before)) <= RESTLESS * after.size:
        return None
    axes = (np.linspace(0.03 * side, 0.97 * side, n) for side, n in zip(after.shape[::-1], GRID, strict=True))
    points = np.stack(np.meshgrid(*axes), -1).reshape(-1, 1, 2).astype(np.float32)
    moved, found, _ = cv2.calcOpticalFlowPyrLK(
        after, before, points, points.copy(), winSize=(13, 13), maxLevel=2, criteria=(3, 8, 0.03), minEigThreshold=1e-3
    )
    if (kept := found[:, 0] > 0).sum() < FEWEST_POINTS:
        return None
    camera, _ = cv2.estimateAffinePartial2D(points[kept], moved[kept], ransacReprojThreshold=0.5, maxIters=60)
    return camera if camera is not None and changed(_warp(before, camera, after)) < UNEXPLAINED * at_rest else None


def _warp(before: Array, camera: Array, after: Array) -> Array:
    """What has only now come into view is taken from `after`, so it has not changed."""
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(before, camera, after.shape[::-1], after.copy(), flags, cv2.BORDER_TRANSPARENT)
