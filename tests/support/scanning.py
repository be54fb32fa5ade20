"""Writing recordings, running `scan`, and reading its results."""

import json
import os
import signal
import threading
import time
from fractions import Fraction
from itertools import pairwise

import av

from tests.helpers import cli, write_video
from tests.support.streams import draw_scene

TIMEOUT_SECONDS = 60
TIME_BASE = Fraction(1, 90000)


def write_recording(path, seconds=30, fights=((10, 14),), rate=10, **options):
    images = [draw_scene(index / rate, fights) for index in range(round(rate * seconds))]
    return write_video(path, rate=rate, images=images, **options)


def remux_video(source_path, path, get_seconds=None, keep=lambda index: True):
    """Copy the packets of a video without B-frames. `get_seconds` maps a packet's index to its new timestamp."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(source_path) as source, av.open(f"file:{path}", "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        stream.time_base = source.streams.video[0].time_base if path.suffix == ".avi" else TIME_BASE
        for index, packet in enumerate(packet for packet in source.demux(video=0) if packet.size):
            if keep(index):
                if get_seconds:
                    packet.time_base, packet.duration = TIME_BASE, 0
                    packet.pts = packet.dts = round(get_seconds(index) / TIME_BASE)
                packet.stream = stream
                target.mux(packet)
    return path


def write_segments(source_path, paths, cuts, rate=10, reset_timestamps=True):
    """Cut a video without B-frames at the keyframes `cuts`, in frames, as a recorder does."""
    for path, (first, last) in zip(paths, pairwise([0, *cuts, 10**9]), strict=True):
        origin = first if reset_timestamps else 0
        remux_video(source_path, path, lambda i, origin=origin: (i - origin) / rate, range(first, last).__contains__)
    return paths


def read_events(directory):
    return [json.loads(line) for line in (directory / "events.jsonl").read_text().splitlines()]


def read_coverage(directory):
    return json.loads((directory / "coverage.json").read_text())


def read_sources(directory):
    return list(read_coverage(directory)["sources"].values())


def list_event_ranges(directory):
    return sorted((event["start"], event["end"]) for event in read_events(directory))


def list_gaps(source):
    return [(gap["kind"], round(gap["start"], 1), round(gap["end"], 1)) for gap in source["gaps"]]


def scan_video(path, *flags):
    """Scan one source into a new directory. Returns the exit status, its coverage and its events' ranges."""
    directory = path.with_name(f"{path.name}-scan-{time.monotonic_ns()}")
    status = cli("scan", path, *flags, "--out", directory)
    (source,) = read_sources(directory)
    return status, source, list_event_ranges(directory)


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def run_live_scan(directory, *arguments, script, stop_signal=signal.SIGINT):
    """Run `scan` until `script`, on another thread, has returned, and then signal it. Returns the exit status."""
    errors, initial_handler = [], signal.getsignal(signal.SIGINT)

    def run_script():
        try:
            wait_until(lambda: signal.getsignal(signal.SIGINT) != initial_handler)
            wait_until((directory / "windows.csv").exists)
            script()
        except BaseException as error:
            errors.append(error)
        os.kill(os.getpid(), stop_signal)

    threading.Thread(target=run_script, daemon=True).start()
    status = cli("scan", *arguments, "--out", directory)
    assert not errors
    return status
