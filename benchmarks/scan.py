"""`scan` as a whole process, beside FFmpeg's decoding of the same file: time and peak memory. Needs `ffmpeg`."""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

FFMPEG = ["ffmpeg", "-v", "error", "-nostdin", "-y"]
SIZES = {"1080p": ("1920:1080", "4M"), "360p": ("640:360", "600k")}


def footage(source: Path, size: str, minutes: int, folder: Path) -> Path:
    """The source's frames at 25 a second, none repeated, looped."""
    once, whole, (scale, bits) = folder / f"{size}.mp4", folder / f"{size}-{minutes}.mp4", SIZES[size]
    if not once.exists():
        encoding = ["-vf", f"setpts=N/25/TB,scale={scale}", "-r", "25", "-preset", "fast", "-b:v", bits, "-an"]
        subprocess.run([*FFMPEG, "-i", source, *encoding, "-c:v", "libx264", once], check=True)
    subprocess.run(
        [*FFMPEG, "-stream_loop", "-1", "-i", once, "-t", str(60 * minutes), "-c", "copy", whole], check=True
    )
    return whole


def cost(*command: object) -> tuple[float, float]:
    """Seconds, and peak megabytes."""
    began = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed.")
    return time.perf_counter() - began, usage.ru_maxrss / 1024


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="a fixed camera's video, with movement throughout")
    options = parser.parse_args()
    with TemporaryDirectory() as name:
        folder = Path(name)
        scan = [sys.executable, "cli.py", "scan", "--out", folder / "out", "--overwrite"]
        cost(*scan, options.source)  # compiles the model
        for size in SIZES:
            video = footage(options.source, size, 5, folder)
            pairs = [(cost(*scan, video)[0], cost(*FFMPEG, "-i", video, "-f", "null", "-")[0]) for _ in range(3)]
            ours, decoding = map(median, zip(*pairs, strict=True))
            print(
                f"{size}: {ours:.1f} s, {300 / ours:.0f}x real time, {ours / decoding:.2f}x FFmpeg's {decoding:.1f} s"
            )
        for minutes in (6, 60):
            seconds, peak = cost(*scan, footage(options.source, "360p", minutes, folder))
            print(f"{minutes} minutes of 360p: {seconds:.1f} s, {peak:.0f} MB")
