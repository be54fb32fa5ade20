"""Detectors of frozen, blank and repeated images. Each is given a video's distinct frames in order."""

import zlib
from collections import deque
from dataclasses import dataclass

import cv2
import numpy as np

from datamodules.cache import Array
from datamodules.video.gaps import Gap

SAMPLE_WIDTH, THUMBNAIL_SCALE = 320, 4  # samples are not averaged, so they keep sensor noise; thumbnails are
OVERLAY_MARGIN = 0.15  # of the height, at the top and the bottom, where cameras draw a clock
MIN_NO_SIGNAL_SECONDS = 5.0
MOTION_LEVEL, NOISE_LEVEL, DITHER_LEVEL = 16, 6, 4  # uint8 differences
MIN_MOTION_PIXELS = 3
MAX_BLANK_DETAIL = 4  # uint8 difference between a pixel of a half-size thumbnail and its neighborhood
MAX_TEXT_ROWS = 4  # of a half-size thumbnail, that a label on a blank image takes
# An encoder perturbs a frozen image now and then, while sensor noise changes some pixel in most frames.
MAX_CHANGED_FRAMES, CHANGE_HISTORY = 4, 20
MAX_KEYFRAME_SECONDS = 10.0  # a keyframe shows sensor noise that the frames between keyframes may lack
MIN_KEYFRAME_FRACTION = 0.03  # of the pixels, that a keyframe changes
CHECKSUM_HISTORY = 300


@dataclass(frozen=True)
class Sample:
    """A frame's gray pixels at a stride, and their averages."""

    time: float
    pixels: Array
    thumbnail: Array

    @classmethod
    def from_image(cls, image: Array, time: float) -> Sample:
        stride = max(1, round(image.shape[1] / SAMPLE_WIDTH))
        pixels = np.ascontiguousarray(image[::stride, ::stride] if image.ndim == 2 else image[::stride, ::stride, 1])
        return cls(time, pixels, _downscale_image(pixels, THUMBNAIL_SCALE))


class NoSignalDetector:
    """Finds the start of the current frozen or blank time range."""

    def __init__(self) -> None:
        self._previous: Sample | None = None
        self._had_motion = self._is_frozen = False
        self._blank_since: float | None = None
        self._frozen_since: float | None = None
        self._change_time = self._keyframe_time = 0.0
        self._changes: deque[bool] = deque(maxlen=CHANGE_HISTORY)
        self._checksums: deque[int] = deque(maxlen=CHECKSUM_HISTORY)

    def get_start(self, now: float) -> float | None:
        """Return None unless there has been no signal for long enough to be certain."""
        is_blank = self._blank_since is not None and now - self._blank_since >= MIN_NO_SIGNAL_SECONDS
        starts = [self._blank_since if is_blank else None, self._frozen_since if self._is_frozen else None]
        return min((start for start in starts if start is not None), default=None)

    def add_sample(self, sample: Sample) -> None:
        previous, self._previous = self._previous or sample, sample
        thumbnail_difference = cv2.absdiff(sample.thumbnail, previous.thumbnail)
        has_motion = bool(thumbnail_difference.max() > MOTION_LEVEL)
        is_moving, self._had_motion = has_motion and self._had_motion, has_motion  # a clock changes once a second
        if is_moving or not _is_blank(_crop_margins(sample.thumbnail)):
            self._blank_since = None
        elif self._blank_since is None:
            self._blank_since = sample.time
        if previous is not sample:
            self._update_frozen_state(sample, previous, int(_crop_margins(thumbnail_difference).max()), is_moving)

    def _update_frozen_state(self, sample: Sample, previous: Sample, thumbnail_change: int, is_moving: bool) -> None:
        pixels = _crop_margins(sample.pixels)
        difference = cv2.absdiff(pixels, _crop_margins(previous.pixels))
        change, checksum = int(difference.max()), zlib.crc32(pixels.tobytes())
        is_keyframe = cv2.countNonZero(difference) > MIN_KEYFRAME_FRACTION * difference.size
        if is_keyframe and checksum in self._checksums and thumbnail_change <= MOTION_LEVEL:
            change = 0  # sensor noise never gives the same image twice
        self._checksums.append(checksum)
        self._changes.append(change > (DITHER_LEVEL if self._is_frozen else 0))
        self._change_time = sample.time if change else self._change_time
        self._keyframe_time = sample.time if change > MOTION_LEVEL else self._keyframe_time

        has_new_content = change > MOTION_LEVEL and thumbnail_change > NOISE_LEVEL
        if has_new_content or is_moving or self._changes.count(True) > MAX_CHANGED_FRAMES:
            self._frozen_since, self._is_frozen = None, False
            self._changes.clear()
        elif self._frozen_since is not None:
            self._is_frozen |= sample.time - max(self._frozen_since, self._change_time) >= MIN_NO_SIGNAL_SECONDS
            self._is_frozen |= sample.time - max(self._frozen_since, self._keyframe_time) > MAX_KEYFRAME_SECONDS
        elif not change:
            self._frozen_since = previous.time


