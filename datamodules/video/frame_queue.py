"""The queue between a stream's reader and its model, which drops old frames so that the lag stays bounded."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from datamodules.video.frames import Frame

CAPACITY_SECONDS = 16.0
POLL_SECONDS = 0.1


class _Entry(NamedTuple):
    frame: Frame
    deadline: float  # on the monotonic clock


class FrameQueue:
    """One producer and one consumer, on different threads.

    Args:
        rate: The frames' sample rate.
        max_lag: Seconds for which a frame may wait.

    Attributes:
        is_lossless: Block the producer instead of dropping frames.
        is_interrupted: The producer expects no frame soon, so the consumer should not wait to complete a window.
        is_closed: The producer has finished.
    """

    def __init__(self, rate: float, max_lag: float, stop: threading.Event) -> None:
        self._rate, self._max_lag, self._stop = rate, max_lag, stop
        self._entries: deque[_Entry] = deque()
        self._changed = threading.Condition()
        self.is_lossless = self.is_interrupted = self.is_closed = False

    def put_frame(self, frame: Frame) -> None:
        with self._changed:
            while len(self._entries) >= CAPACITY_SECONDS * self._rate and not self._stop.is_set():
                if self.is_lossless:
                    self._changed.wait(POLL_SECONDS)
                else:
                    self._entries.popleft()
            self._entries.append(_Entry(frame, time.monotonic() + self._max_lag))
            self._changed.notify_all()

    def iter_runs(self, window_length: int) -> Iterator[Iterator[Frame]]:
        """Yield runs of consecutive frames until it is closed or stopped. Each must be consumed before the next.

        A consumer that has fallen behind continues from the latest `window_length` frames. Those are taken at once,
        so that even a model that is always behind gets whole windows.
        """
        while True:
            with self._changed:
                is_behind = self._is_behind()
                while not (self._has_ended() or len(self._entries) >= window_length):
                    if self._entries and self.is_interrupted:
                        break
                    self._changed.wait(POLL_SECONDS)
                if self._stop.is_set() or not self._entries:
                    return
                while is_behind and len(self._entries) > window_length:
                    self._entries.popleft()
                head = [self._take_frame()]
                while len(head) < window_length and self._has_tick(head[-1].tick + 1):
                    head.append(self._take_frame())
            yield self._continue_run(head)

    def _continue_run(self, head: list[Frame]) -> Iterator[Frame]:
        yield from head
        frame = head[-1]
        while True:
            with self._changed:
                while not (self._entries or self._has_ended() or self.is_interrupted):
                    self._changed.wait(POLL_SECONDS)
                if self._stop.is_set() or not self._has_tick(frame.tick + 1) or self._is_behind():
                    return
                frame = self._take_frame()
            yield frame

    def _has_ended(self) -> bool:
        return self.is_closed or self._stop.is_set()

    def _has_tick(self, tick: int) -> bool:
        return bool(self._entries) and self._entries[0].frame.tick == tick

    def _is_behind(self) -> bool:
        return not self.is_lossless and bool(self._entries) and time.monotonic() > self._entries[0].deadline

    def _take_frame(self) -> Frame:
        self._changed.notify_all()
        return self._entries.popleft().frame
