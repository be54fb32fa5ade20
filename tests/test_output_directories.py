"""Commands replace or delete only their own files, and keep earlier results until the new ones are complete."""

import json
import shutil
import time

import pytest

from datamodules.errors import UsageError, ZooError
from datamodules.files import sha256, write_text
from tests.helpers import ROOT, cli, record, rows
from tests.test_faults import start
from zoo import from_pretrained
from zoo.io import inventory, layouts
from zoo.io.inventory import open_output_directory
from zoo.io.layouts import list_files
from zoo.io.output_directory import MARKER
from zoo.training import runs

GRAPH = ["--config", "idg", "--model.variant", "gnn_only", "--trainer.max_epochs", 1]
LEGACY_RUN = ROOT / "tests/saved/format-1-run"


def read_files(directory):
    """The contents of every file outside the hidden ones, by relative path."""
    names = [name for name in list_files(directory) if not name.startswith(".") and "/." not in name]
    return {name: (directory / name).read_bytes() for name in names}


def add_user_files(directory, *names):
    """Write a file into every subdirectory, and `names` too. Returns their contents by relative path."""
    subdirectories = [path.relative_to(directory) for path in (directory, *directory.rglob("*/"))]
    files = dict.fromkeys([*((path / "notes.png").as_posix() for path in subdirectories), *names], b"mine")
    for name in files:
        write_text(directory / name, "mine")
    return files


def convert_to_legacy(directory):
    """Replace each inventory with the marker that earlier versions wrote."""
    by_name = {layout.name: layout for layout in vars(layouts).values() if isinstance(layout, layouts.Layout)}
    for path in list(directory.rglob(f"{MARKER}-*.json")):
        layout = by_name[path.stem.removeprefix(f"{MARKER}-")]
        path.with_name(MARKER).write_text("\n".join(layout.legacy_names.split()))
        path.unlink()


@pytest.mark.parametrize(
    "name", ["fit", "crossval", "ablate", "test", "evaluate", "explain", "push", "export", "audit"]
)
def test_overwrite_keeps_user_files(name, few_clips, demo_run, tmp_path):
    training = [*GRAPH, "--data.source", few_clips]
    arguments = {
        "fit": training,
        "crossval": [*training, "--folds", 1],
        "ablate": [*training, "--vary", "model.lr=0.01"],
        "test": ["--ckpt_path", demo_run / "checkpoints/best.ckpt"],
        "evaluate": [few_clips, "--model", demo_run],
        "explain": [few_clips.with_name("fight0.mp4"), "--model", demo_run],
        "push": [demo_run, "--repo", "owner/name", "--dry-run"],
        "export": ["--model", LEGACY_RUN],
        "audit": [few_clips],
    }
    command = [name, *arguments[name], "--out", tmp_path]
    assert cli(*command) == 0
    product_files = read_files(tmp_path).keys()
    user_files = add_user_files(tmp_path)
    for is_legacy in (False, True):
        if is_legacy:
            convert_to_legacy(tmp_path)
        assert cli(*command, "--overwrite") == 0
        files = read_files(tmp_path)
        assert {name: files[name] for name in files.keys() - product_files} == user_files
        assert not [*tmp_path.rglob(".pending-*"), *tmp_path.rglob(".staging-*")]


def test_overwrite_of_legacy_run_keeps_user_files_and_other_commands_output(few_clips, tmp_path):
    out = shutil.copytree(LEGACY_RUN, tmp_path / "run")
    assert cli("export", "--model", out, "--out", out) == 0
    expected = add_user_files(out, "checkpoints/epoch3.ckpt", "logs/version_0_copy/metrics.csv", "model/old/README.md")
    expected["model.onnx"] = (out / "model.onnx").read_bytes()
    assert cli("fit", *GRAPH, "--data.source", few_clips, "--out", out, "--overwrite") == 0
    assert from_pretrained(out / "model").architecture == "idg"
    assert cli("fit", "--ckpt_path", out / "checkpoints/last.ckpt", "--trainer.max_epochs", 2) == 0
    assert expected.items() <= read_files(out).items()
    assert cli("evaluate", few_clips, "--out", out, "--overwrite") == 2


def test_study_deletes_only_its_own_runs(few_clips, tmp_path):
    command = ["crossval", *GRAPH, "--data.source", few_clips, "--folds", 1, "--out", tmp_path]
    assert cli(*command) == 0
    shutil.copytree(tmp_path / "runs/seed42", tmp_path / "runs/seed77")
    copied_files = read_files(tmp_path / "runs/seed77")
    user_files = add_user_files(tmp_path / "runs/seed42", "checkpoints/best.ckpt", "report.html")
    assert cli(*command) == 0
    assert cli(*command, "--seeds", 42, 77) == 2
    assert cli(*command, "--seeds", 99, "--overwrite") == 0
    assert read_files(tmp_path / "runs/seed42") == user_files
    assert read_files(tmp_path / "runs/seed77") == copied_files
    assert cli(*command, "--seeds", 99, 1000) == 0


