"""Ultralytics' ByteTrack (Zhang et al., 2022), on the project's detections."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from datamodules.people.detections import People

# As in Ultralytics' bytetrack.yaml. Written out, so that a saved model's tracks don't follow that file.
THRESHOLDS = {"track_high_thresh": 0.25, "track_low_thresh": 0.1, "new_track_thresh": 0.25, "match_thresh": 0.8}
PIXELS = 640


@cache
def load() -> tuple[Any, Any]:
    """Import the tracker. Call it before starting threads: the import briefly changes the environment."""
    from datamodules.people.ultralytics_scope import contained_ultralytics

    with contained_ultralytics():
        from ultralytics.engine.results import Boxes
        from ultralytics.trackers.byte_tracker import BYTETracker
    return BYTETracker, Boxes


def byte_track(detections: Sequence[People], aspect: float, max_lost: int) -> People:
    """The detections that it gives an id, with their own boxes and keypoints."""
    tracker_class, boxes_class = load()
    tracker = tracker_class(SimpleNamespace(**THRESHOLDS, track_buffer=max_lost, fuse_score=True))
    size = np.array([aspect, 1]) * PIXELS
    tracked = []
    for frame, people in enumerate(detections):
        table = np.column_stack([people.boxes * np.tile(size, 2), people.scores, np.zeros(len(people))])
        rows = tracker.update(boxes_class(table, size[::-1])).reshape(-1, 8)  # box, id from 1, score, class, row
        ids, kept = rows[:, 4].astype(np.int64) - 1, rows[:, 7].astype(np.int64)
        tracked.append(replace(people[kept], frames=np.full(len(rows), frame), ids=ids))
    return People.join(tracked)
