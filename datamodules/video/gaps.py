"""Time ranges of a video that were not analyzed, and arithmetic on them."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, get_args

# In order of precedence, for a time range to which several apply.
GapKind = Literal["down", "undecodable", "missing", "skipped", "no_signal", "low_frame_rate"]
GAP_KINDS: tuple[GapKind, ...] = get_args(GapKind)
TOLERANCE_SECONDS = 0.002

Interval = tuple[float, float]


class Gap(NamedTuple):
    """Seconds from the start of the video."""

    kind: GapKind
    start: float
    end: float


def append_gap(gaps: list[Gap], gap: Gap, merge_seconds: float = TOLERANCE_SECONDS) -> None:
    """Append `gap`, or extend the last one if that has the same kind and ends within `merge_seconds` of it."""
    if gap.end <= gap.start:
        return
    last = gaps[-1] if gaps else None
    if last and last.kind == gap.kind and gap.start <= last.end + merge_seconds and last.start <= gap.end:
        gaps[-1] = Gap(gap.kind, min(last.start, gap.start), max(last.end, gap.end))
    else:
        gaps.append(gap)


def merge_intervals(intervals: Iterable[Interval]) -> list[Interval]:
    """Return the union as sorted, disjoint intervals."""
    merged: list[Interval] = []
    for start, end in sorted(intervals):
        if merged and start <= merged[-1][1] + TOLERANCE_SECONDS:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        elif end > start:
            merged.append((start, end))
    return merged


def subtract_intervals(intervals: Sequence[Interval], removed: Sequence[Interval]) -> list[Interval]:
    """Return the parts of `intervals` outside `removed`. Both must be sorted and disjoint."""
    remainder, first_index = [], 0
    for start, end in intervals:
        while first_index < len(removed) and removed[first_index][1] <= start:
            first_index += 1
        index = first_index
        while index < len(removed) and removed[index][0] < end:
            remainder.append((start, removed[index][0]))
            start, index = removed[index][1], index + 1
        remainder.append((start, end))
    return [(start, end) for start, end in remainder if end - start > TOLERANCE_SECONDS]


def resolve_gaps(gaps: Sequence[Gap]) -> list[Gap]:
    """Return sorted, disjoint gaps. Where kinds overlap, the first in `GAP_KINDS` applies."""
    resolved: list[Gap] = []
    occupied: list[Interval] = []
    for kind in GAP_KINDS:
        intervals = merge_intervals((gap.start, gap.end) for gap in gaps if gap.kind == kind)
        resolved += [Gap(kind, *interval) for interval in subtract_intervals(intervals, occupied)]
        occupied = merge_intervals(occupied + intervals)
    return sorted(resolved, key=lambda gap: gap.start)


def crop_gaps(gaps: Iterable[Gap], start: float, end: float, shift: float = 0.0) -> list[Gap]:
    """Return the parts of `gaps` between `start` and `end`, with `shift` added to their times."""
    cropped = (Gap(gap.kind, max(gap.start, start) + shift, min(gap.end, end) + shift) for gap in gaps)
    return [gap for gap in cropped if gap.end - gap.start > TOLERANCE_SECONDS]
