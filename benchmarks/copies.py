"""How many altered copies of some clips the fingerprint finds, and whether it takes other moments for copies."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import cv2
import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from datamodules.cache import Array, Arrays
from datamodules.parallel import thread_map
from datamodules.sources.copies import find_copies
from datamodules.sources.fingerprint import fingerprint
from datamodules.video import VideoReader
from datamodules.video.discovery import find_videos
from datamodules.video.time_range import FULL_RANGE, TimeRange

Change = tuple[Callable[[Array], Array], int, int, TimeRange]  # to each frame; the rate; the CRF; the part kept
CHANGES: dict[str, Change] = {
    "half size, CRF 35": (lambda image: cv2.resize(image, None, fx=0.5, fy=0.5), 25, 35, FULL_RANGE),
    "7 frames a second": (lambda image: image, 7, 28, FULL_RANGE),
    "mirrored": (lambda image: image[:, ::-1], 25, 28, FULL_RANGE),
    "black bars": (lambda image: np.pad(image, ((60, 60), (0, 0), (0, 0))), 25, 28, FULL_RANGE),
    "grey bars at the sides": (
        lambda image: np.pad(image, ((0, 0), (60, 60), (0, 0)), constant_values=16),
        25,
        28,
        FULL_RANGE,
    ),
    "darker": (lambda image: (image * 0.7).astype(np.uint8), 25, 28, FULL_RANGE),
    "first 0.65 s cut": (lambda image: image, 25, 28, TimeRange(0.65)),
    "3% cropped off each side": (lambda image: _trim(image, 0.03), 25, 28, FULL_RANGE),
}


def _trim(image: Array, share: float) -> Array:
    rows, columns = (round(side * share) for side in image.shape[:2])
    return image[rows:-rows, columns:-columns]


def altered(path: Path, change: Change) -> Arrays:
    alter, rate, crf, span = change
    with TemporaryDirectory() as folder:
        with av.open(f"{folder}/copy.mp4", "w") as container:
            stream = container.add_stream("libx264", rate, {"crf": str(crf), "preset": "veryfast"})
            for frame in VideoReader(path, time_range=span).frames(rate, 480):
                image = np.ascontiguousarray(alter(frame.image))
                if not stream.cctx.is_open:
                    stream.cctx.height, stream.cctx.width = (side // 2 * 2 for side in image.shape[:2])
                container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
            container.mux(stream.encode())
        return fingerprint(VideoReader(Path(folder, "copy.mp4")))


def links(prints: list[Arrays]) -> list[tuple[int, int]]:
    return list(find_copies([(found["hashes"], found["times"]) for found in prints], lambda n: prints[n]["frames"]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", type=Path, help="a folder of clips; every fifth is copied")
    parser.add_argument("camera", type=Path, help="110 s or more from one fixed camera")
    options = parser.parse_args()
    paths = list(find_videos(options.clips))
    originals = list(thread_map(lambda path: fingerprint(VideoReader(path)), paths))
    for name, change in CHANGES.items():
        copies = list(thread_map(partial(altered, change=change), paths[::5]))
        linked = DisjointSet(range(len(originals) + len(copies)))
        for pair in links([*originals, *copies]):
            linked.merge(*pair)
        found = sum(linked.connected(5 * number, len(originals) + number) for number in range(len(copies)))
        print(f"{name}: {found} of {len(copies)} found")
    moments = [
        fingerprint(VideoReader(options.camera, time_range=TimeRange(start, start + 2))) for start in range(0, 110, 2)
    ]
    print(f"{len(moments)} moments on one camera: {len(links(moments))} linked")
