import shutil
from collections import namedtuple
from functools import partial

import numpy as np
import pytest
import timm
import torch
from pydantic import ValidationError

from datamodules.engine import Engine
from datamodules.errors import UsageError, ZooError
from datamodules.people.yolo import Yolo
from tests.helpers import cli, write_video
from zoo import from_pretrained
from zoo.inference.conversion import convert_model
from zoo.inference.networks import network_of
from zoo.models.backbone import Backbone
from zoo.models.frame_cnn import FrameCNN
from zoo.models.int2d3d import Int2D3D, make_head

TINY = ["--config", "int2d3d", "--model.backbones", "[resnet10t]", "--model.init", "random", "--model.frames.size", 64]
TINY += ["--model.frames.frames", 2, "--trainer.max_epochs", 1]


@pytest.mark.parametrize(
    ("variant", "count"),
    [("m1", 10_499_074), ("m2", 6_303_746), ("m3", 11_019_778), ("m4", 11_547_138), ("m5", 11_547_138)],
)
def test_heads_have_the_papers_parameter_counts(variant, count):
    head = Int2D3D(variant).head
    assert sum(parameter.numel() for parameter in head.parameters()) == count
    assert [layer.p for layer in head if isinstance(layer, torch.nn.Dropout)] == [0 if variant == "m4" else 0.2]


@pytest.mark.parametrize(("kernel", "sees_order"), [((1, 2, 2), False), ((2, 2, 2), True)])
def test_only_a_kernel_that_spans_time_sees_the_order_of_frames(kernel, sees_order):
    torch.manual_seed(0)
    head, maps = make_head("m1", 8, kernel).eval(), 10 * torch.randn(1, 8, 4, 3, 3)
    assert torch.allclose(head(maps), head(maps.flip(2)), atol=1e-5) != sees_order


@pytest.mark.parametrize("name", ["mobilenetv3_small_050", "vit_tiny_patch16_224", "swin_tiny_patch4_window7_224"])
def test_any_kind_of_backbone(name):
    backbone, pixels = Backbone(name, frozen=True), torch.zeros(1, 2, 224, 224, 3, dtype=torch.uint8)
    assert backbone.maps(pixels, 7).shape == (1, 2, 7, 7, backbone.map_channels)
    assert backbone(pixels).shape == (1, 2, backbone.pooled_channels)


def test_settings_that_cannot_work(monkeypatch):
    for name in ("hf-hub:someone/model", "resnet19", "resnet18.no_such_tag"):
        with pytest.raises(ValidationError):
            FrameCNN(name)
    with pytest.raises(UsageError, match="kernels don't fit"):
        Int2D3D("m2", frames={"size": 64})
    with pytest.raises(UsageError, match=r"--model\.frames\.size 224"):
        FrameCNN("vit_tiny_patch16_224", "random", frames={"size": 96}).start()

    def refuse(*_, **__):
        raise FileNotFoundError

    model = Int2D3D()
    monkeypatch.setattr(timm, "create_model", refuse)
    with pytest.raises(ZooError, match=r"mobilenetv1_100.*--model\.backbones"):
        model.start()


def test_features_are_computed_once_and_no_detector_is_touched(few_clips, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("zoo.training.runs.flops", lambda _: 0)  # which runs the whole network once, on noise
    monkeypatch.setattr(Yolo, "__init__", lambda *_: pytest.fail("made a detector"))
    assert cli("prepare", *TINY, "--data.source", few_clips) == 0
    assert "Frozen features will take 0.3 MB" in caplog.text  # 20 clips x 2 sides x 2 frames x 2 x 2 x 512 x 2 bytes
    with monkeypatch.context() as patch:
        maps = Backbone.maps  # it is tried once on a blank frame
        patch.setattr(
            Backbone, "maps", lambda b, x, grid: pytest.fail("ran on a clip") if x.any() else maps(b, x, grid)
        )
        assert cli("fit", *TINY, "--data.source", few_clips, "--out", tmp_path) == 0
    assert from_pretrained(tmp_path).predict(write_video(tmp_path / "a.mp4", 0.1)).status == "ok"


@pytest.mark.parametrize(
    "build", [partial(FrameCNN, "resnet10t"), partial(Int2D3D, backbones=["resnet10t"], kernel=(2, 1, 1))]
)
def test_overlapping_windows_share_their_frames_and_score_as_alone(build, monkeypatch):
    torch.manual_seed(0)
    model = build(frames={"frames": 4, "size": 32}).eval()
    for norm in (module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)):
        norm.running_var.fill_(0.5)  # or the untrained layers would fade the picture away
    network, run, call = network_of(convert_model(model)), [], Engine.__call__
    monkeypatch.setattr(Engine, "__call__", lambda engine, samples: run.append(len(samples)) or call(engine, samples))
    frames = (np.random.default_rng(0).random((8, 32, 32, 3)) * np.arange(30, 255, 30)[:, None, None, None]).astype("B")
    windows = [frames[list(numbers)] for numbers in ((0, 1, 2, 3), (2, 3, 4, 5), (5, 4, 3, 2), (7, 7, 0, 0))]
    alone = np.concatenate([model.score({"frames": {"pixels": window}}) for window in windows])
    assert np.ptp(alone) > 1e-4
    np.testing.assert_allclose(np.concatenate([network([window]) for window in windows]), alone, atol=1e-6)
    assert run == [4, 1, 2, 1, 1, 2, 1]  # the new frames, if there are any, and then the rest of the network

    eager, run, features = model.predictor().score, [], model.features
    monkeypatch.setattr(model, "features", lambda pixels: run.append(pixels.shape[1]) or features(pixels))
    np.testing.assert_allclose(np.concatenate([eager({"frames": {"pixels": w}}) for w in windows]), alone, atol=1e-6)
    assert run == [4, 2, 2]


def test_predict_follows_changes_to_the_module(tmp_path):
    torch.manual_seed(0)
    model, video = FrameCNN("resnet10t", frames={"frames": 4, "size": 32}), write_video(tmp_path / "a.mp4")
    before = model.predict(video).score
    assert model.double().predict(video).score == pytest.approx(before, abs=1e-6)
    model.backbone.colours[1] /= 100
    assert abs(model.predict(video).score - before) > 1e-3


def test_features_that_would_fill_the_disk_are_refused(few_clips, monkeypatch, capsys):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(1000))
    assert cli("prepare", *TINY, "--seed_everything", 7, "--data.source", few_clips) == 1
    assert "VIOLENCE_ZOO_CACHE" in capsys.readouterr().err
