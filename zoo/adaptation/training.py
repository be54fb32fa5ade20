"""Fine-tuning a one-class detector with Ultralytics' trainer, over sizes and learning rates."""

import json
import logging
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from datamodules.errors import UsageError, ZooError
from datamodules.files import atomic, reachable, write_text
from datamodules.parallel import workers
from datamodules.people import weights
from datamodules.people.ultralytics_scope import contained_ultralytics
from datamodules.people.yolo_network import open_checkpoint
from datamodules.sources.clip import SPLITS

SIZES = tuple("nsmlx")
METRICS = ("precision", "recall", "map50", "map50_95")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Schedule:
    epochs: int
    patience: int
    batch_size: int
    image_size: int


def start_weights(size: str) -> tuple[str, Path]:
    """A name and a file: a size's detection weights or, if they can't be had, its pose weights; or a given file."""
    if size not in SIZES:
        if not (size in weights.OFFICIAL or reachable(Path(size)).is_file()):
            raise UsageError(f"--sizes {size}: no such file. Give one of {', '.join(SIZES)}, or YOLO11 weights.")
        pinned = weights.pin(size, "--sizes")
        return pinned, weights.locate(pinned, "--sizes")
    try:
        return f"yolo11{size}.pt", weights.locate(f"yolo11{size}.pt", "--sizes")
    except ZooError:
        log.warning("yolo11%s.pt could not be downloaded; trying the pose model's backbone.", size)
        return f"yolo11{size}-pose.pt", weights.locate(f"yolo11{size}-pose.pt", "--sizes")


def start_from(size: str) -> tuple[str, Any]:
    """The start weights' name, and a detection network for `person` with every one of them that fits it."""
    name, checkpoint = start_weights(size)
    with contained_ultralytics():
        from ultralytics.nn.tasks import DetectionModel

        try:
            source = open_checkpoint(checkpoint)
        except ZooError as error:
            raise ZooError(f"--sizes {size}: {error}. Give one of {', '.join(SIZES)}, or YOLO11 weights.") from error
        layers = source.yaml["head"]
        head = [*layers[:-1], [layers[-1][0], 1, "Detect", ["nc"]]]
        network = DetectionModel({**source.yaml, "head": head}, nc=1, verbose=False)
        network.load(source, verbose=False)
    return name, network


def adapt(
    dataset: Path, starts: Sequence[tuple[str, Any]], rates: Sequence[float], schedule: Schedule, out: Path
) -> dict[str, Any]:
    """Train every size at every rate. The best on the validation frames is kept, and alone sees the test frames."""
    for split in SPLITS:  # Ultralytics' copy of the labels, from before any corrections
        (dataset / "labels" / f"{split}.cache").unlink(missing_ok=True)
    with contained_ultralytics():
        from ultralytics import YOLO

        # Even offline, the trainer would fetch a font, and report to any experiment tracker that is installed.
        with patch("ultralytics.data.utils.check_font"), patch("ultralytics.utils.callbacks.add_integration_callbacks"):
            shared = {
                "data": str(dataset.absolute() / "data.yaml"),
                "project": str(out.absolute() / "trials"),
                "imgsz": schedule.image_size,
                "batch": schedule.batch_size,
                "plots": False,
            }
            trials: list[dict[str, Any]] = []
            for (start, network), rate in product(starts, rates):
                name = f"{len(trials) + 1}"
                log.info("Trial %s: from %s, at a rate of %g.", name, start, rate)
                with atomic(out / "trials" / "start.pt") as scratch:
                    torch.save({"model": network}, scratch)
                model = YOLO(out / "trials" / "start.pt")
                model.add_callback("on_train_start", lambda _: torch.set_num_threads(workers()))  # it idles a core
                model.add_callback("on_fit_epoch_end", _report_epoch)
                scores = model.train(
                    **shared,
                    name=name,
                    epochs=schedule.epochs,
                    patience=schedule.patience,
                    optimizer="AdamW",  # the automatic choice ignores lr0
                    lr0=rate,
                    warmup_bias_lr=0.0,  # the default is for SGD, and a hundred times too high for Adam
                    amp=False,  # its check for mixed precision downloads another model
                )
                trials.append({"trial": name, "start": start, "rate": rate, "val": _metrics(scores)})

            best = max(trials, key=lambda trial: trial["val"]["map50_95"])
            with atomic(out / "best.pt") as scratch:
                shutil.copyfile(out / "trials" / best["trial"] / "weights" / "best.pt", scratch)
            tested = _metrics(YOLO(out / "best.pt").val(**shared, name="test", split="test"))
    record = {"format": 1, **tested, "best_trial": best["trial"], "trials": trials, **vars(schedule)}
    write_text(out / "metrics.json", json.dumps(record, indent=2) + "\n")
    return record


def _metrics(scores: Any) -> dict[str, float]:
    return {name: round(float(value), 4) for name, value in zip(METRICS, scores.mean_results(), strict=True)}


def _report_epoch(trainer: Any) -> None:
    if trainer.validator.training:  # not its last look at the best weights
        log.info("  epoch %d  val mAP50 %.3f", trainer.epoch + 1, trainer.metrics["metrics/mAP50(B)"])
