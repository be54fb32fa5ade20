"""How much of a source was scored, and why the rest was not."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from datamodules.video.gaps import GAP_KINDS, Gap, GapKind, Interval, merge_intervals, resolve_gaps, subtract_intervals

Status = Literal["ok", "partial", "unreadable", "unfinished", "up", "down"]
TOTAL_NAMES = ("seconds", "scored", *GAP_KINDS)


@dataclass(frozen=True)
class Coverage:
    """Every second from 0 to `end` is scored or lies in exactly one gap.

    Attributes:
        gaps: Sorted and disjoint. Before a camera's first frame, their times are negative.
        cause: Why the status is not `ok`, or what is wrong with a camera.
    """

    status: Status = "unfinished"
    end: float = 0.0
    gaps: Sequence[Gap] = ()
    cause: str | None = None

    @property
    def is_finished(self) -> bool:
        return self.status in ("ok", "partial")

    @property
    def scored_seconds(self) -> float:
        return max(0.0, self.end - sum(max(0.0, gap.end - max(gap.start, 0.0)) for gap in self.gaps))

    def get_totals(self) -> dict[str, float]:
        """Return the seconds under each of `TOTAL_NAMES`."""
        seconds = {"scored": self.scored_seconds} | dict.fromkeys(GAP_KINDS, 0.0)
        for gap in self.gaps:
            seconds[gap.kind] += gap.end - gap.start
        return {name: round(value, 2) for name, value in {"seconds": sum(seconds.values()), **seconds}.items()}

    def as_json(self) -> dict[str, Any]:
        gaps = [{"kind": gap.kind, "start": round(gap.start, 2), "end": round(gap.end, 2)} for gap in self.gaps]
        return {"status": self.status, "cause": self.cause, **self.get_totals(), "gaps": gaps}


def compute_gaps(
    end: float, scored: Iterable[Interval], known_gaps: Sequence[Gap], default_kind: GapKind, tolerance: float
) -> list[Gap]:
    """Return the gaps of a coverage, in which time counts as scored only if a window that reached the model covers it.

    Args:
        scored: The time ranges of those windows.
        known_gaps: Override `scored`.
        default_kind: For the time up to `end` that neither explains.
        tolerance: Unexplained time shorter than this is the distance between a frame and its tick.
    """
    explained = merge_intervals([*scored, *((gap.start, gap.end) for gap in known_gaps)])
    unexplained = subtract_intervals([(0.0, end)], explained)
    return resolve_gaps(
        [*known_gaps, *(Gap(default_kind, start, stop) for start, stop in unexplained if stop - start > tolerance)]
    )


def sum_coverages(coverages: Iterable[Coverage]) -> dict[str, float]:
    totals = [coverage.get_totals() for coverage in coverages]
    return {name: round(sum(total[name] for total in totals), 2) for name in TOTAL_NAMES}
