"""Sources of sampled frames, and cropping them to a region."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

from datamodules.errors import UsageError
from datamodules.motion.changes import inside
from datamodules.video.frames import Frame

MIN_REGION_SIDE = 0.05


class FrameSource(Protocol):
    def frames(self, rate: float, max_side: int, gray: bool) -> Iterator[Frame]:
        """Yield the frame on screen at each tick of `rate`."""


class Region(NamedTuple):
    """Coordinates from 0 to 1 in the frame as a player shows it."""

    left: float = 0.0
    top: float = 0.0
    right: float = 1.0
    bottom: float = 1.0

    @classmethod
    def parse(cls, value: str | Sequence[float]) -> Region:
        try:
            left, top, right, bottom = map(float, value.strip("[]() ").split(",") if isinstance(value, str) else value)
        except TypeError, ValueError:
            left = top = right = bottom = math.nan
        is_inside = left >= 0 and top >= 0 and right <= 1 and bottom <= 1
        if not is_inside or min(right - left, bottom - top) < MIN_REGION_SIDE - 1e-9:
            raise UsageError(
                f"--region {value}: give left,top,right,bottom as fractions of the frame from 0 to 1, at least "
                f"{MIN_REGION_SIDE} apart. The right half is 0.5,0,1,1."
            )
        return cls(left, top, right, bottom)

    def get_frame_side(self, max_side: int) -> int:
        """Return the long side at which to read the whole frame, so that the region's is `max_side`."""
        return int(max_side / max(self.right - self.left, self.bottom - self.top))

    def to_frame_coordinates(self, box: Sequence[float]) -> list[float]:
        """Convert a box relative to the region into one relative to the whole frame."""
        bounds = [(self.left, self.right), (self.top, self.bottom)] * 2
        return [round(low + float(value) * (high - low), 4) for value, (low, high) in zip(box, bounds, strict=True)]


@dataclass(frozen=True)
class CroppedSource:
    source: FrameSource
    region: Region

    def frames(self, rate: float, max_side: int, gray: bool) -> Iterator[Frame]:
        for frame in self.source.frames(rate, self.region.get_frame_side(max_side), gray):
            yield frame if self.region == Region() else replace(frame, image=inside(frame.image, self.region).copy())
