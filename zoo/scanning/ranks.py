"""Ranks that scan into one event store. Each takes the next timeline that no other has locked, so none waits."""

import secrets
from contextlib import suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

LOCK_DIRECTORY = ".locks"


class ShardCoordinator:
    """File locks, which the operating system releases if their rank is killed.

    Call `join`, `leave` and `count_other_ranks` only while holding the lock on the output directory.
    """

    def __init__(self, output_directory: Path) -> None:
        self._directory = output_directory / LOCK_DIRECTORY
        self._name = f"rank-{secrets.token_hex(4)}"
        self._locks: dict[str, BaseFileLock] = {}

    def join(self) -> None:
        self._directory.mkdir(exist_ok=True)
        self.try_lock(self._name)

    def leave(self) -> None:
        for name in list(self._locks):
            self.release_lock(name)

    def count_other_ranks(self) -> int:
        """Count those that are running. If there are none, and this one has not joined, the lock files are removed."""
        running_count = 0
        for path in self._directory.glob("rank-*.lock"):
            if path.stem != self._name:
                running_count += not self.try_lock(path.stem)
                self.release_lock(path.stem)
        if not (running_count or self._locks):
            with suppress(OSError):
                for path in self._directory.glob("*.lock"):
                    path.unlink()
                self._directory.rmdir()
        return running_count

    def try_lock(self, name: str) -> bool:
        lock = FileLock(self._directory / f"{name}.lock", thread_local=False)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            return False
        self._locks[name] = lock
        return True

    def release_lock(self, name: str) -> None:
        if lock := self._locks.pop(name, None):
            lock.release()
