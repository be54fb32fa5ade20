"""Locking an output directory, so that two commands never write to it at once."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from filelock import FileLock, Timeout

from datamodules.errors import UsageError

MARKER = ".violence-zoo"  # in a format 1 directory, lists the top-level names that its command wrote


def make_default_output_path(name: str) -> Path:
    return Path("runs", f"{name}-{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}")


def make_busy_error(directory: Path) -> UsageError:
    return UsageError(f"Another run is writing to {directory}. Name another directory with --out.")


@contextmanager
def lock_output_directory(directory: Path, timeout: float = 0) -> Iterator[None]:
    """Create `directory` and lock it against other processes. Directories that it created are removed if left empty.

    Raises:
        UsageError: `directory` is a file, or another process held the lock for more than `timeout` seconds.
    """
    if directory.exists() and not directory.is_dir():
        raise UsageError(f"--out {directory} is a file. Name a directory.")
    created = [path for path in (directory, *directory.parents) if not path.exists()]
    lock_path = directory / f"{MARKER}.lock"
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(lock_path).acquire(timeout=timeout)
    except Timeout as error:
        raise make_busy_error(directory) from error
    # With a timeout the file stays: a waiting process could lock the unlinked file while another creates a new one.
    unlink_after_release = False
    try:
        with lock:
            try:
                yield
            finally:
                try:
                    if not timeout:
                        lock_path.unlink(missing_ok=True)
                except PermissionError:  # Windows cannot unlink an open file, which also rules out that race
                    unlink_after_release = True
    finally:
        with suppress(OSError):  # another process has the lock file open, or a directory is not empty
            if unlink_after_release:
                lock_path.unlink(missing_ok=True)
            for path in created:
                path.rmdir()