def test_test_command_does_not_overwrite_run_without_checkpoints(demo_run, tmp_path):
    out = shutil.copytree(demo_run, tmp_path / "run", ignore=shutil.ignore_patterns("checkpoints"))
    assert cli("test", "--ckpt_path", demo_run / "checkpoints/best.ckpt", "--out", out, "--overwrite") == 2
    assert (out / "model/model.safetensors").is_file()


def test_killed_fit_overwrite_keeps_old_run_and_resumes(few_clips, demo_run, tmp_path):
    out = shutil.copytree(demo_run, tmp_path / "run")
    flags = ["--data.source", few_clips, "--trainer.max_epochs", 10_000, "--early_stopping.patience", 10_000]
    with start("fit", *GRAPH, *flags, "--trainer.enable_progress_bar", False, "--out", out, "--overwrite") as process:
        while process.poll() is None and not (out / ".pending-run/checkpoints/last.ckpt").exists():
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -9
    assert read_files(out) == read_files(demo_run)
    assert from_pretrained(out).origin.demo

    assert cli("fit", "--ckpt_path", out / "checkpoints/last.ckpt", "--early_stopping.patience", 1) == 0
    assert len(rows(out / "split.csv")) == 20
    assert record(out)["model"]["weights_sha256"] == sha256(out / "model/model.safetensors")
    assert not from_pretrained(out).origin.demo
    assert not (out / ".pending-run").exists()


@pytest.mark.parametrize("name", [["crossval"], ["ablate", "--vary", "model.lr=0.01"]], ids=lambda name: name[0])
def test_interrupted_study_overwrite_keeps_old_results_and_resumes(name, few_clips, tmp_path, monkeypatch, caplog):
    command = [*name, *GRAPH, "--data.source", few_clips, "--folds", 1, "--out", tmp_path]
    assert cli(*command) == 0
    old_files, fit = read_files(tmp_path), runs.fit

    def interrupt_second_seed(training_cli, *arguments, **options):
        if training_cli.config.seed_everything == 200:
            raise KeyboardInterrupt
        return fit(training_cli, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(runs, "fit", interrupt_second_seed)
        with pytest.raises(KeyboardInterrupt):
            cli(*command, "--seeds", 100, 200, "--overwrite")
    assert read_files(tmp_path) == old_files
    assert cli(*command, "--seeds", 100, 200) == 0
    assert caplog.text.count("already finished") == 1
    assert sorted(path.name for path in tmp_path.glob("**/runs/*")) == ["seed100", "seed200"]


def publish_files(directory, files):
    with open_output_directory(directory, layouts.EXPLAIN, overwrite=True) as output, output.stage() as staging:
        for name, content in files.items():
            write_text(staging / name, content)


def test_publish_refuses_to_replace_user_file(tmp_path):
    publish_files(tmp_path, {"report.html": "old", "pictures/a.png": "old"})
    (tmp_path / "pictures/graph.png").write_text("mine")
    expected = read_files(tmp_path)
    with pytest.raises(UsageError, match=r"pictures/graph\.png, which this command did not write"):
        publish_files(tmp_path, {"report.html": "new", "pictures/graph.png": "new"})
    assert read_files(tmp_path) == expected


def test_interrupted_publish_is_completed_on_next_open(tmp_path, monkeypatch):
    publish_files(tmp_path, {"a": "old", "b": "old", "obsolete/c": "old"})
    move_file = inventory._move_file

    def interrupt_second_move(source, target):
        if target.name == "b":
            raise KeyboardInterrupt
        move_file(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(inventory, "_move_file", interrupt_second_move)
        with pytest.raises(KeyboardInterrupt):
            publish_files(tmp_path, {"a": "new", "b": "new"})
    with open_output_directory(tmp_path, layouts.EXPLAIN, overwrite=True):
        assert read_files(tmp_path) == {"a": b"new", "b": b"new"}


def test_inventory_cannot_name_file_outside_directory(tmp_path):
    (tmp_path / "mine").touch()
    write_text(tmp_path / f"out/{MARKER}-explain.json", json.dumps({"format": 1, "files": ["../mine"]}))
    with pytest.raises(ZooError, match="corrupt"):
        publish_files(tmp_path / "out", {"a": "new"})
    assert (tmp_path / "mine").exists()
