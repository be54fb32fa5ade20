"""Decoding a recording so that every packet is accounted for: it yields a frame, is skipped, or is reported."""

import heapq
import math
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import av
from av.container import InputContainer
from av.video.frame import VideoFrame

from datamodules.video.container import check_size, get_declared_duration, list_video_streams, select_video_stream
from datamodules.video.discontinuities import DiscontinuityDetector
from datamodules.video.frames import DecodedFrame
from datamodules.video.gaps import Gap, append_gap
from datamodules.video.packets import REORDER_DEPTH, PacketReader, TimedPacket
from datamodules.video.resampler import get_next_tick

# A file is truncated if it ends more than a tenth before its declared end, with that tolerance within these bounds.
MIN_SHORTFALL_SECONDS, MAX_SHORTFALL_SECONDS = 0.25, 2.0
# Decoders drop a few frames without an error in valid files, such as the leading B-frames of an open GOP.
MAX_DROPPED_SECONDS = 0.25
PREROLL_SECONDS = 1.0  # frames that follow a keyframe may still depend on frames before it
# More threads than cores keep decoding while a frame is analyzed. On small frames they cost more than they save.
THREAD_COUNT, MIN_THREADED_PIXELS = 8, 600_000


class _Slot(NamedTuple):
    """The time range of a packet that has been sent to the decoder."""

    position: int
    start: float
    end: float
    is_optional: bool


