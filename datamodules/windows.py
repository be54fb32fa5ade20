"""How a video is sampled and cut into windows: the same in training, testing and inference."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Annotated, Self

from pydantic import Field, model_validator

from datamodules.settings import Settings

MOST_PIXELS = 2**31
DEFAULT_MIN_RATE = 3.0


class Sampling(Settings):
    """Which frames of a video are analysed, and how they are grouped.

    Args:
        rate: Analysed frames a second.
        max_side: Larger frames are scaled down to this long side as they are read.
        whole: A clip of up to this many seconds is one window.
        window: The seconds in each window of a longer clip.
        stride: The seconds from one window's start to the next.
        min_rate: The lowest frame rate of a video for which the model's score is valid. Slower video is reported as
            `low_frame_rate`, and not as scored.
    """

    rate: Annotated[float, Field(ge=0.5, le=60)] = 8.0
    max_side: Annotated[int, Field(ge=32, le=4096)] = 1280
    whole: Annotated[float, Field(ge=0, le=30)] = 10.0
    window: Annotated[float, Field(ge=0.1, le=30)] = 2.0
    stride: Annotated[float, Field(ge=0.1, le=30)] = 1.0
    # Stored only if it is not the default, which is also the value of a model that was saved without it.
    min_rate: Annotated[float, Field(gt=0, le=60, exclude_if=lambda value: value == DEFAULT_MIN_RATE)] = (
        DEFAULT_MIN_RATE
    )

    @property
    def min_frame_rate(self) -> float:
        return min(self.min_rate, self.rate)

    @model_validator(mode="after")
    def _miss_nothing(self) -> Self:
        if self.stride > self.window:
            raise ValueError("a stride longer than the window would leave footage unseen")
        if self.rate * max(self.whole, self.window) * self.max_side**2 > MOST_PIXELS:
            raise ValueError("a window's frames could take over 6 GB; lower the rate, the max_side or the seconds")
        return self

    def cut[T](self, frames: Iterable[T]) -> Iterator[list[T]]:
        """Group analysed frames into windows. The last window ends on the last frame."""
        whole, length, stride = (max(1, round(s * self.rate)) for s in (self.whole, self.window, self.stride))
        frames = iter(frames)
        head = list(islice(frames, max(whole, length) + 1))
        if len(head) <= max(whole, length):
            yield from [head] if head else []
            return
        window: deque[T] = deque(maxlen=length)
        due = False
        for count, frame in enumerate(chain(head, frames), 1):
            window.append(frame)
            if due := count >= length and (count - length) % stride == 0:
                yield list(window)
        if not due:
            yield list(window)
