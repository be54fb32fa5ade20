"""Naming and hashing files, and writing them whole or not at all."""

import hashlib
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

SCRATCH_NAME = r"\.[0-9a-f]{32}\.part[^/]*"  # matches what `atomic` leaves if the process is killed
RETRY_DELAYS_SECONDS = (0.01, 0.05, 0.2, 0.5, 1.0)


def typed_path(name: str | os.PathLike[str]) -> Path:
    """With `~` as the home folder, since a shell leaves it in `--out=~/runs`. A name such as `~draft` stays."""
    return Path(os.path.expanduser(name))  # noqa: PTH111  Path's own raises if no user has that name


def reachable(path: Path) -> Path:
    """The same path, or a PermissionError: `exists`, `is_file` and `is_dir` take one in a closed folder for missing."""
    try:
        path.stat()
    except PermissionError:
        raise
    except OSError, ValueError:
        pass
    return path


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def retry_while_open[T](operation: Callable[[], T]) -> T:
    """Retry on PermissionError, which Windows raises when replacing or deleting a file that any process has open."""
    for delay in RETRY_DELAYS_SECONDS:
        try:
            return operation()
        except PermissionError:
            time.sleep(delay)
    return operation()


@contextmanager
def atomic(target: Path) -> Iterator[Path]:
    """Yield a scratch path for a file or folder, which becomes `target` if the block succeeds."""
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{uuid.uuid4().hex}.part{target.suffix}")
    try:
        yield scratch
        if scratch.is_dir() and target.is_dir() and not any(target.iterdir()):
            # Windows cannot rename onto a directory, and `target` may be a mount point or the working directory.
            for child in list(scratch.iterdir()):
                shutil.move(child, target / child.name)
        else:
            retry_while_open(lambda: scratch.replace(target))
    except OSError as error:
        if error.errno and not error.filename:  # a full disk names no file
            raise OSError(error.errno, error.strerror, str(target)) from error
        raise
    finally:
        if scratch.is_dir():
            shutil.rmtree(scratch)
        scratch.unlink(missing_ok=True)


def write_text(target: Path, text: str) -> None:
    with atomic(target) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def cell(text: str) -> str:
    """For a CSV file, so that no spreadsheet runs it as a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text
