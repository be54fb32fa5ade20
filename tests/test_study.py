"""`crossval`, `ablate` and `evaluate`."""

import json
import shutil
import subprocess
import sys
import time
from collections import Counter

import numpy as np
import pytest

from datamodules.sources.splits import RANDOM_NOTICE
from tests.helpers import ROOT, cli, moment, python, record, rows, write_video
from zoo.commands.crossval import _seeds
from zoo.inference.predictor import Predictor
from zoo.task import Task

GRAPH = ["--config", "zoo/idg.yaml", "--model.variant", "gnn_only", "--trainer.max_epochs", 2]


def right(predictions):
    return np.mean([row["label"] == row["predicted"] for row in predictions])


def test_crossval_pools_out_of_fold_predictions(few_clips, tmp_path, capsys):
    assert cli("crossval", *GRAPH, "--data.source", few_clips, "--folds", 3, "--seeds", 2, "--out", tmp_path) == 0
    predictions, result = rows(tmp_path / "predictions.csv"), record(tmp_path)
    assert Counter((row["path"], row["seed"]) for row in predictions).most_common(1)[0][1] == 1
    assert len(predictions) == 40
    assert len({(row["group"], row["fold"]) for row in predictions}) == 5
    each = [right(rows(run / "predictions.csv")) for run in (tmp_path / "runs").iterdir()]
    assert len(each) == 6
    assert result["accuracy"] == pytest.approx(right(predictions), abs=1e-6)
    assert result["mean"]["accuracy"] == pytest.approx(np.mean(each), abs=1e-6)
    assert result["spread"]["accuracy"] == pytest.approx(np.std(each, ddof=1), abs=1e-6)
    assert len({run["weights_sha256"] for run in result["runs"]}) == 6
    assert len({run["split_hash"] for run in result["runs"]}) == 3
    summary = rows(tmp_path / "summary.csv")[0]
    assert [float(summary[end]) for end in ("low", "high")] == result["intervals"]["accuracy"]
    assert f"accuracy   {result['accuracy']:.3f}" in capsys.readouterr().out
    assert str(few_clips.parent) not in (tmp_path / "metrics.json").read_text()

    run = tmp_path / "runs/fold2-seed1337"
    assert cli("fit", "--config", run / "config.yaml", "--out", tmp_path / "again") == 0
    assert rows(tmp_path / "again/predictions.csv") == rows(run / "predictions.csv")


def test_test_labels_choose_nothing(few_clips, tmp_path):
    lines, hashes = few_clips.read_text().splitlines()[1:], set()
    for flip in (0, 1):
        table = ["path,label,group,split"]
        for path, label, scene in (line.split(",") for line in lines):
            tests = scene == "scene0"
            table.append(
                f"{few_clips.parent / path},{int(label) ^ (flip and tests)},{scene},{'test' if tests else 'train'}"
            )
        (tmp_path / "m.csv").write_text("\n".join(table))
        out = tmp_path / str(flip)
        assert cli("fit", *GRAPH, "--trainer.max_epochs", 6, "--data.source", tmp_path / "m.csv", "--out", out) == 0
        hashes.add((record(out)["model"]["weights_sha256"], record(out)["threshold"]))
    assert len(hashes) == 1


