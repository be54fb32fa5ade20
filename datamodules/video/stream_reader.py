"""Reading a stream or a webcam on a thread of its own, reconnecting until it is stopped."""

import logging
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import chain, takewhile
from pathlib import Path

import av
from av.container import InputContainer

from datamodules.errors import UnreadableVideo
from datamodules.video.container import select_video_stream
from datamodules.video.decoder import VideoDecoder
from datamodules.video.frame_queue import FrameQueue
from datamodules.video.frames import DecodedFrame
from datamodules.video.gaps import Gap, append_gap
from datamodules.video.resampler import FrameFormat, get_next_tick, resample_frames
from datamodules.video.stream_decoder import KEYFRAME_HISTORY, MAX_LAG_SECONDS, LiveDecoder
from datamodules.video.time_range import TimeRange
from datamodules.video.urls import expand_variables, open_stream

TIMEOUT_SECONDS = 5.0  # without a video packet, after which a camera is down
MIN_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS = 0.5, 15.0
HLS_SEGMENT_SECONDS = 12.0  # delivered at once, so it is added to the lag, and twice to the timeout
MAX_STARTUP_SECONDS = 1.0  # from the first packet to the first frame; longer is a wait for a keyframe
RECORDING_URL = re.compile(r"http[^?]*\.(avi|mkv|mov|mp4|webm)", re.IGNORECASE)

log = logging.getLogger(__name__)


