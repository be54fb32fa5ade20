"""An epoch: the share spent loading data, and what caching frozen features saves. Takes `fit`'s flags."""

import sys
from unittest.mock import patch

from lightning.pytorch import Trainer
from lightning.pytorch.profilers import SimpleProfiler

from zoo.training.cli import TrainingCLI, quiet_stdout


def profile_epoch(cli: TrainingCLI) -> dict[str, float]:
    """Seconds by Lightning's name for each action, over one epoch of training and validation."""
    profiler = SimpleProfiler()
    with quiet_stdout(), patch.object(profiler, "describe"):
        Trainer(
            max_epochs=1,
            profiler=profiler,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        ).fit(cli.model, cli.datamodule)
    return {action: sum(durations) for action, durations in profiler.recorded_durations.items()}


if __name__ == "__main__":
    cli = TrainingCLI("prepare", sys.argv[1:])
    totals = profile_epoch(cli)
    epoch = totals["run_training_epoch"]
    loading = sum(total for action, total in totals.items() if action.endswith(("dataloader_next", "val_next")))
    print(f"epoch {epoch:.1f} s, of which loading {loading:.2f} s: {loading / epoch:.1%}")
    if cli.model.frozen():
        with patch.object(cli.model, "frozen", return_value=None):
            uncached = profile_epoch(cli)["run_training_epoch"]
        print(f"without cached features {uncached:.1f} s: {uncached / epoch:.2f}x")
