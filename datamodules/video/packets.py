"""A video stream's packets, each with the time range in which its frame is shown.

Times are assigned before decoding, so that a packet that yields no frame still has a position on the timeline.
"""

import heapq
import math
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer
from av.video.stream import VideoStream

from datamodules.video.container import get_nominal_fps, has_timestamps
from datamodules.video.gaps import Gap
from datamodules.video.timestamps import TimestampNormalizer

REORDER_DEPTH = 16  # the maximum distance between decoding order and presentation order in H.264 and H.265
# These formats store no reliable presentation timestamps, so a packet's time is that of its position in decoding order.
DECODING_ORDER_FORMATS = ("avi", "asf", "mpeg")
# These start near timestamp 0, and their demuxers skip damaged bytes without an error.
RESYNCHRONIZING_FORMATS = ("asf", "flv", "matroska,webm")
MAX_HEADER_BYTES = 16_384
MAX_OVERHEAD_BYTES = 4096  # between two packets
RESYNC_BYTES = 32_768
MAX_STREAM_DELAY = 600.0  # seconds by which video may start after audio; more indicates unrelated clocks
FILE_SIGNATURES = re.compile(rb"\0\0\0.ftyp[\w ]{4}|RIFF.{4}AVI LIST|FLV\x01.\0\0\0\t|0&\xb2u\x8ef\xcf\x11", re.DOTALL)
MAX_TAIL_BYTES = 1 << 26  # searched for a signature; an index may precede it


@dataclass(slots=True)
class TimedPacket:
    """A packet of the video stream.

    Attributes:
        skipped_bytes: Bytes before it that belong to no packet of any stream.
        index: Its position in presentation order. None if it is decoded but not shown, as before an edit list's start.
        end: When its frame stops being shown. NaN until its times have been assigned.
    """

    packet: av.Packet[Any]
    skipped_bytes: int
    index: int | None = None
    start: float = math.nan
    end: float = math.nan


