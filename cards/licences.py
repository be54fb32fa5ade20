"""A model's licence, from those of the weights that it rests on."""

import re
from collections.abc import Mapping

UNKNOWN, OTHER = "unknown", "other"
DETECTOR = "agpl-3.0"  # Ultralytics' code and weights
PERMISSIVE = {"apache-2.0", "mit", "bsd-2-clause", "bsd-3-clause", "cc-by-4.0", "cc0-1.0"}
NOT_ON_THE_HUB = re.compile(r".*-license|qwen-.*")  # of timm's licences; the Hub calls them `other`
ID = r"^[a-z0-9][a-z0-9.-]{0,63}$"


class Conflict(Exception):
    """A licence that its owner can't give the model."""


def licence_of(bases: Mapping[str, str], uses_detector: bool, chosen: str | None = None) -> str:
    """The strictest of them, as the Hub's id. Its owner may choose one, unless a strict one is inherited.

    Args:
        bases: The licence of each set of weights that training started from.
    """
    inherited = {*bases.values(), *([DETECTOR] * uses_detector)}
    strict = inherited - PERMISSIVE - {UNKNOWN}
    strictest = _one_of(strict or inherited)
    if chosen is None:
        return UNKNOWN if UNKNOWN in inherited else strictest
    if not re.fullmatch(ID, chosen):
        raise Conflict(f"{chosen!r} is not one of the Hub's ids, which are like `mit` or `cc-by-nc-4.0`.")
    if strict and chosen != strictest:
        raise Conflict(f"the model rests on weights under {' and '.join(sorted(strict))}, so it can't be {chosen}.")
    return chosen


def _one_of(licences: set[str]) -> str:
    if not licences:
        return UNKNOWN
    first, *others = licences
    return OTHER if others or NOT_ON_THE_HUB.fullmatch(first) else first
