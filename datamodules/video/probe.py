"""What can be learned of a recording without decoding all of it."""

import re
import zlib
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import chain, islice
from pathlib import Path

import av

from datamodules.errors import UnreadableVideo
from datamodules.video.container import demux_packets, open_container, require_readable, select_video_stream
from datamodules.video.discovery import list_image_series
from datamodules.video.recording_time import parse_metadata_time, parse_path_time
from datamodules.video.timestamps import DEFAULT_FPS

FINGERPRINT_PACKETS, FINGERPRINT_IMAGES = 64, 4
ENCODER_BANNER = re.compile(rb"x264 - core|x265 \(build|XviD\d|DivX\d")

FileStamp = tuple[int, int]  # the size in bytes, and the modification time in nanoseconds


@dataclass(frozen=True)
class RecordingInfo:
    """A recording's properties. Those that cannot be determined keep their defaults.

    Attributes:
        duration: In seconds, as declared or as estimated by FFmpeg.
        first_timestamp: In seconds. A recorder may continue it from one segment to the next.
        stream_format: The codec, the width and the height.
        fingerprint: Checksums of its first packets, which stay the same while the file grows.
        is_encoder_start: Its first packet has the banner that a software encoder writes once, so it was encoded on
            its own and not cut from a longer stream.
    """

    path: Path
    duration: float | None = None
    first_timestamp: float | None = None
    stream_format: tuple[str, int, int] | None = None
    path_time: datetime | None = None
    metadata_time: datetime | None = None
    fingerprint: tuple[int, ...] = ()
    is_encoder_start: bool = False


def probe_recording(path: Path, fps: float | None = None) -> RecordingInfo:
    """Read a recording's header and first packets. An unreadable one has a `duration` of 0."""
    info = RecordingInfo(path, duration=0.0, path_time=parse_path_time(path))
    with suppress(UnreadableVideo, OSError, av.FFmpegError):
        require_readable(path)
        if path.is_dir():
            images = next(iter(list_image_series(path)), [])
            checksums = tuple(zlib.crc32(image.read_bytes()) for image in images[:FINGERPRINT_IMAGES])
            return replace(info, duration=len(images) / (fps or DEFAULT_FPS), fingerprint=checksums)
        with open_container(path) as container:
            stream = select_video_stream(path, container)
            packets = (p for p in demux_packets(container) if p.stream_index == stream.index and p.size)
            time_base = stream.time_base or 0
            info = replace(
                info,
                duration=container.duration / av.time_base if container.duration else None,
                first_timestamp=None if stream.start_time is None else float(stream.start_time * time_base),
                stream_format=(stream.cctx.name, stream.cctx.width, stream.cctx.height),
                metadata_time=parse_metadata_time(container.metadata),
            )
            if container.format.name == "matroska,webm" and (info.duration or 0) > (info.first_timestamp or 0):
                info = replace(info, duration=(info.duration or 0) - (info.first_timestamp or 0))  # it declares its end
            contents = [bytes(packet) for packet in islice(packets, 1)]
            is_encoder_start = any(ENCODER_BANNER.search(content[:1024]) for content in contents)
            checksums = tuple(map(zlib.crc32, chain(contents, map(bytes, islice(packets, FINGERPRINT_PACKETS - 1)))))
            info = replace(info, fingerprint=checksums, is_encoder_start=is_encoder_start)
    return info


def get_file_stamp(path: Path) -> FileStamp | None:
    """Return what changes when a file does, or None if it cannot be accessed."""
    try:
        status = path.stat()
    except OSError, ValueError:
        return None
    return status.st_size, status.st_mtime_ns


def is_same_recording(earlier: tuple[int, ...], current: tuple[int, ...]) -> bool:
    """Compare two fingerprints. The last packet of the `earlier` one may have been incomplete."""
    count = max(1, len(earlier) - 1)
    return bool(earlier) and earlier[:count] == current[:count]
