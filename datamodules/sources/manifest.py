"""A file that lists clips, as a program writes it or a spreadsheet saves it."""

import math
import os
import re
from collections import Counter
from dataclasses import replace
from itertools import islice
from pathlib import Path

from datamodules.errors import ZooError
from datamodules.sources.clip import Clip, label_of, split_of
from datamodules.sources.label_conflicts import check_class_name_columns, check_label_conflicts
from datamodules.sources.manifest_columns import FLAGS, TIME, Rows, resolve_time_columns
from datamodules.sources.manifest_formats import read_rows
from datamodules.video.probe import probe_recording
from datamodules.video.time_range import FULL_RANGE, TimeRange

THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")
DURATION_SAMPLE_ROWS, DURATION_TOLERANCE_SECONDS = 20, 1.0


def read_manifest(manifest: Path) -> list[Clip]:
    """Columns `path` and `label`, and any others of `ALL_COLUMNS`. Paths are relative to the manifest."""
    clips = {}
    rows = resolve_time_columns(manifest, read_rows(manifest))
    tests = {number for number, row in rows.items() if split_of(row.get("split", "")) == "test"}
    folds = {row.get("fold") for number, row in rows.items() if number not in tests}
    for column in ("group", "split", "fold"):
        named = {number: row.get(column) for number, row in rows.items() if column != "fold" or number not in tests}
        if any(named.values()) and (empty := [number for number in named if not named[number]]):
            raise ZooError(f"{manifest}, row {empty[0]}: the {column} is empty. Name one in every row, or in none.")
    for number, row in rows.items():
        where = f"{manifest}, row {number}"
        if not row["path"]:
            raise ZooError(f"{where}: the path is empty. Fill it in, or delete the row.")
        label = FLAGS.get(_name(row["label"]), label_of(row["label"]))
        if label is None:
            raise ZooError(f"{where}: is the label {row['label']!r} violent? Write `violent` or `non-violent`.")
        split = split_of(row.get("split", ""))
        if row.get("split") and split is None:
            raise ZooError(f"{where}: the split is {row['split']!r}. Write `train`, `val` or `test`.")
        span = _parse_time_range(where, row)
        path = Path(os.path.normpath(manifest.parent / row["path"].replace("\\", "/")))
        group, fold = _name(row.get("group", "")) or str(path), _name(row.get("fold", "")) or None
        if fold and not fold.isdigit() and row["fold"] not in folds:  # such as -1, for a test row that is in none
            fold = None
        clips[number] = Clip(path, label, group, split, fold=fold, span=span)
    if not clips:
        raise ZooError(f"{manifest} lists no clips. Add a row for each under the header.")
    _check_bare_durations(manifest, rows, clips)
    check_class_name_columns(manifest, rows, clips)
    check_label_conflicts(manifest, clips, not any(_name(row["label"]) in FLAGS for row in rows.values()))
    return _mark_undeclared_groups(list(clips.values()))


def _mark_undeclared_groups(clips: list[Clip]) -> list[Clip]:
    """A group named after a clip's full path is the default, or was written to split.csv by a run that inferred it.

    Such a run may have divided the group between splits, and repeating it must not drop those training clips.
    """
    path_names = {str(clip.path).casefold() for clip in clips}
    split_counts = Counter(group for group, _ in {(clip.group, clip.split) for clip in clips})
    return [
        replace(clip, grouping="none", group=str(clip.path) if split_counts[clip.group] > 1 else clip.group)
        if clip.group.casefold() in path_names
        else clip
        for clip in clips
    ]


def _parse_time_range(where: str, row: dict[str, str]) -> TimeRange:
    start, end = (_seconds(where, row, column, default) for column, default in FULL_RANGE._asdict().items())
    if "start" in row and "end" not in row and row.get("duration"):
        if not (duration := _seconds(where, row, "duration", math.inf)):
            raise ZooError(f"{where}: the `duration` is 0. Leave it empty to read to the end of the video.")
        end = round(start + duration, 6)
    if end <= start:
        raise ZooError(f"{where}: the `end`, {row['end']}, is not after the `start`. Give a time, not a length.")
    return TimeRange(start, end)


def _check_bare_durations(manifest: Path, rows: Rows, clips: dict[int, Clip]) -> None:
    """Without a `start`, a `duration` must only describe the whole video."""
    numbers = (n for n, row in rows.items() if "start" not in row and TIME.fullmatch(row.get("duration", "")))
    for number in islice(numbers, DURATION_SAMPLE_ROWS):
        where, clip = f"{manifest}, row {number}", clips[number]
        duration = _seconds(where, rows[number], "duration", math.inf)
        available = min(probe_recording(clip.path).duration or 0, clip.span.end)
        if duration < available - DURATION_TOLERANCE_SECONDS:
            raise ZooError(
                f"{where}: the `duration` is {duration:g} s of the video's {available:.1f} s, and there is no "
                "`start`. Add a `start` column, or remove `duration` to use the whole video."
            )


def _name(cell: str) -> str:
    """The same however a spreadsheet wrote it: `1.0` and `01` are `1`."""
    number = re.fullmatch(r"0*([0-9]+)(?:[.,]0+)?", cell)
    return number[1] if number else cell.casefold()


def _seconds(where: str, row: dict[str, str], column: str, default: float) -> float:
    if not (cell := row.get(column, "")):
        return default
    time = TIME.fullmatch(cell.replace(",", "."))
    if not time or THOUSANDS.fullmatch(cell):
        raise ZooError(f"{where}: what time is the `{column}`, {cell!r}? Write seconds, as in 83.5, or 0:01:23.5.")
    hours, minutes, seconds = map(float, time.groups("0"))
    return round(3600 * hours + 60 * minutes + seconds, 6)
