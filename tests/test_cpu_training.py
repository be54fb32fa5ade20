"""The faster paths on a CPU give what the plain ones do."""

import numpy as np
import pytest
import torch
from lightning.pytorch import LightningModule
from torch import nn

from datamodules.batches import collate
from zoo.inference.conversion import probe
from zoo.inference.eager import scoring
from zoo.models.backbone import Backbone
from zoo.models.idg import IDG
from zoo.training import encoders
from zoo.training.conv3d import CpuConvolutions


@pytest.mark.parametrize(
    ("frames", "side", "kernel", "stride", "padding"),
    [(1, 7, 3, 1, 1), (2, 14, 3, 2, 1), (2, 14, 3, 1, 1), (2, 14, 1, 2, 0), (4, 7, (1, 2, 2), 1, 0), (2, 20, 3, 1, 1)],
)
def test_mixed_precision_convolutions_have_the_true_gradients(frames, side, kernel, stride, padding):
    torch.manual_seed(0)
    conv, x = nn.Conv3d(64, 32, kernel, stride, padding), torch.randn(2, 64, frames, side, side, requires_grad=True)
    plain = conv(x)
    with CpuConvolutions(), torch.autocast("cpu"):
        mixed = conv(x)
    pull = torch.randn_like(plain)
    wanted, got = ([y, *torch.autograd.grad(y, [x, conv.weight], pull.to(y.dtype))] for y in (plain, mixed))
    for a, b in zip(wanted, got, strict=True):
        assert (a - b).norm() < 0.01 * a.norm()


def test_compiled_features_are_pytorchs(monkeypatch):
    model = IDG("cnn_only", freeze="layer1").train()
    first, second = (
        {"pixels": pixels} for pixels in np.random.default_rng(0).integers(0, 256, (2, 2, 32, 32, 3), np.uint8)
    )
    expected = model.frozen().encoder(1)(second)
    encode = model.frozen().encoder(encoders.WORTH_COMPILING)
    encode(first)
    monkeypatch.setattr(encoders.Part, "forward", lambda *_: pytest.fail("PyTorch ran"))
    np.testing.assert_allclose(encode(second), expected, atol=1e-4)
    assert model.training


@pytest.mark.parametrize(
    ("frames", "size", "windows", "compiled"),
    [(1, 32, 199, False), (1, 32, 200, True), (16, 224, 24, False), (16, 224, 25, True)],
)
def test_a_few_large_windows_are_worth_compiling(frames, size, windows, compiled, monkeypatch):
    attempts = []
    monkeypatch.setattr(encoders, "_compile", lambda *_: attempts.append(1))
    encode = encoders.encoder(LightningModule(), lambda pixels: pixels[:, 0, 0], windows)
    for _ in range(2):
        encode({"pixels": np.zeros((frames, size, size, 3), np.uint8)})
    assert len(attempts) == compiled


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_a_lone_window_takes_the_fast_convolution():
    torch.manual_seed(0)
    model = IDG("cnn_only", crop={"frames": 4, "size": 32}).eval()
    sample = probe(model.preprocessing, 2, 4)
    with torch.profiler.profile() as profile:
        score = model.score(sample)
    convolutions = {event.name for event in profile.events() if "conv" in event.name}
    assert convolutions == {"aten::mkldnn_convolution"}
    np.testing.assert_allclose(score, model.candidates(collate([sample])).detach(), atol=1e-6)


def test_frames_are_scored_a_few_at_a_time_but_never_trained_so(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    backbone, sizes = Backbone("resnet10t", frozen=False).eval(), []
    backbone.network.register_forward_hook(lambda _, inputs, output: sizes.append(len(output)))
    pixels = torch.randint(256, (1, 5, 160, 200, 3), dtype=torch.uint8)
    whole = backbone(pixels)
    with scoring(pixels.device):
        torch.testing.assert_close(backbone(pixels), whole)
        backbone.train()(pixels)  # batch norm must see them together
    assert sizes == [5, 2, 2, 1, 5]
