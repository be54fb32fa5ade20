import csv
import functools
import http.server
import json
import subprocess
import sys
import threading
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

from cli import main
from datamodules.people.detections import People
from datamodules.sources.demo import render

ROOT = Path(__file__).parents[1]


def cli(*arguments):
    """The exit status of a command, run in this process."""
    try:
        return main([str(argument) for argument in arguments])
    except SystemExit as stop:
        return stop.code


def python(*arguments, **options):
    """Run Python in a process of its own, from the project's root."""
    return subprocess.run([sys.executable, *map(str, arguments)], cwd=ROOT, capture_output=True, text=True, **options)


def predict_json(capsys, *arguments):
    capsys.readouterr()
    status = cli("predict", "--json", *arguments)
    return status, [json.loads(line) for line in capsys.readouterr().out.splitlines()]


def record(run):
    return json.loads((run / "metrics.json").read_text())


def rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def small_demo(folder, scenes=5):
    lines = ["path,label,group"]
    for scene in range(scenes):
        for action, label in {"walk": 0, "greet": 0, "push": 1, "fight": 1}.items():
            render(folder / f"{action}{scene}.mp4", scene, action)
            lines.append(f"{action}{scene}.mp4,{label},scene{scene}")
    (folder / "clips.csv").write_text("\n".join(lines) + "\n")
    return folder / "clips.csv"


def people(*boxes, scores=None, frame=0):
    boxes = np.array(boxes, np.float32).reshape(-1, 4)
    scores = np.full(len(boxes), 0.9) if scores is None else scores
    return People.seen(frame, boxes, scores, np.zeros((len(boxes), 0, 3)))


def picture(time, size=(160, 96)):
    """A white bar that crosses the lower half in 4 s, and a red mark at the top left."""
    width, height = size
    image = np.full((height, width, 3), 60, np.uint8)
    left = round((0.05 + time % 4 / 5) * width)
    image[height // 2 :, left : left + width // 10] = 255
    image[: height // 4, : width // 4] = (220, 30, 30)
    return image


YARD = cv2.resize(np.random.default_rng(0).integers(40, 200, (6, 8, 3), np.uint8), (160, 120))


def moment(seed, rate=25, start=0.0, seconds=2.0):
    """Three people cross one yard."""
    rng, images = np.random.default_rng(seed), []
    places, speeds = rng.uniform(30, 100, (3, 2)), rng.uniform(-20, 20, (3, 2))
    for time in start + np.arange(round(seconds * rate)) / rate:
        images.append(YARD.copy())
        for x, y in (places + speeds * time).round().astype(int).tolist():
            cv2.rectangle(images[-1], (x, y), (x + 7, y + 18), (250, 240, 230), cv2.FILLED)
    return images


def time_shown(image):
    """The time that `picture` was drawn for."""
    columns = np.flatnonzero(image[-image.shape[0] // 4].min(-1) > 160)
    return ((columns.mean() + 0.5) / image.shape[1] - 0.1) * 5


def write_video(
    path, seconds=2.0, rate=25, codec="libx264", *, size=(160, 96), pix_fmt="yuv420p", times=None, images=None,
    start=0.0, options=None, container_format=None, muxer=None, before=None, adjust=None,
):  # fmt: skip
    """Encode `picture` at `rate`, or at the given `times`. `before` and `adjust` get the container and the stream."""
    path.parent.mkdir(parents=True, exist_ok=True)
    tick = Fraction(1, 1000 if times else rate)
    times = times or [n / rate for n in range(len(images) if images else round(seconds * rate))]
    with av.open(f"file:{path}", "w", format=container_format, container_options=muxer or {}) as container:
        finish = before(container) if before else None
        stream = container.add_stream(codec, rate, options or {})
        stream.cctx.width, stream.cctx.height = images[0].shape[1::-1] if images else size
        stream.cctx.pix_fmt, stream.cctx.time_base = pix_fmt, tick
        if adjust:
            adjust(stream)
        if finish:
            finish()
        for number, time in enumerate(times):
            frame = av.VideoFrame.from_ndarray(images[number] if images else picture(time, size), "rgb24")
            frame.pts, frame.time_base = round((time + start) / tick), tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def sound(seconds, codec="aac"):
    """A `before` for `write_video` that makes silence the first stream."""

    def add(container):
        stream = container.add_stream(codec, 8000, layout="mono")

        def write():
            frame = av.AudioFrame.from_ndarray(np.zeros((1, round(8000 * seconds)), np.float32), "fltp", "mono")
            frame.sample_rate, frame.pts = 8000, 0
            container.mux([*stream.encode(frame), *stream.encode()])

        return write

    return add


@contextmanager
def serve(folder, tls=None):
    """An HTTP server on loopback, or with an SSL context HTTPS. Yields its address and the list of paths asked for."""
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}", asked
        server.shutdown()
