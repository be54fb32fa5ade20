"""Callbacks that outlast a resume: checkpointing and early stopping by validation loss, and the learning curves."""

import time
from copy import deepcopy
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint

from zoo.metrics import rounded
from zoo.task import MONITOR

CURVES = ("train_loss", "val_loss", "val_accuracy", "val_auroc")


class Patience(EarlyStopping):
    """Stop when validation loss no longer falls.

    Args:
        patience: After this many epochs with no better one.
        min_delta: The least that counts as better.
    """

    def __init__(self, patience: int = 5, min_delta: float = 0.0) -> None:
        super().__init__(MONITOR, min_delta, patience, strict=False)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict({**state_dict, "patience": self.patience})  # the flag wins

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.should_stop = self.wait_count >= max(1, self.patience)  # resumed after it had stopped


class Best(ModelCheckpoint):
    """`best.ckpt`. The stock callback forgets its best score when the run's folder has been moved."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, "best", monitor=MONITOR, enable_version_counter=False)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if (score := state_dict["best_model_score"]) is not None:
            path = str(Path(str(self.dirpath), "best.ckpt"))
            paths = {"best_model_path": path, "kth_best_model_path": path, "best_k_models": {path: score}}
            super().load_state_dict({**state_dict, **paths, "dirpath": self.dirpath})


class Last(ModelCheckpoint):
    """`last.ckpt`, after every epoch."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, "last", enable_version_counter=False, save_on_train_epoch_end=True)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """It has nothing to remember."""


class History(Callback):
    """Each epoch's `CURVES`, and the seconds that the epochs took."""

    def __init__(self) -> None:
        self._curves: dict[str, list[float | None]] = {name: [] for name in CURVES}
        self._seconds = self._began = 0.0

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._began = time.monotonic()
        for name in CURVES:  # or an epoch that is not validated would repeat the last one that was
            trainer.callback_metrics.pop(name, None)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._seconds += time.monotonic() - self._began
        for name, curve in self._curves.items():
            curve.append(rounded(float(trainer.callback_metrics.get(name, "nan"))))

    def state_dict(self) -> dict[str, Any]:
        return {"seconds": round(self._seconds, 1), "history": deepcopy(self._curves)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._seconds, self._curves = state_dict["seconds"], state_dict["history"]