class RepeatDetector:
    """Finds a slow camera whose frames a recorder has duplicated to a higher rate.

    Args:
        max_interval: The longest acceptable time between distinct images, in seconds.
    """

    def __init__(self, max_interval: float) -> None:
        self._max_interval = max_interval
        self._previous: Sample | None = None
        self._first_time = 0.0
        self._had_small_change = False
        self._distinct: deque[Sample] = deque(maxlen=4)

    def add_sample(self, sample: Sample) -> Gap | None:
        """Return the time range up to `sample` that is now known to be too slow, if any."""
        previous, self._previous, distinct = self._previous, sample, self._distinct
        if previous is None:
            self._first_time = sample.time
            return None
        difference = _compare_thumbnails(sample, previous)
        if _has_motion(difference):
            is_slow = bool(distinct) and self._max_interval <= sample.time - distinct[-1].time <= MIN_NO_SIGNAL_SECONDS
            # A blinking light returns to an earlier image, and a moving person does not.
            if not is_slow or (len(distinct) > 1 and not _has_motion(_compare_thumbnails(sample, distinct[-2]))):
                distinct.clear()
            distinct.append(sample)
        else:
            had_small_change, self._had_small_change = self._had_small_change, bool(difference.max() > NOISE_LEVEL)
            if had_small_change and self._had_small_change:  # a keyframe changes a repeated frame only once
                distinct.clear()
        if len(distinct) != distinct.maxlen or sample.time > 2 * distinct[-1].time - distinct[-2].time:
            return None
        return Gap("low_frame_rate", max(self._first_time, 2 * distinct[0].time - distinct[1].time), sample.time)


def _compare_thumbnails(first: Sample, second: Sample) -> Array:
    return _crop_margins(cv2.absdiff(first.thumbnail, second.thumbnail))


def _downscale_image(image: Array, factor: int) -> Array:
    """An exact integer factor takes OpenCV's fast path."""
    height, width = (max(1, side // factor) for side in image.shape)
    return cv2.resize(image[: height * factor, : width * factor], (width, height), interpolation=cv2.INTER_AREA)


def _crop_margins(image: Array) -> Array:
    margin = int(OVERLAY_MARGIN * len(image))
    return image[margin : len(image) - margin]


def _is_blank(thumbnail: Array) -> bool:
    """Return whether any detail is confined to one line of text. The gradient through a covered lens is no detail."""
    small = _downscale_image(thumbnail, 2)
    detail = cv2.absdiff(small, cv2.blur(small, (3, 3), borderType=cv2.BORDER_REPLICATE))
    rows = np.flatnonzero(detail.max(1) > MAX_BLANK_DETAIL)
    if not len(rows):
        return True
    return bool(detail.max() > MOTION_LEVEL and rows[-1] - rows[0] < min(MAX_TEXT_ROWS, len(small) // 3))


def _has_motion(difference: Array) -> bool:
    return int(np.count_nonzero(difference > MOTION_LEVEL)) >= MIN_MOTION_PIXELS
