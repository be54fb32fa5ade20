"""The identity graph (IDG paper, section 3.1.2)."""

from typing import Annotated

import numpy as np
from pydantic import Field

from datamodules.cache import Arrays
from datamodules.people.detections import UNTRACKED
from datamodules.views.base import View, Window

TIME_SCALE = 5.0  # alpha_t in eq. 5
DISTANCE_SCALE = 300.0  # alpha_d in eq. 5, in pixels of a frame whose long side is...
REFERENCE_SIDE = 640.0


class Graph(View):
    """A node for each person in each frame, joined to their own nearby frames and to their neighbours.

    Args:
        span: One person's nodes are joined when at most this many analysed frames apart (eq. 3).
        radius: Two people in a frame are joined when their centres, from 0 to 1, are closer (eq. 4).
    """

    inputs = ("x", "edge_index", "edge_attr")

    span: Annotated[int, Field(ge=0, le=32)] = 2
    radius: Annotated[float, Field(ge=0, le=1.5)] = 0.3

    def __call__(self, window: Window) -> Arrays:
        """`x` [N, 5], `edge_index` [2, E] with both directions, `edge_attr` [E, 2], `ids` and `frames` [N]."""
        people = window.people
        if len(people):
            boxes, ids, frames = people.boxes, people.ids, people.frames
        else:
            boxes, ids, frames = np.zeros((1, 4), np.float32), np.array([UNTRACKED]), np.array([0])
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        x = np.column_stack([centres, boxes[:, 2:] - boxes[:, :2], frames / max(len(window.images) - 1, 1)])

        edges = []
        for frame in np.unique(frames):  # a frame at a time: all pairs at once is quadratic in a crowd's nodes
            here = np.flatnonzero(frames == frame)
            around = np.flatnonzero((frames != frame) & (np.abs(frames - frame) <= self.span))
            source, target = np.nonzero(ids[here, None] == ids[around])
            edges.append([here[source], around[target]])
            close = np.linalg.norm(centres[here, None] - centres[here], axis=-1) < self.radius
            source, target = np.nonzero(close & (here[:, None] != here))
            edges.append([here[source], here[target]])
        source, target = edge_index = np.hstack(edges)

        pixels = np.array([window.aspect, 1]) / max(window.aspect, 1) * REFERENCE_SIDE
        distance = np.linalg.norm((centres[source] - centres[target]) * pixels, axis=-1)
        gap = np.abs(frames[source] - frames[target])
        return {
            "x": x.astype(np.float32),
            "edge_index": edge_index.astype(np.int64),
            "edge_attr": np.column_stack([gap / TIME_SCALE, distance / DISTANCE_SCALE]).astype(np.float32),
            "ids": ids,
            "frames": frames,
        }

    def mirror(self, arrays: Arrays) -> Arrays:
        x, somebody = arrays["x"].copy(), arrays["ids"] != UNTRACKED
        x[somebody, 0] = 1 - x[somebody, 0]
        return {**arrays, "x": x}
