"""Dividing clips by group, with the classes in proportion, a source at a time."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np

from datamodules.cache import Array
from datamodules.sources.clip import Clip


def fewest_groups(clips: Sequence[Clip], labels: Sequence[int] = (0, 1)) -> int:
    """How many groups the rarest of `labels` is in."""
    counts = Counter(label for label, _ in {(clip.label, clip.group) for clip in clips})
    return min(counts[label] for label in labels)


def by_source(clips: Sequence[Clip], groups_needed: int) -> Iterator[tuple[list[str], list[Clip]]]:
    """Sources, and their clips. Those with too few groups come together, and a group goes with its first clip."""
    home: dict[str, str] = {}
    parts: dict[str, list[Clip]] = {}
    for clip in clips:
        parts.setdefault(home.setdefault(clip.group, clip.source), []).append(clip)
    small = [source for source, part in parts.items() if fewest_groups(part, _labels(part)) < groups_needed]
    yield from (([source], part) for source, part in parts.items() if source not in small)
    if small:
        yield small, [clip for clip in clips if home[clip.group] in small]


def deal(clips: Sequence[Clip], count: int, seed: int) -> Array:
    """Each clip's fold, from 0. Groups go, largest first, to the fold that lacks their classes most.

    scikit-learn's StratifiedGroupKFold does the like, but takes seconds over 10,000 groups, and gives the same
    folds for every seed unless groups tie.
    """
    numbers: dict[str, int] = {}
    groups = np.array([numbers.setdefault(clip.group, len(numbers)) for clip in clips])
    sizes = np.bincount(2 * groups + [clip.label for clip in clips], minlength=2 * len(numbers)).reshape(-1, 2)
    shares = sizes / np.maximum(sizes.sum(0), 1)
    rng = np.random.RandomState(seed)  # a stream that never changes
    order = np.argsort(-shares.sum(1) * rng.uniform(0.5, 1.5, len(shares)))
    places = rng.permutation(count)
    held, folds = np.zeros((count, 2)), np.zeros(len(shares), np.int64)
    for group in order:
        fold = (held @ (shares[group] + 1e-9)).argmin()
        held[fold] += shares[group]
        folds[group] = places[fold]
    return folds[groups]


def iter_holdouts(
    clips: Sequence[Clip], target_count: float, min_remaining_groups: int, seed: int
) -> Iterator[list[Clip]]:
    """Yield group-disjoint holdout sets that have every class, starting with those of about `target_count` clips.

    Args:
        min_remaining_groups: Groups of each class that must remain outside a holdout set.
    """
    labels = _labels(clips)
    for count in range(min(max(2, round(len(clips) / target_count)), len({clip.group for clip in clips})), 1, -1):
        folds = deal(clips, count, seed)
        for fold in range(count):
            taken, rest = (list(compress(clips, rows)) for rows in (folds == fold, folds != fold))
            if fewest_groups(taken, labels) and fewest_groups(rest, labels) >= min_remaining_groups:
                yield taken


def _labels(clips: Sequence[Clip]) -> list[int]:
    return list({clip.label for clip in clips})
