"""Body angles from COCO keypoints (push paper, section III-D)."""

import numpy as np

from datamodules.cache import Array

# Left, then right. The five points of the face are never used.
SHOULDERS, ELBOWS, WRISTS, HIPS, KNEES = [5, 6], [7, 8], [9, 10], [11, 12], [13, 14]
BODY = slice(5, 17)
UP = np.array([0.0, -1.0])


def joints(keypoints: Array, aspect: float, confidence: float) -> Array:
    """Keypoints [..., 17, 3] as [..., 17, 2] in frame heights; NaN where the detector is unsure."""
    return np.where(keypoints[..., 2:] >= confidence, keypoints[..., :2] * [aspect, 1], np.nan)


def angle(first: Array, second: Array) -> Array:
    """Eq. 1: degrees between vectors [..., 2]; NaN if either is missing or has no length."""
    lengths = np.linalg.norm(first, axis=-1) * np.linalg.norm(second, axis=-1)
    cosine = (first * second).sum(-1) / np.where(lengths > 0, lengths, np.nan)
    return np.degrees(np.arccos(cosine.clip(-1, 1)))


def middle(points: Array, sides: list[int]) -> Array:
    """Halfway between a left and a right joint, or the one that is seen."""
    left, right = points[..., sides[0], :], points[..., sides[1], :]
    return (np.fmin(left, right) + np.fmax(left, right)) / 2


def body_angles(points: Array) -> Array:
    """[..., 5]: elbow-shoulder-hip left and right, shoulder-hip-knee left and right, and the torso from upright."""
    shoulders, elbows, hips, knees = (points[..., part, :] for part in (SHOULDERS, ELBOWS, HIPS, KNEES))
    torso = angle(middle(points, SHOULDERS) - middle(points, HIPS), UP)
    parts = [angle(elbows - shoulders, hips - shoulders), angle(shoulders - hips, knees - hips), torso[..., None]]
    return np.concatenate(parts, -1)
