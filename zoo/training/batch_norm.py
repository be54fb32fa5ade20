"""Keeping batch norm's statistics true on small data sets."""

from collections import deque
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch.nn.modules.batchnorm import _BatchNorm

from datamodules.batches import Batch

BATCHES = 4


class FreshBatchNorm(Callback):
    """Measures the statistics anew on the last few training batches, with each epoch's final weights.

    An epoch here is a dozen steps. Running averages then describe weights that are long gone, validation loss
    swings by an order of magnitude, and early stopping keeps an untrained model.
    """

    def __init__(self) -> None:
        self._recent: deque[Batch] = deque(maxlen=BATCHES)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Batch, batch_idx: int
    ) -> None:
        if not self._recent or len(batch["label"]) >= len(self._recent[-1]["label"]):  # not the short last one
            self._recent.append(batch)
        if not trainer.is_last_batch:
            return
        norms = {m: m.momentum for m in pl_module.modules() if isinstance(m, _BatchNorm) and m.training}
        with torch.no_grad(), trainer.precision_plugin.forward_context():
            for count, recent in enumerate(self._recent if norms else [], 1):
                for norm in norms:
                    norm.momentum = 1 / count  # a plain mean
                pl_module(recent)
        for norm, momentum in norms.items():
            norm.momentum = momentum
        self._recent.clear()
