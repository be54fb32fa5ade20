"""Track ids that persist from one window to the next, for annotated video."""

from itertools import count

import numpy as np

from datamodules.cache import Array
from datamodules.people.detections import box_iou
from datamodules.video.region import Region
from datamodules.views.base import Window

MIN_SAME_PERSON_IOU = 0.8  # two windows' boxes of one person differ only in their smoothing


class TrackLinker:
    """Tracking restarts in each window. A track takes the id of the one that it overlapped in the previous window."""

    def __init__(self, region: Region) -> None:
        self._region, self._new_ids, self._previous = region, count(1), np.zeros((0, 6))

    def link_tracks(self, window: Window) -> Array | None:
        """Return a row for each person in each frame: the second, the id, and the box in the whole frame."""
        people = window.people
        if not len(people):
            return None
        times = (window.start + people.frames / window.rate).round(3)
        boxes = np.array([self._region.to_frame_coordinates(box) for box in people.boxes])
        ids: dict[int, int] = {}
        for second in np.intersect1d(times, self._previous[:, 0]):
            is_current, previous = times == second, self._previous[self._previous[:, 0] == second]
            for row, column in np.argwhere(box_iou(boxes[is_current], previous[:, 2:]) > MIN_SAME_PERSON_IOU):
                if previous[column, 1] not in ids.values():
                    ids.setdefault(int(people.ids[is_current][row]), int(previous[column, 1]))
        for window_id in sorted({*people.ids.tolist()} - ids.keys()):
            ids[window_id] = next(self._new_ids)
        self._previous = np.column_stack([times, [ids[int(window_id)] for window_id in people.ids], boxes])
        return self._previous
