"""Training and scoring on a GPU, beside plain 32-bit PyTorch on the same one. Prints Markdown."""

import argparse
import statistics
import time
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import LambdaCallback

from benchmarks.commands import fitting, table
from benchmarks.plain import Tally, plain
from datamodules.parallel import thread_map
from datamodules.video.discovery import find_videos
from zoo.task import Task
from zoo.training.cli import TrainingCLI, quiet_stdout
from zoo.training.devices import fastest_precision

NETWORKS = ("idg", "int2d3d", "frame_cnn", "c3d")  # the others fit a forest or a small head
EPOCHS, DRAWS = 4, 256  # the first epoch warms up


def windows_a_second(flags: list[str], ours: bool) -> float:
    """Plain is 32-bit and channels-first, loads in the training process, and runs the frozen part every time."""
    cli = TrainingCLI("prepare", [*flags, "--data.draws", str(DRAWS), *([] if ours else ["--data.num_workers", "0"])])
    ends: list[float] = []

    def note(*_: object) -> None:
        torch.cuda.synchronize()
        ends.append(time.perf_counter())

    if not ours:
        for parameter in cli.model.parameters():
            parameter.data = parameter.data.contiguous()
        cli.model.register_forward_pre_hook(lambda _, given: ({k: _channels_first(v) for k, v in given[0].items()},))
    with quiet_stdout(), nullcontext() if ours else patch.object(cli.model, "frozen", return_value=None):
        Trainer(
            devices=1,
            precision=fastest_precision("auto") if ours else "32-true",  # type: ignore[arg-type]
            max_epochs=EPOCHS,
            limit_val_batches=0,
            callbacks=LambdaCallback(on_train_epoch_end=note),
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        ).fit(cli.model, cli.datamodule)
    return DRAWS / float(statistics.median(np.diff(ends)))


def _channels_first(view: object) -> object:
    """Pixels [B, T, H, W, 3], laid out so that each colour's are together."""
    return view.movedim(4, 1).contiguous().movedim(1, 4) if isinstance(view, torch.Tensor) and view.ndim == 5 else view


def clips_a_second(model: Task, paths: list[str]) -> float:
    """On every core, as `evaluate` works."""
    (predictor := model.predictor())(paths[0])
    began = time.perf_counter()
    return len(list(thread_map(predictor, paths))) / (time.perf_counter() - began)


def untrained(flags: list[str], detector: str) -> Task:
    """Training would change no time."""
    model = TrainingCLI("prepare", flags).model
    model.people_weights = {"detector": detector, "pose": detector}
    return model.cuda().eval()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["training", "scoring"])
    parser.add_argument("clips", type=Path, help="a data set's folder")
    parser.add_argument("--detector", required=True, help="a pose model's file")
    options = parser.parse_args()
    paths = list(map(str, find_videos(options.clips)))
    people = "--data.detector", options.detector, "--data.pose", options.detector
    flags = {name: [*fitting(name, options.clips).split(), *people] for name in NETWORKS}
    speeds: dict[str, dict[str, float | None]]
    if options.what == "training":
        speeds = {
            name: {"Plain": windows_a_second(given, ours=False), "Ours": windows_a_second(given, ours=True)}
            for name, given in flags.items()
        }
    else:
        tallies = [Tally(untrained(given, options.detector), []) for given in flags.values()]
        plain([Tally(tally.model, []) for tally in tallies], paths[:1], options.detector)  # warms up
        plain(tallies, paths, options.detector)
        speeds = {
            name: {"Plain": len(paths) / tally.seconds, "Ours": clips_a_second(tally.model, paths)}
            for name, tally in zip(flags, tallies, strict=True)
        }
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, {len(paths)} clips")
    print(table(speeds).replace("Seconds", "Windows a second" if options.what == "training" else "Clips a second"))
