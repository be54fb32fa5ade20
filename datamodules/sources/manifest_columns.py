"""What a manifest's columns mean, under their standard names and others."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

from datamodules.errors import ZooError
from datamodules.sources.clip import split_of

Rows = dict[int, dict[str, str]]  # by row number

REQUIRED_COLUMNS = {"path", "label"}
ALL_COLUMNS = {*REQUIRED_COLUMNS, "group", "split", "fold", "start", "end", "duration"}
FLAGS = {"1": 1, "yes": 1, "true": 1, "0": 0, "no": 0, "false": 0}
TIME = re.compile(r"(?:(?:(\d+):)?(\d+):)?((?:\d+\.?\d*|\.\d+)(?:e[+-]?0?\d)?)(?: ?s)?", re.ASCII | re.I)
# Also the notations that `TIME` does not read, such as the timecode 00:00:08:00, or 1m8s.
TIME_LIKE = re.compile(r"\d[\d:;.,]*( ?(h|ms?|min|s|secs?|seconds)( ?[\d.]+)?){0,3}", re.ASCII | re.I)
TIME_RANGE = re.compile(r"[\[(]*[\d:.]+s? ?(-|\N{EN DASH}|,|to) ?[\d:.]+s?[\])]*")
TIME_RANGE_COLUMN = re.compile(r"(.*[\W_])?(time(stamp|code)?|segment|(time)?(range|span)|interval|window)s?([\W_].*)?")
GROUP_COLUMN = re.compile(r"(camera|cam|scene|location)([\W_]?(id|name))?")

# Used if the standard name is absent. They are matched without punctuation.
HEADER_ALIASES = {
    "path": re.compile(r"(video|clip)?(file)?(name|path)|(video|clip)?file|video|clip"),
    "label": re.compile(r"labels|(class|label)(name)?|category|target|(is)?(violent|violence|fight)"),
}
# Used if their cells are times.
TIME_ALIASES = {
    "start": ("from", "begin", "onset", "in", "t0"),
    "end": ("to", "until", "stop", "finish", "offset", "out", "t1"),
}
# Ignoring a column that is nearly a standard one would leak, or take a whole video for its clip.
NEAR_MISS = re.compile(r"(?:.*[\W_]|k|cv)?(group|split|fold|start|end)(?:s|(?:time|id|frame|sec).*|[\W_].*)?")
TIME_NEAR_MISSES = {
    "start": re.compile(
        r"(.*[\W_])?(from|begin|onset|first)([\W_]?(time|frame|sec|ms).*|[\W_]+s\W*)?"
        r"|(t|clip|video|event)?(start|begin).*|in[\W_]?point|t[\W_]?min|ss|(time|frame)[\W_]?1"
    ),
    "end": re.compile(
        r"(.*[\W_])?(to|until|stop|finish|offset|last)([\W_]?(time|frame|sec|ms).*|[\W_]+s\W*)?"
        r"|(t|clip|video|event)?end.*|out[\W_]?point|t[\W_]?max|t2"
    ),
    "duration": re.compile(r"(.*[\W_]|clip)?(duration|dur|length|len|seconds|secs|frames)([\W_].*|sec.*|ms)?|t"),
}
OUTPUT_COLUMNS = {"score", "predicted", "source", "seed", "protocol", "content", "cause"}  # of the product's own files

log = logging.getLogger(__name__)


def normalize_header(cells: Sequence[str], location: str) -> list[str]:
    """Lowercase `cells`, and rename the aliases of `path` and `label`. `location` starts an error message."""
    header = [cell.strip().lower() for cell in cells]
    matches = {
        column: [column]
        if column in header
        else [name for name in header if alias.fullmatch(re.sub(r"[ _-]", "", name))]
        for column, alias in HEADER_ALIASES.items()
    }
    if not all(matches.values()):
        return header
    for column, names in matches.items():
        if len(names) > 1:
            raise ZooError(f"{location}: is the `{column}` column {names[0]!r} or {names[1]!r}? Name it `{column}`.")
    renames = {names[0]: column for column, names in matches.items()}
    for name in filter(None, map(NEAR_MISS.fullmatch, header)):
        if name[1] not in header:
            raise _make_column_error(location, name[0], name[1])
    return [renames.get(name, name) for name in header]


def resolve_time_columns(manifest: Path, rows: Rows) -> Rows:
    """Rename the aliases of `start` and `end`, and refuse a column of times whose meaning or unit is unclear."""
    columns = list(dict.fromkeys(name for row in rows.values() for name in row))
    other_columns = [name for name in columns if name and name not in ALL_COLUMNS | OUTPUT_COLUMNS]
    time_columns = [name for name in other_columns if any(_is_time(row.get(name, "")) for row in rows.values())]
    renames = {}
    for column, aliases in TIME_ALIASES.items():
        names = [name for name in time_columns if name in aliases]
        if column not in columns and len(names) == 1:
            renames[names[0]] = column
    resolved = {renames.get(name, name) for name in columns}
    if "offset" in renames and "onset" not in renames:  # alone, it is as likely to be the start
        raise _make_column_error(str(manifest), "offset", "start")
    if "t1" in renames and "start" not in resolved:  # likewise, as in `t1,t2`
        raise _make_column_error(str(manifest), "t1", "start")
    for name in filter(TIME_RANGE_COLUMN.fullmatch, other_columns):
        if "start" not in resolved and any(TIME_RANGE.fullmatch(row.get(name, "")) for row in rows.values()):
            raise ZooError(
                f"{manifest}: does the column {name!r} hold time ranges? If so, divide it into `start` and `end`, "
                "in seconds; if not, give it an unrelated name."
            )
    required = {
        "start": "start" not in resolved,
        "end": not resolved & {"end", "duration"},
        "duration": "start" in resolved and not resolved & {"end", "duration"},
    }
    for name in time_columns:
        for column, pattern in TIME_NEAR_MISSES.items():
            if name not in renames and required[column] and pattern.fullmatch(name):
                raise _make_column_error(str(manifest), name, column)
    for name, column in renames.items():
        log.info("%s: reading the column %r as `%s`, in seconds.", manifest, name, column)
    if ignored := [name for name in other_columns if name not in renames]:
        log.info("%s: ignoring the columns %s.", manifest, ", ".join(map(repr, ignored)))
    for name in ignored:
        has_splits = all(split_of(row.get(name, "")) for row in rows.values())
        standard_name = "split" if has_splits else "group" if GROUP_COLUMN.fullmatch(name) else None
        if standard_name and standard_name not in columns:
            log.warning("%s: the column %r is not used. To use it, name it `%s`.", manifest, name, standard_name)
    return {number: {renames.get(name, name): cell for name, cell in row.items()} for number, row in rows.items()}


def _is_time(cell: str) -> bool:
    return bool(TIME.fullmatch(cell.replace(",", ".")) or TIME_LIKE.fullmatch(cell))


def _make_column_error(location: str, name: str, column: str) -> ZooError:
    unit = ", with times in seconds" if column in TIME_NEAR_MISSES else ""
    return ZooError(
        f"{location}: is the column {name!r} the `{column}`? If so, name it that{unit}; if not, give it an "
        "unrelated name."
    )
