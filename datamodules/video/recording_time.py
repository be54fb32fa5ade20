"""The date and time at which a recording starts, from its path or its metadata."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

DATE = r"(?P<year>20\d\d)[-_./]?(?P<month>[01]\d)[-_./]?(?P<day>[0-3]\d)"
TIME = r"(?!00\d\d(?![-_.:]?\d))"  # four digits that start with 00 are a counter
TIME += r"(?P<hour>[0-2]\d)[-_.:h]?(?P<minute>[0-5]\d)(?:[-_.:m]?(?P<second>[0-5]\d)(?:\d{3}|\d{6})?)?(?!\d)"
ZONE = r"(?:\s?(?P<half>[AP]M)\b|(?:\.\d+)?(?P<zone>Z(?![a-zA-Z])|\+[01]\d:?[0-5]\d(?!\d)|-[01]\d:[0-5]\d(?![\d:])))?"
# Each is searched for in the end of the path. Day-first and month-first dates are ambiguous, and are not read.
PATH_PATTERNS = [
    re.compile(rf"(?<!\d){DATE}(?:[-_T .]{{0,3}}| at ){TIME}{ZONE}(?=[^/]*$)"),
    re.compile(rf"(?<!\d){DATE}/(?P<hour>[0-2]\d)/(?P<frigate>[^/]+)/(?P<minute>[0-5]\d)\.(?P<second>[0-5]\d)\.mp4$"),
    re.compile(  # the date in a directory, and the time in the name, unless that could be a zero-padded counter
        rf"(?<!\d){DATE}/(?:[^/]+/){{0,3}}(?:[^/]*?[-_ ])??"
        r"(?!00\d{4})(?P<hour>[0-2]\d)([-_.:]?)(?P<minute>[0-5]\d)\5(?P<second>[0-5]\d)(?!\d)(?=[^/]*$)"
    ),
]
UNIX_TIME = re.compile(r"(?<![\da-fA-F])(?P<seconds>1[4-9]\d{8})(?:\d{3})?(?![\da-fA-F])")
DATE_DIRECTORY = re.compile(r"20\d\d(?:[-_.]?[01]\d(?:[-_.]?[0-3]\d(?:[-_T]?[0-2]\d|[AP]M)?)?)?")
EARLIEST_YEAR = 2001  # recorders without a clock write 1904, 1970 or 2000


def parse_path_time(path: Path) -> datetime | None:
    """Return the first time that the path spells out, in this machine's time zone unless it names another."""
    text = "/".join(path.absolute().parts[-6:])
    for pattern in PATH_PATTERNS:
        if match := pattern.search(text):
            with suppress(ValueError):
                return _build_datetime(match.groupdict())
    if match := UNIX_TIME.search(path.stem):
        time = datetime.fromtimestamp(int(match["seconds"]), UTC)
        return time if time < datetime.now(UTC) + timedelta(days=1) else None
    return None


def parse_metadata_time(metadata: Mapping[str, str]) -> datetime | None:
    """Return a container's `creation_time`."""
    text = next((value for key, value in metadata.items() if key.lower() == "creation_time"), "")
    try:
        time = datetime.fromisoformat(text).astimezone()
    except OSError, OverflowError, ValueError:
        return None
    return time if time.year >= EARLIEST_YEAR else None


def get_camera_directory(path: Path, time: datetime) -> tuple[str, ...]:
    """Return the parts of a recording's directory, without those that spell out more of its date and hour."""
    digits, parts, matched = f"{time:%Y%m%d%H}", [], ""
    for part in path.absolute().parent.parts:
        if DATE_DIRECTORY.fullmatch(part):
            matched = re.sub(r"\D", "", part)
        elif matched and len(part) == 2 and digits.startswith(matched + part):
            matched += part
        else:
            parts.append(part)
    return tuple(parts)


def remove_times(stem: str) -> str:
    """Return a file's stem without the dates and times in it, which leaves what identifies its camera."""
    for pattern in (
        rf"(?<!\d){DATE}(?:[-_T .]{{0,3}}| at ){TIME}{ZONE}",
        UNIX_TIME,
        r"\d\d([-_.:]?)\d\d(?:\1\d\d)|^\d\d\.\d\d$",
    ):
        stem = re.sub(pattern, "", stem)
    return stem


def _build_datetime(fields: Mapping[str, str | None]) -> datetime:
    hour = int(fields["hour"] or 0)
    if half := fields.get("half"):
        hour = hour % 12 + 12 * (half == "PM")
    zone = "Z" if fields.get("frigate") else fields.get("zone") or ""  # Frigate's directories are in UTC
    date = f"{fields['year']}-{fields['month']}-{fields['day']}"
    time = datetime.fromisoformat(f"{date}T{hour:02}:{fields['minute']}:{fields['second'] or '00'}{zone}")
    return time if time.tzinfo else time.astimezone()
