"""Parsing the corrections that a user can give for a video."""

import math
import re

from datamodules.errors import UsageError

MIN_ASPECT, MAX_ASPECT = 0.1, 10.0
MIN_FPS, MAX_FPS = 0.5, 300.0


def parse_aspect(value: str | float | None) -> float | None:
    """Return width / height from `4:3`, `4/3`, `640x480` or `1.33`."""
    if value is None:
        return None
    aspect = _parse_ratio(value)
    if not MIN_ASPECT <= aspect <= MAX_ASPECT:
        raise UsageError(f"--aspect {value}: give the frame's true width:height, such as 4:3, from 1:10 to 10:1.")
    return round(aspect, 6)


def parse_fps(value: str | float | None) -> float | None:
    """Return frames a second from `5`, `12.5` or `30000/1001`."""
    if value is None:
        return None
    fps = _parse_ratio(value)
    if not MIN_FPS <= fps <= MAX_FPS:
        raise UsageError(f"--fps {value}: give a frame rate from {MIN_FPS:g} to {MAX_FPS:g}.")
    return round(fps, 6)


def _parse_ratio(value: str | float) -> float:
    try:
        numerator, *denominator = map(float, re.split(r"[:/x]", str(value), maxsplit=1))
        return numerator / math.prod(denominator)
    except ValueError, ZeroDivisionError:
        return math.nan
