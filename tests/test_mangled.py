"""Hundreds of cut and bit-flipped copies of videos that are made here, under a cap on time and memory."""

import json
import resource
from pathlib import Path

import numpy as np
import pytest

from datamodules.video.probe import probe_recording
from tests.helpers import python, write_video
from tests.video.test_errors import draw_noisy_frames

SECONDS, COPIES = 2, 16
DECLARE_A_LENGTH = {
    "mov": "libx265",
    "mp4": "libx264",
    "mkv": "libx264",
    "avi": "mpeg4",
    "flv": "flv",
    "webm": "libvpx",
    "wmv": "wmv2",
}
OTHERS = {"ts": "libx264", "mpg": "mpeg2video", "h264": "libx264"}


@pytest.fixture(scope="module")
def mangled(tmp_path_factory):
    """Half of the flips fall in the first kilobyte, where the headers are."""
    folder, rng = tmp_path_factory.mktemp("mangled"), np.random.default_rng(7)
    for ending, codec in (DECLARE_A_LENGTH | OTHERS).items():
        muxer = {"movflags": "faststart"} if ending in ("mp4", "mov") else None
        path = write_video(folder / f"whole.{ending}", codec=codec, images=draw_noisy_frames(25 * SECONDS), muxer=muxer)
        whole = path.read_bytes()
        for number in range(COPIES):
            (folder / f"cut{number}.{ending}").write_bytes(whole[: int(len(whole) * rng.random() ** 2)])
            flipped = np.frombuffer(whole, np.uint8).copy()
            places = rng.integers(1000 if number % 2 else len(whole), size=rng.integers(1, 20))
            flipped[places] ^= (1 << rng.integers(8, size=len(places))).astype(np.uint8)
            (folder / f"flipped{number}.{ending}").write_bytes(flipped.tobytes())
    return folder


@pytest.mark.parametrize("command", ["predict", "scan"])
def test_none_hangs_crashes_or_passes_for_whole(command, mangled, tmp_path):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (3 * 2**30,) * 2)

    flags = ["--out", tmp_path] * (command == "scan")
    process = python("cli.py", command, mangled, "--json", *flags, timeout=200, preexec_fn=cap)
    assert (process.returncode, "Traceback" in process.stderr) == (1, False), process.stderr
    if command == "scan":
        found = json.loads((tmp_path / "coverage.json").read_text())["sources"]
    else:
        found = {line["path"]: line for line in map(json.loads, process.stdout.splitlines())}
    assert len(found) == (2 * COPIES + 1) * len(DECLARE_A_LENGTH | OTHERS)
    assert {result["status"] for result in found.values()} == {"ok", "partial", "unreadable"}
    assert all(result["status"] == "ok" for path, result in found.items() if "/whole." in path)
    assert all(result["cause"] for result in found.values() if result["status"] != "ok")
    for path, result in found.items():
        if result["status"] == "ok" and path.endswith(tuple(DECLARE_A_LENGTH)):
            declared = (
                probe_recording(Path(path)).duration if "/flipped" in path else SECONDS
            )  # a flip may have changed it
            assert result["seconds"] >= 0.85 * min(declared or 0, SECONDS), path
