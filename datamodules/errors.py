"""Faults that the user can mend. Commands print their message, with no traceback."""

from collections.abc import Sequence
from pathlib import Path


class ZooError(Exception):
    """Some input failed."""

    exit_status = 1


class UsageError(ZooError):
    """The call itself is wrong."""

    exit_status = 2


class UnreadableVideo(ZooError):
    """One video can't be used; others may be fine."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(path, cause)
        self.path = path
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}"


def printable(text: str) -> str:
    """With anything that a terminal would act on spelt out."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def listing(items: Sequence[object], most: int = 10) -> str:
    """Indented lines for a message, cut short after `most`."""
    lines = [f"\n  {printable(str(item))}" for item in items[:most]]
    return "".join(lines) + (f"\n  ... and {len(items) - most} more" if len(items) > most else "")


def format_count(count: int, noun: str, plural: str | None = None) -> str:
    """`count` and its noun, as in "1 alert" and "1,200 alerts". Pass `plural` unless it is `noun` + "s"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
