"""Timing helpers."""

import statistics
import time
from collections.abc import Callable


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def median_seconds(work: Callable[[], object], repeats: int = 9) -> float:
    """After one call to warm up."""
    work()
    return statistics.median(seconds(work) for _ in range(repeats))
