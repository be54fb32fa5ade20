"""Whole frames, for models that use no detector."""

from typing import Annotated

import cv2
import numpy as np
from pydantic import Field

from datamodules.cache import Array, Arrays
from datamodules.views.base import View, Window, evenly_spaced
from datamodules.windows import Sampling

EVERY_SECOND_FRAME = Sampling(rate=12.5, max_side=640, window=1.28, stride=0.64)  # of 25 a second; 16 to a window


class Frames(View):
    """Evenly spaced frames, each squeezed into a square.

    Args:
        frames: How many frames.
        size: The side of the square.
    """

    inputs = ("pixels",)

    frames: Annotated[int, Field(ge=1, le=64)] = 16
    size: Annotated[int, Field(ge=32, le=448)] = 224

    def __call__(self, window: Window) -> Arrays:
        """`pixels` [frames, size, size, 3]."""
        chosen = evenly_spaced(len(window.images), self.frames)
        region, square = self.region(window, chosen), (self.size, self.size)
        images = [cv2.resize(window.images[n][region], square, interpolation=cv2.INTER_AREA) for n in chosen]
        return {"pixels": np.stack(images)}

    def region(self, window: Window, chosen: Array) -> tuple[slice, slice]:
        """The rows and columns to take from every chosen frame."""
        return slice(None), slice(None)

    def mirror(self, arrays: Arrays) -> Arrays:
        return {"pixels": arrays["pixels"][:, :, ::-1]}