class VideoDecoder:
    """Decodes the main video stream of an open container.

    Args:
        path: The container's file, if it is local.
        fps: The frame rate of a stream without timestamps.
        threads: Decode large frames on several cores.

    Attributes:
        seconds: The end of the latest decoded frame.
    """

    def __init__(
        self, container: InputContainer, path: Path | None, fps: float | None = None, threads: bool = False
    ) -> None:
        self._container, self._path = container, path or Path()
        self._stream = select_video_stream(self._path, container)
        codec = self._stream.cctx
        if threads and codec.width * codec.height > MIN_THREADED_PIXELS:
            codec.thread_type, codec.thread_count = "AUTO", THREAD_COUNT
        self.packets = PacketReader(container, self._stream, path, fps)
        self.declared_duration = get_declared_duration(path, container, self._stream)
        self.seconds = 0.0
        self._gaps: list[Gap] = []
        self._error: str | None = None
        self._pending_slots: list[_Slot] = []
        self._has_frame = False
        self._has_failed = False  # since the latest frame
        self._pixel_aspect = float(self._stream.sample_aspect_ratio or 1)
        self._discontinuities = DiscontinuityDetector() if container.format.name == "mpegts" else None
        self.assumed_fps = self.packets.assumed_fps
        self.unread_content = _describe_unread_streams(container, self._stream.index)

    @property
    def gaps(self) -> list[Gap]:
        """The time ranges so far that are undecodable or have no packet. They are unsorted, and may overlap."""
        return self.packets.gaps + self._gaps

    @property
    def error(self) -> str | None:
        """Why the video is incomplete so far, as a clause that can follow its name."""
        return self._error or self.packets.error or self.unread_content

    def decode_frames(
        self, start: float = 0.0, sample_rate: float | None = None, time_offset: float = 0.0
    ) -> Iterator[DecodedFrame]:
        """Yield frames in presentation order.

        Args:
            start: Decoding begins at a keyframe shortly before this second.
            sample_rate: If given, non-reference frames that are on screen at no tick of this rate are not decoded.
            time_offset: Seconds added to the frames' times, which shifts the ticks too.
        """
        codec = self._stream.cctx
        is_progressive = codec.field_order <= 1
        can_skip = self.packets.has_presentation_times and is_progressive and codec.name in ("h264", "hevc")
        for timed in _skip_to_keyframe(iter(self.packets), start):
            is_optional = False
            if sample_rate and can_skip:
                first_tick = get_next_tick(timed.start + time_offset, sample_rate)
                is_optional = bool(timed.index) and first_tick == get_next_tick(timed.end + time_offset, sample_rate)
                codec.skip_frame = "NONREF" if is_optional else "DEFAULT"
            if timed.index is not None:
                heapq.heappush(self._pending_slots, _Slot(timed.index, timed.start, timed.end, is_optional))
            timed.packet.pts = timed.packet.dts = timed.index  # a frame has the pts of its own packet
            yield from self._decode_packet(timed.packet, time_offset)
        yield from self._decode_packet(None, time_offset)
        self._discard_slots(math.inf)
        self._check_truncation()

    def _decode_packet(self, packet: av.Packet[Any] | None, time_offset: float) -> Iterator[DecodedFrame]:
        is_corrupt = packet is not None and packet.is_corrupt
        if packet is not None and self._discontinuities:
            is_corrupt = self._discontinuities.detect_loss(is_corrupt, packet.is_keyframe)
        try:
            frames = self._stream.decode(packet)
        except av.FFmpegError:
            frames, is_corrupt = [], True
        if is_corrupt or any(frame.is_corrupt for frame in frames):
            self._error = self._error or f"is damaged at {self.seconds:.1f} s"
            self._has_failed = True
        for frame in frames:
            check_size(self._path, frame.width, frame.height)
            if slot := self._take_slot(frame):
                if frame.is_corrupt or is_corrupt:
                    append_gap(self._gaps, Gap("undecodable", slot.start, slot.end))
                self.seconds, self._has_failed = slot.end, False
                yield DecodedFrame(frame, slot.start + time_offset, slot.end + time_offset, self._pixel_aspect)

    def _take_slot(self, frame: VideoFrame) -> _Slot | None:
        """Without presentation timestamps, a reordered frame takes the earliest time that is still free."""
        delay = self._stream.cctx.reorder_depth
        is_exact = self.packets.has_presentation_times or not delay
        if frame.pts is not None:
            self._discard_slots(frame.pts if is_exact or frame.key_frame else frame.pts - REORDER_DEPTH)
        follows_loss = self._has_failed or (not self._has_frame and (frame.pts or 0) > 1)
        if not is_exact and follows_loss and frame.dts is not None:  # the dts is that of the packet that released it
            self._discard_slots(frame.dts - delay)
        self._has_frame = True
        if not self._pending_slots or (is_exact and frame.pts is not None and self._pending_slots[0][0] > frame.pts):
            return None
        return heapq.heappop(self._pending_slots)

    def _discard_slots(self, position: float) -> None:
        """Record that the packets before `position` in presentation order have yielded no frame."""
        slots = []
        while self._pending_slots and self._pending_slots[0].position < position:
            slots.append(heapq.heappop(self._pending_slots))
        if all(slot.is_optional for slot in slots):
            self.seconds = slots[-1].end if slots else self.seconds
            return
        start, end = slots[0].start, slots[-1].end
        if self._has_failed or sum(slot.end - slot.start for slot in slots) > MAX_DROPPED_SECONDS:
            append_gap(self._gaps, Gap("undecodable", start, end))
            if not self._error or start == 0:
                self._error = f"is damaged or has no keyframe from {start:.1f} s to {end:.1f} s"

    def _check_truncation(self) -> None:
        if not (declared := self.declared_duration):
            return
        lowest, highest = self.packets.timestamp_range
        # Formats differ on whether their duration counts from 0 or from the first timestamp.
        if declared > lowest and self._container.format.name in ("asf", "matroska,webm", "nut"):
            declared -= lowest
        end = max([self.seconds, *(gap.end for gap in self.gaps)])
        tolerance = min(max(declared / 10, MIN_SHORTFALL_SECONDS), MAX_SHORTFALL_SECONDS)
        if declared - max(highest - lowest, end) > tolerance:  # audio may outlast the video
            self._error = f"ends at {self.seconds:.1f} s of a declared {declared:.1f} s"
            append_gap(self._gaps, Gap("undecodable", end, declared))


def _skip_to_keyframe(packets: Iterator[TimedPacket], seconds: float) -> Iterator[TimedPacket]:
    """Reading past packets costs little and, unlike seeking, finds the same frame in every format."""
    group: list[TimedPacket] = []
    for timed in packets:
        if timed.start > seconds - PREROLL_SECONDS:
            return chain(group, [timed], packets)
        if timed.packet.is_keyframe:
            group = []
        group.append(timed)
    return iter(group)


def _describe_unread_streams(container: InputContainer, read_index: int) -> str | None:
    """A stream that declares a single frame is a thumbnail."""
    indices = [s.index for s in list_video_streams(container) if s.index != read_index and s.frames != 1]
    if not indices:
        return None
    return (
        f"has {len(indices) + 1} video streams, and stream {', '.join(map(str, indices))} was not read; "
        f"extract it with `ffmpeg -i FILE -map 0:{indices[0]} -c copy other.mkv`"
    )
