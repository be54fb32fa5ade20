"""Sampling decoded frames at a constant rate: the same code for files, segment sequences and streams."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import av

from datamodules.errors import UnreadableVideo
from datamodules.video.frames import DecodedFrame, Frame, FrameConverter
from datamodules.video.time_range import FULL_RANGE, TimeRange
from datamodules.video.timestamps import ROUNDING_SECONDS

MAX_HOLD_SECONDS = 2.0  # a frame is repeated across a shorter gap, and the ticks of a longer one are omitted
DECODED_FRAMES_PER_SECOND = 2  # that stay attached to their `Frame`; one can take 12 MB


@dataclass(frozen=True)
class FrameFormat:
    """How frames are sampled and converted.

    Attributes:
        rate: Frames a second, or None for every frame.
        aspect: The true width / height of the displayed frame, if the video declares a wrong one.
    """

    rate: float | None
    max_side: int
    gray: bool = False
    aspect: float | None = None


def get_next_tick(seconds: float, rate: float) -> int:
    """Return the index of the first tick at or after `seconds`."""
    return math.ceil((seconds - ROUNDING_SECONDS) * rate)


def resample_frames(
    frames: Iterable[DecodedFrame], frame_format: FrameFormat, time_range: TimeRange = FULL_RANGE
) -> Iterator[Frame]:
    """Yield the frame on screen at each tick within `time_range`. Only those frames are converted.

    Raises:
        UnreadableVideo: FFmpeg cannot convert the pixel format. Its `path` is not set.
    """
    rate, converter, index = frame_format.rate, None, -1
    decoded_period = max(1, round((rate or 1) / DECODED_FRAMES_PER_SECOND))
    for frame, shown_from, shown_until in _iter_display_intervals(frames, time_range.start):
        start, end = max(shown_from, time_range.start), min(shown_until, time_range.end)
        if end > start + ROUNDING_SECONDS or (end > start and not time_range.start):
            index += 1
            ticks = range(get_next_tick(start, rate), get_next_tick(end, rate)) if rate else range(index, index + 1)
            if ticks:
                try:
                    converter = converter or FrameConverter(
                        frame, frame_format.max_side, frame_format.gray, frame_format.aspect
                    )
                    image = converter(frame)
                except av.FFmpegError as error:
                    cause = "FFmpeg cannot convert its colors; export it as ordinary H.264"
                    raise UnreadableVideo(Path(), cause) from error
                for tick in ticks:
                    decoded = frame if rate and tick % decoded_period == 0 else None
                    yield Frame(index, max(frame.start, start), image, tick, frame.end - frame.start, decoded)
        if shown_until >= time_range.end - ROUNDING_SECONDS:
            return


def _iter_display_intervals(
    frames: Iterable[DecodedFrame], start: float
) -> Iterator[tuple[DecodedFrame, float, float]]:
    """Yield each frame with the seconds from and until which it is on screen. The first may be shown early."""
    previous, shown_from = None, start
    for frame in frames:
        if previous is None:
            shown_from = start if 0 < frame.start - start <= MAX_HOLD_SECONDS else frame.start
        else:
            yield previous, shown_from, frame.start if frame.start - previous.end <= MAX_HOLD_SECONDS else previous.end
            shown_from = frame.start
        previous = frame
    if previous:
        yield previous, shown_from, previous.end
