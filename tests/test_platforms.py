"""Windows' file rules, MPS, CPU quotas and SLURM, simulated on Linux."""

import errno
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch

from datamodules import cache, cpu_quota, engine
from datamodules.files import atomic, write_text
from datamodules.parallel import workers
from tests.helpers import cli, record, rows
from zoo.io.output_directory import lock_output_directory
from zoo.models.push import Push

GRAPH = ["--config", "idg", "--model.variant", "gnn_only", "--trainer.max_epochs", 1]


@pytest.fixture
def windows_file_rules(monkeypatch):
    """Deleting or renaming an open or mapped file fails, as does renaming onto one, or onto a directory."""
    if sys.platform != "linux":
        pytest.skip("the simulation reads /proc")

    def require_closed(path):
        open_paths = {line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
        for descriptor in Path("/proc/self/fd").iterdir():
            with suppress(OSError):
                open_paths.add(str(descriptor.readlink()))
        if os.path.realpath(path) in open_paths:
            raise PermissionError(errno.EACCES, "The file is being used by another process", str(path))

    def replace(source, target, original=os.replace):
        if Path(target).is_dir():
            raise PermissionError(errno.EACCES, "Access is denied", str(source))
        require_closed(source)
        require_closed(target)
        original(source, target)

    def unlink(path, *, dir_fd=None, original=os.unlink):
        require_closed(path if dir_fd is None else f"/proc/self/fd/{dir_fd}/{path}")
        original(path, dir_fd=dir_fd)

    monkeypatch.setattr(os, "replace", replace)
    monkeypatch.setattr(os, "rename", replace)
    monkeypatch.setattr(os, "unlink", unlink)
    monkeypatch.setattr("datamodules.files.RETRY_DELAYS_SECONDS", (0, 0))


def test_windows_lock_is_released_and_removed(windows_file_rules, tmp_path):
    with lock_output_directory(tmp_path / "a/b"):
        assert list((tmp_path / "a/b").iterdir())
    assert not list(tmp_path.iterdir())


def test_windows_fit_resumes_and_overwrites(windows_file_rules, few_clips, tmp_path):
    command = ["fit", *GRAPH, "--data.source", few_clips, "--out", tmp_path]
    assert cli(*command) == 0
    assert cli("fit", "--ckpt_path", tmp_path / "checkpoints/last.ckpt", "--trainer.max_epochs", 2) == 0
    assert record(tmp_path)["training"]["epochs"] == 2
    assert cli(*command, "--overwrite") == 0
    assert record(tmp_path)["training"]["epochs"] == 1


def test_windows_atomic_directory_fills_existing_empty_directory(windows_file_rules, tmp_path):
    (tmp_path / "out").mkdir()
    with atomic(tmp_path / "out") as scratch:
        (scratch / "images").mkdir(parents=True)
        (scratch / "images/a.jpg").touch()
    assert [path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.*")] == ["out/images/a.jpg"]


def test_windows_store_accepts_open_cache_entry_only_if_valid(windows_file_rules, tmp_path):
    entry, arrays = tmp_path / "entry", {"a": np.arange(3)}
    cache.store(entry, arrays)
    with entry.open("rb"):
        cache.store(entry, arrays)
        entry.write_bytes(b"corrupt")
        with pytest.raises(PermissionError):
            cache.store(entry, arrays)
    assert list(tmp_path.iterdir()) == [entry]


def test_windows_replace_is_retried_until_reader_closes(windows_file_rules, tmp_path, monkeypatch):
    (tmp_path / "a").write_text("old")
    with (tmp_path / "a").open() as reader:
        monkeypatch.setattr("datamodules.files.time.sleep", lambda _: reader.close())
        write_text(tmp_path / "a", "new")
    assert (tmp_path / "a").read_text() == "new"


def test_forest_buffers_ignore_device_and_dtype_conversion():
    model = Push().to("meta").float()
    assert {buffer.device.type for buffer in model.buffers()} == {"cpu"}
    assert model.state_dict()["forest.threshold"].dtype == torch.float64


@pytest.fixture
def set_cgroup(tmp_path, monkeypatch):
    """Simulates a host with 64 CPUs, given the contents of /proc/self/cgroup and the files under /sys/fs/cgroup."""

    def write_files(membership, files):
        for name, content in {"membership": membership, **files}.items():
            write_text(tmp_path / name, content + "\n")

    monkeypatch.setattr(cpu_quota, "CGROUP_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(cpu_quota, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    return write_files


def make_v1_files(directory, quota):
    return {f"{directory}/cpu.cfs_quota_us": str(quota), f"{directory}/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "12800000 100000"}, 64),
        ("0::/", {"cpu.max": ""}, 64),
        ("0::/pod/app", {"pod/cpu.max": "250000 100000", "pod/app/cpu.max": "800000 100000"}, 3),
        ("4:cpu,cpuacct:/docker/abc\n0::/", make_v1_files("cpu,cpuacct", 400000), 4),
        ("4:cpuacct,cpu:/job", make_v1_files("cpu/job", 150000), 2),
        ("3:cpuset:/job\n1:cpu:/", make_v1_files("cpu", -1) | make_v1_files("cpu/job", 100000), 64),
    ],
)
def test_cpu_count_follows_cgroup_quota(set_cgroup, membership, files, expected):
    set_cgroup(membership, files)
    assert (cpu_quota.get_cpu_count(), workers()) == (expected, min(expected, 16))


def test_openvino_and_torch_follow_cpu_quota(set_cgroup, monkeypatch, request):
    set_cgroup("0::/", {"cpu.max": "100000 100000"})
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    thread_count = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(thread_count))
    torch.set_num_threads(2)
    Push()
    assert torch.get_num_threads() == 1
    compiled = engine.Engine(engine.convert(torch.nn.Linear(2, 2), [torch.ones(1, 2)]))._compiled(())
    assert compiled.get_property("INFERENCE_NUM_THREADS") == 1


def test_slurm_ignores_stray_hpc_checkpoint(few_clips, tmp_path, monkeypatch):
    command = ["fit", *GRAPH, "--data.source", few_clips]
    assert cli(*command, "--out", tmp_path / "expected") == 0
    assert cli(*command, "--model.lr", 0.1, "--out", tmp_path / "other") == 0
    shutil.copy(tmp_path / "other/checkpoints/last.ckpt", tmp_path / "hpc_ckpt_1.ckpt")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SLURM_NTASKS", "1")
    monkeypatch.setenv("SLURM_JOB_NAME", "train")
    assert cli(*command, "--out", ".") == 0
    assert cli("test", "--ckpt_path", "checkpoints/best.ckpt", "--trainer.default_root_dir", ".", "--out", "test") == 0
    for directory in (tmp_path, tmp_path / "test"):
        assert rows(directory / "predictions.csv") == rows(tmp_path / "expected/predictions.csv")
