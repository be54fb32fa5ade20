"""Stratified splits and folds that keep each group's clips together."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from datamodules.cache import digest
from datamodules.errors import UsageError, ZooError, format_count
from datamodules.sources.clip import LABELS, SPLITS, Clip, Fault, Grouping, Split
from datamodules.sources.holdout import Scenes, assign_folds, merge_linked_sources, select_holdout
from datamodules.sources.strata import fewest_groups
from datamodules.video.discovery import get_natural_sort_key

Kind = Literal["leak-free", "random"]
Splits = Mapping[Split, Sequence[Clip]]

RANDOM_NOTICE = "Random split: copies and clips of one source are on both sides, so these figures overestimate."
SCENE_LEAK_NOTICE = (
    "Test clips share a scene with training or validation clips, so these figures overestimate the accuracy on a "
    "new camera."
)
UNGROUPED_NOTICE = "Groups were neither declared nor inferred, so test clips may share a camera with training clips."
FOLDED_VALIDATION_NOTICE = (
    "One fold's validation clips are another's test clips, so a setting chosen by them flatters these folds a little."
)
DEFAULT_FOLDS = 5


@dataclass(frozen=True)
class Splitter:
    """Each source is split on its own, so it has the same test clips in any company that holds no copy of them.

    Attributes:
        folds: How many folds to make where a source has none.
        fold: Which fold tests, from 1. With none, `test_share` does.
        seen: Clips that a model to be fine-tuned knows already. They never test.
        seen_scenes: Clips from the scenes that it knows. They test only if the others lack a class.
    """

    kind: Kind = "leak-free"
    val_share: float = 0.2
    test_share: float = 0.2
    seed: int = 42
    folds: int = DEFAULT_FOLDS
    fold: int | None = None
    seen: frozenset[Clip] = frozenset()
    seen_scenes: frozenset[Clip] = frozenset()

    def __call__(self, clips: Sequence[Clip]) -> Splits:
        """Clips that would leak across a given split or fold are in none of the three.

        An inferred group never excludes a clip from a given split, and is divided if the data cannot be split
        otherwise. `leaked` counts the test clips that this affects.
        """
        scenes = {
            clip.strict_group: clip.group
            for clip in clips
            if clip.strict_group != clip.group or clip.grouping == "inferred"
        }
        if scenes and self.kind != "random":
            with suppress(ZooError):  # any cause other than the inferred groups is raised again below
                return self._split_clips(clips, scenes)
        return self._split_clips(clips, {})

    def name(self, clips: Sequence[Clip]) -> str:
        """What results call it."""
        if self.kind == "random":
            return self.kind
        if self.fold:
            return "given folds" if self.own_folds(clips) else "folds stratified by group"
        return "given" if any(clip.split == "test" or clip.fold for clip in clips) else "stratified by group"

    def own_folds(self, clips: Sequence[Clip]) -> int:
        """How many folds the sources bring with them, where those are honoured."""
        return max(fold_numbers(clips).values(), default=0) if self.kind == "leak-free" else 0

    def count_default_folds(self, clips: Sequence[Clip]) -> int:
        """Return `folds`, or fewer if that is what keeps every inferred group in one fold."""
        group_count = fewest_groups(clips)
        has_inferred = self.kind != "random" and any(clip.grouping == "inferred" for clip in clips)
        return min(self.folds, group_count) if has_inferred and group_count > 1 else self.folds

    def _split_clips(self, clips: Sequence[Clip], scenes: Scenes) -> Splits:
        _require_both_classes(clips, "The data")
        # By content, so that moving or renaming a data set, or sorting its manifest, changes nothing.
        real = {(clip.path, clip.span): clip for clip in sorted(clips, key=lambda clip: (clip.content, clip.path))}
        placed = [replace(clip, group=clip.base_group) if clip.base_group else clip for clip in real.values()]
        if scenes:
            placed = merge_linked_sources(placed, scenes)
        if self.kind == "random":
            placed = [replace(clip, group=str(clip), split=None, fold=None) for clip in placed]
        if self.fold:
            placed = self._with_fold(placed, self.fold, scenes)
        elif numbers := fold_numbers(placed):
            placed = [_placed(c, numbers[c] == 1) if c.fold and not c.split else c for c in placed]
        splits = self._complete(_without_leaks(placed), scenes)
        splits = {split: [real[key] for key in sorted((c.path, c.span) for c in splits[split])] for split in SPLITS}
        if self.kind == "random":
            return splits
        if not (test := [clip for clip in splits["test"] if clip not in self.seen]):
            raise ZooError("The model given to --from was trained on every test clip. Use its own split, or new clips.")
        new_scenes = [clip for clip in test if clip not in self.seen_scenes]
        return {**splits, "test": new_scenes if fewest_groups(new_scenes) else test}

    def _with_fold(self, clips: Sequence[Clip], fold: int, scenes: Scenes) -> list[Clip]:
        """A set's own test clips stay out of the folds that are made for it."""
        count, numbers = self.own_folds(clips) or self.folds, fold_numbers(clips)
        if fold > count:
            raise UsageError(f"--data.fold {fold}: there are {count} folds.")
        reserved = {clip.group for clip in clips if clip.split == "test" and not clip.fold}
        clips = [clip for clip in clips if clip.fold or clip.group not in reserved]
        of_group = {clip.group: number for clip, number in numbers.items()}
        free = [clip for clip in clips if clip.group not in of_group]
        if not numbers and fewest_groups(free) < count:
            raise _too_few(free, f"each of {count} folds", "Use fewer --folds, or add")
        of_group |= assign_folds(free, scenes, count, self.seed)
        return [_placed(clip, numbers.get(clip, of_group[clip.group]) == fold) for clip in clips]

    def _complete(self, clips: Sequence[Clip], scenes: Scenes) -> Splits:
        """Take test and validation clips from those with no split, and from a given split that lacks them."""
        sizes, given = Counter(clip.source for clip in clips), {(clip.source, clip.split) for clip in clips}
        trains = {source for source, split in given if split in ("train", None)}
        splits = {split: [clip for clip in clips if (clip.split or "train") == split] for split in SPLITS}
        shares: list[tuple[Split, float]] = [("test", self.test_share), ("val", self.val_share)]
        for split, share in shares[bool(self.fold) :]:
            own = {source for source, found in given if found == split}
            pool = [clip for clip in splits["train"] if not clip.split]
            if split == "val" and own <= trains:  # unless a source is there only to validate
                pool = [clip for clip in splits["train"] if not clip.split or clip.source not in own]
            elif not (own or pool):
                pool = splits["train"]
            groups_left = 2 if split == "test" else 1
            splits[split] += select_holdout(pool, scenes, share, sizes, groups_left, self.seed)
            if pool and not fewest_groups(splits[split]):
                raise _too_few(pool, "training, validation and test", "Add")
            taken = {clip.group for clip in splits[split]}
            splits["train"] = [clip for clip in splits["train"] if clip.group not in taken]
        for split in SPLITS:
            if not (self.fold and split == "test" and splits[split]):  # a fold's scores are pooled with the others'
                _require_both_classes(splits[split], f"The {split} split")
        return splits