def test_a_killed_study_resumes_and_a_changed_one_is_refused(few_clips, tmp_path, capsys):
    header, *lines = few_clips.read_text().splitlines()
    manifest = tmp_path / "folds.csv"
    manifest.write_text("\n".join([f"{header},fold", *(f"{few_clips.parent}/{s},{int(s[-1]) % 3}" for s in lines)]))
    command = ["crossval", *GRAPH, "--trainer.max_epochs", 12, "--early_stopping.patience", 12]
    command += ["--data.source", manifest, "--out", out := tmp_path / "out"]
    process = subprocess.Popen([sys.executable, "cli.py", *map(str, command)], cwd=ROOT, stderr=subprocess.DEVNULL)
    while process.poll() is None and not (out / "runs/fold2-seed42/checkpoints/last.ckpt").exists():
        time.sleep(0.005)
    process.kill()
    process.wait()
    finished = (out / "runs/fold1-seed42/metrics.json").stat().st_mtime_ns
    assert cli(*command, "--folds", 5, "--overwrite") == 0
    assert (out / "runs/fold1-seed42/metrics.json").stat().st_mtime_ns == finished
    trainings = [run["training"] for run in record(out)["runs"]]
    assert [training["resumed"] for training in trainings] == [False, True, False]
    assert [len(training["history"]["val_loss"]) for training in trainings] == [12] * 3
    assert {(row["group"], row["fold"]) for row in rows(out / "predictions.csv")} == {
        (f"scene{n}", str(n % 3 + 1)) for n in range(5)
    }

    before = record(out)
    for flags, cause in [(["--model.lr", 0.1], "has model.lr 0.001, not 0.1"), (["--seeds", 77], "is not among")]:
        assert cli(*command, *flags) == 2
        assert cause in capsys.readouterr().err
    manifest.write_text(manifest.read_text().replace("walk0.mp4,0", "walk0.mp4,1"))
    assert cli(*command) == 2
    assert "other clips" in capsys.readouterr().err
    assert record(out) == before
    assert cli(*command, "--folds", 1, "--trainer.max_epochs", 1, "--overwrite") == 0
    assert [path.name for path in (out / "runs").iterdir()] == ["seed42"]


def test_ablate_runs_every_variant_on_one_split(few_clips, tmp_path, monkeypatch, capsys, caplog):
    monkeypatch.chdir(tmp_path)
    command = ["ablate", "--config", "zoo/push.yaml", "--data.source", few_clips]
    assert cli(*command) == 0
    (out,) = tmp_path.glob("runs/*")
    variants = record(out)["variants"]
    assert {name: found["model"]["settings"]["variant"] for name, found in variants.items()} == {
        "motion": "motion",
        "angles": "angles",
    }
    assert len({found["protocol"]["split_hash"] for found in variants.values()}) == 1
    assert record(out / "variants/angles") == variants["angles"]
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()[2:]] == ["motion", "angles"]
    assert cli(*command, "--seeds", 2) == 0
    assert caplog.text.count("already finished") == 2
    assert list(tmp_path.glob("runs/*")) == [out]


def test_the_random_split_is_labelled_in_every_result(ablation):
    assert set(record(ablation)["variants"]) == {"lr=0.01", "lr=0.001"}
    for found in record(ablation)["variants"].values():
        assert found["notice"] == RANDOM_NOTICE
        assert found["protocol"]["leaked"] == 4
    assert "gain_on_first" in found
    for path in [*ablation.rglob("summary.csv"), *ablation.rglob("predictions.csv")]:
        assert {row["protocol"] for row in rows(path)} == {"random"}
    for path in [ablation / "report.html", *ablation.rglob("README.md")]:
        assert RANDOM_NOTICE in path.read_text()


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--vary", "data.split_seed=1,2"], "--vary"),
        (["--vary", "model.lr=0.1,fast"], "lr"),
        (["--vary", "model.lr=0.1", "model.dropout=0"], "one flag"),
        (["--seeds", "x"], "--seeds"),
        (["--data.fold", "2"], "--folds"),
        (["--model.variant", "gnn_only"], "--vary"),
        (["--folds", "0"], "--folds"),
        (["--ckpt_path", "a.ckpt"], "same command"),
    ],
)
def test_a_wrong_study_trains_nothing(few_clips, tmp_path, capsys, flags, named):
    assert cli("ablate", *GRAPH[:2], "--data.source", few_clips, *flags, "--out", tmp_path / "out") == 2
    assert named in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_settings_can_be_compared_without_scoring_a_test_clip(few_clips, tmp_path, monkeypatch):
    monkeypatch.setattr(Task, "test_step", lambda *_: pytest.fail("scored a test clip"))
    command = ["crossval", *GRAPH, "--data.source", few_clips, "--out", tmp_path]
    assert cli(*command, "--on", "val") == 0
    split = rows(tmp_path / "runs/seed42/split.csv")
    assert [r["path"] for r in rows(tmp_path / "predictions.csv")] == [r["path"] for r in split if r["split"] == "val"]
    assert record(tmp_path)["auroc"] == record(tmp_path)["validation"]["auroc"]
    assert cli(*command, "--folds", 1) == 2
    assert cli(*command, "--on", "val", "--folds", 3, "--overwrite") == 0
    assert "another's test clips" in record(tmp_path)["notice"]


