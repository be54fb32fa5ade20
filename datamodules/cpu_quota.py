"""The number of CPUs that this process may use, given its affinity mask and its cgroup's CPU quota."""

import math
import os
from functools import cache
from pathlib import Path, PurePosixPath

CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")


def get_cpu_count() -> int:
    return get_thread_limit() or os.process_cpu_count() or 1


def get_thread_limit() -> int | None:
    """The quota in whole CPUs if it is below the visible CPU count, by which libraries size their thread pools."""
    quota = read_cpu_quota(CGROUP_MEMBERSHIP, CGROUP_ROOT)
    return quota if quota and quota < (os.process_cpu_count() or 1) else None


@cache
def read_cpu_quota(membership_file: Path, root: Path) -> int | None:
    """The lowest cgroup v1 or v2 quota of this process's cgroup and its ancestors, rounded up. None if unlimited."""
    try:
        lines = membership_file.read_text(encoding="utf-8", errors="replace").splitlines()
    except OSError:  # not Linux
        return None
    quotas = []
    for line in lines:
        controllers, _, name = line.partition(":")[2].partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        # A container may mount its own cgroup as the root while `name` is the host's path: the last ancestor covers it.
        cgroup = PurePosixPath(name.lstrip("/"))
        for mount in {root / controllers, root / "cpu"} if controllers else {root}:
            quotas += [_read_quota(mount / ancestor) for ancestor in (cgroup, *cgroup.parents)]
    return min(filter(None, quotas), default=None)


def _read_quota(directory: Path) -> int | None:
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        try:
            quota, period = map(int, " ".join((directory / name).read_text() for name in names).split())
        except OSError, ValueError:  # the other version's files, or v2's "max"
            continue
        if quota > 0 and period > 0:
            return math.ceil(quota / period)
    return None
