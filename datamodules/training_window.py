"""Matching the duration of inference windows to that of the windows that a model was trained on.

A clip of up to `Sampling.whole` seconds is one window, and most views take a fixed number of frames from it. A model
trained on 5 s clips therefore sees motion at another speed than it would in the 2 s windows of a long video.
"""

from datamodules.preprocessing import Preprocessing
from datamodules.windows import Sampling

MAX_DURATION_RATIO = 1.25  # durations within this factor of each other count as the same
MIN_SECONDS = 0.1  # the lower bound of `Sampling.window` and `Sampling.stride`


def match_training_window(preprocessing: Preprocessing, training_window_seconds: float | None) -> Preprocessing:
    """Set `sampling.window` to `training_window_seconds` if they differ materially, and scale the stride with it."""
    sampling = preprocessing.sampling
    ratio = (training_window_seconds or sampling.window) / sampling.window
    if 1 / MAX_DURATION_RATIO <= ratio <= MAX_DURATION_RATIO:
        return preprocessing
    whole = max(sampling.whole, sampling.window)  # so that every clip that was one window still is
    window, stride = (
        min(whole, max(MIN_SECONDS, round(seconds * ratio, 3))) for seconds in (sampling.window, sampling.stride)
    )
    matched = sampling.model_copy(update={"whole": whole, "window": window, "stride": stride})
    return preprocessing.model_copy(update={"sampling": matched})


def permits_longer_training_windows(sampling: Sampling) -> bool:
    return sampling.whole > MAX_DURATION_RATIO * sampling.window
