"""`fit`, `validate` and `test`, through the command line."""

import os
import shutil
import sys

import numpy as np
import pytest
import torch
import yaml
from lightning.pytorch import Callback, Trainer
from safetensors.torch import load_file

from datamodules.module import VideoDataModule
from datamodules.sources.clip import SPLITS
from datamodules.sources.demo import NOTICE
from datamodules.video import VideoReader
from tests.helpers import cli, moment, predict_json, python, record, rows, write_video
from zoo import from_pretrained
from zoo.io.output_directory import lock_output_directory, make_default_output_path
from zoo.models.idg import IDG
from zoo.models.r3d import R3D
from zoo.training.cli import TrainingCLI

RECIPE = ["--config", "zoo/idg.yaml"]
SMALL = [*RECIPE, "--model.init", "random", "--model.crop.size", 32, "--trainer.max_epochs", 1]
GRAPH = [*SMALL, "--model.variant", "gnn_only"]


def assert_repeats(run, score, tolerance=1e-3):
    tested = rows(run / "predictions.csv")
    expected = [float(row["score"]) for row in tested]
    np.testing.assert_allclose(score([row["path"] for row in tested]), expected, atol=tolerance)


def test_the_first_command(tmp_path):
    process = python("cli.py", "fit", *RECIPE, "--out", tmp_path)
    assert process.returncode == 0, process.stderr
    assert record(tmp_path)["accuracy"] >= 0.8
    assert process.stdout.startswith("idg on 32 test clips from 8 groups")
    assert NOTICE in process.stdout
    assert "--model.crop.size=32" in process.stderr
    assert "Warning" not in process.stderr
    assert process.stderr.endswith("python cli.py fit --config zoo/idg.yaml --data.source path/to/clips\n")


def test_run_folder(demo_run):
    files = {str(path.relative_to(demo_run)) for path in demo_run.rglob("*") if path.is_file()}
    assert files >= {
        "model/config.json", "model/model.safetensors", "model/README.md", "metrics.json", "predictions.csv",
        "split.csv", "report.html", "config.yaml", "logs/version_0/metrics.csv", "checkpoints/best.ckpt",
        "checkpoints/last.ckpt",
    }  # fmt: skip
    for name in ("metrics.json", "report.html", "model/README.md"):
        assert NOTICE in (demo_run / name).read_text()
    split = rows(demo_run / "split.csv")
    assert list(split[0]) == ["path", "label", "group", "split"]
    assert len({(row["group"], row["split"]) for row in split}) == 40
    assert [r["path"] for r in rows(demo_run / "predictions.csv")] == [r["path"] for r in split if r["split"] == "test"]
    assert record(demo_run)["accuracy"] >= 0.8


def test_frozen_stages_stay_put_and_a_second_fit_computes_nothing(few_clips, tmp_path, monkeypatch):
    flags = [*SMALL, "--model.freeze", "layer3", "--data.source", few_clips]
    start = TrainingCLI("fit", list(map(str, flags))).model.state_dict()
    assert cli("fit", *flags, "--out", tmp_path / "a") == 0
    end = load_file(tmp_path / "a/model/model.safetensors")
    assert {name.split(".")[2] for name in end if "stages" in name and not torch.equal(start[name], end[name])} == {
        "layer4"
    }
    assert_repeats(tmp_path / "a", lambda paths: [from_pretrained(tmp_path / "a").predict(p).score for p in paths])

    monkeypatch.setattr(VideoReader, "frames", lambda *_: pytest.fail("decoded"))
    monkeypatch.setattr("zoo.training.runs.flops", lambda _: 0)  # which runs the whole network once, on noise
    monkeypatch.setattr(R3D, "frozen_part", lambda *_: pytest.fail("ran the frozen stages"))
    assert cli("fit", *flags, "--out", tmp_path / "b") == 0
    assert rows(tmp_path / "a/predictions.csv") == rows(tmp_path / "b/predictions.csv")


