"""Inference windows last as long as the windows that a model was trained on."""

import json
import shutil

import numpy as np
import pytest

import zoo
from datamodules.preprocessing import Preprocessing
from datamodules.training_window import match_training_window
from datamodules.views.frames import Frames
from datamodules.windows import Sampling
from tests.helpers import cli, moment, rows, write_video
from zoo.inference.compiled import bulk_predictor
from zoo.saved import SavedModel


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Trained mostly on 5 s clips. One training clip and one test clip are longer than `sampling.whole`."""
    directory, lines = tmp_path_factory.mktemp("whole-clips"), ["path,label,group,split"]
    clips = [("train", 5)] * 3 + [("train", 12), ("val", 5), ("val", 3), ("test", 5), ("test", 14)]
    for index, (split, seconds) in enumerate(clips):
        write_video(directory / f"{index}.mp4", rate=4, images=moment(index, 4, seconds=seconds))
        lines.append(f"{index}.mp4,{index % 2},{index},{split}")
    (directory / "clips.csv").write_text("\n".join(lines))
    flags = "--model.backbone resnet10t --model.init random --model.frames.size 32 --model.frames.frames 2".split()
    flags += "--model.sampling.rate 4 --model.sampling.window 2 --model.sampling.stride 1".split()
    flags += ["--trainer.max_epochs", 1, "--data.source", directory / "clips.csv", "--out", directory / "run"]
    assert cli("fit", "--config", "frame_cnn", *flags) == 0
    return directory / "run"


def test_every_predictor_uses_training_window(run, tmp_path, caplog):
    assert cli("export", "--model", run, "--out", tmp_path) == 0
    assert "windows of 5 s, one every 2.5 s" in (tmp_path / "preprocessing.md").read_text()
    predictors = [zoo.from_pretrained(run).predictor(), *(bulk_predictor(SavedModel.open(m)) for m in (run, tmp_path))]
    assert {(p.preprocessing.sampling.window, p.preprocessing.sampling.stride) for p in predictors} == {(5, 2.5)}
    assert "does not record" not in caplog.text
    assert cli("scan", run.parent / "7.mp4", "--model", run, "--out", tmp_path / "scan") == 0
    assert {float(row["end"]) - float(row["start"]) for row in rows(tmp_path / "scan/windows.csv")} == {5}


def test_test_scores_of_long_clips_equal_predict(run, tmp_path):
    assert cli("test", "--ckpt_path", run / "checkpoints/best.ckpt", "--out", tmp_path) == 0
    model = zoo.from_pretrained(run)
    for directory in (run, tmp_path):
        tested = rows(directory / "predictions.csv")
        scores = [float(row["score"]) for row in tested]
        np.testing.assert_allclose([model.predict(row["path"]).score for row in tested], scores, atol=2e-6)
    model.training_window_seconds = None
    assert abs(model.predict(tested[1]["path"]).score - scores[1]) > 1e-5


def test_model_without_training_window_warns_and_keeps_its_sampling(run, tmp_path, caplog):
    bulk_predictor(SavedModel.open("motion"))  # its training windows cannot be much longer than `sampling.window`
    assert "does not record" not in caplog.text
    config_path = shutil.copytree(run / "model", tmp_path / "model") / "config.json"
    config = json.loads(config_path.read_text()) | {"format": 1}
    del config["training_window_seconds"], config["weights_sha256"]
    config_path.write_text(json.dumps(config))
    assert bulk_predictor(SavedModel.open(tmp_path / "model")).preprocessing.sampling.window == 2
    assert "does not record the duration of its training clips" in caplog.text


@pytest.mark.parametrize(
    ("whole", "seconds", "expected"),
    [
        (10, 1.625, (10, 2, 1)),
        (10, 2.5, (10, 2, 1)),
        (10, 10.04, (10, 10, 5.02)),
        (0, 1, (2, 1, 0.5)),
        (10, 0.04, (10, 0.1, 0.1)),
    ],
)
def test_match_training_window(whole, seconds, expected):
    preprocessing = Preprocessing(sampling=Sampling(whole=whole), frames=Frames())
    sampling = Sampling(**match_training_window(preprocessing, seconds).sampling.model_dump())
    assert (sampling.whole, sampling.window, sampling.stride) == expected
