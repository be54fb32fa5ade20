"""Drawing the demo's figures into a video file."""

from pathlib import Path

import av
import cv2
import numpy as np

from datamodules.cache import Array
from datamodules.files import atomic
from datamodules.people.detections import People
from datamodules.sources.demo.motion import ASPECT, RATE, TIMES, Figure

HEIGHT = 144
WIDTH = round(HEIGHT * ASPECT)
EARS, TORSO = [3, 4], [5, 6, 12, 11]
LIMBS = [[5, 7, 9], [6, 8, 10], [11, 13, 15], [12, 14, 16]]
HEAD_RADIUS, LIMB_WIDTH = 0.07, 0.06  # in body heights


def film(path: Path, figures: list[Figure], rng: np.random.Generator) -> list[People]:
    """Write the clip, with scenery and clothes from `rng`. Returns the true people in each frame."""
    scenery = cv2.resize(rng.integers(150, 256, (3, 5, 3), np.uint8), (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)
    clothes = rng.integers(0, 110, (len(figures), 3)).tolist()
    heights = np.array([figure.height for figure in figures]) * HEIGHT
    joints = np.stack([figure.keypoints() for figure in figures], 1) * HEIGHT  # [T, figures, 17, 2]

    with atomic(path) as scratch, av.open(f"file:{scratch}", "w") as container:
        stream = container.add_stream("libx264", RATE, {"preset": "ultrafast", "crf": "23", "threads": "1"})
        stream.cctx.width, stream.cctx.height = WIDTH, HEIGHT
        for poses in joints:
            image: Array = scenery.copy()
            for pose, height, colour in reversed(list(zip(poses, heights, clothes, strict=True))):
                _draw(image, pose, height, colour)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        container.mux(stream.encode())

    margin, size = HEAD_RADIUS * heights[:, None], np.array([WIDTH, HEIGHT])
    boxes = np.concatenate([(joints.min(2) - margin) / size, (joints.max(2) + margin) / size], -1).clip(0, 1)
    keypoints = np.concatenate([joints / size, np.ones_like(joints[..., :1])], -1)
    return [People.seen(frame, boxes[frame], np.ones(len(figures)), keypoints[frame]) for frame in range(len(TIMES))]


def _draw(image: Array, pose: Array, height: float, colour: list[int]) -> None:
    points = pose.round().astype(np.int32)
    lines = [points[part] for part in [*LIMBS, [*TORSO, TORSO[0]]]]
    cv2.polylines(image, lines, False, colour, max(1, round(LIMB_WIDTH * height)), cv2.LINE_AA)
    head = pose[EARS].mean(0).round().astype(int).tolist()
    cv2.circle(image, head, round(HEAD_RADIUS * height), colour, cv2.FILLED, cv2.LINE_AA)
