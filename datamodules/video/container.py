"""Opening a local file with FFmpeg, and naming the cause when that fails."""

import os
import struct
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import UUID

import av
from av.container import InputContainer
from av.format import Flags as FormatFlags
from av.stream import Disposition
from av.video.stream import VideoStream

from datamodules.errors import UnreadableVideo
from datamodules.files import reachable
from datamodules.video.timestamps import DEFAULT_FPS

# Only demuxers that read a single file. Playlists (hls, concat, dash, sdp) would open other files or URLs, and `tty`
# would render any text as video. Audio formats are allowed so that the error message can name them.
VIDEO_FORMATS = ",".join(
    [
        "apng,asf,avi,dv,flv,gif,gxf,ivf,live_flv,lxf,matroska,mov,mpeg,mpegts,mpjpeg,mxf,nsv,nut,ogg,rm,yuv4mpegpipe",
        "av1,avs2,avs3,cavsvideo,h261,h263,h264,hevc,m4v,mjpeg,mpegvideo,obu,vc1,vvc",  # elementary streams
        "dhav,hxvs,ifv,ingenient,iv8,luodat,lvf,mxg,nc,nuv,pva,sdr2,ty,wtv",  # cameras and recorders
        "aac,flac,mp3,wav",
    ]
)
IMAGE_FORMATS = "image2,bmp_pipe,jpeg_pipe,png_pipe,tiff_pipe,webp_pipe"
MAX_SIDE = 8192
LFS_POINTER = b"version https://git-lfs"
MP4_FRAGMENT_BOXES = (b"styp", b"moof", b"sidx")
ASF_FILE_PROPERTIES = UUID("8cabdca1-a947-11cf-8ee4-00c00c205365").bytes_le

# A source's format is known only once it is open, so each is given every format's options.
warnings.filterwarnings("ignore", category=av.UnusedOptionWarning, module=r"datamodules\.video\.(urls|container)")


def require_readable(path: Path) -> None:
    """Raise `UnreadableVideo` unless `path` is a regular file or a directory that can be read."""
    try:
        if not reachable(path).exists():
            raise UnreadableVideo(path, "no such file; check the path")
    except PermissionError:
        raise UnreadableVideo(path, "no permission to enter its directory") from None
    if not (path.is_file() or path.is_dir()):
        raise UnreadableVideo(path, "is a device or a pipe; save the video to a file first")
    if not os.access(path, os.R_OK):
        raise UnreadableVideo(path, "no permission to read it")


def read_signature(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(32)


def open_container(path: Path, formats: str = VIDEO_FORMATS) -> InputContainer:
    options = {"protocol_whitelist": "file", "format_whitelist": formats}
    if formats == IMAGE_FORMATS and "%" in str(path.absolute()):
        options["pattern_type"] = "none"
    if path.stat().st_size == 0:
        raise UnreadableVideo(path, "the file is empty; copy it again")
    try:
        return av.open(f"file:{path.absolute()}", container_options=options)
    except av.FFmpegError as error:
        signature = read_signature(path)
        if formats == VIDEO_FORMATS and signature.startswith(b"\xff\xd8") and _holds_several_jpegs(path):
            return av.open(f"file:{path.absolute()}", format="mjpeg", container_options=options)
        if signature.startswith(LFS_POINTER):
            cause = "is a Git LFS pointer, not the video; run `git lfs pull`"
        elif signature[4:8] in MP4_FRAGMENT_BOXES:
            cause = (
                "is an HLS or DASH segment, which cannot be decoded without its initialization file; "
                "join them with `ffmpeg -i PLAYLIST -c copy joined.mp4`"
            )
        elif b"ftyp" in signature:
            cause = "the MP4's index is missing or damaged, as when a recording or copy is cut off; copy it again"
        else:
            cause = "is not a video (text, a playlist, an image or a damaged header); give the video file itself"
        raise UnreadableVideo(path, cause) from error


def list_video_streams(container: InputContainer) -> list[VideoStream]:
    """Return the video streams other than cover art and thumbnails."""
    still_images = Disposition.attached_pic | Disposition.timed_thumbnails | Disposition.still_image
    return [stream for stream in container.streams.video if not stream.disposition & still_images]


def select_video_stream(path: Path, container: InputContainer) -> VideoStream:
    """Return the stream that a player would show."""
    streams = list_video_streams(container)
    if not streams:
        content = "audio only" if container.streams.audio else "no video stream"
        raise UnreadableVideo(path, f"holds {content}; give a file with video")
    best = container.streams.best("video")
    stream = next((stream for stream in streams if stream is best), streams[0])
    if stream.cctx is None:
        raise UnreadableVideo(path, "its codec is unknown to FFmpeg; export it as H.264")
    check_size(path, stream.cctx.width, stream.cctx.height)
    return stream


def demux_packets(container: InputContainer) -> Iterator[av.Packet[Any]]:
    """At the end, PyAV raises IndexError if a stream appeared after the container was opened."""
    with suppress(IndexError):
        yield from container.demux()


def check_size(path: Path, width: int, height: int) -> None:
    if max(width, height) > MAX_SIDE:
        cause = f"{width} x {height} is past the limit of {MAX_SIDE} x {MAX_SIDE}; scale it down"
        raise UnreadableVideo(path, cause)


def has_timestamps(container: InputContainer) -> bool:
    return FormatFlags.no_timestamps not in FormatFlags(container.format.flags) and container.format.name != "mpjpeg"


def get_nominal_fps(stream: VideoStream) -> float:
    """Return the frame rate that the container or, for an elementary stream, the bitstream declares."""
    assert isinstance(stream.container, InputContainer)
    rate = stream.guessed_rate if has_timestamps(stream.container) else stream.cctx.framerate
    fps = float(rate or stream.average_rate or DEFAULT_FPS)
    return fps if 0.5 <= fps <= 300 else DEFAULT_FPS  # above 300, FFmpeg has fallen back to the time base


def get_declared_duration(path: Path | None, container: InputContainer, stream: VideoStream) -> float | None:
    """Return the seconds that the header declares for the longest stream, or None if it has no reliable value."""
    if container.format.name == "avi":
        # FFmpeg shortens `duration` when the file is smaller than its header says. If it has not, the file
        # is complete, whatever its frame count claims.
        is_truncated = stream.duration is not None and stream.duration < stream.frames
        return float(stream.frames * (stream.time_base or 0)) if is_truncated else None
    if container.format.name == "asf" and path:
        return _read_asf_duration(path)
    if FormatFlags(container.format.flags) & (FormatFlags.no_timestamps | FormatFlags.ts_discont):
        return None  # only FFmpeg's estimate
    return container.duration / av.time_base if container.duration else None


def _holds_several_jpegs(path: Path) -> bool:
    """FFmpeg takes raw MJPEG for one image. A photo may be followed by a preview or two."""
    with path.open("rb") as file:
        return file.read(1 << 23).count(b"\xff\xd9\xff\xd8") >= 4


def _read_asf_duration(path: Path) -> float | None:
    """FFmpeg discards a WMV's declared duration when the file is smaller than its header says."""
    with path.open("rb") as file:
        properties = file.read(1 << 20).partition(ASF_FILE_PROPERTIES)[2][:76]
    if len(properties) < 76:
        return None
    hundred_nanoseconds, preroll_milliseconds, flags = struct.unpack("<48xQ8xQI", properties)
    return None if flags & 1 else hundred_nanoseconds / 1e7 - preroll_milliseconds / 1e3  # 1: a broadcast