def test_clips_of_several_windows_score_as_in_predict(few_clips, tmp_path):
    windows = ["--model.sampling.whole", 1, "--model.sampling.window", 1, "--model.sampling.stride", 0.5]
    assert cli("fit", *GRAPH, *windows, "--data.source", few_clips, "--out", tmp_path) == 0
    assert_repeats(tmp_path, lambda paths: [from_pretrained(tmp_path).predict(path).score for path in paths], 1e-5)


class Crash(Callback):
    armed = True

    def on_train_batch_start(self, trainer, *_):
        if Crash.armed and trainer.current_epoch == 2:
            raise RuntimeError("the power went")


def test_resuming(few_clips, tmp_path, monkeypatch, capsys):
    flags = [*GRAPH, "--trainer.max_epochs", 4, "--data.source", few_clips, "--out", tmp_path]
    with pytest.raises(RuntimeError, match="power"):
        cli("fit", *flags, "--trainer.callbacks", "tests.test_fit.Crash")
    assert not (tmp_path / "model").exists()
    monkeypatch.setattr(Crash, "armed", False)
    resume = ["fit", "--ckpt_path", tmp_path / "checkpoints/last.ckpt"]
    assert cli(*resume, "--data.split_seed", 1) == 2
    assert "another split" in capsys.readouterr().err
    assert cli(*resume, "--model.variant", "concat") == 2
    assert cli(*resume) == 0
    assert [row["epoch"] for row in rows(tmp_path / "logs/version_1/metrics.csv") if row["train_loss"]] == [
        "2",
        "3",
    ]
    assert cli(*resume, "--trainer.max_epochs", 5) == 0
    assert record(tmp_path)["training"]["epochs"] == 5


def test_validate_and_test_a_checkpoint(demo_run, tmp_path, capsys):
    best = ["--ckpt_path", demo_run / "checkpoints/best.ckpt"]
    assert cli("test", *best, "--out", tmp_path) == 0
    assert rows(tmp_path / "predictions.csv") == rows(demo_run / "predictions.csv")
    assert cli("validate", *best) == 0
    assert "idg on 32 val clips" in capsys.readouterr().out
    assert cli("test", *best, "--data.split_seed", 7) == 2
    assert "has seen" in capsys.readouterr().err
    assert cli("test", *RECIPE) == 2


def test_a_checkpoint_is_not_tested_on_its_training_sources(demo_run, blind_detector, tmp_path, capsys):
    scene = next(row["group"] for row in rows(demo_run / "split.csv") if row["split"] == "train")
    for n in range(6):
        write_video(tmp_path / f"{n}.mp4", rate=2, images=moment(n, 2))
    lines = [f"{n}.mp4,{n % 2},{scene if n == 5 else n},{SPLITS[n // 2]}" for n in range(6)]
    (tmp_path / "m.csv").write_text("\n".join(["path,label,group,split", *lines]))
    flags = ["--data.source", tmp_path / "m.csv", "--data.detector", blind_detector]
    flags += ["--model.crop.frames", 4, "--model.crop.size", 32]  # as on the demo
    assert cli("test", "--ckpt_path", demo_run / "checkpoints/best.ckpt", *flags) == 2
    assert "has seen 1 of these" in capsys.readouterr().err


def test_results_are_replaced_only_on_request(few_clips, demo_run, tmp_path):
    out = shutil.copytree(demo_run, tmp_path / "run")
    (out / "notes.txt").write_text("mine")
    assert cli("fit", *GRAPH, "--data.source", few_clips, "--out", out) == 2
    assert cli("fit", *GRAPH, "--data.source", tmp_path / "typo", "--out", out, "--overwrite") == 2
    assert cli("fit", *GRAPH, "--trainer.limit_train_batches", 0.01, "--out", out, "--overwrite") == 2
    assert record(out) == record(demo_run)
    assert sorted(path.name for path in out.iterdir()) == sorted(["notes.txt", *(p.name for p in demo_run.iterdir())])
    assert cli("fit", *GRAPH, "--data.source", few_clips, "--out", out, "--overwrite") == 0
    assert record(out)["protocol"]["clips"]["test"] == 4
    assert (out / "notes.txt").read_text() == "mine"
    (tmp_path / "project/model").mkdir(parents=True)
    (tmp_path / "project/split.csv").touch()
    shutil.copytree(out / "checkpoints", tmp_path / "project/checkpoints")
    assert cli("fit", *GRAPH, "--out", tmp_path / "project", "--overwrite") == 2


