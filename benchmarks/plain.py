"""Video to score, beside the plain pipeline: every frame at full size, Ultralytics on each, and eager PyTorch."""

import argparse
import csv
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
import torch

import zoo
from datamodules.batches import collate
from datamodules.cache import Array
from datamodules.parallel import workers
from datamodules.people.detections import LOOSE_CONFIDENCE, LOOSE_NMS, People
from datamodules.people.ultralytics_scope import contained_ultralytics
from datamodules.preprocessing import Sample
from datamodules.video.timestamps import ROUNDING_SECONDS
from zoo.models.push import Push
from zoo.task import Task


@dataclass
class Tally:
    model: Task
    scores: list[float]
    seconds: float = 0.0


def detect(yolo: Any, image: Array, device: torch.device) -> People:
    found = yolo(image[..., ::-1].copy(), device=device, conf=LOOSE_CONFIDENCE, iou=LOOSE_NMS, verbose=False)[0].cpu()
    keypoints = np.concatenate([found.keypoints.xyn, found.keypoints.conf[..., None]], -1)
    return People.seen(0, found.boxes.xyxyn.numpy(), found.boxes.conf.numpy(), keypoints)


def eager(model: Task, sample: Sample) -> Array:
    """A network's own forward pass, without what `Task.score` does to speed it up."""
    if isinstance(model, Push):
        return model.score(sample)
    with torch.no_grad():
        return model.candidates(model.transfer_batch_to_device(collate([sample]), model.device, 0)).cpu().numpy()


def score(model: Task, images: Sequence[Array], rate: float, people: Sequence[People]) -> float:
    views = model.preprocessing
    images = [cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in images] if views.grey else images
    ticks = np.arange(math.ceil((len(images) / rate - ROUNDING_SECONDS) * views.sampling.rate)) / views.sampling.rate
    windows = (
        views.window([images[n] for n in numbers], [people[n] for n in numbers])
        for numbers in views.sampling.cut(((ticks + ROUNDING_SECONDS) * rate).astype(int))
    )
    return max(eager(model, views.of(window)).max(initial=0) for window in windows)


def plain(tallies: Sequence[Tally], paths: Sequence[str], weights: str) -> None:
    """Each clip is decoded and detected once, and that time counts for every model that needs it."""
    needed = any(tally.model.preprocessing.tracking for tally in tallies)
    device = tallies[0].model.device
    with contained_ultralytics():
        from ultralytics import YOLO

        detect(yolo := YOLO(weights), np.zeros((64, 64, 3), np.uint8), device)
        torch.set_num_threads(workers())  # its first call leaves a core idle
        for path in paths:
            began = time.perf_counter()
            with av.open(path) as container:
                (stream := container.streams.video[0]).cctx.thread_type = "AUTO"
                images = [frame.to_ndarray(format="rgb24") for frame in container.decode(stream)]
                rate = float(stream.guessed_rate or 25)
            decoded = time.perf_counter()
            people = [detect(yolo, image, device) if needed else People.nobody() for image in images]
            detected = time.perf_counter()
            for tally in tallies:
                own = time.perf_counter()
                tally.scores.append(score(tally.model, images, rate, people))
                shared = (detected if tally.model.preprocessing.tracking else decoded) - began
                tally.seconds += shared + time.perf_counter() - own


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+", help="run folders that have the same test clips")
    parser.add_argument("--detector", required=True, help="a pose model's file")
    options = parser.parse_args()
    with (options.runs[0] / "split.csv").open(encoding="utf-8") as file:
        clips = {row["path"]: row["label"] == "violent" for row in csv.DictReader(file) if row["split"] == "test"}
    tallies = [Tally(zoo.from_pretrained(run), []) for run in options.runs]
    plain(tallies, list(clips), options.detector)
    for run, tally in zip(options.runs, tallies, strict=True):
        zoo.predict(next(iter(clips)), model=run)  # converts it
        began = time.perf_counter()
        ours = np.array([prediction.score for prediction in zoo.predict(*clips, model=run)], float)
        seconds = time.perf_counter() - began
        right = 100 * ((np.array([tally.scores, ours]) >= 0.5) == list(clips.values())).mean(1)
        print(
            f"{tally.model.architecture}, {len(clips)} clips: plain {tally.seconds:.1f} s and {right[0]:.1f}%; "
            f"ours {seconds:.1f} s and {right[1]:.1f}%; {tally.seconds / seconds:.2f}x; "
            f"scores differ by a median of {np.median(np.abs(np.subtract(tally.scores, ours))):.4f}"
        )