def fold_numbers(clips: Sequence[Clip]) -> dict[Clip, int]:
    """For each clip that comes with a fold, that fold's place among its source's, from 1."""
    names: dict[str, set[str]] = {}
    for clip in clips:
        if clip.fold:
            names.setdefault(clip.source, set()).add(clip.fold)
    counts = {source: len(folds) for source, folds in names.items()}
    if len(set(counts.values())) > 1 or 1 in counts.values():
        found = ", ".join(f"{source} has {count}" for source, count in counts.items())
        raise ZooError(f"Sources with folds need the same number, and at least 2: {found}. Mend or remove `fold`.")
    order = {
        source: sorted(folds, key=lambda name: get_natural_sort_key(Path(name))) for source, folds in names.items()
    }
    return {clip: order[clip.source].index(clip.fold) + 1 for clip in clips if clip.fold}


def left_out(clips: Sequence[Clip], splits: Splits, seen: frozenset[Clip] = frozenset()) -> list[Fault]:
    used = {clip for part in splits.values() for clip in part}
    home = {clip.strict_group: f"a {split} clip" for split in SPLITS for clip in splits[split]}

    def cause(clip: Clip) -> str:
        if clip in seen:
            return "shares a source or footage with a clip that trained the model given to --from"
        if clip.strict_group in home:
            return f"shares a source or footage with {home[clip.strict_group]}"
        return "is of the set's own test split, which no fold uses"

    return [Fault(clip, cause(clip)) for clip in clips if clip not in used]


def leaked(splits: Splits, seen_scenes: frozenset[Clip] = frozenset()) -> int:
    """How many test clips share a group with a training or validation clip, or are among `seen_scenes`."""
    groups = {clip.group for clip in (*splits["train"], *splits["val"])}
    return sum(clip.group in groups or clip in seen_scenes for clip in splits["test"])


def get_grouping(clips: Sequence[Clip]) -> Grouping:
    """Return the least reliable origin of any clip's group."""
    groupings = {clip.grouping for clip in clips}
    return "none" if "none" in groupings else "inferred" if "inferred" in groupings else "declared"


def split_hash(splits: Splits) -> str:
    """The same for two runs exactly when the same bytes had the same labels and roles."""
    return digest({split: sorted((clip.content, clip.label) for clip in splits[split]) for split in SPLITS})


def _placed(clip: Clip, tests: bool) -> Clip:
    return replace(clip, split="test" if tests else "train")


def _without_leaks(clips: Sequence[Clip]) -> list[Clip]:
    """A group belongs to the last split that any of its clips names; those that name an earlier one go."""
    home = {clip.group: split for split in SPLITS for clip in clips if clip.split == split}
    return [replace(c, split=home.get(c.group)) for c in clips if c.split in (None, home.get(c.group))]


def _too_few(clips: Sequence[Clip], parts: str, add: str) -> ZooError:
    return ZooError(
        f"Too few groups to give {parts} both classes without a leak: one class is in only {fewest_groups(clips)} "
        f"of the {format_count(len({clip.group for clip in clips}), 'group')} to be split. "
        f"{add} clips from more sources."
    )


def _require_both_classes(clips: Sequence[Clip], what: str) -> None:
    for label, name in enumerate(LABELS):
        if not any(clip.label == label for clip in clips):
            raise ZooError(f"{what} has no {name} clips. Training and testing need both classes; add some.")