def test_two_runs_never_share_a_folder(tmp_path, capsys):
    assert make_default_output_path("idg") != make_default_output_path("idg")
    with lock_output_directory(tmp_path / "run"):
        assert cli("fit", *GRAPH, "--out", tmp_path / "run", "--overwrite") == 2
    assert "Another run is writing" in capsys.readouterr().err


def test_a_moved_run_keeps_its_best_epoch_and_stays_stopped(few_clips, tmp_path):
    flags = ["--trainer.max_epochs", 30, "--model.lr", 0.3, "--early_stopping.patience", 1, "--data.source", few_clips]
    assert cli("fit", *GRAPH, *flags, "--out", tmp_path / "a") == 0
    before = record(tmp_path / "a")["training"]
    assert before["best_epoch"] < before["epochs"] < 30
    moved = (tmp_path / "a").rename(tmp_path / "b")
    resume = ["fit", "--ckpt_path", moved / "checkpoints/last.ckpt"]
    assert cli(*resume, "--trainer.max_epochs", 0) == 2
    assert cli(*resume) == 0
    assert record(moved)["training"]["epochs"] == before["epochs"]
    assert cli(*resume, "--early_stopping.patience", 2, "--trainer.max_epochs", before["epochs"] + 1) == 0
    logs = [row for path in sorted(moved.glob("logs/*/metrics.csv")) for row in rows(path)]
    losses = [float(row["val_loss"]) for row in logs if row.get("val_loss")]
    assert len(losses) == before["epochs"] + 1
    assert record(moved)["training"]["best_epoch"] == np.argmin(losses) + 1


def test_a_demo_runs_config_gives_real_data_the_recipe(demo_run, capsys):
    for source, size in (("demo", 32), ("clips", 112)):
        assert cli("fit", "--config", demo_run / "config.yaml", "--data.source", source, "--print_config") == 0
        assert yaml.safe_load(capsys.readouterr().out)["model"]["init_args"]["crop"]["size"] == size


def test_demo_overrides_yield_to_flags_and_leave_real_data_alone(tmp_path, monkeypatch):
    def settings(*flags):
        parsed = TrainingCLI("fit", [*map(str, flags)])
        return parsed.model.hparams.crop["size"], parsed.trainer.max_epochs, parsed.datamodule.sources

    monkeypatch.chdir(tmp_path)  # where only the packaged recipe can be found
    graph = ["--model.variant", "gnn_only"]
    (tmp_path / "mine.yaml").write_text(yaml.dump({"trainer": {"max_epochs": 3}}))
    assert settings(*graph, *RECIPE) == (32, 8, ["demo"])
    assert settings("--model.crop.size", 112, *graph, *RECIPE, "--config", "mine.yaml") == (112, 3, ["demo"])
    assert settings(*graph, *RECIPE, "--data.source", "[a, b]", "--data.source=2024") == (
        112,
        50,
        ["a", "b", "2024"],
    )


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--model.variant", "both"], "both"),
        (["--model.crop.size", "3"], "size"),
        (["--model.lr", "-1"], "lr"),
        (["--data.batch_size", "0"], "batch_size"),
        (["--data.source", "nowhere"], "nowhere"),
        (["--data.detector", "gone.pt"], "gone.pt"),
        (["--model.variant", "concat", "--model.init", "gone.pth"], "gone.pth"),
        (["--ckpt_path", "gone.ckpt"], "gone.ckpt"),
        (["--config", "gone.yaml"], "gone.yaml"),
        (["--trainer.accelerator", "abacus"], "abacus"),
        (["--trainer.max_epochs", "many"], "--trainer.max_epochs: Expected a 'int'"),
        (["--trainer.precision", "64-true"], "precision"),
        (["--trainer.val_check_interval", "500"], "val_check_interval"),
        (["--nonsense", "1"], "nonsense"),
    ],
)
def test_a_wrong_call_is_named_and_writes_nothing(tmp_path, capsys, flags, named):
    assert cli("fit", *GRAPH, *flags, "--out", tmp_path / "run") == 2
    error = capsys.readouterr().err.partition("error: ")[2]
    assert named in error
    assert len(error.splitlines()) == 1
    assert not (tmp_path / "run").exists()


