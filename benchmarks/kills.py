"""Kill a live scan at random moments while its webhook is unreliable, and count what is lost. Needs `ffmpeg`."""

import argparse
import json
import random
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.scan import FFMPEG
from datamodules.errors import UnreadableVideo
from datamodules.video import VideoReader

FAILURE_PROBABILITY = 0.6  # of a post: half get status 503, and half a closed connection
MIN_RUN_SECONDS, MAX_RUN_SECONDS = 0.5, 16.0
NEGATIVE_SECONDS, FIGHT_SECONDS = 5, 4
MAX_FINAL_RUNS = 3


def write_loop(negative: Path, fight: Path, path: Path) -> None:
    """Write a fight and then non-violent video, with a keyframe each second."""
    scale = "scale=480:360,setsar=1,fps=25"
    graph = f"[0]{scale},trim=0:{FIGHT_SECONDS}[a];[1]{scale},trim=0:{NEGATIVE_SECONDS}[b];[a][b]concat"
    inputs: list[str | Path] = ["-stream_loop", "3", "-i", fight, "-i", negative]
    subprocess.run([*FFMPEG, *inputs, "-filter_complex", graph, "-an", "-g", "25", "-bf", "0", path], check=True)


def start_server(video: Path, delivered: Counter[str], rng: random.Random) -> ThreadingHTTPServer:
    """Serve `video` in a loop as a camera, and receive alerts."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.end_headers()
            command: list[str | Path] = [*FFMPEG, "-re", "-stream_loop", "-1", "-i", video, "-c", "copy"]
            with subprocess.Popen([*command, "-f", "mpegts", "-"], stdout=subprocess.PIPE, bufsize=0) as process:
                with suppress(OSError):
                    while process.stdout and (data := process.stdout.read(1 << 16)):
                        self.wfile.write(data)
                process.kill()

        def do_POST(self) -> None:
            alert, draw = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), rng.random()
            time.sleep(draw)
            if draw >= FAILURE_PROBABILITY:
                delivered[alert["id"]] += 1
            if draw >= FAILURE_PROBABILITY / 2:
                with suppress(OSError):
                    self.send_response(200 if draw >= FAILURE_PROBABILITY else 503)
                    self.end_headers()

        def log_message(self, format: str, *arguments: Any) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def count_frames(path: Path) -> int:
    try:
        return sum(1 for _ in VideoReader(path).frames(max_side=32))
    except UnreadableVideo:
        return 0


def measure_losses(negative: Path, fight: Path, directory: Path, kill_count: int, seed: int) -> None:
    rng, delivered, announced = random.Random(seed), Counter[str](), set[str]()
    write_loop(negative, fight, directory / "loop.mp4")
    server = start_server(directory / "loop.mp4", delivered, random.Random(seed))
    url, output_directory = f"http://127.0.0.1:{server.server_port}", directory / "out"
    command = [sys.executable, "cli.py", "scan", "--webhook", url, "--clips", "--json", "--out", str(output_directory)]
    for _ in range(kill_count):
        cameras = [f"{url}/door", f"{url}/yard"]
        with subprocess.Popen([*command, *cameras], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            time.sleep(rng.uniform(MIN_RUN_SECONDS, MAX_RUN_SECONDS))
            has_exited = process.poll() is not None
            process.kill()
            lines, errors = process.communicate()
        if has_exited:
            raise SystemExit(errors.decode())
        announced |= {json.loads(line)["id"] for line in lines.splitlines()}
    # A short file with no event in it gives a run a natural end. Its exit status is 1 while an alert is undelivered.
    subprocess.run([*FFMPEG, "-i", negative, "-t", "2", directory / "last.mp4"], check=True)
    last_command: list[str | Path] = [*command, "--threshold", "1", directory / "last.mp4"]
    final_run_count = 1
    while subprocess.run(last_command, check=False).returncode and final_run_count < MAX_FINAL_RUNS:
        final_run_count += 1
    server.shutdown()

    ids = [json.loads(line)["id"] for line in (output_directory / "events.jsonl").read_text().splitlines()]
    frame_counts = [count_frames(path) for path in (output_directory / "clips").glob("*.mp4")]
    print(f"{kill_count} kills; then {final_run_count} of at most {MAX_FINAL_RUNS} runs to send the rest")
    print(f"{len(ids)} events stored, {len(ids) - len(set(ids))} of them twice")
    print(f"{len(announced)} printed, of which {len(announced - set(ids))} are lost")
    print(f"{len(delivered)} delivered, of which {len(delivered.keys() - set(ids))} are lost")
    print(
        f"{len(set(ids) - delivered.keys())} never delivered; {sum(n > 1 for n in delivered.values())} more than once"
    )
    print(f"{len(frame_counts)} clips, of which {frame_counts.count(0)} do not play")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("negative", type=Path, help="a non-violent video")
    parser.add_argument("fight", type=Path, help="a clip that is a fight from its first frame")
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with TemporaryDirectory() as name:
        measure_losses(options.negative, options.fight, Path(name), options.kills, options.seed)
