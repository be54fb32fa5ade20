"""Two processes on loopback, launched as torchrun and SLURM launch them, against one."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest

from datamodules import parallel, ranks
from datamodules.errors import UsageError
from tests.helpers import ROOT, cli, python, record, rows
from tests.support.scanning import read_coverage, read_events, write_recording
from zoo.scanning.ranks import ShardCoordinator
from zoo.training.cli import TrainingCLI

LOOPBACK = {"MASTER_ADDR": "127.0.0.1", **({"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {})}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def torchrun(*arguments):
    launch = ["--nproc-per-node", 2, "--master-addr", "127.0.0.1", "--master-port", free_port()]
    process = python("-m", "torch.distributed.run", *launch, "cli.py", *arguments, env=os.environ | LOOPBACK)
    assert process.returncode == 0, process.stderr
    return process


def srun(*arguments, folders=(ROOT, ROOT)):
    """As `srun --nodes 2` does. Returns each task's status, output and messages."""
    counts = dict.fromkeys(["NTASKS", "NNODES", "STEP_NUM_TASKS", "STEP_NUM_NODES"], 2)
    common, tasks = os.environ | LOOPBACK | {"MASTER_PORT": str(free_port())}, []
    for number, folder in enumerate(folders):
        own = counts | {"PROCID": number, "NODEID": number, "LOCALID": 0}
        env = common | {f"SLURM_{name}": str(value) for name, value in own.items()}
        command = [sys.executable, ROOT / "cli.py", *map(str, arguments)]
        tasks.append(subprocess.Popen(command, cwd=folder, env=env, text=True, stdout=-1, stderr=-1))
    try:
        printed = [task.communicate(timeout=300) for task in tasks]
    finally:
        for task in tasks:
            task.kill()
    return [(task.returncode, *texts) for task, texts in zip(tasks, printed, strict=True)]


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ("", (0, 1, (1, 1))),
        ("RANK=5 LOCAL_RANK=1 WORLD_SIZE=8 LOCAL_WORLD_SIZE=4 SLURM_PROCID=1 SLURM_NTASKS=2", (5, 8, (2, 4))),
        ("SLURM_PROCID=3 SLURM_NTASKS=8 SLURM_STEP_NUM_TASKS=6 SLURM_STEP_NUM_NODES=3", (3, 6, (3, 2))),
        ("SLURM_PROCID=0 SLURM_NTASKS=8", (0, 8, (1, 1))),
        ("RANK=captain WORLD_SIZE=", (0, 1, (1, 1))),
    ],
    ids=["alone", "torchrun under SLURM", "srun", "a batch script", "somebody else's"],
)
def test_ranks_are_read_from_the_launcher(environment, expected, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(pair.split("=") for pair in environment.split()))
    assert (ranks.rank(), ranks.ranks(), ranks.layout()) == expected


def test_a_rank_does_its_own_share_first_and_then_the_rest(monkeypatch):
    monkeypatch.setattr(os, "environ", {"RANK": "1", "WORLD_SIZE": "3", "LOCAL_WORLD_SIZE": "999"})
    order = []
    assert parallel.shared_map(lambda n: order.append(n) or -n, range(9), "", "") == [-n for n in range(9)]
    assert sorted(order[:3]) == [1, 4, 7]


@pytest.mark.parametrize("recipe", ["idg", "motion"])
def test_fit_on_two_nodes_counts_each_clip_once_and_one_writes(recipe, few_clips, tmp_path):
    """The nodes share the cache and no other folder, and the test clips don't divide by two."""
    lines = few_clips.read_text().splitlines()[1:]
    manifest, splits = tmp_path / "clips.csv", ["train", "train", "train", "val", "test"]
    lines = [f"{few_clips.parent}/{line},{splits[int(line[-1])]}" for line in lines[:-1]]
    manifest.write_text("\n".join(["path,label,group,split", *lines]))
    for node in (nodes := [tmp_path / "first", tmp_path / "second"]):
        node.mkdir()
    small = {
        "idg": "--model.crop.size 32 --model.crop.frames 4",
        "motion": "--model.looks.size 32 --model.looks.steps 2 --data.takes 1 --data.draws 12",
    }[recipe]
    flags = f"--config {recipe} {small} --model.init random --data.batch_size 3 --trainer.max_epochs 2".split()
    flags += ["--trainer.accelerator", "cpu", "--trainer.check_val_every_n_epoch", 1, "--data.source", manifest]
    first, second = srun("fit", *flags, folders=nodes)
    assert (first[0], second[0]) == (0, 0), first[2] + second[2]
    assert ("accuracy" in first[1].lower(), second[1], list(nodes[1].iterdir())) == (True, "", [])

    (run,) = nodes[0].glob("runs/*")
    assert (record(run)["hardware"]["processes"], record(run)["training"]["batch_size"]) == (2, 6)
    assert rows(next(run.glob("logs/*/metrics.csv")))[-1]["step"] == "4"  # two epochs of 12 clips; alone it takes 8
    alone = ["--trainer.num_nodes", 1, "--out", tmp_path / "alone"]
    assert cli("test", "--ckpt_path", run / "checkpoints/best.ckpt", *alone) == 0
    together, alone = (rows(folder / "predictions.csv") for folder in (run, tmp_path / "alone"))
    assert len(together) == 3
    assert [row["path"] for row in together] == [row["path"] for row in alone]
    np.testing.assert_allclose(*([float(row["score"]) for row in table] for table in (together, alone)), atol=1e-5)


