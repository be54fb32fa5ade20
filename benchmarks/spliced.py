"""Events in long videos: of fights and calm clips that a run's model has not seen, and of calm footage, disturbed."""

import argparse
import csv
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

import zoo
from datamodules.cache import Array
from datamodules.video import VideoReader
from datamodules.video.writer import write_h264

WIDTH, HEIGHT, RATE = 640, 360, 10
BETWEEN = 4  # calm clips, before each fight

DISTURBED: dict[str, Callable[[Array, int], Array]] = {
    "as it is": lambda image, n: image,
    "a cut every 7 s": lambda image, n: cv2.flip(image, 1) if n // 70 % 2 else image,
    "the light switched every 7 s": lambda image, n: image // 4 if n // 70 % 2 else image,
    "shaken": lambda image, n: _part(image, *np.random.default_rng(n).uniform(0.42, 0.58, 2)),
    "panned": lambda image, n: _part(image, abs(n % 60 / 30 - 1), 0.5),
}


def _part(image: Array, across: float, down: float) -> Array:
    height, width = (side // 5 for side in image.shape[:2])
    top, left = round(down * height), round(across * width)
    return image[top : top + 4 * height, left : left + 4 * width].copy()


def framed(path: str, rate: int = RATE) -> Iterator[Array]:
    for frame in VideoReader(Path(path)).frames(rate, WIDTH):
        scale = min(WIDTH / frame.image.shape[1], HEIGHT / frame.image.shape[0])
        image = cv2.resize(frame.image, None, None, scale, scale, cv2.INTER_AREA)
        yield np.pad(image, [(0, HEIGHT - image.shape[0]), (0, WIDTH - image.shape[1]), (0, 0)])


def splice(run: Path, split: str, only: str, target: Path) -> tuple[list[tuple[float, float]], float]:
    """The start and end of each fight, and the video's length."""
    with (run / "split.csv").open(encoding="utf-8") as file:
        clips = [row for row in csv.DictReader(file) if row["split"] == split and only in row["path"]]
    np.random.default_rng(0).shuffle(clips)
    calm = cycle(clip for clip in clips if clip["label"] != "violent")
    order = [c for fight in clips if fight["label"] == "violent" for c in [*islice(calm, BETWEEN), fight]]
    fights, count = [], 0

    def images() -> Iterator[Array]:
        nonlocal count
        for clip in [*order, *islice(calm, BETWEEN)]:
            frames = list(framed(str(run / clip["path"])))
            fights.extend([(count / RATE, (count + len(frames)) / RATE)] * (clip["label"] == "violent"))
            count += len(frames)
            yield from frames

    write_h264(target, images(), RATE, crf=20)
    return fights, count / RATE


def score_spliced(runs: Sequence[Path], split: str, only: str, scratch: Path) -> None:
    errors, total, false, calm = [], 0, 0, 0.0
    for run in runs:
        fights, seconds = splice(run, split, only, scratch)
        events = list(zoo.scan(scratch, model=run))
        meets = np.array([[e.start < end and start < e.end for e in events] for start, end in fights], bool)
        errors += [events[row.argmax()].start - f[0] for f, row in zip(fights, meets, strict=True) if row.any()]
        total, false = total + len(fights), false + int((~meets.any(0)).sum())
        calm += seconds - sum(end - start for start, end in fights)
    print(
        f"{len(errors)} of {total} fights found; onset error: median {np.median(errors):+.1f} s, nine in ten within "
        f"{np.percentile(np.abs(errors), 90):.1f} s; {false} false alarms in {calm:.0f} calm seconds, "
        f"{3600 * false / calm:.0f} an hour"
    )


def score_disturbed(video: Path, run: Path, scratch: Path) -> None:
    for name, disturb in DISTURBED.items():
        write_h264(
            scratch, (disturb(f.image, n) for n, f in enumerate(VideoReader(video).frames(RATE, 960))), RATE, crf=20
        )
        print(f"{name}: events {[(e.start, e.end, e.score) for e in zoo.scan(scratch, model=run)]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+", help="run folders, such as those of a cross-validation")
    parser.add_argument("--on", choices=["test", "val"], default="test")
    parser.add_argument("--only", default="surveillance-fight", help="the clips whose path holds this")
    parser.add_argument("--calm", type=Path, help="a calm video, for the first run's model")
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        score_spliced(options.runs, options.on, options.only, Path(folder, "spliced.mp4"))
        if options.calm:
            score_disturbed(options.calm, options.runs[0], Path(folder, "disturbed.mp4"))
