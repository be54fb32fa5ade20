"""Small and large inputs for timing, made from the public sets. Needs `ffmpeg`."""

import math
import shutil
import subprocess
from collections.abc import Sequence
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np

from benchmarks.scan import FFMPEG
from datamodules.cache import Array
from datamodules.parallel import thread_map
from datamodules.sources.clip import LABELS
from datamodules.video import VideoReader
from datamodules.video.discovery import find_videos
from datamodules.video.writer import write_h264

SMALL, CROWD, SHORT_4K, LONG_4K = "240p.mp4", "crowd.mp4", "4k-12.mp4", "4k-120.mp4"
FEW, MANY = 50, (1000, 10_000)  # clips
PAIR = "segmented_set1/12_3_4.avi"  # two people who stay in view, and whom the detector finds when they are small
ACROSS, DOWN, CELL = 5, 6, (256, 214)  # of the crowd's pairs
LITTLE = 96, 80  # the size of the many clips


def make(surveillance: Path, interaction: Path, folder: Path) -> None:
    """UT-Interaction gives the videos and the many clips, and Surveillance Fight the few."""
    videos = list(find_videos(interaction))
    (folder / "clips").mkdir(parents=True)
    _encode(videos[0], folder / SMALL, "-t 2 -vf scale=320:240")

    pair = [frame.image for frame in VideoReader(interaction / PAIR).frames(25)]
    crowd = (np.tile(cv2.resize(image, CELL), (DOWN, ACROSS, 1)) for image in cycle(pair))
    write_h264(folder / CROWD, islice(crowd, 300), 25)

    reel = (cv2.resize(frame.image, (960, 540)) for path in videos for frame in VideoReader(path).frames(25))
    _encode(write_h264(folder / "reel.mp4", islice(reel, 300), 25), folder / SHORT_4K, "-vf scale=3840:2160 -b:v 12M")
    subprocess.run([*FFMPEG, "-stream_loop", "9", "-i", folder / SHORT_4K, "-c", "copy", folder / LONG_4K], check=True)

    clips = list(find_videos(surveillance))
    for clip in clips[:: math.ceil(len(clips) / FEW)]:
        (place := folder / "clips" / clip.parent.name).mkdir(exist_ok=True)
        shutil.copyfile(clip, place / clip.name)
    little = [cv2.resize(image, LITTLE, interpolation=cv2.INTER_AREA) for image in pair[::3]]
    for count in MANY:
        list(thread_map(partial(_write_relit, little, folder / str(count)), range(count)))


def _write_relit(images: Sequence[Array], folder: Path, number: int) -> None:
    """Half a second of `images`, in a patchy light of its own, so that few clips are taken for copies."""
    rng = np.random.default_rng(number)
    light, start = cv2.resize(rng.uniform(0.4, 2, (6, 7)), LITTLE)[..., None], int(rng.integers(len(images) - 3))
    lit = ((image * light).clip(0, 255).astype(np.uint8) for image in images[start : start + 4])
    write_h264(folder / LABELS[number % 2] / f"{number}.mp4", lit, 8)


def _encode(source: Path, target: Path, flags: str) -> None:
    subprocess.run([*FFMPEG, "-i", source, *flags.split(), "-r", "25", "-preset", "veryfast", target], check=True)
