"""A scan's directory: opening its event store, and knowing which of its files the scan wrote."""

import logging
import re
import secrets
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

from datamodules.errors import UsageError, ZooError
from datamodules.files import SCRATCH_NAME, atomic, retry_while_open
from zoo.io.output_directory import MARKER
from zoo.scanning.layout import EXPORT_NAMES, MEDIA_DIRECTORIES
from zoo.scanning.migration import has_exported_scan, read_exported_scan
from zoo.scanning.ranks import LOCK_DIRECTORY
from zoo.scanning.store import STORE_NAME, CorruptStoreError, EventStore

BOOKKEEPING_NAMES = (STORE_NAME, f"{STORE_NAME}-journal", MARKER, f"{MARKER}.lock", LOCK_DIRECTORY)

log = logging.getLogger(__name__)


def open_store(directory: Path) -> EventStore:
    """Open the store of a locked directory. If it is missing or damaged, it is built from the exported files.

    Raises:
        UsageError: The directory holds a file that the scan would overwrite, and that no scan wrote.
    """
    path = directory / STORE_NAME
    if path.exists() and path.stat().st_size:
        try:
            return _open_checked_store(path)
        except CorruptStoreError as error:
            backup = path.with_name(f"{STORE_NAME}.damaged-{secrets.token_hex(2)}")
            path.rename(backup)
            log.warning("%s It is kept as %s, and rebuilt from the exported files.", error, backup.name)
    elif not has_exported_scan(directory):
        if foreign := [name for name in EXPORT_NAMES if (directory / name).exists()]:
            raise UsageError(
                f"--out {directory} holds {foreign[0]}, which `scan` did not write. Name another directory."
            )
        return EventStore(path)
    else:
        log.warning(
            "Building %s from the files in %s. Finished files keep the coverage that they have, which an earlier "
            "version may have overstated; to check them again, scan into a new directory.",
            STORE_NAME,
            directory,
        )
    with atomic(path) as temporary_path, closing(EventStore(temporary_path)) as store:
        store.write_batch(read_exported_scan(directory))
    return EventStore(path)


def delete_files(directory: Path, relative_paths: Iterable[str]) -> None:
    """Delete files that the scan wrote, and the media directories that this leaves empty."""
    for relative_path in relative_paths:
        parent, _, name = relative_path.partition("/")
        if parent in MEDIA_DIRECTORIES and name == Path(name).name:
            retry_while_open(lambda path=directory / relative_path: path.unlink(missing_ok=True))  # type: ignore[misc]
    for name in MEDIA_DIRECTORIES:
        with suppress(OSError):  # absent, or holds other files
            (directory / name).rmdir()


def delete_temporary_files(directory: Path) -> None:
    """Delete what atomic writes left when an earlier scan was killed."""
    for parent in (directory, *(directory / name for name in MEDIA_DIRECTORIES)):
        for path in parent.glob(".*.part*"):
            if re.fullmatch(SCRATCH_NAME, path.name) and path.is_file():
                path.unlink()


def make_output_filter() -> Callable[[Path], bool]:
    """Return a function that is true for the files that any scan wrote, so that they are not taken for input."""

    @cache
    def list_written_files(directory: Path) -> frozenset[str]:
        if (directory / STORE_NAME).is_file():
            with suppress(OSError, ZooError), closing(EventStore(directory / STORE_NAME, read_only=True)) as store:
                return frozenset([*store.list_files(), *EXPORT_NAMES, *BOOKKEEPING_NAMES])
        if has_exported_scan(directory):
            return frozenset([*read_exported_scan(directory, False).files, *EXPORT_NAMES, *BOOKKEEPING_NAMES])
        return frozenset()

    def is_scan_output(path: Path) -> bool:
        if re.fullmatch(SCRATCH_NAME, path.name):
            return True
        parent = path.absolute().parent
        if parent.name in MEDIA_DIRECTORIES:
            return f"{parent.name}/{path.name}" in list_written_files(parent.parent)
        return path.name in (*EXPORT_NAMES, *BOOKKEEPING_NAMES) and path.name in list_written_files(parent)

    return is_scan_output


def _open_checked_store(path: Path) -> EventStore:
    store = EventStore(path)
    try:
        store.check_integrity()
    except CorruptStoreError:
        store.close()
        raise
    return store
