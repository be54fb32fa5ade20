"""An output directory with an inventory of the files that a command wrote. No other file is replaced or deleted."""

import errno
import logging
import os
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path, PurePath
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ValidationError

from datamodules.errors import UsageError, ZooError
from datamodules.files import SCRATCH_NAME, atomic, retry_while_open, write_text
from zoo.io.layouts import RUN, Layout, list_files
from zoo.io.output_directory import MARKER, lock_output_directory

LEGACY_BACKUP = ".replaced"
COMPLETION_FILE = "metrics.json"  # published last, since its presence marks a run as finished

log = logging.getLogger(__name__)


def _require_relative(name: str) -> str:
    path = PurePath(name)
    if path.anchor or not path.parts or ".." in path.parts:
        raise ValueError(f"{name!r} is not a path inside the directory")
    return name


RelativePath = Annotated[str, AfterValidator(_require_relative)]


class Transaction(BaseModel):
    """A `publish` in progress. If the process is killed, the next one to open the directory completes it."""

    source: RelativePath
    obsolete_files: list[RelativePath]


class Inventory(BaseModel):
    format: Literal[1] = 1
    files: set[RelativePath] = set()
    runs: set[RelativePath] = set()  # nested run directories, each with its own inventory
    transaction: Transaction | None = None


class OutputDirectory:
    """Use `open_output_directory`, which holds the lock. File names are relative POSIX paths."""

    def __init__(self, path: Path, layout: Layout) -> None:
        self.path, self.layout = path, layout
        self._inventory_path = path / f"{MARKER}-{layout.name}.json"
        self._inventory = self._read_inventory()

    def list_owned_files(self) -> set[str]:
        """The existing files that the command wrote, including those of nested runs and their inventories."""
        names = set(self._inventory.files)
        for run in self._inventory.runs:
            nested = OutputDirectory(self.path / run, RUN)
            metadata = [nested._inventory_path.name, *([MARKER] if RUN.has_marker(nested.path) else [])]
            names |= {f"{run}/{name}" for name in (*nested.list_owned_files(), *metadata)}
        return {name for name in names if (self.path / name).is_file()}

    def register_files(self, names: Collection[str]) -> None:
        """Record files before writing them in place, so that the inventory is complete after a kill."""
        self._require_writable(names)
        self._inventory.files |= set(names)
        self._write_inventory()

    def register_runs(self, names: Collection[str]) -> None:
        new_runs = set(names) - self._inventory.runs
        self._require_writable([f"{run}/{name}" for run in new_runs for name in RUN.match_files(self.path / run)])
        self._inventory.runs |= set(names)
        self._write_inventory()

    def remove_files(self, top_level_names: Collection[str] | None = None) -> None:
        """Delete the owned files under `top_level_names`, or all of them, and the directories that this empties."""
        self._delete(self._select_owned_files(top_level_names))

    @contextmanager
    def stage(self, replaces: Collection[str] | None = None) -> Iterator[Path]:
        """Yield an empty private directory, and `publish` it if the block succeeds."""
        staging = self.path / f".staging-{self.layout.name}"
        self.discard(staging)
        staging.mkdir()
        try:
            yield staging
            self.publish(staging, replaces)
        finally:
            self.discard(staging)

    def publish(self, source: Path, replaces: Collection[str] | None = None) -> None:
        """Move all files from the private subdirectory `source` into the directory.

        Args:
            replaces: The top-level names whose other owned files become obsolete and are deleted. By default, all.

        Raises:
            UsageError: A file that the command did not write has one of the names. Nothing has been moved.
        """
        names = list_files(source)
        self._require_writable(names)
        for name in names:
            _flush_to_disk(source / name)
        obsolete_files = self._select_owned_files(replaces) - names
        updated = self._inventory.model_copy()
        updated.files = updated.files | names
        updated.transaction = Transaction(source=source.name, obsolete_files=sorted(obsolete_files))
        write_text(self._inventory_path, updated.model_dump_json(indent=2))
        self._inventory = updated
        self._complete_transaction()

    def discard(self, private_directory: Path) -> None:
        """Delete a staging or pending directory, unless an interrupted `publish` still needs its files."""
        if private_directory.exists() and not self._inventory.transaction:
            shutil.rmtree(private_directory)

    def _complete_transaction(self) -> None:
        if transaction := self._inventory.transaction:
            source = self.path / transaction.source
            names = list_files(source) & self._inventory.files
            for name in sorted(names, key=lambda name: (name.endswith(COMPLETION_FILE), -name.count("/"), name)):
                _move_file(source / name, self.path / name)
            self._delete(transaction.obsolete_files)
            for directory, _, _ in os.walk(source, topdown=False):
                with suppress(OSError):
                    Path(directory).rmdir()
            self._inventory.transaction = None
            self._write_inventory()

    def _select_owned_files(self, top_level_names: Collection[str] | None) -> set[str]:
        unwritten = {name for name in self._inventory.files if not os.path.lexists(self.path / name)}
        names = self.list_owned_files() | unwritten  # their directories may exist
        return names if top_level_names is None else {n for n in names if n.partition("/")[0] in top_level_names}

    def _require_writable(self, names: Collection[str]) -> None:
        owned_files = self.list_owned_files()
        conflicts = {name for name in names if name not in owned_files and os.path.lexists(self.path / name)}
        parents = {parent.as_posix() for name in names for parent in PurePath(name).parents}
        conflicts |= {parent for parent in parents if (self.path / parent).is_file()}
        if conflicts:
            raise UsageError(
                f"--out {self.path} holds {min(conflicts)}, which this command did not write. "
                "Move that file, or name another directory."
            )

    def _delete(self, names: Collection[str]) -> None:
        for name in names:
            retry_while_open(partial((self.path / name).unlink, missing_ok=True))
        parents = {self.path / parent for name in names for parent in PurePath(name).parents[:-1]}
        for directory in sorted(parents, reverse=True):
            with suppress(OSError):  # it is missing, or has other files
                for path in directory.iterdir():
                    if re.fullmatch(SCRATCH_NAME, path.name) and path.is_file():
                        path.unlink()
                directory.rmdir()

    def _read_inventory(self) -> Inventory:
        if self._inventory_path.is_file():
            try:
                return Inventory.model_validate_json(self._inventory_path.read_bytes())
            except ValidationError as error:
                raise ZooError(
                    f"{self._inventory_path} is corrupt or has a newer format, so the files that this command wrote "
                    "cannot be determined. Name another directory with --out."
                ) from error
        if self.layout.has_marker(self.path):
            return Inventory(files=self.layout.match_files(self.path), runs=self.layout.match_runs(self.path))
        return Inventory()

    def _write_inventory(self) -> None:
        if self._inventory.files or self._inventory.runs:
            write_text(self._inventory_path, self._inventory.model_dump_json(indent=2))
        else:
            self._inventory_path.unlink(missing_ok=True)
        if self.layout.has_marker(self.path):
            (self.path / MARKER).unlink()

    def _prune_inventory(self) -> None:
        """Drop the names that were never written or have been deleted, which the user may now use."""
        files = {name for name in self._inventory.files if (self.path / name).is_file()}
        runs = {name for name in self._inventory.runs if (self.path / name).is_dir()}
        if not self._inventory.transaction and (files, runs) != (self._inventory.files, self._inventory.runs):
            self._inventory = Inventory(files=files, runs=runs)
            self._write_inventory()


