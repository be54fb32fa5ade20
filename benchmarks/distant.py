"""A copy of a data set in which every clip is shrunk to a third, inside a calm clip of the same fold that plays on."""

import argparse
import csv
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

import cv2
import numpy as np

from datamodules.cache import Array
from datamodules.parallel import thread_map
from datamodules.sources.catalogue import list_clips
from datamodules.sources.clip import LABELS, Clip
from datamodules.video.writer import write_h264

WIDTH, HEIGHT, RATE = 640, 360, 10


def inside(clip: Clip, scene: Clip, rng: np.random.Generator) -> Iterator[Array]:
    behind = [cv2.resize(frame.image, (WIDTH, HEIGHT)) for frame in scene.video().frames(RATE, WIDTH)]
    across, down = rng.random(2)
    for frame, background in zip(clip.video().frames(RATE, WIDTH // 3), cycle(behind + behind[::-1]), strict=False):
        canvas, (height, width) = background.copy(), frame.image.shape[:2]
        top, left = int(down * (HEIGHT - height)), int(across * (WIDTH - width))
        canvas[top : top + height, left : left + width] = frame.image
        yield canvas


def make(source: Path, out: Path) -> Path:
    """Returns the copy's manifest."""
    clips = list_clips([str(source)])
    out.mkdir(parents=True, exist_ok=True)

    def row(number: int) -> list[object]:
        clip, rng = clips[number], np.random.default_rng(number)
        calm = [other for other in clips if not other.label and other.fold == clip.fold and other.group != clip.group]
        path = write_h264(out / f"{number}.mp4", inside(clip, calm[rng.integers(len(calm))], rng), RATE, crf=18)
        return [path.name, LABELS[clip.label], clip.group, clip.fold]

    with (out / "distant.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["path", "label", "group", "fold"], *thread_map(row, range(len(clips)))])
    return out / "distant.csv"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("out", type=Path)
    print(make(**vars(parser.parse_args())))
