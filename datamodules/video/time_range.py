"""A part of a long video."""

import math
from typing import NamedTuple


class TimeRange(NamedTuple):
    """Seconds from the start of a video."""

    start: float = 0.0
    end: float = math.inf

    def __str__(self) -> str:
        return f"from {self.start:.10g} s" + (f" to {self.end:.10g} s" if math.isfinite(self.end) else "")


FULL_RANGE = TimeRange()
