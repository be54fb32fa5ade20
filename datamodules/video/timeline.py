"""Reading consecutive segment files as one video."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from datamodules.errors import UnreadableVideo
from datamodules.video.frames import DecodedFrame, Frame
from datamodules.video.gaps import Gap
from datamodules.video.reader import VideoReader
from datamodules.video.resampler import MAX_HOLD_SECONDS, FrameFormat, resample_frames
from datamodules.video.time_range import TimeRange


class Segment:
    """One file of a timeline. Once it is finished, it keeps the reader's results and not its decoder.

    Attributes:
        offset: The timeline's second at which it starts.
        duration: In seconds, including gaps. None until it has been read to its end.
        read_error: Why it is unreadable, or why reading stopped.
        error: That, or why it is incomplete.
        timing_notice: As for `VideoReader`.
    """

    def __init__(self, reader: VideoReader, offset: float) -> None:
        self._reader: VideoReader | None = reader
        self._seconds, self._gaps = 0.0, list[Gap]()
        self.offset = offset
        self.duration: float | None = None
        self.read_error: str | None = None
        self.error: str | None = None
        self.timing_notice: str | None = None

    @property
    def seconds(self) -> float:
        """How far into the file it has been decoded."""
        return reader.seconds if (reader := self._reader) else self._seconds

    @property
    def gaps(self) -> list[Gap]:
        """In seconds from the start of the file."""
        return reader.gaps if (reader := self._reader) else self._gaps

    def finish(self, read_error: str | None = None) -> None:
        self.read_error = read_error or self.read_error
        if reader := self._reader:
            self._seconds, self._gaps, self.timing_notice = reader.seconds, reader.gaps, reader.timing_notice
            self.error, self._reader = reader.decode_error, None
        self.error = self.read_error or self.error
        self.duration = max([self._seconds, *(gap.end for gap in self._gaps)])


class TimelineReader:
    """Reads files in sequence, so that sampling, and anything computed across frames, ignores their boundaries.

    An unreadable file does not raise an error: its segment records the cause, and the next file is read.

    Args:
        offset: The timeline's second at which the first file starts.
        start: The timeline's second from which frames are yielded.
        skip_nonreference_frames: As for `VideoReader`, as are `fps` and `aspect`.

    Attributes:
        segments: The files that have been opened so far. Another thread may read it.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        offset: float = 0.0,
        start: float = 0.0,
        skip_nonreference_frames: bool = True,
        fps: float | None = None,
        aspect: float | None = None,
    ) -> None:
        self._paths, self._offset, self._start = paths, offset, max(offset, start)
        self._skip_nonreference_frames, self._fps, self._aspect = skip_nonreference_frames, fps, aspect
        self.segments: list[Segment] = []

    def frames(self, rate: float, max_side: int, gray: bool = False) -> Iterator[Frame]:
        """Yield the frame on screen at each tick. Ticks and times count from the timeline's second 0."""
        frame_format = FrameFormat(rate, max_side, gray, self._aspect)
        while len(self.segments) < len(self._paths):
            start = max(self._start, self._get_next_offset())
            try:
                yield from resample_frames(self._decode_frames(rate), frame_format, TimeRange(start))
            except UnreadableVideo as error:  # from the conversion
                self.segments[-1].finish(error.cause)

    def _decode_frames(self, rate: float) -> Iterator[DecodedFrame]:
        for path in self._paths[len(self.segments) :]:
            offset = self._get_next_offset()
            time_range = TimeRange(max(0.0, self._start - offset))
            reader = VideoReader(path, math.inf, time_range, True, self._skip_nonreference_frames, self._fps)
            self.segments.append(segment := Segment(reader, offset))
            try:
                yield from reader.decode_frames(rate, offset)
            except UnreadableVideo as error:
                segment.finish(error.cause)
            except OSError as error:
                segment.finish(error.strerror or type(error).__name__)
            else:
                segment.finish()

    def _get_next_offset(self) -> float:
        """The video after a file that could not be read is not continuous with the video before it."""
        if not self.segments:
            return self._offset
        last = self.segments[-1]
        return last.offset + (last.duration or 0.0) + (2 * MAX_HOLD_SECONDS if last.read_error else 0.0)
