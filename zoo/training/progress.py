"""What training shows as it goes."""

import sys

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import TQDMProgressBar

from datamodules.terminal import write_log_line
from zoo.training.callbacks import CURVES


class Progress(TQDMProgressBar):
    """A line for each epoch, and bars only on a terminal, where they don't fill a log."""

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        if not sys.stderr.isatty():
            self.disable()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_train_epoch_end(trainer, pl_module)
        if trainer.is_global_zero:
            logged = trainer.callback_metrics
            figures = "  ".join(f"{name} {logged[name]:.3f}" for name in CURVES if name in logged)
            write_log_line(f"epoch {trainer.current_epoch + 1:>2}  {figures}")