def test_seeds():
    given = [None, ["3"], ["[3]"], ["0"], ["1337"], ["1,2"], ["1", "2", "1"]]
    assert [_seeds(words, 7) for words in given] == [[7], [7, 42, 1337], [3], [0], [1337], [1, 2], [1, 2]]


def test_sources_and_spans_train_together_and_are_reported_apart(few_clips, blind_detector, tmp_path, capsys):
    write_video(tmp_path / "long.mp4", rate=8, images=[image for n in range(10) for image in moment(n, 8)])
    lines = [f"long.mp4,{n % 2},{n},{2 * n},{2 * n + 1}" for n in range(10)]
    (tmp_path / "night.csv").write_text("\n".join(["path,label,group,start,end", *lines]))
    flags = [*GRAPH, "--data.detector", blind_detector, "--model.tracking.detector_size", 64]
    assert cli("fit", *flags, "--data.source", f"[{few_clips},{tmp_path / 'night.csv'}]", "--out", tmp_path / "a") == 0
    predictions = rows(tmp_path / "a/predictions.csv")
    for source, part in record(tmp_path / "a")["by_source"].items():
        assert part["accuracy"] == pytest.approx(right([row for row in predictions if row["source"] == source]))
    assert list(record(tmp_path / "a")["by_source"]) == ["clips", "night"]
    assert "\n  night " in capsys.readouterr().out
    assert cli("fit", *flags, "--data.source", tmp_path / "a/split.csv", "--out", tmp_path / "b") == 0
    assert record(tmp_path / "b")["protocol"]["split_hash"] == record(tmp_path / "a")["protocol"]["split_hash"]


def test_evaluate_scores_every_clip_and_knows_which_trained_the_model(demo_run, tmp_path, monkeypatch, capsys):
    assert cli("evaluate", "demo", "--model", demo_run, "--out", tmp_path) == 0
    scores = {row["path"]: float(row["score"]) for row in rows(tmp_path / "predictions.csv")}
    assert len(scores) == 160
    for row in rows(demo_run / "predictions.csv"):
        assert scores[row["path"]] == pytest.approx(float(row["score"]), abs=1e-3)
    assert "128 of these clips" in capsys.readouterr().out
    assert record(tmp_path)["unseen"]["accuracy"] == record(demo_run)["accuracy"]

    monkeypatch.setattr(Predictor, "score_clip", lambda *_: pytest.fail("scored a clip again"))
    assert cli("evaluate", "demo", "--model", demo_run, "--out", tmp_path) == 2
    moved = shutil.copytree(demo_run / "model", tmp_path / "moved")
    assert cli("evaluate", "demo", "--model", moved, "--out", tmp_path, "--overwrite") == 0
    assert record(tmp_path)["protocol"]["leaked"] is None


def test_evaluate_on_one_class_with_a_bad_clip_needs_no_torch(demo_run, few_clips, tmp_path):
    (tmp_path / "m.csv").write_text(f"path,label\n{few_clips.with_name('walk0.mp4')},0\ngone.mp4,0")
    command = ["evaluate", tmp_path / "m.csv", "--model", demo_run, "--out", tmp_path / "out"]
    assert cli(*command) == 1
    assert not (tmp_path / "out").exists()
    assert cli(*command, "--data.skip_unreadable", "true") == 0
    assert (record(tmp_path / "out")["auroc"], record(tmp_path / "out")["protocol"]["left_out"]) == (None, 1)
    assert [row["path"] for row in rows(tmp_path / "out/left_out.csv")] == [str(tmp_path / "gone.mp4")]
    arguments = json.dumps([*map(str, command), "--overwrite", "--data.skip_unreadable"])
    assert python("-c", f"import cli, sys; sys.exit(cli.main({arguments}) or 'torch' in sys.modules)").returncode == 0
