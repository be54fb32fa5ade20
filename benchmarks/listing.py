"""`audit`, as a whole process, on drawn clips from one fixed camera: the hardest case for finding copies."""

import argparse
import json
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import cv2
import numpy as np

from datamodules.cache import Array
from datamodules.parallel import thread_map

YARD: Array = cv2.resize(np.random.default_rng(0).integers(40, 200, (6, 8, 3), np.uint8), (96, 72))
RATE, FRAMES, COPY_EVERY = 10, 20, 100


def write_clip(folder: Path, number: int) -> None:
    """Three people cross the yard. One clip in `COPY_EVERY` is the one before it, encoded again."""
    is_copy = number % COPY_EVERY == 1
    rng = np.random.default_rng(number - is_copy)
    places, speeds = rng.uniform(15, 55, (3, 2)), rng.uniform(-1.2, 1.2, (3, 2))
    path = folder / ("violent" if (number - is_copy) % 4 < 2 else "non-violent") / f"{number}.avi"
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", RATE, width=96, height=72, bit_rate=40_000 if is_copy else 200_000)
        for frame in range(FRAMES):
            image = YARD.copy()
            for x, y in (places + speeds * frame).round().astype(int).tolist():
                cv2.rectangle(image, (x, y), (x + 4, y + 11), (250, 240, 230), cv2.FILLED)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        container.mux(stream.encode())


def audit(source: Path, cache: Path) -> str:
    began, command = time.monotonic(), [sys.executable, "cli.py", "audit", "--json", str(source)]
    environment = os.environ | {"VIOLENCE_ZOO_CACHE": str(cache)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=environment) as process:
        assert process.stdout
        report = json.load(process.stdout)
        megabytes = os.wait4(process.pid, 0)[2].ru_maxrss / 1024
    return f"{time.monotonic() - began:.1f} s, {megabytes:.0f} MB, {len(report['copies'])} sets of copies"


def main(counts: list[int]) -> None:
    for count in counts:
        with TemporaryDirectory() as name:
            source, cache = Path(name, "clips"), Path(name, "cache")
            list(thread_map(partial(write_clip, source), range(count)))
            print(f"{count} clips, first: {audit(source, cache)}; again: {audit(source, cache)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="*", type=int, default=[1000, 10_000])
    main(parser.parse_args().counts)