def test_prepare_under_torchrun_fills_the_cache_as_one_process_does(empty_cache, tmp_path, monkeypatch):
    command = ["prepare", "--config", "idg", "--trainer.accelerator", "cpu"]
    decoded = [int(count) for count in re.findall(r"(\d+) decoded", torchrun(*command).stderr)]
    assert len(decoded) == 2
    assert 160 <= sum(decoded) < 200

    monkeypatch.setenv("VIOLENCE_ZOO_CACHE", str(tmp_path / "alone"))
    shutil.copytree(empty_cache, tmp_path / "alone", ignore=shutil.ignore_patterns("views", "clips"))
    assert cli(*command) == 0
    together, alone = (
        {path.name: path.read_bytes() for path in folder.glob("views/*/*")}
        for folder in (empty_cache, tmp_path / "alone")
    )
    assert len(alone) == 320
    assert together == alone


@pytest.fixture
def recordings(tmp_path):
    first = write_recording(tmp_path / "in/0.mp4", 16)
    for number in range(1, 6):
        shutil.copy(first, first.with_stem(str(number)))
    return tmp_path / "in"


def assert_alike(out, alone):
    assert sorted(map(str, read_events(out))) == sorted(map(str, read_events(alone)))
    assert sorted(map(str, rows(out / "windows.csv"))) == sorted(map(str, rows(alone / "windows.csv")))
    assert read_coverage(out) == read_coverage(alone)
    assert (out / "report.html").read_text() == (alone / "report.html").read_text()
    assert not (out / ".locks").exists()


def test_a_scan_by_two_ranks_merges_into_that_of_one(recordings, tmp_path):
    (recordings / "empty.mp4").touch()
    flags = ["scan", recordings, "--threshold", 1e-6, "--json", "--out"]
    assert cli(*flags, tmp_path / "alone") == 1
    tasks = srun(*flags, tmp_path / "out")
    assert max(status for status, _, _ in tasks) == 1
    printed = [json.loads(line)["source"] for _, lines, _ in tasks for line in lines.splitlines()]
    assert sorted(printed) == [str(recordings / f"{number}.mp4") for number in range(6)]
    assert_alike(tmp_path / "out", tmp_path / "alone")


def test_a_rank_leaves_taken_files_and_a_killed_ranks_are_scanned_later(
    stub_predictor, recordings, tmp_path, monkeypatch, capsys
):
    flags = ["scan", recordings, "--out", out := tmp_path / "out"]
    assert cli(*flags[:-1], tmp_path / "alone") == 0
    assert cli("scan", recordings / "0.mp4", "--out", out) == 0
    other_rank = ShardCoordinator(out)
    other_rank.join()
    assert other_rank.try_lock(read_coverage(tmp_path / "alone")["sources"][str(recordings / "2.mp4")]["id"])
    with monkeypatch.context() as patch:
        assert cli(*flags) == 2
        assert "Another run" in capsys.readouterr().err
        patch.setenv("WORLD_SIZE", "2")
        assert cli(*flags, "--threshold", 0.9) == 2
        assert cli(*flags) == 0
    other_rank.leave()
    assert cli("scan", recordings / "0.mp4", "--out", out) == 0
    assert [one["status"] for one in read_coverage(out)["sources"].values()] == "ok ok unfinished ok ok ok".split()
    assert len(read_events(out)) == 5
    stub_predictor.windows = 0
    assert cli(*flags) == 0
    assert stub_predictor.windows == 15
    assert_alike(out, tmp_path / "alone")


def test_a_rank_whose_fellows_never_come_scans_everything(stub_predictor, recordings, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("SLURM_NTASKS", "4")
    flags = ["scan", recordings, "--out", tmp_path / "out"]
    assert [cli(*flags[:2]), cli(*flags), cli(*flags), cli(*flags, "--overwrite")] == [2, 0, 0, 2]
    assert capsys.readouterr().err.count("one --out, no --overwrite") == 2
    assert (len(read_events(tmp_path / "out")), stub_predictor.windows) == (6, 6 * 15)


@pytest.mark.parametrize(
    ("job", "command", "devices", "processes"),
    [
        ("NTASKS=4", "fit", [], 1),
        ("NTASKS=1", "fit", ["--trainer.devices=2"], 2),
        ("NTASKS=4 STEP_NUM_TASKS=4", "prepare", [], 1),
        ("NTASKS=4 STEP_NUM_TASKS=4", "fit", [], 4),
        ("NTASKS=4 STEP_NUM_TASKS=4", "fit", ["--trainer.devices=2"], None),
    ],
    ids=["a batch script", "one task that starts the rest", "prepare", "srun", "they disagree"],
)
def test_a_slurm_job_gets_the_processes_that_are_really_there(job, command, devices, processes, monkeypatch):
    variables = dict(f"SLURM_{pair}".split("=") for pair in f"{job} PROCID=0 LOCALID=0 NODEID=0".split())
    monkeypatch.setattr(os, "environ", os.environ.copy() | variables)
    flags = ["--config=idg", "--model.variant=gnn_only", "--trainer.accelerator=cpu", *devices]
    if processes is None:
        with pytest.raises(UsageError, match="4 processes were launched"):
            TrainingCLI(command, flags)
    else:
        assert TrainingCLI(command, flags).trainer.world_size == processes