class StreamReader:
    """Fills a `FrameQueue`. Seconds count from the first frame: by the stream's clock, and by ours while it is down.

    Args:
        name: Used in messages instead of `url`.
        on_decoded: Called on the reading thread with every decoded frame.
        resume: The date and time of second 0, and the last second, of an earlier scan's timeline to continue.

    Attributes:
        error: Why it is down or, for a recording, incomplete.
        is_recording: It has turned out to be a file on a server, which is read once and never skipped.
        start_time: The date and time of second 0, once there has been a frame.
        seconds: The end of the latest frame.
    """

    def __init__(
        self,
        url: str,
        name: str,
        frame_format: FrameFormat,
        stop: threading.Event,
        on_decoded: Callable[[DecodedFrame], None] | None = None,
        resume: tuple[datetime, float] | None = None,
    ) -> None:
        assert frame_format.rate
        self._url, self._name, self._frame_format, self._rate = url, name, frame_format, frame_format.rate
        self._stop, self._on_decoded = stop, on_decoded
        segment_seconds = HLS_SEGMENT_SECONDS if ".m3u8" in expand_variables(url).lower() else 0.0
        self._timeout = TIMEOUT_SECONDS + 2 * segment_seconds
        self.queue = FrameQueue(self._rate, MAX_LAG_SECONDS + segment_seconds, stop)
        self.thread = threading.Thread(target=self._read_until_stopped, daemon=True)
        self.error: str | None = None
        self.is_recording = False
        self.start_time = resume[0] if resume else None
        self.seconds = resume[1] if resume else 0.0
        self._last_frame_time = time.monotonic()
        if self.start_time:
            self._last_frame_time -= max(0.0, (datetime.now(UTC) - self.start_time).total_seconds() - self.seconds)
        self._lock = threading.Lock()
        self._gaps: list[Gap] = []
        self._decoder: LiveDecoder | VideoDecoder | None = None
        self._offset: float | None = None  # of the current connection's first frame, once it has one
        self._keyframe_history: deque[int] = deque(maxlen=KEYFRAME_HISTORY)

    @property
    def is_receiving(self) -> bool:
        """Whether video packets are arriving, even if no keyframe has come yet."""
        return isinstance(self._decoder, LiveDecoder) and self._decoder.first_packet_time is not None

    def get_gaps(self) -> list[Gap]:
        """Return the gaps up to now. They may overlap, and those before the first frame have negative times."""
        with self._lock:
            gaps = self._gaps + self._get_connection_gaps()
            if self._offset is None and not self.is_recording:
                gaps += self._get_waiting_gaps(self.seconds + time.monotonic() - self._last_frame_time)
            return gaps

    def get_wall_time(self, seconds: float) -> datetime:
        """Count back from the latest frame, so that the drift of the camera's clock does not accumulate."""
        with self._lock:
            age = time.monotonic() - self._last_frame_time + self.seconds - seconds
        return datetime.now(UTC) - timedelta(seconds=age)

    def _read_until_stopped(self) -> None:
        backoff = MIN_BACKOFF_SECONDS
        try:
            while not self._stop.is_set():
                error = self._read_connection()
                if self.is_recording:
                    self.error = error
                if self.is_recording or self._stop.is_set():
                    return
                if self._offset is not None and self.seconds - self._offset > TIMEOUT_SECONDS:
                    backoff = MIN_BACKOFF_SECONDS
                if not self.error:
                    log.warning("%s is down: %s. Trying again.", self._name, error or "it ended")
                with self._lock:
                    for gap in self._get_connection_gaps():
                        append_gap(self._gaps, gap)
                    self.error, self._decoder, self._offset = error or "it ended", None, None
                self.queue.is_interrupted = True
                self._stop.wait(backoff)
                backoff = min(2 * backoff, MAX_BACKOFF_SECONDS)
        finally:
            self.queue.is_closed = True

    def _read_connection(self) -> str | None:
        """Read one connection to its end, and return what went wrong."""
        try:
            with open_stream(self._url, self._timeout) as container:
                self.is_recording = self.queue.is_lossless = _is_recording(container)
                decoder = self._decoder = (
                    VideoDecoder(container, None)
                    if self.is_recording
                    else LiveDecoder(container, self._timeout, self._stop, self._keyframe_history)
                )
                self._queue_frames(takewhile(lambda _: not self._stop.is_set(), decoder.decode_frames()))
                if isinstance(decoder, VideoDecoder):
                    return decoder.error or (None if decoder.seconds else "no frame of it can be decoded")
                return None
        except UnreadableVideo as error:
            return error.cause
        except av.ExitError, TimeoutError:
            return f"no new video came for {self._timeout:g} s"
        except Exception as error:  # whatever it is, the camera is not being analyzed
            is_absent = isinstance(error, av.HTTPNotFoundError) and not self.start_time
            self.is_recording |= is_absent and bool(RECORDING_URL.fullmatch(self._url))
            return getattr(error, "strerror", None) or type(error).__name__

    def _queue_frames(self, frames: Iterator[DecodedFrame]) -> None:
        if (first := next(frames, None)) is None:
            return
        offset = self._start_connection()

        def shift_frames() -> Iterator[DecodedFrame]:
            for frame in chain([first], frames):
                shifted = replace(frame, start=frame.start + offset, end=frame.end + offset)
                with self._lock:
                    self.seconds, self._last_frame_time = shifted.end, time.monotonic()
                if self._on_decoded:
                    self._on_decoded(shifted)
                yield shifted

        for frame in resample_frames(shift_frames(), self._frame_format, TimeRange(offset)):
            self.queue.put_frame(frame)

    def _start_connection(self) -> float:
        """Return the second of a connection's first frame, which is on a tick."""
        with self._lock:
            waited = time.monotonic() - self._last_frame_time
            if self.is_recording:
                offset = 0.0
            elif self.start_time:
                offset = (get_next_tick(self.seconds + waited, self._rate) + 1) / self._rate
                self._gaps += self._get_waiting_gaps(offset)
            else:
                offset = 0.0
                self._gaps += [
                    Gap(kind, start - waited, end - waited) for kind, start, end in self._get_waiting_gaps(waited)
                ]
                self.start_time = datetime.now(UTC)
            if self.error:
                log.warning("%s is up again.", self._name)
            self.error, self._offset, self.queue.is_interrupted = None, offset, False
            return offset

    def _get_waiting_gaps(self, end: float) -> list[Gap]:
        """Explain the time from the latest frame to `end`. A first connection's normal start-up is not a gap."""
        packet_time = self._decoder.first_packet_time if isinstance(self._decoder, LiveDecoder) else None
        decoding_seconds = time.monotonic() - packet_time if packet_time else 0.0
        split = max(self.seconds, end - decoding_seconds) if decoding_seconds > MAX_STARTUP_SECONDS else end
        down = [Gap("down", self.seconds, split)] if self.error or self.start_time else []
        return [gap for gap in [*down, Gap("undecodable", split, end)] if gap.end > gap.start]

    def _get_connection_gaps(self) -> list[Gap]:
        offset = self._offset or 0.0
        gaps = self._decoder.gaps if self._decoder else []
        return [Gap(kind, start + offset, end + offset) for kind, start, end in list(gaps)]


def _is_recording(container: InputContainer) -> bool:
    """A fragmented MP4 declares the duration of its first fragments, so a duration alone does not make a recording."""
    name = container.format.name
    if name in ("hls", "rtsp"):
        return bool(container.duration)
    if name == "mpjpeg":
        return False
    if (container.size or 0) > 0:
        return True
    return bool(container.duration) and ("mp4" not in name or select_video_stream(Path(), container).frames > 0)
