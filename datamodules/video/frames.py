"""Decoded frames to arrays, rotated and stretched as a player shows them."""

from dataclasses import dataclass, field

import cv2
import numpy as np
from av.video.frame import VideoFrame
from av.video.reformatter import VideoReformatter

from datamodules.cache import Array


@dataclass(frozen=True, slots=True)
class DecodedFrame:
    """A frame in the decoder's pixel format, with the seconds between which it is shown."""

    data: VideoFrame
    start: float
    end: float
    pixel_aspect: float = 1.0


@dataclass(frozen=True)
class Frame:
    """A sampled frame.

    Attributes:
        index: Its position among the decoded frames. A video slower than the sample rate repeats an index.
        time: The second at which it appears.
        image: uint8, RGB [H, W, 3] or gray [H, W].
        tick: Its position at the sample rate. Ticks are consecutive except across a gap.
        duration: The seconds for which the video shows it.
        decoded: The original, from which a color thumbnail can be made. Only about two frames a second keep theirs.
    """

    index: int
    time: float
    image: Array
    tick: int = 0
    duration: float = 0.0
    decoded: DecodedFrame | None = field(default=None, repr=False, compare=False)


class FrameConverter:
    """Converts every frame of a video to the size and orientation of its first.

    Args:
        max_side: Larger frames are scaled down to this long side.
        aspect: The true width / height of the displayed frame, if the video declares a wrong one.
    """

    def __init__(self, first: DecodedFrame, max_side: int, gray: bool, aspect: float | None = None) -> None:
        # The display matrix sends the pixel (x, y) to (a x + c y, b x + d y).
        matrix = first.data.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist() if matrix else (1, 0, 0, 0, 1)
        self._transpose = abs(b) > abs(a)
        self._flip_x, self._flip_y = (c < 0, b < 0) if self._transpose else (a < 0, d < 0)

        width, height = first.data.width * first.pixel_aspect, first.data.height
        if aspect:
            width = height / aspect if self._transpose else height * aspect
        scale = min(1.0, max_side / max(width, height))
        self._size = max(1, round(width * scale)), max(1, round(height * scale))
        self._format = "gray" if gray else "rgb24"
        self._reformatter = VideoReformatter()

    def __call__(self, frame: DecodedFrame) -> Array:
        width, height = self._size
        scaled = self._reformatter.reformat(frame.data, width, height, self._format, interpolation="AREA", threads=1)
        image: Array = scaled.to_ndarray()
        if self._transpose:
            image = cv2.transpose(image)
        if self._flip_x:
            image = cv2.flip(image, 1)
        return cv2.flip(image, 0) if self._flip_y else image
