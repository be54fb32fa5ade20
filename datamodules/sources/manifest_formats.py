"""Parsing a manifest into rows: CSV as spreadsheets save it, Hugging Face metadata, and MMAction2 lists."""

import csv
import io
import json
import re
from pathlib import Path

from datamodules.errors import ZooError
from datamodules.sources.clip import Split, label_of, split_of
from datamodules.sources.manifest_columns import ALL_COLUMNS, FLAGS, REQUIRED_COLUMNS, Rows, normalize_header
from datamodules.video.discovery import list_directory

DELIMITERS = ",;\t"
METADATA_NAMES = ("metadata.csv", "metadata.jsonl")
LABEL_MAP_NAMES = ("label_map.txt", "labels.txt", "classes.txt")
LIST_LINE = re.compile(r"(?P<path>\S.*?)\s+(?P<label>\S+)")
FRAME_COUNT = re.compile(r"\s+[0-9]+$")  # MMAction2's rawframes lists are `directory frame_count label`
SPLIT_LIST_NAME = re.compile(
    r"(?:.*[_-])?(train|val|test)[_-]?(?:list|videos?|rawframes|split).*|.*[_-](train|val|test)"
)


class MissingColumns(ZooError):
    """The file has no `path` or no `label`."""


def read_rows(manifest: Path) -> Rows:
    """Return the nonempty rows by their number in a spreadsheet, with columns under their standard names."""
    try:
        lines = io.StringIO(manifest.read_text(encoding="utf-8-sig")).readlines()
    except UnicodeDecodeError as error:
        raise ZooError(f"{manifest} is not UTF-8 text. Save the manifest as `CSV UTF-8`.") from error
    try:
        rows = _parse_csv(manifest, lines) if manifest.suffix.lower() != ".jsonl" else _parse_jsonl(manifest, lines)
    except csv.Error as error:
        raise ZooError(f"{manifest} is not a CSV file ({error}). Save the manifest as `CSV UTF-8`.") from error
    return _parse_list(manifest, lines) if rows is None else rows


def find_metadata_files(directory: Path) -> dict[Path, Split | None]:
    """Return the Hugging Face metadata file in `directory`, or those in its subdirectories, with their splits."""
    for parents in ([directory], list_directory(directory)):
        if paths := [parent / name for parent in parents for name in METADATA_NAMES if (parent / name).is_file()]:
            return {path: split_of(path.parent.name) if path.parent != directory else None for path in paths}
    return {}


def parse_list_split(source: Path) -> Split | None:
    """Return the split of a source such as `train/metadata.csv` or `fights_train_list_videos.txt`."""
    if source.name.lower() in METADATA_NAMES:
        return split_of(source.parent.name)
    name = SPLIT_LIST_NAME.fullmatch(source.stem.lower()) if source.suffix.lower() == ".txt" else None
    return split_of(name[1] or name[2]) if name else None


def _parse_csv(manifest: Path, lines: list[str]) -> Rows | None:
    """Return None if no line is a header."""
    if not (located := _find_header(manifest, lines)):
        return None
    header_index, delimiter, header = located
    table = csv.reader(lines[header_index + 1 :], delimiter=delimiter, skipinitialspace=True)
    rows = {}
    for number, cells in enumerate(([cell.strip() for cell in cells] for cells in table), header_index + 2):
        if any("\n" in cell and cell.count(delimiter) >= len(header) - 1 for cell in cells):
            raise ZooError(f"{manifest}, row {number}: a cell runs on into the next rows. Close its quote.")
        if any(cells[len(header) :]):
            raise ZooError(f"{manifest}, row {number}: more cells than columns. Quote any that hold {delimiter!r}.")
        if any(cells):
            rows[number] = dict(zip(header, cells + [""] * len(header), strict=False))
    return rows


def _find_header(manifest: Path, lines: list[str]) -> tuple[int, str, list[str]] | None:
    """Return the header's line index, delimiter and column names."""
    for index, line in enumerate(lines):
        for delimiter in DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            header = normalize_header(cells, f"{manifest}, row {index + 1}")
            if set(header) >= REQUIRED_COLUMNS:
                if repeated := [name for name in sorted(ALL_COLUMNS) if header.count(name) > 1]:
                    raise ZooError(f"{manifest}, row {index + 1}: two columns are named `{repeated[0]}`. Keep one.")
                return index, delimiter, header
    return None


def _parse_jsonl(manifest: Path, lines: list[str]) -> Rows:
    rows = {}
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        location = f"{manifest}, row {number}"
        try:
            record = json.loads(line)
        except ValueError as error:
            raise ZooError(f"{location} is not JSON ({error}).") from error
        header = normalize_header(list(record), location) if isinstance(record, dict) else []
        if not set(header) >= REQUIRED_COLUMNS:
            raise MissingColumns(f"{location}: expected an object with the keys `file_name` and `label`.")
        cells = ("" if value is None else str(value).strip() for value in record.values())
        rows[number] = dict(zip(header, cells, strict=True))
    return rows


def _parse_list(manifest: Path, lines: list[str]) -> Rows:
    """Parse lines of `path label`, which have no header."""
    rows = {}
    for number, line in enumerate(map(str.strip, lines), 1):
        if not line or line.startswith("#"):
            continue
        fields = LIST_LINE.fullmatch(line)
        has_label = fields and (fields["label"].lower() in FLAGS or label_of(fields["label"]) is not None)
        if fields and (has_label or fields["label"].isdigit()) and not fields["path"].endswith(tuple(DELIMITERS)):
            path = fields["path"].strip('"')
            path = path if (manifest.parent / path).exists() else FRAME_COUNT.sub("", path)
            rows[number] = {"path": path.replace("\\", "/"), "label": fields["label"]}
        elif rows:
            raise ZooError(f"{manifest}, row {number}: expected `path label`, as in the rows above it.")
        else:
            break
    if not rows:
        raise MissingColumns(
            f"{manifest}: found no header. A manifest is a CSV file with columns `path` and `label`, "
            "or a list with `path label` on each line."
        )
    _check_label_map(manifest)
    prefix = _find_data_prefix(manifest, [row["path"] for row in rows.values()])
    return {number: row | {"path": str(prefix / row["path"])} for number, row in rows.items()}


def _find_data_prefix(manifest: Path, paths: list[str]) -> Path:
    """MMAction2 keeps the videos in a directory beside the list, such as `videos_train`, that the rows omit."""
    if any((manifest.parent / path).exists() for path in paths):
        return Path()
    directories = [entry for entry in list_directory(manifest.parent) if entry.is_dir()]
    prefixes = [Path(entry.name) for entry in directories if all((entry / path).exists() for path in paths)]
    if len(prefixes) > 1:
        names = " and ".join(map(str, prefixes))
        raise ZooError(f"{manifest}: its paths exist under both {names}. Start each path with the right one.")
    return prefixes[0] if prefixes else Path()


def _check_label_map(manifest: Path) -> None:
    """A label map lists the class names in index order, which is often alphabetical: `Fight` before `NonFight`."""
    for path in (manifest.parent / name for name in LABEL_MAP_NAMES):
        names = path.read_text(encoding="utf-8-sig", errors="replace").split() if path.is_file() else []
        if list(map(label_of, names)) == [1, 0]:
            raise ZooError(
                f"{path} gives {names[0]} the index 0, but 1 means violent in {manifest.name}. "
                "Swap the labels in both files."
            )
