"""Decoding one connection to a live stream, without falling behind it."""

import threading
import time
import zlib
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer
from av.video.frame import VideoFrame

from datamodules.video.container import check_size, demux_packets, get_nominal_fps, has_timestamps, select_video_stream
from datamodules.video.frames import DecodedFrame
from datamodules.video.gaps import Gap, GapKind, append_gap
from datamodules.video.timestamps import TimestampNormalizer

MAX_LAG_SECONDS = 2.0  # for which a frame may wait to be decoded, and again to be scored
BLOCKING_READ_SECONDS = 0.005  # a read that takes this long has had to wait, so the reader is not behind
MAX_LOOKAHEAD = 9  # frames, which are buffered only at an irregular timestamp
MAX_BUFFERED_SECONDS = 15.0  # of video that a server may deliver at once
KEYFRAME_HISTORY = 256


class LiveDecoder:
    """Decodes a live connection. Times count from its first frame.

    Args:
        timeout: Seconds without a new video packet after which `TimeoutError` is raised.
        keyframe_history: Checksums of an HLS stream's keyframes, shared between its connections. A playlist that has
            stopped advancing serves its last segment to every connection, and that is not decoded again.

    Attributes:
        gaps: The time ranges so far that were undecodable, missing, or skipped to catch up.
        first_packet_time: When the first new video packet arrived, on the monotonic clock.
    """

    def __init__(
        self, container: InputContainer, timeout: float, stop: threading.Event, keyframe_history: deque[int]
    ) -> None:
        self._container, self._timeout, self._stop = container, timeout, stop
        self._stream = select_video_stream(Path(), container)
        self._keyframe_history = keyframe_history if container.format.name == "hls" else None
        self._seconds = self._clock_offset = 0.0
        self._previous_timestamp: tuple[float, float] | None = None
        self.gaps: list[Gap] = []
        self.first_packet_time: float | None = None

    def decode_frames(self) -> Iterator[DecodedFrame]:
        stream = self._stream
        normalizer = TimestampNormalizer(self._decode_packets(), get_nominal_fps(stream), max_lookahead=MAX_LOOKAHEAD)
        previous_start = 0.0
        for (frame, loss), start in normalizer:
            check_size(Path(), frame.width, frame.height)
            if loss or start - previous_start > normalizer.gap_threshold:
                append_gap(self.gaps, Gap(loss or "missing", self._seconds, start))
            previous_start, self._seconds = start, start + normalizer.interval
            if frame.is_corrupt:
                append_gap(self.gaps, Gap("undecodable", start, self._seconds))
            yield DecodedFrame(frame, start, self._seconds, float(stream.sample_aspect_ratio or 1))

    def _decode_packets(self) -> Iterator[tuple[tuple[VideoFrame, GapKind | None], float | None]]:
        """Yield each frame with why frames before it were lost, and its timestamp. Without one, its arrival time."""
        is_stamped, time_base = has_timestamps(self._container), float(self._stream.time_base or 0)
        read_time = time.monotonic()
        level_time, level_seconds = read_time, 0.0  # when a read last had to wait, on both clocks
        loss: GapKind | None = None
        is_skipping = False
        for packet in self._read_video_packets():
            now = time.monotonic()
            if now - read_time > BLOCKING_READ_SECONDS or is_skipping:
                level_time, level_seconds = now, self._seconds
            is_behind = is_stamped and (now - level_time) - (self._seconds - level_seconds) > MAX_LAG_SECONDS
            is_skipping = is_behind or (is_skipping and not packet.is_keyframe)
            frames = []
            if is_skipping:
                loss = "skipped"
            else:
                try:
                    frames = self._stream.decode(packet)
                except av.InvalidDataError:
                    loss = "undecodable"
            for frame in frames:
                timestamp = None if frame.pts is None else self._remove_clock_step(frame.pts * time_base, now)
                yield (frame, loss), timestamp if is_stamped else now
                loss = None
            read_time = time.monotonic()

    def _remove_clock_step(self, timestamp: float, now: float) -> float:
        """A timestamp that advances by far more than the time that has passed is a step of the camera's clock."""
        previous_timestamp, previous_time = self._previous_timestamp or (timestamp, now)
        self._previous_timestamp = timestamp, now
        excess = (timestamp - previous_timestamp) - (now - previous_time)
        self._clock_offset += excess if excess > MAX_BUFFERED_SECONDS else 0.0
        return timestamp - self._clock_offset

    def _read_video_packets(self) -> Iterator[av.Packet[Any]]:
        """Audio resets FFmpeg's own timeout, so this one counts video packets only."""
        deadline, is_replay = time.monotonic() + self._timeout, False
        for packet in self._poll_packets():
            if self._stop.is_set():
                return
            if packet is not None and packet.stream_index == self._stream.index and packet.size:
                if self._keyframe_history is not None and packet.is_keyframe:
                    checksum = zlib.crc32(bytes(packet), (packet.pts or 0) % 2**32)
                    is_replay = self.first_packet_time is None and checksum in self._keyframe_history
                    self._keyframe_history.extend([] if is_replay else [checksum])
                if not is_replay:
                    self.first_packet_time = self.first_packet_time or time.monotonic()
                    yield packet
                    deadline = time.monotonic() + self._timeout
            if time.monotonic() > deadline:
                raise TimeoutError

    def _poll_packets(self) -> Iterator[av.Packet[Any] | None]:
        """A capture device on macOS raises `BlockingIOError` until its next frame is ready."""
        while True:
            try:
                yield from demux_packets(self._container)
            except BlockingIOError:
                time.sleep(BLOCKING_READ_SECONDS)
                yield None
            else:
                return
