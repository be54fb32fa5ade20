"""Close looks at the strongest motion, at several zooms, so that distant people are seen as large as near ones."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import cv2
import numpy as np
from pydantic import Field

from datamodules.cache import Array, Arrays
from datamodules.motion.changes import Change, inside, median
from datamodules.views.base import View, Window, evenly_spaced

DEPTH = 3  # consecutive differences in a step: they take the place of an image's colours
GREY = 128  # no change
# A difference is divided by its picture's standard deviation plus FLAT, so that the camera's contrast does not count.
FLAT = 10
LEVELS = 100  # of the 256 that are stored, for each such unit
FAINT, STRONG = 0.06, 0.4  # in those units: less is noise, and more counts no more, so lasting motion beats a flash
REPEAT = 0.12  # a frame is taken for a repeat if it changes less than this share of what the window's busier ones do
CLAIMED = 0.36  # the side of the square round the strongest motion, which the looks elsewhere keep out of
SURROUND, SURROUND_WEIGHT = 2.5, 0.7  # those prefer motion that stands alone to the edge of something larger

Side = Annotated[float, Field(ge=0.03, le=2)]  # as a share of the square root of the picture's area


class Looks(View):
    """Signed frame differences in squares round the most lasting motion.

    Args:
        sides: Of the looks at the strongest motion, as shares of the square root of the picture's area.
        elsewhere: Of further looks, each at motion that none has seen: a distant fight behind a passer-by.
        steps: Moments in the window, each of three consecutive differences.
        size: The side in pixels to which every look is scaled.
        steady: Take out the camera's own movement.
    """

    inputs = ("pixels",)

    sides: Annotated[tuple[Side, ...], Field(min_length=2, max_length=8)] = (0.12, 0.21, 0.36, 0.56)
    elsewhere: Annotated[tuple[Side, ...], Field(max_length=8)] = (0.16, 0.1)
    steps: Annotated[int, Field(ge=1, le=16)] = 5
    size: Annotated[int, Field(ge=32, le=224)] = 112
    steady: bool = True

    def __call__(self, window: Window) -> Arrays:
        """`pixels` [looks, steps, 3, size, size], and `boxes` [looks, 4] from 0 to 1."""
        changes = _without_repeats(window.changes[1:] or window.changes)  # the first is from a frame before the window
        starts = evenly_spaced(max(1, len(changes) - DEPTH + 1), self.steps)
        chosen = (starts[:, None] + np.arange(DEPTH)).clip(max=len(changes) - 1).ravel()
        boxes = np.array(list(self._places(_restlessness(changes))), np.float32)
        pixels = np.empty((len(boxes), self.steps, DEPTH, self.size, self.size), np.uint8)
        aims = np.array([changes[n].aim for n in chosen]).reshape(self.steps, DEPTH, 2)
        back = (aims.mean(1, keepdims=True) - aims).reshape(-1, 2)  # so that a step's differences lie on each other
        for look, box in zip(pixels, boxes.tolist(), strict=True):
            steadied = box + np.tile(back.clip(np.negative(box[:2]), np.subtract(1, box[2:])), 2)
            crops = np.concatenate(
                [changes[n].crop(b, self.size) for n, b in zip(chosen, steadied.tolist(), strict=True)]
            )
            gain = LEVELS / _contrast(inside(window.images[len(window.images) // 2], box))
            cv2.addWeighted(crops, gain, crops, 0, GREY, look.reshape(crops.shape), cv2.CV_8U)
        return {"pixels": pixels, "boxes": boxes}

    def mirror(self, arrays: Arrays) -> Arrays:
        left, top, right, bottom = arrays["boxes"].T
        return {"pixels": arrays["pixels"][..., ::-1], "boxes": np.stack([1 - right, top, 1 - left, bottom], 1)}

    def evidence(self, arrays: Arrays, row: int) -> dict[str, Any]:
        return {"boxes": [arrays["boxes"][row].astype(float).round(4).tolist()]}

    def _places(self, motion: Array) -> Iterator[list[float]]:
        for side in self.sides:
            yield _square(_spread(motion, side), side)
        inside(motion, _square(_spread(motion, CLAIMED), CLAIMED))[:] = 0
        for side in self.elsewhere:
            alone = _spread(motion, side) - SURROUND_WEIGHT * _spread(motion, SURROUND * side)
            yield _square(alone, side)
            inside(motion, _square(alone, 1.6 * side))[:] = 0


def _without_repeats(changes: Sequence[Change]) -> list[Change]:
    """A slow camera repeats frames, even within a file of a higher rate, and that would make a walk look jerky."""
    least = REPEAT * np.quantile([change.total for change in changes], 0.8)
    return [change for change in changes if change.total >= least]


def _spread(motion: Array, side: float) -> Array:
    """The motion within a look at each place. Blurred twice, so that the middle counts most."""
    kernel = (int(0.6 * side * motion.size**0.5) | 1,) * 2
    return cv2.blur(cv2.blur(motion, kernel, borderType=cv2.BORDER_CONSTANT), kernel, borderType=cv2.BORDER_CONSTANT)


def _square(strength: Array, side: float) -> list[float]:
    """Round the strongest place, and within the picture."""
    height, width = strength.shape
    side = min(side * strength.size**0.5, height, width)
    y, x = divmod(int(strength.argmax()), width)
    left, top = (min(max(0, at + 0.5 - side / 2), end - side) for at, end in ((x, width), (y, height)))
    return [left / width, top / height, (left + side) / width, (top + side) / height]


def _contrast(image: Array) -> float:
    return float(cv2.meanStdDev(image)[1][0, 0]) + FLAT


def _restlessness(changes: Sequence[Change]) -> Array:
    """At the sketch's size, how much of the time each pixel changes, beyond what the whole picture does."""
    unit = _contrast(changes[len(changes) // 2].sketch)
    amounts = np.stack([change.amount for change in changes]).clip(round(FAINT * unit), round((FAINT + STRONG) * unit))
    total = amounts.sum(0, np.int32).astype(np.float32)
    return np.maximum(total - median(total), 0)
