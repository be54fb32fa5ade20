"""The rule that turns window scores into events, and a clip's score from the same rule."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean
from typing import Literal, NamedTuple

LOW_THRESHOLD_ODDS = 3 / 7  # relative to the threshold's odds, which makes it 0.3 for a threshold of 0.5
DEFAULT_MIN_LENGTH = 3.0
TOLERANCE_SECONDS = 0.01
MIN_SCORE = 1e-9
BISECTION_STEPS = 32


class ScoredRange(NamedTuple):
    start: float
    end: float
    score: float


class EventUpdate(NamedTuple):
    """An event as far as it is known. `peak` is its highest window."""

    state: Literal["opened", "extended", "closed"]
    start: float
    end: float
    peak: ScoredRange


def get_low_threshold(threshold: float) -> float:
    """Return the score down to which a window is part of an event."""
    return LOW_THRESHOLD_ODDS * threshold / (LOW_THRESHOLD_ODDS * threshold + 1 - threshold)


class EventDetector:
    """Hysteresis over one timeline's windows, which it is given in order.

    A run is a sequence of windows at or above the low threshold that overlap or touch, so one low window between two
    high ones does not split it. It becomes an event once its geometric mean reaches `threshold` over `min_length`
    seconds. Video that lasts less than that, such as a short file or a camera under load, is judged on what there is.

    Attributes:
        run: The current run, whether or not it has become an event.
    """

    def __init__(self, threshold: float, min_length: float = DEFAULT_MIN_LENGTH) -> None:
        self._threshold, self._low_threshold = threshold, get_low_threshold(threshold)
        self._min_length = min_length - TOLERANCE_SECONDS
        self.run: EventUpdate | None = None
        self._recent: deque[ScoredRange] = deque()  # the fewest windows that span `min_length`
        self._is_open = False
        self._is_isolated = False  # the run has had no low window since a gap
        self._last_end = -math.inf

    def add_window(self, window: ScoredRange) -> list[EventUpdate]:
        is_high = window.score >= self._low_threshold
        follows_gap = window.start > self._last_end + TOLERANCE_SECONDS
        self._last_end = window.end
        self._is_isolated &= is_high or follows_gap
        updates = []
        if self.run and window.start > self.run.end + (TOLERANCE_SECONDS if is_high else -TOLERANCE_SECONDS):
            updates = self._close_run()
        if self.run is None:
            self._recent.clear()
            self._is_open, self._is_isolated = False, follows_gap
        self._recent.append(window)
        while len(self._recent) > 1 and window.end - self._recent[1].start >= self._min_length:
            self._recent.popleft()
        if not is_high:
            return updates
        run = self.run or EventUpdate("extended", window.start, window.end, window)
        self.run = run._replace(end=window.end, peak=window if window.score > run.peak.score else run.peak)
        if self._is_open:
            updates.append(self.run)
        elif window.end - self._recent[0].start >= self._min_length and self._reaches_threshold():
            self._is_open = True
            updates.append(self.run._replace(state="opened"))
        return updates

    def close(self) -> list[EventUpdate]:
        """End the current run, at the end of the video or when a camera goes down."""
        self._last_end = -math.inf
        return self._close_run()

    def _close_run(self) -> list[EventUpdate]:
        run, self.run = self.run, None
        if run and self._is_open:
            return [run._replace(state="closed")]
        if run and self._is_isolated and self._reaches_threshold():
            return [run._replace(state="opened"), run._replace(state="closed")]
        return []

    def _reaches_threshold(self) -> bool:
        """One high window among low ones lifts a geometric mean less than an arithmetic one."""
        return fmean(math.log(max(window.score, MIN_SCORE)) for window in self._recent) >= math.log(self._threshold)


def detect_events(
    windows: Iterable[ScoredRange], threshold: float, min_length: float = DEFAULT_MIN_LENGTH
) -> Iterator[EventUpdate]:
    """Yield the closed events of a finished timeline."""
    detector = EventDetector(threshold, min_length)
    for window in windows:
        yield from (update for update in detector.add_window(window) if update.state == "closed")
    yield from (update for update in detector.close() if update.state == "closed")


def compute_clip_score(windows: Sequence[ScoredRange]) -> float:
    """Return the highest threshold at which a clip has an event.

    So a clip is violent exactly when `scan` finds an event in it, and one high window in a long clip is not enough.
    """
    low, high = min(window.score for window in windows), max(window.score for window in windows)
    for _ in range(BISECTION_STEPS if high > low else 0):
        threshold = (low + high) / 2
        low, high = (threshold, high) if any(detect_events(windows, threshold)) else (low, threshold)
    return low
