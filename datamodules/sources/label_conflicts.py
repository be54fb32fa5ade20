"""Checking a manifest's labels against the class names in its paths."""

import logging
import re
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path

from datamodules.errors import ZooError, listing
from datamodules.sources.clip import LABELS, NEGATIONS, Clip, label_of
from datamodules.sources.layouts import parse_label
from datamodules.sources.manifest_columns import ALL_COLUMNS, OUTPUT_COLUMNS, Rows
from datamodules.video.time_range import FULL_RANGE

log = logging.getLogger(__name__)


def check_class_name_columns(manifest: Path, rows: Rows, clips: Mapping[int, Clip]) -> None:
    """Raise `ZooError` if a column of class names, such as `label_name`, contradicts every row's `label`."""
    for column in sorted(next(iter(rows.values())).keys() - ALL_COLUMNS - OUTPUT_COLUMNS):
        is_inverted = all(label_of(rows[number].get(column, "")) == 1 - clip.label for number, clip in clips.items())
        if is_inverted and len({clip.label for clip in clips.values()}) > 1:
            raise ZooError(
                f"{manifest}: the column {column!r} contradicts `label` in every row. The label 1 means violent, and "
                "0 non-violent. Correct the labels, or remove the wrong column."
            )


def check_label_conflicts(manifest: Path, clips: Mapping[int, Clip], has_class_names: bool) -> None:
    """Raise `ZooError` if the labels look inverted, and warn about the rows that merely look corrected.

    Args:
        clips: By row number.
        has_class_names: Whether the labels are words. A number can follow another convention and a word cannot, so
            words are refused only if both classes are contradicted.
    """
    evidence = {number: found for number, clip in clips.items() if (found := _find_class_name(clip.path))}
    if len({label for _, label in evidence.values()}) == 1:
        # One class name may be only that of a directory holding the whole dataset, as in `violence/`.
        evidence = {n: found for n, found in evidence.items() if found[0] in clips[n].path.parts[-2:]}
        if len({clips[number].label for number in evidence}) > 1:
            return
    if not evidence:
        # A class word inside a longer name is weaker evidence, so both classes must occur.
        evidence = {number: found for number, clip in clips.items() if (found := _find_class_word(clip.path))}
        if len({label for _, label in evidence.values()}) < 2:
            return
    # A violent video also has non-violent time ranges.
    evidence = {n: found for n, found in evidence.items() if clips[n].span == FULL_RANGE or clips[n].label}
    conflicts = {number: found for number, found in evidence.items() if clips[number].label != found[1]}
    if not conflicts:
        return
    path_labels, conflict_labels = ([label for _, label in part.values()] for part in (evidence, conflicts))
    contradicted = [2 * conflict_labels.count(label) > path_labels.count(label) for label in (0, 1)]
    lines = [
        f"row {n}: labeled {LABELS[clips[n].label]}, but its path has {name!r}" for n, (name, _) in conflicts.items()
    ]
    summary = (
        f"{manifest}: the labels of {len(conflicts)} of {len(clips)} rows conflict with their paths:{listing(lines, 5)}"
    )
    if all(contradicted) or (any(contradicted) and not has_class_names):
        raise ZooError(
            f"{summary}\nThe label 1 means violent, and 0 non-violent. If the labels are inverted, correct them. "
            "If they are right, rename those paths" + ("." if all(contradicted) else ", or write the labels as words.")
        )
    log.warning("%s\nThe manifest's labels are used.", summary)


def _find_class_name(path: Path) -> tuple[str, int] | None:
    """Return the path's innermost part that names a class, as `NonFight` or `fight_012.mp4` does, and its label."""
    name_label = parse_label(path, "hockey-fight")
    candidates = [
        (path.name, label_of(re.sub(r"[0-9]", "", path.stem)) if name_label is None else name_label),
        *((name, label_of(name)) for name in reversed(path.parts[:-1])),
    ]
    return next(((name, label) for name, label in candidates if label is not None), None)


def _find_class_word(path: Path) -> tuple[str, int] | None:
    """Return the directory or file name with one class among its words, as in `NonFight_videos`, and its label."""
    for name in path.parts[-2:]:
        words = re.findall(r"[a-z]+", name.lower())
        labels = {label for label in map(label_of, words) if label is not None}
        if len(labels) == 1 and not any(word in NEGATIONS for word in words):
            return name, labels.pop()
        if labels == {1} and any(label_of("".join(pair)) == 0 for pair in pairwise(words)):
            return name, 0
    return None
