import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datamodules.people.detections import box_iou
from datamodules.people.tracker import Tracking, filter_boxes, track
from tests.helpers import people

RAW = Tracking(smoothing=0)


def box(left, width=0.2):
    return [left, 0.2, left + width, 0.8]


def test_iou():
    np.testing.assert_allclose(box_iou(np.array([box(0)]), np.array([box(0), box(0.1), box(0.5)])), [[1, 1 / 3, 0]])


def test_filters():
    good, unsure, tiny, sliver, double = box(0.1), box(0.4), [0.7, 0.1, 0.71, 0.11], box(0.9, 0.02), box(0.15)
    seen = people(double, good, unsure, tiny, sliver, scores=[0.5, 0.9, 0.2, 0.9, 0.9])
    np.testing.assert_allclose(filter_boxes(seen, 16 / 9, RAW).boxes, [good])
    assert len(filter_boxes(seen, 16 / 9, Tracking(nms=0.7))) == 2


@pytest.mark.parametrize(("step", "ids"), [(0.06, [0, 0]), (0.07, [0, 1])])
def test_a_track_goes_on_above_half_overlap(step, ids):  # IoU is 0.54, then 0.48
    assert track([people(box(0.1)), people(box(0.1 + step))], 1, RAW).ids.tolist() == ids


@pytest.mark.parametrize(("missed", "ids"), [(10, [0, 0]), (11, [0, 1])])
def test_a_track_outlives_ten_missed_frames(missed, ids):
    tracks = track([people(box(0.1)), *[people()] * missed, people(box(0.1))], 1, RAW)
    assert tracks.ids.tolist() == ids
    assert tracks.frames.tolist() == [0, missed + 1]


def test_the_closest_box_takes_the_track():
    later = people(box(0.05), box(0.11), scores=[0.9, 0.5])
    assert track([people(box(0.1)), later], 1, Tracking(nms=0.7)).ids.tolist() == [0, 1, 0]


def test_smoothing_fades_over_a_gap():
    frames = [people(box(0.10)), people(box(0.14)), people(), people(box(0.16))]
    lefts = track(frames, 1, Tracking(smoothing=0.5)).boxes[:, 0]
    np.testing.assert_allclose(lefts, [0.10, 0.12, 0.25 * 0.12 + 0.75 * 0.16], atol=1e-6)


def test_nobody_at_first():
    assert track([people(), people(box(0.1))], 1, RAW).frames.tolist() == [1]
    assert len(track([people()] * 3, 1, RAW)) == 0


@given(st.lists(st.lists(st.floats(0, 0.8), max_size=6), min_size=1, max_size=12))
def test_an_id_is_in_one_place_at_a_time(lefts):
    frames = [people(*map(box, frame)) for frame in lefts]
    tracks = track(frames, 1, Tracking())
    assert len(set(zip(tracks.frames, tracks.ids, strict=True))) == len(tracks)
    assert len(tracks) == sum(len(filter_boxes(frame, 1, Tracking())) for frame in frames)
