"""Running a model's frozen part on many windows, to fill the cache."""

import logging
import threading
from collections.abc import Callable

import numpy as np
import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.core.module import _jit_is_scripting
from torch import Tensor, nn

from datamodules import engine
from datamodules.cache import Array, Arrays
from datamodules.features import Encode
from zoo.inference.eager import scoring

WORTH_COMPILING = 200  # windows; converting takes seconds
USUAL_WINDOW = 8 * 112 * 112 * 3  # values; a larger window counts as several
TOLERANCE = 1e-3  # of the largest feature, which is about what half precision keeps

log = logging.getLogger(__name__)


class Part(nn.Module):
    """One of a model's functions of a batch, as a network that takes one window."""

    def __init__(self, model: LightningModule, network: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.model, self.network = model, network

    def forward(self, window: Tensor) -> Tensor:
        return self.network(window[None])[0]

    def train(self, mode: bool = True) -> Part:
        return self  # the frozen part is always in eval mode, and the rest of the model must keep its own


def encoder(model: LightningModule, network: Callable[[Tensor], Tensor], windows: int) -> Encode:
    """On a CPU the compiled engine takes over from PyTorch, once it has given the same features for a window."""
    part, lock = Part(model, network), threading.Lock()
    compiled: engine.Engine | None = None
    worth_trying = model.device.type == "cpu"

    def encode(arrays: Arrays) -> Array:
        nonlocal compiled, worth_trying
        pixels = arrays["pixels"].copy()
        if compiled:
            return compiled([[pixels]])[0]
        with lock:
            with scoring(model.device):
                features = part(torch.from_numpy(pixels).to(model.device)).cpu().numpy()
            if worth_trying and windows * max(1, pixels.size / USUAL_WINDOW) >= WORTH_COMPILING:
                compiled, worth_trying = _compile(part, pixels, features), False
        return features

    return encode


def _compile(part: Part, pixels: Array, expected: Array) -> engine.Engine | None:
    try:
        with torch.no_grad(), _jit_is_scripting():
            compiled = engine.Engine(engine.convert(part, [torch.from_numpy(pixels)]), per_core=True)
        if np.abs(compiled([[pixels]])[0] - expected).max() <= TOLERANCE * np.abs(expected).max():
            return compiled
    except Exception as error:  # any of timm's networks may be here, and the converter's errors share no base
        log.debug("The engine can't take this network: %s", error)
    log.info("The frozen part can't be compiled, so PyTorch runs it.")
    return None
