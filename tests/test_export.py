"""Exporting to ONNX."""

import shutil

import numpy as np
import pytest

import zoo
from datamodules.video import VideoReader
from tests.helpers import cli, predict_json


@pytest.mark.parametrize(
    "flags", [["--config", "frame_cnn", "--model.frames.size", 32, "--model.frames.frames", 2], []]
)
def test_an_export_scores_as_its_model_does(flags, few_clips, tmp_path, capsys):
    name, video = tmp_path / "run" if flags else "motion", few_clips.with_name("fight0.mp4")
    training = "--model.init", "random", "--data.source", few_clips, "--trainer.max_epochs", 1, "--out", name
    assert not flags or cli("fit", *flags, *training) == 0
    assert cli("export", "--model", name, "--out", tmp_path / "onnx") == 0
    assert "`pixels` is uint8 [" in (tmp_path / "onnx/preprocessing.md").read_text()
    alone, model = shutil.copy(tmp_path / "onnx/model.onnx", tmp_path / "alone.onnx"), zoo.from_pretrained(name)
    for given_as in (tmp_path / "onnx", alone):
        (line,) = predict_json(capsys, video, "--model", given_as)[1]
        assert line["score"] == pytest.approx(model.predict(video).score, abs=1e-4)
    sample = next(model.preprocessing.samples(VideoReader(video), None))
    session = pytest.importorskip("onnxruntime").InferenceSession(alone)
    (scores,) = session.run(None, {"pixels": model.preprocessing.inputs(sample)[0]})
    np.testing.assert_allclose(scores, model.score(sample), atol=1e-4)


def test_what_cant_be_exported_or_loaded_says_why(demo_run, tmp_path, capsys):
    assert cli("export", "--model", demo_run, "--out", tmp_path / "out") == 2
    assert "has a graph branch" in capsys.readouterr().err
    for content, message in {b"hello": "is not ONNX", b"": "was not written by `export`"}.items():
        (tmp_path / "other.onnx").write_bytes(content)
        assert cli("predict", "clip.mp4", "--model", tmp_path / "other.onnx") == 1
        assert message in capsys.readouterr().err


def test_the_export_on_real_clips(assets, tmp_path, capsys):
    clips, model = sorted((assets / "data/surveillance-fight").glob("*/*.mp4"))[::30], zoo.from_pretrained()
    assert cli("export", "--out", tmp_path) == 0
    exported = [line["score"] for line in predict_json(capsys, *clips, "--model", tmp_path)[1]]
    np.testing.assert_allclose(exported, [model.predict(clip).score for clip in clips], atol=1e-3)
