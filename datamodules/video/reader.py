"""Reading a video file or a directory of numbered images."""

import math
from collections.abc import Iterator
from pathlib import Path

from datamodules.cache import digest
from datamodules.errors import UnreadableVideo
from datamodules.files import sha256
from datamodules.video.container import MAX_SIDE, open_container, require_readable
from datamodules.video.decoder import VideoDecoder
from datamodules.video.discovery import list_image_series
from datamodules.video.frames import DecodedFrame, Frame
from datamodules.video.gaps import Gap, crop_gaps
from datamodules.video.images import ImageSequenceDecoder
from datamodules.video.resampler import FrameFormat, resample_frames
from datamodules.video.time_range import FULL_RANGE, TimeRange
from datamodules.video.timestamps import ROUNDING_SECONDS

MAX_CLIP_SECONDS = 600.0
LARGE_FILE_BYTES = 100_000_000
MAX_OVERRUN_SECONDS = 1.0  # by which a time range may outlast its video, since people round up
MIN_REPORTED_REPAIRS = 10  # frames


class VideoReader:
    """One video on disk, or a time range of it. Reading raises `UnreadableVideo` if no frame can be decoded.

    Args:
        max_seconds: The limit on its duration, not counting gaps.
        threads: Decode large frames on several cores, for when it may be the only video being read.
        skip_nonreference_frames: Do not decode frames that are neither sampled nor referenced. `Frame.index` then
            does not count them.
        fps: The frame rate of images or an elementary stream. A video with timestamps ignores it.
        aspect: The true width / height of the displayed frame, if the video declares a wrong one.
    """

    def __init__(
        self,
        path: Path,
        max_seconds: float = MAX_CLIP_SECONDS,
        time_range: TimeRange = FULL_RANGE,
        threads: bool = False,
        skip_nonreference_frames: bool = False,
        fps: float | None = None,
        aspect: float | None = None,
    ) -> None:
        self.path, self.time_range, self.max_seconds = path, time_range, max_seconds
        self._threads, self._skip_nonreference_frames = threads, skip_nonreference_frames
        self._fps, self._aspect = fps, aspect
        self._decoder: VideoDecoder | ImageSequenceDecoder | None = None

    @property
    def seconds(self) -> float:
        """How far into the file it has been decoded."""
        return self._decoder.seconds if self._decoder else 0.0

    @property
    def gaps(self) -> list[Gap]:
        """The undecodable and missing time ranges found so far, in seconds from the start of the file."""
        return self._decoder.gaps if self._decoder else []

    @property
    def decode_error(self) -> str | None:
        """Once it has been read, why it is incomplete. Damage outside its time range does not count."""
        if self._decoder is None:
            return None
        if self.time_range == FULL_RANGE:
            return self._decoder.error
        damaged = [gap for gap in crop_gaps(self.gaps, *self.time_range) if gap.kind == "undecodable"]
        if damaged:
            return f"is damaged from {damaged[0].start:.1f} s to {damaged[0].end:.1f} s"
        return self._decoder.unread_content

    @property
    def timing_notice(self) -> str | None:
        """Once it has been read, a clause about any times that did not come from the file or from `fps`."""
        decoder = self._decoder
        if decoder and decoder.assumed_fps and not self._fps:
            return f"has no timestamps, so it was read at {decoder.assumed_fps:g} fps; --fps sets the rate"
        if isinstance(decoder, VideoDecoder) and (count := decoder.packets.repaired_count) >= MIN_REPORTED_REPAIRS:
            return f"has invalid timestamps, so {count} frames were timed by their order"
        return None

    def frames(self, rate: float | None = None, max_side: int = MAX_SIDE, gray: bool = False) -> Iterator[Frame]:
        """Yield every frame or, given a `rate`, the one on screen at 0, 1 / rate, 2 / rate ... seconds.

        Times count from the start of the time range. The ticks within a long gap are omitted.
        """
        start, end = self.time_range
        decoded = self.decode_frames(rate, time_offset=-start)
        frame = None
        try:
            for frame in resample_frames(
                decoded, FrameFormat(rate, max_side, gray, self._aspect), TimeRange(0, end - start)
            ):
                yield frame
        except UnreadableVideo as error:
            raise UnreadableVideo(self.path, error.cause) from error
        if 0 < start >= self.seconds - ROUNDING_SECONDS or self.seconds + MAX_OVERRUN_SECONDS < end < math.inf:
            cause = f"ends at {self.seconds:.1f} s, too soon for the clip {self.time_range}; give its times in seconds"
            raise UnreadableVideo(self.path, cause)
        if frame is None:
            raise UnreadableVideo(self.path, f"has no frame {self.time_range}")

    def decode_frames(self, sample_rate: float | None = None, time_offset: float = 0.0) -> Iterator[DecodedFrame]:
        """Yield unconverted frames, from shortly before the time range, with `time_offset` added to their times."""
        require_readable(self.path)
        start, end = self.time_range
        if math.isfinite(end) and not self.path.is_dir():
            self._check_duration(end - start)
        duration, frame = 0.0, None
        for frame in self._open_decoder(sample_rate if self._skip_nonreference_frames else None, time_offset):
            duration += (frame.end - frame.start) * (frame.start - time_offset >= start)
            self._check_duration(min(duration, end - start))
            yield frame
        if frame is None:
            raise UnreadableVideo(self.path, self._describe_missing_frames())

    def require_complete(self) -> None:
        """Once it has been read, raise `UnreadableVideo` if a part is lost, which a label may refer to."""
        if self.decode_error:
            raise UnreadableVideo(self.path, f"{self.decode_error}; copy it again")

    def compute_content_hash(self) -> str:
        """Hash the whole file. A large one's first frame is decoded first, to refuse one past the limits quickly."""
        require_readable(self.path)
        if self.path.is_dir():
            return digest(*(sha256(path) for paths in list_image_series(self.path) for path in paths))
        if self.path.stat().st_size > LARGE_FILE_BYTES:
            next(self.decode_frames())
        return sha256(self.path)

    def _open_decoder(self, sample_rate: float | None, time_offset: float) -> Iterator[DecodedFrame]:
        start, end = self.time_range
        if self.path.is_dir():
            self._decoder = images = ImageSequenceDecoder(self.path, list_image_series(self.path), self._fps)
            self._check_duration(min(images.declared_duration, end) - start)
            yield from images.decode_frames(start, time_offset)
            return
        with open_container(self.path) as container:
            self._decoder = decoder = VideoDecoder(container, self.path, self._fps, self._threads)
            if math.isinf(end) and (decoder.declared_duration or math.inf) > start + self.max_seconds:
                self._check_packet_duration()
            yield from decoder.decode_frames(start, sample_rate, time_offset)

    def _describe_missing_frames(self) -> str:
        if not self.gaps and self.path.name.lower().startswith("init"):
            return "is the initialization file of HLS or DASH segments, and holds no frame"
        return "no frame of it can be decoded; copy or export it again"

    def _check_packet_duration(self) -> None:
        """The header may be wrong about the duration, and demuxing is far quicker than decoding."""
        with open_container(self.path) as container:
            duration = 0.0
            for packet in VideoDecoder(container, self.path, self._fps).packets:
                duration += (packet.end - packet.start) * (packet.start >= self.time_range.start)
                self._check_duration(duration)

    def _check_duration(self, seconds: float) -> None:
        if seconds > self.max_seconds + 1:
            cause = (
                f"is longer than the limit of {self.max_seconds / 60:g} minutes for a clip; use `scan` for long "
                "recordings, cut it into clips, or give `start` and `end` in a manifest"
            )
            raise UnreadableVideo(self.path, cause)
