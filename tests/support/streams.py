"""Cameras and receivers on loopback."""

import http.server
import json
import threading
import time
from contextlib import contextmanager, suppress
from fractions import Fraction
from itertools import count

import av
import numpy as np

from tests.helpers import YARD


def draw_scene(second, fights=()):
    """A yard that a gray pedestrian keeps crossing, in which a white square shows during each of `fights`."""
    image = YARD // 2
    left = round(20 * second) % 140
    image[70:95, left : left + 12] = 170
    if any(start <= second < end for start, end in fights):
        image[20:60, 100:140] = 255
    return image


def send_video(target, container_format, fights, running, pauses=(), video_end=None, rate=10, options=None):
    """Send `scene` in real time. From the second `video_end` only audio is sent."""
    with av.open(target, "w", container_format, container_options=options or {"flush_packets": "1"}) as container:
        video = container.add_stream("libx264", rate, {"tune": "zerolatency", "preset": "ultrafast", "g": "5"})
        video.cctx.width, video.cctx.height = 160, 120
        audio = container.add_stream("aac", 8000, layout="mono") if video_end else None
        began = time.monotonic()
        for number in count():
            if not running():
                return
            second = number / rate
            began += sum(length for at, length in pauses if at == second)
            time.sleep(max(0, began + second - time.monotonic()))
            if not video_end or second < video_end:
                frame = av.VideoFrame.from_ndarray(draw_scene(second, fights), "rgb24")
                frame.pts, frame.time_base = number, Fraction(1, rate)
                container.mux(video.encode(frame))
            if audio:
                sound = av.AudioFrame.from_ndarray(np.zeros((1, 8000 // rate), np.float32), "fltp", "mono")
                sound.sample_rate, sound.pts = 8000, number * 8000 // rate
                container.mux(audio.encode(sound))


@contextmanager
def serve_handlers(get=None, post=None):
    """Yields its address. The handlers are given the request, and a function that says whether to go on."""
    closing = threading.Event()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            with suppress(OSError, av.FFmpegError):
                get(self, lambda: not closing.is_set())

        def do_POST(self):
            with suppress(OSError):
                self.send_response(post(json.loads(self.rfile.read(int(self.headers["Content-Length"]))), closing))
                self.end_headers()

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{running.server_port}"
        finally:
            closing.set()
            running.shutdown()


def serve_camera(fights=(), **options):
    def get(request, running):
        request.send_response(200)
        request.end_headers()
        muxing = {"flush_packets": "1", "max_interleave_delta": "1", "max_delay": "0"}
        send_video(request.wfile, "mpegts", fights, running, options=muxing, **options)

    return serve_handlers(get)


@contextmanager
def publish_rtsp(address, fights=()):
    done = threading.Event()
    options = {"options": {"rtsp_transport": "tcp"}}
    thread = threading.Thread(
        target=send_video, args=(address, "rtsp", fights, lambda: not done.is_set()), kwargs=options
    )
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
