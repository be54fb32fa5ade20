"""Preparing clips, beside calling Ultralytics on every frame at 640 with every core."""

import argparse
import os
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks.timing import seconds
from datamodules.finder import Finder
from datamodules.parallel import thread_map, workers
from datamodules.people.ultralytics_scope import contained_ultralytics
from datamodules.people.yolo import Yolo
from datamodules.prepare import prepare
from datamodules.preprocessing import DETECTOR_BATCH
from datamodules.sources.catalogue import list_clips
from datamodules.sources.survey import survey
from datamodules.video import VideoReader
from zoo.models.idg import IDG


def ultralytics_seconds(weights: str, paths: list[Path]) -> float:
    with contained_ultralytics():
        from ultralytics import YOLO

        model = YOLO(weights)
        model(next(VideoReader(paths[0]).frames()).image, device="cpu", verbose=False)
        torch.set_num_threads(workers())  # its first call leaves a core idle
        return seconds(
            lambda: [sum(1 for _ in model(path, stream=True, device="cpu", verbose=False)) for path in paths]
        )


def detect_every_frame(detector: Yolo, path: Path) -> int:
    frames, count = VideoReader(path).frames(max_side=1280), 0
    for batch in batched(frames, DETECTOR_BATCH, strict=False):
        count += len(detector(batch))
    return count


def main(source: str, weights: str, every: int) -> None:
    clips = survey(list_clips([source])[::every]).clips
    paths, views = [clip.path for clip in clips], IDG("attention").preprocessing
    finder = Finder(views, weights)
    detector = finder.detector
    assert detector
    once = seconds(lambda: detector([next(VideoReader(paths[0]).frames())]))

    ours = seconds(lambda: prepare(clips, views, finder))
    again = seconds(lambda: prepare(clips, views, finder))
    counts: list[int] = []
    all_frames = seconds(lambda: counts.extend(thread_map(lambda path: detect_every_frame(detector, path), paths)))
    theirs = ultralytics_seconds(weights, paths)

    print(f"{len(clips)} clips, {sum(counts)} frames, {workers()} cores; converting the detector, once: {once:.1f} s")
    print(f"Ultralytics, every frame  {theirs:7.1f} s")
    print(f"our engine, every frame   {all_frames:7.1f} s engine's share {theirs / all_frames:.2f}x")
    print(f"prepare                   {ours:7.1f} s rate's share {all_frames / ours:.2f}x; in all {theirs / ours:.2f}x")
    print(f"prepare again             {again:7.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("--detector", required=True, help="a weights file")
    parser.add_argument("--every", type=int, default=1, help="use every nth clip")
    options = parser.parse_args()
    with TemporaryDirectory() as empty_cache:
        os.environ["VIOLENCE_ZOO_CACHE"] = empty_cache
        main(options.source, options.detector, options.every)
