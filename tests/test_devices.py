"""What is chosen by device. The tests marked `cuda` skip without a GPU."""

import numpy as np
import pytest
import torch

import zoo
from tests.helpers import cli, record, rows
from tests.test_contract import ENTRIES, offline
from zoo.training.devices import fastest_precision


@pytest.mark.parametrize(
    ("accelerator", "has_gpu", "has_bfloat", "expected"),
    [
        ("auto", False, False, "32-true"),
        ("cpu", True, True, "32-true"),
        ("auto", True, True, "bf16-mixed"),
        ("auto", True, False, "16-mixed"),
    ],
)
def test_precision_follows_the_device(accelerator, has_gpu, has_bfloat, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_gpu)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: has_bfloat)
    assert fastest_precision(accelerator) == expected


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: f"{entry.recipe}-{entry.variant}")
def test_a_model_trained_on_a_gpu_scores_alike_anywhere(entry, few_clips, tmp_path):
    run, scored = tmp_path / "run", tmp_path / "scored"
    assert cli("fit", *offline(entry), "--data.source", few_clips, "--trainer.max_epochs", 1, "--out", run) == 0
    assert record(run)["hardware"]["device"] == torch.cuda.get_device_name()
    assert record(run)["training"]["precision"].endswith("-mixed")
    assert cli("evaluate", few_clips, "--model", run, "--out", scored) == 0
    tested, evaluated = ({r["path"]: float(r["score"]) for r in rows(out / "predictions.csv")} for out in (run, scored))
    on_cpu = [prediction.score for prediction in zoo.predict(*tested, model=run)]
    np.testing.assert_allclose([list(tested.values()), [evaluated[path] for path in tested]], [on_cpu] * 2, atol=0.01)
