"""Selecting holdout sets and folds that keep inferred groups whole wherever the data allows."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from scipy.cluster.hierarchy import DisjointSet

from datamodules.sources.clip import Clip
from datamodules.sources.strata import by_source, deal, fewest_groups, iter_holdouts

Scenes = Mapping[str, str]  # from a strict group to the inferred group that contains it

# Inferred groups can be very uneven. A holdout set of them is usable only within these limits.
MAX_HOLDOUT_RATIO, MAX_HOLDOUT_CLASS_RATIO = 0.55, 0.75  # of the pool, and of either class in it
MIN_TARGET_RATIO = 0.25  # of the requested size


def merge_linked_sources(clips: Sequence[Clip], scenes: Scenes) -> list[Clip]:
    """Give one name to the unsplit sources that share an inferred group, so that they are split as one."""
    linked = [clip for clip in clips if clip.grouping == "inferred" and not (clip.split or clip.fold)]
    sources = DisjointSet(clip.source for clip in linked)
    first_sources: dict[str, str] = {}
    for clip in linked:
        sources.merge(first_sources.setdefault(scenes[clip.group], clip.source), clip.source)
    names = {source: min(subset) for subset in sources.subsets() for source in subset if len(subset) > 1}
    return [replace(clip, source=names[clip.source]) if clip.source in names else clip for clip in clips]


def select_holdout(
    pool: Sequence[Clip], scenes: Scenes, share: float, source_sizes: Mapping[str, int], groups_left: int, seed: int
) -> list[Clip]:
    """Select about `share` of each source from `pool`, whose clips carry their strict groups.

    Args:
        groups_left: Groups of each class to leave in the pool. One is enough if it is inferred, since a later
            holdout set can divide it.
    """

    def select(clips: Sequence[Clip], min_remaining_groups: int, check_size: bool) -> list[Clip]:
        selected = []
        for sources, part in by_source(clips, min_remaining_groups + 1):
            target_count = share * sum(source_sizes[source] for source in sources)
            holdouts = iter_holdouts(part, target_count, min_remaining_groups, seed)
            if check_size and any(clip.grouping == "inferred" for clip in part):
                holdouts = (holdout for holdout in holdouts if _has_usable_size(holdout, part, target_count))
            selected += next(holdouts, [])
        return selected

    for regrouped in _iter_groupings(pool, scenes):
        for min_remaining_groups in range(groups_left, 0, -1):
            selected = select(regrouped, min_remaining_groups, check_size=True)
            if fewest_groups(selected):
                keys = {(clip.path, clip.span) for clip in selected}
                return [clip for clip in pool if (clip.path, clip.span) in keys]
    return select(pool, groups_left, check_size=False)


def assign_folds(clips: Sequence[Clip], scenes: Scenes, fold_count: int, seed: int) -> dict[str, int]:
    """Map the strict group that each of `clips` carries to a fold, from 1."""
    groupings = _iter_groupings(clips, scenes)
    regrouped = next((grouping for grouping in groupings if fewest_groups(grouping) >= fold_count), clips)
    return {
        clip.strict_group: int(fold) + 1
        for _, part in by_source(regrouped, fold_count)
        for clip, fold in zip(part, deal(part, fold_count, seed), strict=True)
    }


def _iter_groupings(clips: Sequence[Clip], scenes: Scenes) -> Iterator[list[Clip]]:
    """Yield `clips` under all inferred groups, then without the 1, 2, 4, ... that hold most of a class."""
    class_sizes = Counter(clip.label for clip in clips)
    counts = Counter((scenes[clip.group], clip.label) for clip in clips if clip.group in scenes)
    ranked = sorted(counts, key=lambda key: -counts[key] / class_sizes[key[1]])
    names = list(dict.fromkeys(name for name, _ in ranked))
    divided_count = 0
    while divided_count < len(names):
        intact = set(names[divided_count:])
        yield [replace(c, group=scenes[c.group]) if scenes.get(c.group) in intact else c for c in clips]
        divided_count = max(1, 2 * divided_count)


def _has_usable_size(holdout: Sequence[Clip], pool: Sequence[Clip], target_count: float) -> bool:
    holdout_sizes, pool_sizes = (Counter(clip.label for clip in part) for part in (holdout, pool))
    max_count = max(MAX_HOLDOUT_RATIO * len(pool), target_count)
    leaves_each_class = all(
        holdout_sizes[label] <= MAX_HOLDOUT_CLASS_RATIO * size for label, size in pool_sizes.items()
    )
    return MIN_TARGET_RATIO * target_count <= len(holdout) <= max_count and leaves_each_class
