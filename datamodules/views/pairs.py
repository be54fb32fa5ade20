"""Pairs of tracks that come close enough to touch, each summarised over the window."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from datamodules.cache import Array, Arrays
from datamodules.people.angles import BODY, ELBOWS, HIPS, SHOULDERS, WRISTS, angle, body_angles, joints, middle
from datamodules.views.base import View, Window

ANGLE_FEATURES, FEATURES = 40, 72  # the angles come first, then motion
MIN_FRAMES = 2  # within reach; one frame is as likely a doubled box
SAME_SKELETON = 0.1  # body heights between like joints, on average
MAX_HEIGHT_RATIO = 1.8  # beyond it, one stands far behind the other
SHOVE_SECONDS, RECOIL_SECONDS = 0.35, 1.0


@dataclass(frozen=True)
class Track:
    """One person in every frame of the window, in frame heights; NaN where unseen."""

    box: Array  # [T, 4]
    joints: Array  # [T, 17, 2]

    @cached_property
    def torso(self) -> Array:
        """[T, 2]. Unlike the box's centre, it stays put when an arm goes out; legs alone have none."""
        return (middle(self.joints, SHOULDERS) + middle(self.joints, HIPS)) / 2


class Pairs(View):
    """Features that are the same whichever of the two comes first, and in a mirror. A missing one is NaN.

    Args:
        reach: Two people are a pair when their torsos come within this many body heights.
        confidence: A keypoint below this is missing.
    """

    inputs = ("pairs",)
    needs_keypoints = True

    reach: Annotated[float, Field(gt=0, le=10)] = 1.0
    confidence: Annotated[float, Field(ge=0, le=1)] = 0.5

    def __call__(self, window: Window) -> Arrays:
        """`pairs` [P, FEATURES], their `tracks` [P, 2], and the `time` [P] and `boxes` [P, 2, 4] of contact."""
        people, count = window.people, len(window.images)
        ids, rows = np.unique(people.ids, return_inverse=True)
        boxes, points = np.full((len(ids), count, 4), np.nan), np.full((len(ids), count, 17, 2), np.nan)
        boxes[rows, people.frames] = people.boxes
        points[rows, people.frames] = joints(people.keypoints, window.aspect, self.confidence)
        tracks = [Track(box * ([window.aspect, 1] * 2), point) for box, point in zip(boxes, points, strict=True)]
        heights = [_median(track.box[:, 3] - track.box[:, 1]) for track in tracks]

        features, pairs, moments = [], [], []
        for a, b in combinations(range(len(ids)), 2):
            height = (heights[a] + heights[b]) / 2
            distance = np.linalg.norm(tracks[a].torso - tracks[b].torso, axis=-1) / height
            near = distance <= self.reach
            if near.any():  # two boxes on one person give one skeleton twice
                apart = np.linalg.norm(tracks[a].joints[:, BODY] - tracks[b].joints[:, BODY], axis=-1) / height
                near &= np.nansum(apart, 1) > SAME_SKELETON * np.isfinite(apart).sum(1)
            if near.sum() < MIN_FRAMES or max(heights[a], heights[b]) > MAX_HEIGHT_RATIO * min(heights[a], heights[b]):
                continue
            sides = [
                [*_angles(one, near), *_motion(one, other, height, distance, window.rate)]
                for one, other in ((tracks[a], tracks[b]), (tracks[b], tracks[a]))
            ]
            features.append(np.column_stack([np.fmax.reduce(sides), np.min(sides, 0)]).ravel())
            touch = np.fmin.reduce(np.hstack([_reach(tracks[a], tracks[b]), _reach(tracks[b], tracks[a])]), axis=1)
            pairs.append([a, b])
            moments.append(_lowest(np.where(near, touch, np.nan), otherwise=distance))
        index, when = np.array(pairs, np.int64).reshape(-1, 2), np.array(moments, np.int64)
        return {
            "pairs": np.array(features, np.float32).reshape(-1, FEATURES),
            "tracks": ids[index],
            "time": window.start + when / window.rate,
            "boxes": boxes[index, when[:, None]],
        }

    def mirror(self, arrays: Arrays) -> Arrays:
        return {**arrays, "boxes": arrays["boxes"][..., [2, 1, 0, 3]] * [-1, 1, -1, 1] + [1, 0, 1, 0]}

    def evidence(self, arrays: Arrays, row: int) -> dict[str, Any]:
        return {
            "tracks": arrays["tracks"][row].tolist(),
            "time": round(float(arrays["time"][row]), 3),
            "boxes": arrays["boxes"][row].round(3).tolist(),
        }