class PacketReader:
    """Iterates over a stream's packets in decoding order.

    Args:
        path: The container's file, if it is local.
        fps: The frame rate of a stream without timestamps. By default, the one that it declares.

    Attributes:
        gaps: The time ranges so far that have no packet.
        error: The first problem so far with the container, as a clause that can follow the file's name.
        assumed_fps: The frame rate in use, if the stream has no timestamps.
        timestamp_range: The lowest and highest timestamps so far, over all streams, in seconds.
    """

    def __init__(self, container: InputContainer, stream: VideoStream, path: Path | None, fps: float | None) -> None:
        self._container, self._stream, self._path = container, stream, path
        self.assumed_fps = None if has_timestamps(container) else fps or get_nominal_fps(stream)
        self.has_presentation_times = not self.assumed_fps and container.format.name not in DECODING_ORDER_FORMATS
        self.gaps: list[Gap] = []
        self.error: str | None = None
        self.repaired_count = 0
        self.timestamp_range = math.inf, 0.0
        self._time_base = float(stream.time_base or 0)
        self._queue: deque[TimedPacket] = deque()
        self._end_time = 0.0
        self._avi_dts_offset = 0

    def __iter__(self) -> Iterator[TimedPacket]:
        stamped = self._sort_by_timestamp(self._demux_video())
        if (first := next(stamped, None)) is None:
            return
        origin, is_damaged = self._find_origin(*first)
        nominal_fps = self.assumed_fps or get_nominal_fps(self._stream)
        normalizer = TimestampNormalizer(chain([first], stamped), nominal_fps, origin)
        normalizer.estimate_interval()
        previous, interval, gap_threshold = None, 0.0, 0.0
        for index, (current, time) in enumerate(normalizer):
            current.index, current.start = index, time
            if previous is None:
                self._add_gap(0.0, time, is_damaged)
            elif time - previous.start > gap_threshold:
                previous.end = previous.start + interval
                overhead = MAX_OVERHEAD_BYTES + previous.packet.size // 10
                self._add_gap(previous.end, time, current.skipped_bytes > overhead)
            else:
                previous.end = time
            previous, interval, gap_threshold = current, normalizer.interval, normalizer.gap_threshold
            self._end_time, self.repaired_count = time, normalizer.repaired_count
            while not math.isnan(self._queue[0].end):
                yield self._queue.popleft()
        assert previous
        duration = (previous.packet.duration or 0) * self._time_base * self.has_presentation_times
        previous.end = previous.start + (duration if interval / 2 <= duration <= gap_threshold else interval)
        yield from self._queue

    def _add_gap(self, start: float, end: float, is_damaged: bool) -> None:
        if end > start:
            self.gaps.append(Gap("undecodable" if is_damaged else "missing", start, end))
            if is_damaged:
                self.error = self.error or f"is damaged from {start:.1f} s to {end:.1f} s"

    def _find_origin(self, first: TimedPacket, timestamp: float | None) -> tuple[float | None, bool]:
        """Return the timestamp at which the video starts, and whether its first packets were lost to damage."""
        name, position = self._container.format.name, first.packet.pos or 0
        if name in ("mpeg", "mpegts") and first.skipped_bytes > 4 * MAX_HEADER_BYTES:
            self.error = f"its first {first.skipped_bytes:,} bytes are damaged, so its times start after them"
        if timestamp is None:
            return None, False
        if timestamp > 0.25 and name in RESYNCHRONIZING_FORMATS and self._path:
            with self._path.open("rb") as file:
                header = file.read(min(position, MAX_HEADER_BYTES))
            # An ASF header states its size, and the data object's own header takes 50 bytes.
            header_size = int.from_bytes(header[16:24], "little") + 50 if name == "asf" else MAX_HEADER_BYTES
            if first.skipped_bytes > header_size or (first.skipped_bytes and bytes(512) in header):
                return 0.0, True
        audio_starts = [
            float(stream.start_time * stream.time_base)
            for stream in self._container.streams.audio
            if stream.start_time is not None and stream.time_base
        ]
        start = 0.0 if name == "avi" else min(audio_starts, default=timestamp)
        return (start if 1 < timestamp - start < MAX_STREAM_DELAY else timestamp), False

    def _demux_video(self) -> Iterator[TimedPacket]:
        end_position, skipped_bytes, max_skipped_bytes = 0, 0, 0
        try:
            for packet in self._demux_all():
                if packet.pos is not None and packet.pos >= 0:
                    skipped_bytes += max(0, packet.pos - end_position)
                    end_position = max(end_position, packet.pos + packet.size)
                if packet.pts is not None:
                    time_base, (lowest, highest) = float(packet.time_base), self.timestamp_range
                    start = (packet.pts if packet.dts is None else packet.dts) * time_base
                    end = (packet.pts + (packet.duration or 0)) * time_base
                    self.timestamp_range = max(0, min(lowest, start)), max(highest, end)
                if packet.stream_index == self._stream.index and packet.size:
                    self._realign_avi_packet(packet, skipped_bytes)
                    self._queue.append(timed := TimedPacket(packet, skipped_bytes))
                    max_skipped_bytes, skipped_bytes = max(max_skipped_bytes, skipped_bytes - packet.size), 0
                    if packet.is_discard:
                        timed.start = timed.end = self._end_time
                    else:
                        yield timed
        except av.FFmpegError as error:
            self.error = f"reading stopped at {self._end_time:.1f} s ({error.strerror})"
        except IndexError:  # from PyAV at the end, if a stream appeared after the container was opened
            unread_bytes = max(max_skipped_bytes, skipped_bytes + (self._container.size or 0) - end_position)
            if unread_bytes > MAX_HEADER_BYTES:
                self.error = f"{unread_bytes:,} bytes belong to a stream that starts part-way, which was not read"
        if self._path and (offset := _find_appended_file(self._path, end_position)):
            self.error = (
                f"holds a second video file from byte {offset:,}, which was not read; "
                f"extract it with `tail -c +{offset + 1}`"
            )

    def _demux_all(self) -> Iterator[av.Packet[Any]]:
        """The MPEG-TS demuxer raises `BlockingIOError` after each 64 kB in which it finds no packet."""
        for _ in range((self._container.size or 0) // RESYNC_BYTES + 1):
            with suppress(BlockingIOError):
                yield from self._container.demux()
                return
        yield from self._container.demux()

    def _realign_avi_packet(self, packet: av.Packet[Any], skipped_bytes: int) -> None:
        """An AVI's timestamps count the packets that were read, so after lost ones they are taken from its index."""
        if self._container.format.name != "avi" or packet.dts is None or packet.pos is None:
            return
        if skipped_bytes > MAX_OVERHEAD_BYTES:
            entry = next((entry for entry in self._stream.index_entries if entry.pos >= packet.pos - 8), None)
            if entry is not None and entry.pos <= packet.pos:
                self._avi_dts_offset = max(0, entry.timestamp - packet.dts)
        packet.dts += self._avi_dts_offset

    def _sort_by_timestamp(self, packets: Iterator[TimedPacket]) -> Iterator[tuple[TimedPacket, float | None]]:
        """Yield packets in presentation order, with their timestamps. Nothing is reordered across a clock reset."""
        heap: list[tuple[float, int, TimedPacket, float | None]] = []
        key = highest_key = last_yielded_key = -math.inf
        for position, timed in zip(count(), packets, strict=False):
            timestamp = self._get_timestamp(timed.packet)
            key = key if timestamp is None else timestamp
            is_reset = key < last_yielded_key or (timed.packet.is_keyframe and key < highest_key)
            if is_reset or (
                position % REORDER_DEPTH == 0 and any(position - entry[1] > 4 * REORDER_DEPTH for entry in heap)
            ):
                yield from _drain_heap(heap, position)
                highest_key = last_yielded_key = -math.inf
            highest_key = max(highest_key, key)
            heapq.heappush(heap, (key, position, timed, timestamp))
            if len(heap) > REORDER_DEPTH:
                last_yielded_key, _, timed, timestamp = heapq.heappop(heap)
                yield timed, timestamp
        yield from _drain_heap(heap, position + 1 if heap else 0)

    def _get_timestamp(self, packet: av.Packet[Any]) -> float | None:
        ticks = packet.pts if self.has_presentation_times or packet.dts is None else packet.dts
        return None if ticks is None or self.assumed_fps else ticks * self._time_base


def _drain_heap(
    heap: list[tuple[float, int, TimedPacket, float | None]], position: int
) -> Iterator[tuple[TimedPacket, float | None]]:
    """A packet that has waited for far longer than reordering explains has a corrupt timestamp."""
    while heap:
        _, packet_position, timed, timestamp = heapq.heappop(heap)
        yield timed, None if position - packet_position > 2 * REORDER_DEPTH + 1 else timestamp


def _find_appended_file(path: Path, end_position: int) -> int | None:
    """Return the offset of a container's signature after the last packet. Demuxers stop silently before one."""
    if not end_position:
        return None
    with path.open("rb") as file:
        file.seek(end_position)
        signature = FILE_SIGNATURES.search(file.read(min(max(0, path.stat().st_size - end_position), MAX_TAIL_BYTES)))
    return end_position + signature.start() if signature else None
