"""A camera's last seconds, kept as JPEG so that a clip can begin before its event."""

import time
from collections import deque
from collections.abc import Callable, Generator

import cv2
import numpy as np

from datamodules.cache import Array
from datamodules.video.frames import DecodedFrame, FrameConverter
from datamodules.video.resampler import MAX_HOLD_SECONDS, get_next_tick

BUFFER_SECONDS, MAX_CLIP_SIDE = 30, 1280
POLL_SECONDS = 0.05


class FrameRingBuffer:
    """One thread adds frames, and any number read them. `aspect` is as for `FrameConverter`."""

    def __init__(self, rate: float, aspect: float | None) -> None:
        self.rate, self._aspect = rate, aspect
        self._frames: deque[tuple[float, Array]] = deque(maxlen=round(BUFFER_SECONDS * rate))
        self._converter: FrameConverter | None = None
        self._reader_positions: dict[object, float] = {}

    def add_frame(self, frame: DecodedFrame) -> None:
        """Blocks instead of evicting a frame that a clip needs: a file on a server arrives faster than it plays."""
        if self._frames and get_next_tick(frame.start, self.rate) == get_next_tick(frame.end, self.rate):
            return
        while (
            len(self._frames) == self._frames.maxlen
            and min(self._reader_positions.copy().values(), default=frame.start) < self._frames[1][0]
        ):
            time.sleep(POLL_SECONDS)
        self._converter = self._converter or FrameConverter(frame, MAX_CLIP_SIDE, False, self._aspect)
        jpeg = cv2.imencode(".jpg", self._converter(frame), [cv2.IMWRITE_JPEG_QUALITY, 90])[1]
        self._frames.append((frame.start, jpeg))

    def follow_frames(
        self, start: float, get_end: Callable[[], float], expects_more: Callable[[], bool]
    ) -> Generator[tuple[float, Array]]:
        """Yield times and RGB images at its rate until `get_end()`, waiting for new ones while `expects_more()`."""
        position, reader = max(start, self._frames[0][0]), object()
        try:
            while position < get_end():
                self._reader_positions[reader], frames = position, self._frames.copy()
                if frames[-1][0] < position:
                    if not expects_more():
                        return
                    time.sleep(POLL_SECONDS)
                    continue
                seconds, jpeg = next((item for item in reversed(frames) if item[0] <= position + 1e-3), frames[0])
                if position - seconds > MAX_HOLD_SECONDS:  # a gap
                    position = next(later for later, _ in frames if later >= position)
                    continue
                yield position, np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR))
                position += 1 / self.rate
        finally:
            self._reader_positions.pop(reader, None)
