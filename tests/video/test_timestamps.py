"""Repairing timestamps from the frame order."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datamodules.video.timestamps import TimestampNormalizer

REGULAR = np.arange(100) / 25


def normalize_timestamps(timestamps):
    normalizer = TimestampNormalizer(enumerate(timestamps), nominal_fps=25)
    normalizer.estimate_interval()
    return [time for _, time in normalizer]


@pytest.mark.parametrize(
    "timestamps",
    [
        [*REGULAR[:50], 9000, *REGULAR[51:]],
        [*REGULAR[:50], -9000, *REGULAR[51:]],
        [*REGULAR[:50] + 500, *REGULAR[:50]],
        [*REGULAR[:50], *[REGULAR[49]] * 50],
        [time if index % 3 == 0 else None for index, time in enumerate(REGULAR)],
        [None] * 100,
    ],
    ids=["forward outlier", "backward outlier", "reset", "stall", "sparse", "absent"],
)
def test_irregular_timestamps_are_repaired(timestamps):
    np.testing.assert_allclose(normalize_timestamps(timestamps), REGULAR, atol=1e-6)


@pytest.mark.parametrize(
    "timestamps",
    [
        np.arange(600) / 240,
        [*REGULAR, *4 + np.arange(600) / 120],
        [*REGULAR, *4 + np.arange(60) / 120, *4.5 + REGULAR],
        [*REGULAR, *3600 + REGULAR],
        np.arange(20) * 60.0,
    ],
    ids=["240 fps", "rate rises", "fast section", "gap", "time-lapse"],
)
def test_valid_timestamps_are_kept(timestamps):
    np.testing.assert_allclose(normalize_timestamps(timestamps), timestamps, atol=0.01)


@given(st.lists(st.none() | st.floats(-1e4, 1e4) | st.integers(0, 50).map(lambda tick: tick / 100), max_size=80))
def test_times_start_at_zero_and_increase(timestamps):
    times = normalize_timestamps(timestamps)
    assert len(times) == len(timestamps)
    assert times[:1] in ([], [0])
    assert np.all(np.diff(times) > 0)
