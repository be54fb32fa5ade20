"""Container timestamps to times that start at 0 and strictly increase."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import pairwise
from statistics import fmean, median

DEFAULT_FPS = 25.0
# Containers round timestamps to as little as a millisecond, which must not change the frame that is sampled.
ROUNDING_SECONDS = 0.002
MIN_FRAME_INTERVAL = 0.002  # seconds; no camera is faster
BURST_INTERVAL = 1 / 75  # a shorter interval, in a slower video, is an arrival time and not a capture time
MAX_FRAME_INTERVAL = 2.0
MAX_BURST_PERIOD = 5.0
MIN_GAP_SECONDS = 0.5
OUTLIER_LOOKAHEAD = 8  # frames within which the clock returns after a corrupt timestamp


class TimestampNormalizer[T]:
    """Iterates over `(item, seconds)`, repairing the clock from the frame order.

    A forward jump is a gap, and is kept. A backward jump, a stalled clock and frames stamped in bursts get the local
    frame interval. It reads ahead only at an irregular timestamp, so it adds no latency to a regular stream.

    Args:
        stamped_items: Frames or packets in presentation order, each with its timestamp in seconds, if it has one.
        nominal_fps: Used until the timestamps give a frame interval.
        origin: The timestamp that becomes 0. By default, the first.
        max_lookahead: The number of items that may be buffered.

    Attributes:
        interval: The median of the recent frame intervals, in seconds.
        repaired_count: The number of items so far whose timestamp was replaced.
    """

    def __init__(
        self,
        stamped_items: Iterable[tuple[T, float | None]],
        nominal_fps: float,
        origin: float | None = None,
        max_lookahead: int = 256,
    ) -> None:
        self.interval = min(1 / nominal_fps, MAX_FRAME_INTERVAL)
        self.repaired_count = 0
        self._items, self._origin, self._max_lookahead = iter(stamped_items), origin, max_lookahead
        self._buffer: deque[tuple[T, float | None]] = deque()
        self._recent_intervals: deque[float] = deque(maxlen=9)
        self._planned_times: deque[float] = deque()

    @property
    def gap_threshold(self) -> float:
        """The interval above which frames are missing."""
        return max(MIN_GAP_SECONDS, 2.5 * self.interval)

    def estimate_interval(self) -> None:
        """Read ahead to measure `interval` before the first item, since a header's frame rate may be wrong."""
        intervals = self._peek_intervals(OUTLIER_LOOKAHEAD)
        estimate = median(intervals) if intervals else 0.0
        if intervals and estimate < BURST_INTERVAL:
            estimate = fmean([step for step in self._peek_intervals(self._max_lookahead) if step < MAX_BURST_PERIOD])
        if estimate >= MIN_FRAME_INTERVAL:
            self.interval = min(estimate, MAX_FRAME_INTERVAL)

    def __iter__(self) -> Iterator[tuple[T, float]]:
        previous_time = None
        while self._fill_buffer(1):
            item, timestamp = self._buffer.popleft()
            if previous_time is None:
                if self._origin is None:
                    self._origin = timestamp
                time = 0.0 if timestamp is None or self._origin is None else max(0.0, timestamp - self._origin)
                self._recent_intervals.extend([self.interval] * 4)
            else:
                time = self._compute_time(timestamp, previous_time)
                self._recent_intervals.append(time - previous_time)
                self.interval = min(median(self._recent_intervals), MAX_FRAME_INTERVAL)
            previous_time = time
            yield item, time

    def _compute_time(self, timestamp: float | None, previous_time: float) -> float:
        expected_time = previous_time + self.interval
        if self._planned_times:
            return self._planned_times.popleft()
        if timestamp is None:
            return self._interpolate_time(previous_time)
        if self._origin is None:
            self._origin = timestamp - expected_time
        time = timestamp - self._origin
        step = time - previous_time
        if step < -MIN_FRAME_INTERVAL:
            next_time = self._peek_time(0)
            if next_time is None or not 0 < next_time - expected_time <= self.gap_threshold:  # the clock was reset
                self._origin = timestamp - expected_time
            self.repaired_count += 1
            return expected_time
        if step > self.gap_threshold:
            later_times = (self._peek_time(index) for index in range(OUTLIER_LOOKAHEAD))
            limit = min(time, previous_time + self.gap_threshold + OUTLIER_LOOKAHEAD * self.interval)
            if any(later is not None and previous_time < later < limit for later in later_times):
                self.repaired_count += 1
                return expected_time
        if self._is_collapsed(step) or step > 2.5 * self.interval:
            return self._spread_burst(time, previous_time)
        return time

    def _spread_burst(self, time: float, previous_time: float) -> float:
        """Plan the times of the run of collapsed timestamps that starts at `time`, and return the first."""
        count, last_time = 1, time
        while (next_time := self._peek_time(count - 1)) is not None:
            if next_time < last_time or not self._is_collapsed(next_time - last_time):
                break
            count, last_time = count + 1, next_time
        follows_pause = not self._is_collapsed(time - previous_time)
        is_high_speed = not follows_pause and (last_time - previous_time) / count >= MIN_FRAME_INTERVAL
        end_time = last_time + self.interval if next_time is None else next_time
        step = (end_time - previous_time) / (count + 1)
        fills_interval = 0.5 * self.interval <= step <= 2 * self.interval
        if follows_pause and (count == 1 or not fills_interval):
            return time
        if is_high_speed and not fills_interval and (next_time is not None or count > OUTLIER_LOOKAHEAD * 8):
            step = (last_time - previous_time) / count
        else:
            step = step if fills_interval else self.interval
            self.repaired_count += count
        self._planned_times.extend(previous_time + step * index for index in range(2, count + 1))
        return previous_time + step

    def _interpolate_time(self, previous_time: float) -> float:
        """The second field of an interlaced frame has no timestamp, and lies halfway to the next frame."""
        next_time = None if self._origin is None else self._peek_time(0)
        if next_time is not None and MIN_FRAME_INTERVAL < next_time - previous_time <= self.gap_threshold:
            return (previous_time + next_time) / 2
        return previous_time + self.interval

    def _is_collapsed(self, step: float) -> bool:
        return step < max(MIN_FRAME_INTERVAL, min(BURST_INTERVAL, 0.4 * self.interval))

    def _peek_time(self, index: int) -> float | None:
        timestamp = self._buffer[index][1] if self._fill_buffer(index + 1) else None
        return None if timestamp is None or self._origin is None else timestamp - self._origin

    def _peek_intervals(self, count: int) -> list[float]:
        self._fill_buffer(count)
        timestamps = [timestamp for _, timestamp in self._buffer]
        steps = (after - before for before, after in pairwise(timestamps) if before is not None and after is not None)
        return [step for step in steps if step >= 0]

    def _fill_buffer(self, count: int) -> bool:
        while len(self._buffer) < min(count, self._max_lookahead) and (entry := next(self._items, None)):
            self._buffer.append(entry)
        return len(self._buffer) >= count
