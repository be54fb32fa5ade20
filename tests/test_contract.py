"""What every variant of every recipe must do, through the real command line. A new model is picked up by itself."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from datamodules.batches import collate
from datamodules.finder import Finder
from datamodules.video import VideoReader
from tests.helpers import cli, predict_json, rows
from zoo import from_pretrained
from zoo.catalogue import entries
from zoo.recipes import Recipe, as_flags
from zoo.training.cli import TrainingCLI

ENTRIES = list(entries())


def offline(entry):
    """The recipe at its demo size, with nothing to download."""
    flags = ["--config", entry.recipe, *as_flags(Recipe.find(entry.recipe).demo)]
    flags += ["--model.init", "random"] if "init" in entry.settings else []
    return flags + (["--model.variant", entry.variant] if entry.variant else [])


def first_sample(model, path):
    with Finder(model.preprocessing).on(VideoReader(path).compute_content_hash(), cached=False) as detector:
        return next(model.preprocessing.samples(VideoReader(path), detector))


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: f"{entry.recipe}-{entry.variant}")
def test_trains_saves_loads_and_scores_alike(entry, few_clips, tmp_path, capsys):
    flags = [*offline(entry), "--data.source", str(few_clips), "--data.batch_size", "6", "--trainer.max_epochs", "1"]
    untrained = TrainingCLI("fit", flags).model
    untrained.start()
    assert cli("fit", *flags, "--out", tmp_path) == 0
    assert "notice" not in json.loads((tmp_path / "metrics.json").read_text())

    before, after = untrained.state_dict(), load_file(tmp_path / "model/model.safetensors")
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    learnable = {name: parameter.requires_grad for name, parameter in untrained.named_parameters()}
    assert changed
    assert not learnable or any(learnable.get(name) for name in changed)
    assert all(learnable.get(name, True) for name in changed)

    tested = rows(tmp_path / "predictions.csv")
    paths, scores = [row["path"] for row in tested], [float(row["score"]) for row in tested]
    model = from_pretrained(tmp_path / "model")
    assert type(model) is entry.model_class
    assert model.settings == untrained.settings
    np.testing.assert_allclose([model.predict(path).score for path in paths], scores, atol=1e-3)
    compiled = predict_json(capsys, *paths, "--model", tmp_path)[1]
    np.testing.assert_allclose([line["score"] for line in compiled], scores, atol=1e-3)

    samples = [first_sample(model, path) for path in sorted(few_clips.parent.glob("*[01].mp4"))]
    with torch.inference_mode():
        together = model.probabilities(collate(samples)).numpy()
    alone = [model.score(sample).max(initial=0) for sample in samples]
    assert np.ptp(together) > 1e-5, "a score that ignores the clip would pass everything here"
    np.testing.assert_allclose(alone, together, atol=min(1e-5, np.ptp(together) / 10))
    shutil.rmtree(tmp_path)  # up to a gigabyte


def test_models_lists_every_variant(capsys):
    assert cli("models", "--json") == 0
    listed = {
        (row["recipe"][4:-5], row["variant"]): row for row in map(json.loads, capsys.readouterr().out.splitlines())
    }
    assert len(listed) == len(ENTRIES)
    assert listed["c3d", None]["parameters"] == pytest.approx(78e6, rel=0.001)
    assert listed["c3d", None]["needs"] == []
    assert listed["frame_cnn", None]["flops"] == pytest.approx(16 * 2 * 300e6, rel=0.01)  # MobileNetV2's 300M a frame
    assert listed["idg", "gnn_only"]["needs"] == ["YOLO11"]
    assert listed["push", "motion"]["needs"] == ["YOLO11 pose"]