@contextmanager
def open_output_directory(
    path: Path, layout: Layout, overwrite: bool, resuming: bool = False, resume_hint: str = ""
) -> Iterator[OutputDirectory]:
    """Lock `path` for writing results. If nothing is written, nothing is left.

    Args:
        overwrite: Allow earlier results of the same layout. They stay until they are replaced or removed.
        resuming: The caller has identified `path` as its own, even if it was copied without its hidden files.
        resume_hint: Appended to the error about earlier results.

    Raises:
        UsageError: `path` is locked, holds earlier results, or holds other files with this layout's names.
    """
    with lock_output_directory(path):
        output = OutputDirectory(path, layout)
        output._complete_transaction()
        if output.list_owned_files():
            if not (overwrite or resuming):
                raise UsageError(
                    f"--out {path} holds results. Name another directory, or add --overwrite{resume_hint}."
                )
        elif resuming:
            output._inventory.files = layout.match_files(path)
        else:
            output._require_writable(layout.match_files(path))
        if (path / LEGACY_BACKUP).is_dir():
            log.warning("%s holds the results from before an interrupted --overwrite.", path / LEGACY_BACKUP)
        try:
            yield output
        finally:
            with suppress(OSError):  # a stale name is harmless, and a full disk must not hide the original error
                output._prune_inventory()


def get_pending_path(path: Path, layout: Layout) -> Path:
    """The private directory for resumable work that will replace the results in `path` once it is complete."""
    return path / f".pending-{layout.name}"


def _flush_to_disk(path: Path) -> None:
    with path.open("rb+") as file:  # Windows flushes only writable handles
        os.fsync(file.fileno())


def _move_file(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        retry_while_open(lambda: source.replace(target))
    except OSError as error:
        if error.errno != errno.EXDEV:  # a subdirectory may be a symlink to another file system
            raise
        with atomic(target) as scratch:
            shutil.copyfile(source, scratch)
        source.unlink()