def _angles(person: Track, near: Array) -> list[float]:
    """The paper's angles while the other is within reach: their lowest, middle, highest and range."""
    angles = body_angles(person.joints[near])
    arms, hips = angles[:, :2].T, angles[:, 2:4].T
    series = [np.fmax(*arms), np.fmin(*arms), np.fmax(*hips), np.fmin(*hips), angles[:, 4]]  # not left and right
    return [value for s in series for value in (_least(s), _median(s), _most(s), _most(s) - _least(s))]


def _motion(actor: Track, other: Track, height: float, distance: Array, rate: float) -> list[float]:
    """What `actor` does to `other`, and what follows, in body heights and seconds."""
    reach = _reach(actor, other) / height
    nearer, farther = np.fmin(*reach.T), np.fmax(*reach.T)
    contact = _lowest(np.where(np.isnan(distance), np.nan, nearer), otherwise=distance)
    shove, recoil = (max(1, round(seconds * rate)) for seconds in (SHOVE_SECONDS, RECOIL_SECONDS))
    around, after = slice(max(0, contact - shove), contact + shove + 1), slice(contact, contact + recoil + 1)

    line = other.torso[contact] - actor.torso[contact]
    line = line / (np.linalg.norm(line) or np.nan) / height
    advance, retreat = actor.torso @ line, other.torso @ line
    wrists, elbows, shoulders = (actor.joints[:, part] for part in (WRISTS, ELBOWS, SHOULDERS))
    forward = (wrists - shoulders) @ line
    raised = (shoulders - wrists)[..., 1] / height
    lean = [(middle(person.joints, SHOULDERS) - middle(person.joints, HIPS)) @ line for person in (actor, other)]

    def fastest(position: Array) -> float:
        return _most(position[shove:] - position[:-shove]) * rate / shove

    return [
        _least(nearer),  # wrist to torso
        _least(farther),
        _least(distance),
        fastest(-distance),  # closing speed
        fastest(distance),
        _most(retreat[after]) - retreat[contact],  # recoil
        _most(retreat[contact:]) - retreat[contact],
        fastest(retreat[contact:]),
        advance[contact] - _least(advance[around]),
        _most(np.fmax(*forward[around].T)),
        _most(np.fmin(*forward[around].T)),  # both arms out
        _most(np.fmin(*raised[around].T)),
        _most(np.fmin(*angle(shoulders - elbows, wrists - elbows)[around].T)),
        _median(np.linalg.norm(wrists[:, 0] - wrists[:, 1], axis=-1)[around]) / height,
        _most(lean[0][around]),
        _most(lean[1][after]),
    ]


def _reach(actor: Track, other: Track) -> Array:
    """[T, 2]: from each of the actor's wrists to the other's torso."""
    return np.linalg.norm(actor.joints[:, WRISTS] - other.torso[:, None], axis=-1)


def _least(values: Array) -> float:
    return float(np.fmin.reduce(values, initial=np.nan))


def _most(values: Array) -> float:
    return -_least(-values)


def _median(values: Array) -> float:
    seen = values[~np.isnan(values)]
    return float(np.median(seen)) if len(seen) else np.nan


def _lowest(values: Array, otherwise: Array) -> int:
    return int(np.nanargmin(otherwise if np.isnan(values).all() else values))
