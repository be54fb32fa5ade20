"""Keypoints for a detector that has none: a pose model looks at each of its boxes, close up."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from datamodules.errors import ZooError
from datamodules.people.detections import Detector, People, box_iou
from datamodules.people.yolo import PADDING_GREY
from datamodules.video import Frame

CLOSE_UP = 256  # pixels, square
CONTEXT = 1.5  # the close-up's side, in long sides of the box
SAME_PERSON_IOU = 0.3
KEYPOINTS = 17


@dataclass(frozen=True)
class TopDown:
    """A `Detector` with `detector`'s boxes. Where `pose` finds nobody in a box, keypoints have no confidence."""

    detector: Detector
    pose: Detector

    def __call__(self, frames: Sequence[Frame]) -> list[People]:
        found = zip(frames, self.detector(frames), strict=True)
        return [people if people.keypoints.shape[1] else self._posed(frame, people) for frame, people in found]

    def _posed(self, frame: Frame, people: People) -> People:
        size = np.array(frame.image.shape[1::-1])
        boxes = people.boxes * np.tile(size, 2)
        sides = CONTEXT * (boxes[:, 2:] - boxes[:, :2]).max(1, keepdims=True).clip(1)
        corners = (boxes[:, :2] + boxes[:, 2:] - sides) / 2
        close_ups = []
        for corner, scale in zip(corners, CLOSE_UP / sides[:, 0], strict=True):
            matrix = scale * np.column_stack([np.eye(2), -corner])
            image = cv2.warpAffine(frame.image, matrix, (CLOSE_UP, CLOSE_UP), borderValue=PADDING_GREY)
            close_ups.append(replace(frame, image=image))

        keypoints = np.zeros((len(people), KEYPOINTS, 3), np.float32)
        for row, seen in enumerate(self.pose(close_ups) if close_ups else []):
            if seen.keypoints.shape[1] != KEYPOINTS:
                raise ZooError("--data.pose must be a pose model, such as yolo11n-pose.pt: this one has no keypoints.")
            overlap = box_iou(boxes[[row]], seen.boxes * sides[row] + np.tile(corners[row], 2))[0]
            if len(seen) and overlap.max() > SAME_PERSON_IOU:
                keypoints[row] = seen.keypoints[overlap.argmax()]
                keypoints[row, :, :2] = (keypoints[row, :, :2] * sides[row] + corners[row]) / size
        return replace(people, keypoints=keypoints)
