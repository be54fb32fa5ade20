"""From loose detections to smoothed tracks (IDG paper, sections 3.1.1 and 3.1.2)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from datamodules.people.bytetrack import byte_track
from datamodules.people.detections import LOOSE_CONFIDENCE, LOOSE_NMS, UNTRACKED, People, box_iou, suppress
from datamodules.settings import Settings


class Tracking(Settings):
    """Which detections count, and how they are joined into tracks.

    Args:
        tracker: The IDG paper's IoU tracker, or Ultralytics' ByteTrack, which ignores `iou` and `smoothing`.
        detector_size: The long side, in pixels, at which the detector sees a frame.
        confidence: The lowest detection score that counts.
        nms: Of two boxes that overlap by more than this, only the better counts.
        min_size: The shortest that a box's long side may be, as a fraction of the frame's.
        max_aspect: The most that a box's long side may be, in short sides.
        iou: A box continues a track that it overlaps by more than this.
        max_lost: A track survives this many analysed frames without a box.
        smoothing: The weight of a track's previous box in its next one; 0 turns smoothing off.
    """

    tracker: Literal["iou", "bytetrack"] = "iou"
    detector_size: Annotated[int, Field(ge=64, le=2560, multiple_of=32)] = 640
    confidence: Annotated[float, Field(ge=LOOSE_CONFIDENCE, le=1)] = 0.25
    nms: Annotated[float, Field(gt=0, le=LOOSE_NMS)] = 0.3
    min_size: Annotated[float, Field(ge=0, le=1)] = 0.02
    max_aspect: Annotated[float, Field(ge=1, le=100)] = 8.0
    iou: Annotated[float, Field(ge=0, lt=1)] = 0.5
    max_lost: Annotated[int, Field(ge=0, le=1000)] = 10
    smoothing: Annotated[float, Field(ge=0, lt=1)] = 0.3


def filter_boxes(people: People, aspect: float, settings: Tracking) -> People:
    """One frame's people, less the unsure, tiny, oddly shaped and doubled. `aspect` is width / height."""
    sides = (people.boxes[:, 2:] - people.boxes[:, :2]) * [aspect, 1] / max(aspect, 1)
    short, long = sides.min(1), sides.max(1)
    plausible = (long >= settings.min_size) & (long <= short * settings.max_aspect) & (short > 0)
    people = people[plausible & (people.scores >= settings.confidence)]
    return people[suppress(people.boxes, people.scores, settings.nms)]


def track(detections: Sequence[People], aspect: float, settings: Tracking) -> People:
    """Give ids to the people in consecutive analysed frames, numbering both from 0."""
    filtered = [filter_boxes(people, aspect, settings) for people in detections]
    if settings.tracker == "bytetrack":
        return byte_track(filtered, aspect, settings.max_lost)
    return _iou_track(filtered, settings)


def _iou_track(detections: Sequence[People], settings: Tracking) -> People:
    latest = np.zeros((0, 4), np.float32)  # these three have a row for each id so far
    smoothed = latest.copy()
    seen_at = np.zeros(0, np.int64)
    tracked = []
    for frame, people in enumerate(detections):
        alive = np.flatnonzero(frame - seen_at - 1 <= settings.max_lost)
        overlap = box_iou(people.boxes, latest[alive])

        ids = np.full(len(people), UNTRACKED)
        while overlap.size and overlap.max() > settings.iou:  # the best remaining pair first
            box, column = np.unravel_index(overlap.argmax(), overlap.shape)
            ids[box] = alive[column]
            overlap[box] = overlap[:, column] = 0

        new = ids == UNTRACKED
        ids[new] = len(latest) + np.arange(new.sum())
        latest, smoothed = (np.vstack([boxes, people.boxes[new]]) for boxes in (latest, smoothed))
        seen_at = np.append(seen_at, np.full(new.sum(), frame))

        past = settings.smoothing ** (frame - seen_at[ids, None])  # fades over a gap
        smoothed[ids] = past * smoothed[ids] + (1 - past) * people.boxes
        latest[ids], seen_at[ids] = people.boxes, frame
        tracked.append(replace(people, boxes=smoothed[ids], frames=np.full(len(people), frame), ids=ids))
    return People.join(tracked)
