"""The person crop that IDG's CNN sees."""

from typing import Annotated

import numpy as np
from pydantic import Field

from datamodules.cache import Array
from datamodules.views.base import Window
from datamodules.views.frames import Frames


class Crop(Frames):
    """Evenly spaced frames, all cut to one box round everybody in them; the whole frame if there is nobody.

    Args:
        frames: How many frames.
        size: The side of the square that the box is scaled to.
    """

    frames: Annotated[int, Field(ge=1, le=64)] = 8
    size: Annotated[int, Field(ge=32, le=448)] = 112

    def region(self, window: Window, chosen: Array) -> tuple[slice, slice]:
        boxes = window.people.boxes[np.isin(window.people.frames, chosen)]
        low, high = (boxes[:, :2].min(0), boxes[:, 2:].max(0)) if len(boxes) else (np.zeros(2), np.ones(2))
        extent = np.array(window.images[0].shape[1::-1])
        left, top = start = np.minimum((low * extent).round(), extent - 1).astype(int)
        right, bottom = np.maximum((high * extent).round(), start + 1).astype(int)
        return slice(top, bottom), slice(left, right)
