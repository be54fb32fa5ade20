"""The rule from window scores to events, and a clip's score."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

import zoo
from tests.support.scanning import write_recording
from zoo.inference.events import EventDetector, ScoredRange, compute_clip_score, detect_events


def make_windows(scores):
    return [ScoredRange(start, start + 2, score) for start, score in enumerate(scores)]


def list_events(scores, threshold=0.5, min_length=3):
    return [(e.start, e.end, e.peak.score) for e in detect_events(make_windows(scores), threshold, min_length)]


SCORES = st.lists(st.integers(0, 100).map(lambda value: value / 100), max_size=60)


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([0, 0.9, 0, 0, 0], []),
        ([0.4, 0.4, 0.4], []),
        ([0, 0.3, 0.75, 0.3, 0], []),
        ([0.9], [(0, 2, 0.9)]),
        ([0.9, 0], []),
        ([0, 0.35, 0.8, 0.35, 0.2, 0], [(1, 5, 0.8)]),
        ([0.6, 0.6, 0, 0.7, 0.6], [(0, 6, 0.7)]),
        ([0.6, 0.6, 0, 0, 0.7, 0.6], [(0, 3, 0.6), (4, 7, 0.7)]),
    ],
    ids=["too short", "never high", "one spike", "a short file", "low ending", "hysteresis", "one dip", "two"],
)
def test_event_rule(scores, expected):
    assert list_events(scores) == expected


def test_isolated_window_can_be_an_event():
    windows = [ScoredRange(start, start + 2, score) for start, score in [(0, 0.1), (5, 0.9), (10, 0.4), (15, 0.2)]]
    assert [(event.start, event.end) for event in detect_events(windows, 0.5)] == [(5, 7)]


@given(SCORES, st.sampled_from([0, 3, 5]))
def test_events_are_disjoint_long_enough_and_open_once(scores, min_length):
    events, detector = list_events(scores, min_length=min_length), EventDetector(0.5, min_length)
    updates = [update for window in make_windows(scores) for update in detector.add_window(window)] + detector.close()
    assert [update.start for update in updates if update.state == "opened"] == [start for start, _, _ in events]
    assert all(before[1] < after[0] for before, after in pairwise(events))
    assert all(end - start >= min(min_length, len(scores) + 1) for start, end, _ in events)
    assert all(score == max(scores[start : end - 1]) >= 0.5 for start, end, score in events)
    high_indices = [index for index, score in enumerate(scores) if score >= 0.5 and not min_length]
    assert all(any(start <= index < end for start, end, _ in events) for index in high_indices)


@given(SCORES.filter(len), st.sampled_from([0.205, 0.505, 0.805]))
def test_clip_score_reaches_threshold_exactly_when_there_is_an_event(scores, threshold):
    assert (compute_clip_score(make_windows(scores)) >= threshold) == bool(list_events(scores, threshold))


def test_clip_score_is_geometric_mean_of_best_neighbors():
    assert compute_clip_score(make_windows([0.1, 0.9, 0.7, 0.1])) == pytest.approx(0.63**0.5)
    assert compute_clip_score(make_windows([0.7])) == 0.7


@pytest.mark.parametrize(("fight", "label"), [((10.4, 11.6), "non-violent"), ((10, 14), "violent")])
def test_predict_agrees_with_scan_on_long_video(fight, label, stub_predictor, tmp_path):
    video = write_recording(tmp_path / "a.mp4", fights=[fight])
    assert max(event.score for event in zoo.scan(video, min_length=0)) > 0.5
    assert zoo.predict(video)[0].label == label
    assert bool(list(zoo.scan(video))) == (label == "violent")
