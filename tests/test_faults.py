"""Kills, full and read-only disks, and shared caches end in the right result or a clear error, with nothing lost."""

import json
import os
import resource
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from datamodules import cache
from datamodules.video.writer import write_h264
from tests.helpers import ROOT, cli, predict_json, record, rows, write_video
from tests.support.scanning import read_events, write_recording
from tests.video.test_errors import draw_noisy_frames

GRAPH = ["--config", "idg", "--model.variant", "gnn_only"]


def start(*arguments, before=(), **options):
    command = [*before, sys.executable, "cli.py", *arguments]
    return subprocess.Popen(list(map(str, command)), cwd=ROOT, stdout=-1, stderr=-1, text=True, **options)


@contextmanager
def room_for(size):
    """The system refuses to write any file past this size, part-way, as it does when a disk fills."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_killed_fit_goes_on(few_clips, tmp_path, capsys):
    flags = ["fit", *GRAPH, "--data.source", few_clips, "--trainer.max_epochs", 30, "--early_stopping.patience", 30]
    last = tmp_path / "checkpoints/last.ckpt"
    with start(*flags, "--out", tmp_path) as process:
        while process.poll() is None and not last.exists():
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -9
    assert cli(*flags, "--out", tmp_path) == 2
    assert f"--ckpt_path {last}" in capsys.readouterr().err
    assert cli("fit", "--ckpt_path", last) == 0
    assert len(record(tmp_path)["training"]["history"]["val_loss"]) == 30
    assert len(rows(tmp_path / "predictions.csv")) == 4


@pytest.mark.parametrize("size", [1000, 100_000], ids=["the split", "a checkpoint"])
def test_a_full_disk_leaves_an_earlier_run_whole(size, few_clips, tmp_path, capsys):
    flags = ["fit", *GRAPH, "--data.source", few_clips, "--trainer.max_epochs", 1, "--out", tmp_path]
    assert cli(*flags) == 0
    before = contents(tmp_path)
    with room_for(size):
        status = cli(*flags, "--overwrite")
    assert (status, contents(tmp_path)) == (1, before)
    assert "File too large. Check" in capsys.readouterr().err


def test_a_full_disk_leaves_no_broken_entry(few_clips, tmp_path, capsys, caplog):
    flags = ["prepare", "--config", "c3d", "--model.frames.size", 48, "--data.source", few_clips]
    with room_for(50_000):
        status = cli(*flags)
    assert status == 1
    assert "VIOLENCE_ZOO_CACHE moves the cache" in capsys.readouterr().err
    assert all(cache.load(entry) for entry in cache.root().glob("views/*/[!.]*"))
    assert cli(*flags) == 0
    assert "Prepared 20 clips" in caplog.text


@pytest.mark.parametrize("size", [700, 2000, 5000])
def test_a_scan_goes_on_after_a_full_disk(size, stub_predictor, tmp_path, capsys):
    flags = ["scan", write_recording(tmp_path / "a.mp4"), "--clips", "--out"]
    assert cli(*flags, tmp_path / "whole") == 0
    with room_for(size):
        status = cli(*flags, tmp_path / "out")
    assert status == 1
    assert str(tmp_path / "out") in capsys.readouterr().err
    assert cli(*flags, tmp_path / "out") == 0
    assert read_events(tmp_path / "out") == read_events(tmp_path / "whole") != []
    assert rows(tmp_path / "out/windows.csv") == rows(tmp_path / "whole/windows.csv")
    assert len(list(tmp_path.glob("out/clips/*"))) == 1


def test_a_full_disk_under_a_video_names_the_file(tmp_path):
    with room_for(2000), pytest.raises(OSError, match="File too large") as fault:
        write_h264(tmp_path / "a.mp4", draw_noisy_frames(200), 25)
    assert (str(tmp_path) in fault.value.filename, list(tmp_path.iterdir())) == (True, [])


@pytest.fixture
def unprivileged():
    """What goes before a command so that permissions bind it."""
    if os.getuid() == 0 and not shutil.which("setpriv"):
        pytest.skip("root can go anywhere, and there is no setpriv to stop it")
    dropped = "-dac_override,-dac_read_search"
    return ["setpriv", f"--bounding-set={dropped}", f"--inh-caps={dropped}"] * (os.getuid() == 0)


@pytest.mark.parametrize(
    "command",
    ["predict open", "predict closed/camera/a.mp4", "predict open/b.mp4 --model closed/run", "audit closed/camera"],
)
def test_what_is_in_a_closed_folder_is_neither_passed_over_nor_called_missing(command, unprivileged, tmp_path):
    write_video(tmp_path / "closed/camera/a.mp4")
    write_video(tmp_path / "open/b.mp4").with_name("camera").symlink_to(tmp_path / "closed/camera")
    (tmp_path / "closed").chmod(0)
    name, *rest = command.split()
    process = start(name, *(word if word[0] == "-" else tmp_path / word for word in rest), before=unprivileged)
    said = "".join(process.communicate())
    (tmp_path / "closed").chmod(0o755)
    assert process.returncode == 1
    assert "Permission denied" in said or "no permission" in said


def test_a_read_only_cache_serves_what_it_holds(demo_run, blind_detector, empty_cache, unprivileged, tmp_path, capsys):
    video = write_video(tmp_path / "a.mp4")
    graph = [video, "--model", demo_run, "--data.detector", blind_detector]
    expected = [predict_json(capsys, *flags)[1] for flags in ([video], graph)]

    def predict(*flags):
        folders = [empty_cache, *empty_cache.rglob("*/")]
        for folder in folders:
            folder.chmod(0o555)
        process = start("predict", "--json", *flags, before=unprivileged)
        printed, said = process.communicate()
        for folder in folders:
            folder.chmod(0o755)
        return [json.loads(line) for line in printed.splitlines()] if process.returncode == 0 else said

    assert [predict(video), predict(*graph)] == expected
    max(empty_cache.glob("engines/*/*"), key=lambda path: path.stat().st_size).write_bytes(b"")  # the detector's
    assert predict(*graph).endswith(
        "Permission denied. Check the path, its permissions and the free disk space "
        "(VIOLENCE_ZOO_CACHE moves the cache, and --out the results).\n"
    )


def test_two_runs_on_one_empty_cache_agree(few_clips, empty_cache, tmp_path):
    flags = "--config motion --model.init random --model.looks.size 32 --data.takes 1 --data.draws 32".split()
    flags += ["--trainer.max_epochs", 5, "--data.source", few_clips]
    for process in [start("fit", *flags, "--out", tmp_path / name) for name in "ab"]:
        said = process.communicate()[1]
        assert process.returncode == 0, said
    assert rows(tmp_path / "a/predictions.csv") == rows(tmp_path / "b/predictions.csv")

    for number, entry in enumerate(sorted(empty_cache.glob("*/??/*"))):  # every kind of entry, damaged both ways
        content = entry.read_bytes()
        entry.write_bytes(content[: len(content) // 2] if number % 2 else content[:-1] + bytes([content[-1] ^ 1]))
    assert cli("fit", *flags, "--out", tmp_path / "c") == 0
    assert rows(tmp_path / "c/predictions.csv") == rows(tmp_path / "a/predictions.csv")


def test_the_cache_is_measured_and_cleared_and_other_files_are_not(blind_detector, empty_cache, capsys):
    def ask(*flags):
        capsys.readouterr()
        assert cli("cache", "--json", *flags) == 0
        return json.loads(capsys.readouterr().out)

    assert ask()["bytes"] == 0
    assert cli("prepare", *GRAPH, "--data.detector", blind_detector) == 0
    (next(empty_cache.glob("views/*")) / f".{'0' * 32}.part").write_bytes(b"left by a kill")
    size = sum(map(len, contents(empty_cache).values()))
    theirs = [empty_cache / name for name in ("notes.txt", "clips/01/a.mp4", "weights/best.pt", "sets/x/y.csv")]
    theirs += [empty_cache / f"sets/{'0' * 12}/surveillance-fight/fight/notes.txt", empty_cache / "demo-1/cam-01.mp4"]
    for path in theirs:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("not ours")
    assert ask()["bytes"] == size
    assert ask("clear")["kinds"] == {"weights": os.path.getsize(blind_detector)}  # noqa: PTH202
    assert ask("clear", "--all")["bytes"] == 0
    assert sorted(contents(empty_cache)) == sorted(theirs)


@pytest.mark.skipif(not shutil.which("strace"), reason="no strace")
@pytest.mark.parametrize("command", ["predict", "scan"])
def test_a_local_file_opens_no_connection(command, demo_run, blind_detector, empty_cache, tmp_path):
    """The system's own record, so it covers FFmpeg, OpenVINO and child processes; `predict` converts a detector."""
    flags = ["--model", demo_run, "--data.detector", blind_detector] if command == "predict" else ["--out", tmp_path]
    strace = ["strace", "-f", "--seccomp-bpf", "-o", tmp_path / "calls", "-e", "trace=connect,sendto,sendmsg,execve"]
    process = start(command, write_video(tmp_path / "a.mp4"), *flags, before=strace)
    said = process.communicate()[1]
    assert process.returncode == 0, said
    calls = (tmp_path / "calls").read_text()
    assert "cli.py" in calls
    assert "AF_INET" not in calls