def test_a_recipe_with_a_section_twice_is_refused(tmp_path, capsys):
    (tmp_path / "mine.yaml").write_text("data:\n  source: clips\ndata:\n  batch_size: 2\n")
    assert cli("fit", *GRAPH, "--config", tmp_path / "mine.yaml") == 2
    assert "`data` is there twice in line 3" in capsys.readouterr().err


@pytest.mark.parametrize("flag", ["max_epochs=0", "max_steps=1", "fast_dev_run=true", "limit_val_batches=0"])
def test_a_shortened_run_still_tests_every_clip(tmp_path, flag):
    assert cli("fit", *GRAPH, f"--trainer.{flag}", "--out", tmp_path) == 0
    assert len(rows(tmp_path / "predictions.csv")) == 32
    assert_repeats(tmp_path, lambda paths: [from_pretrained(tmp_path).predict(path).score for path in paths])


def test_batch_norm_describes_the_final_weights(few_clips):
    model, data = IDG("gnn_only", lr=0.1), VideoDataModule(str(few_clips), augment=False)
    Trainer(max_epochs=1, logger=False, enable_checkpointing=False, enable_progress_bar=False).fit(model, data)
    (batch,) = data.train_dataloader()
    graph, gnn = batch["graph"], model.gnn
    entering = gnn.convs[0](gnn.nodes(graph.x), graph.edge_index, gnn.edges(graph.edge_attr))
    torch.testing.assert_close(gnn.norms[0].module.running_mean, entering.mean(0), atol=1e-3, rtol=1e-4)


def test_a_group_name_stays_text_in_a_spreadsheet(few_clips, tmp_path):
    manifest = few_clips.with_name("formulas.csv")
    manifest.write_text(few_clips.read_text().replace(",scene", ",=1+"))
    assert cli("fit", *GRAPH, "--data.source", manifest, "--out", tmp_path) == 0
    assert {row["group"][:4] for row in rows(tmp_path / "split.csv")} == {"'=1+"}


def test_a_plain_trainer(few_clips, tmp_path):
    model = IDG("gnn_only", graph={"radius": 0.2})
    trainer = Trainer(max_epochs=1, default_root_dir=tmp_path, logger=False, enable_progress_bar=False)
    trainer.fit(model, VideoDataModule(str(few_clips)))
    again = IDG.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
    assert again.preprocessing.graph.radius == 0.2
    assert again.predict(few_clips.with_name("push0.mp4")) == model.predict(few_clips.with_name("push0.mp4"))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_loader_processes_dont_run_an_unguarded_script_again(few_clips, tmp_path):
    script = f"""
from lightning.pytorch import Trainer
from datamodules.module import VideoDataModule
from zoo.models.idg import IDG
print("began")
Trainer(max_epochs=1, barebones=True).fit(IDG("gnn_only"), VideoDataModule({str(few_clips)!r}, num_workers=1))
"""
    (tmp_path / "train.py").write_text(script)
    process = python(tmp_path / "train.py", env={**os.environ, "PYTHONPATH": "."})
    assert (process.returncode, process.stdout) == (0, "began\n"), process.stderr


def test_real_footage(assets, real_detector, tmp_path, capsys):
    clips = assets / "data" / "surveillance-fight"
    lines = [f"{path},{name}" for name in ("fight", "noFight") for path in sorted((clips / name).iterdir())[::30]]
    (tmp_path / "clips.csv").write_text("\n".join(["path,label", *lines]))
    flags = [
        "--data.source",
        tmp_path / "clips.csv",
        "--data.detector",
        real_detector,
        "--trainer.max_epochs",
        3,
    ]
    assert cli("fit", *SMALL, *flags, "--out", tmp_path) == 0
    assert record(tmp_path)["model"]["detector"] == "yolo11n-pose.pt"
    assert_repeats(tmp_path, lambda paths: [p["score"] for p in predict_json(capsys, *paths, "--model", tmp_path)[1]])
