"""A folder of clips, whose subfolders or names give their labels, splits and folds."""

import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from datamodules.errors import ZooError, listing
from datamodules.sources.clip import Clip, Split, label_of, split_of
from datamodules.sources.layouts import assign_groups, group_by_any_layout, parse_label
from datamodules.sources.recognition import resolve_dataset
from datamodules.video.discovery import find_videos

HOW = (
    "Put the clips in folders named `violent` and `non-violent`, list them in a manifest (path,label), "
    "or name their public dataset with --data.dataset."
)
FOLD = re.compile(r"(?:fold[ _-]?)?([0-9]{1,2})", re.IGNORECASE)
NO_CLASS = re.compile(r".*set[ _-]?[0-9]", re.IGNORECASE)  # UT-Interaction's two
NEGATIVE_DIRECTORY = re.compile(r"no|neg(atives?)?|false([\W_]?(positives?|alarms?))?", re.IGNORECASE)

Trails = Mapping[Path, Sequence[str]]  # for each clip, the folders from the root down to it

log = logging.getLogger(__name__)


class UnlabeledDirectory(ZooError):
    """The directory names do not give the labels."""


def read_folder(root: Path, dataset_override: str | None = None, legacy_groups: bool = False) -> list[Clip]:
    """List the clips below `root`. Each is a group of its own, with `grouping` "none".

    Args:
        dataset_override: A key of `public.SETS`, or `NO_DATASET`, to use instead of recognizing the dataset.
        legacy_groups: Group by `group_by_any_layout`.
    """
    paths = [path for path in find_videos(root) if path != root]
    dataset = resolve_dataset(paths, dataset_override)
    name_labels = {path: parse_label(path, dataset) for path in paths}
    # Hockey Fight's names spell out the label, so they outweigh one directory that holds the whole dataset.
    names_decide = dataset == "hockey-fight" and {0, 1} <= set(name_labels.values())
    root, trails = _unwrapped(root, {path: path.parts[len(root.parts) : -1] for path in paths}, names_decide)
    labels = _labels(root, trails, name_labels, names_decide)
    trails = {path: trails[path] for path in labels}
    if pictures := [path for path in labels if path.is_dir()]:
        log.warning("These folders of numbered images are each read as a clip:%s", listing(pictures, 3))
    splits, folds = _splits(root, trails), _folds(trails)
    clips = [
        Clip(path, label, str(path), splits.get(path), fold=folds.get(path), grouping="none", dataset=dataset)
        for path, label in labels.items()
    ]
    return assign_groups(clips, group_by_any_layout(root, list(labels)), "declared") if legacy_groups else clips


def _unwrapped(root: Path, trails: Trails, names_decide: bool) -> tuple[Path, Trails]:
    """Go down through folders that hold everything, as an archive makes, while the classes are still below."""
    while len(tops := {trail[:1] for trail in trails.values()}) == 1 and (top := next(iter(tops))):
        below = {path: trail[1:] for path, trail in trails.items()}
        flat_and_named = names_decide and not any(below.values())
        if label_of(top[0]) is not None and not (flat_and_named or all(map(_classes, below.values()))):
            break
        root, trails = root / top[0], below
    return root, trails


def _classes(trail: Sequence[str]) -> set[int]:
    return {label for label in map(label_of, trail) if label is not None}


def _labels(root: Path, trails: Trails, name_labels: Mapping[Path, int | None], names_decide: bool) -> dict[Path, int]:
    classes = {trail: _classes(trail) for trail in set(trails.values())}
    if not any(trails.values()):  # a flat folder, which may itself be a class's
        classes[()] = set() if names_decide else _classes([root.name])
    labels, loose, unknown = {}, [], set()
    for path, trail in trails.items():
        if len(classes[trail]) > 1:
            raise ZooError(f"{path.parent}: the folders on this path name both classes. {HOW}")
        if classes[trail] == {1} and any(map(NEGATIVE_DIRECTORY.fullmatch, trail)):
            raise UnlabeledDirectory(f"{path.parent}: is this directory violent, as its parent is? {HOW}")
        by_name = all(split_of(folder) or NO_CLASS.fullmatch(folder) for folder in trail)
        if (label := next(iter(classes[trail]), name_labels[path] if by_name else None)) is not None:
            labels[path] = label
        elif trail:
            unknown.add("/".join(trail[: 1 + (split_of(trail[0]) is not None)]))
        else:
            loose.append(path)
    if unknown:
        names = ", ".join(sorted(unknown)[:10])
        raise UnlabeledDirectory(f"{root}: which of these folders are violent: {names}? {HOW}")
    if not labels:
        raise UnlabeledDirectory(f"{root}: found no class folders with videos in them. {HOW}")
    if loose:
        log.warning("Ignored, because they are in no class folder:%s", listing(loose))
    return labels


def _splits(root: Path, trails: Trails) -> dict[Path, Split]:
    for path, trail in trails.items():
        if {"train", "test"} <= set(map(split_of, trail)):
            raise ZooError(f"{path.parent}: the directories on this path name both `train` and `test`. Rename one.")
    found = {path: split for path, trail in trails.items() for split in map(split_of, trail) if split}
    if found and (outside := [path for path in trails if path not in found]):
        raise ZooError(f"{root} has folders for splits, and these clips are in none. Move them:{listing(outside)}")
    return found


def _folds(trails: Trails) -> dict[Path, str]:
    """Top folders numbered from 0 or 1, with none missing, are folds, as in Violent Flows. So is `fold3`."""
    found = {path: int(name[1]) for path, trail in trails.items() if trail and (name := FOLD.fullmatch(trail[0]))}
    numbers = sorted(set(found.values()))
    in_a_row = len(numbers) > 1 and numbers[0] <= 1 and numbers[-1] - numbers[0] < len(numbers)
    spelt_out = len(numbers) > 1 and not any(trails[path][0].isdigit() for path in found)
    return (
        {path: str(number) for path, number in found.items()}
        if (in_a_row or spelt_out) and len(found) == len(trails)
        else {}
    )
