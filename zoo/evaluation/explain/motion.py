"""Where Motion looked, and what it saw there."""

import cv2
import numpy as np

from datamodules.preprocessing import Sample
from datamodules.views.base import Window
from zoo.evaluation.explain.drawing import Explanation, Picture, canvas, caption, ink, png, strip
from zoo.models.motion import Motion


def explain_motion(model: Motion, window: Window, sample: Sample, found: Explanation) -> None:
    scores, boxes = model.score(sample), sample["looks"]["boxes"].astype(float)
    order = np.argsort(-scores, kind="stable").tolist()
    found.facts["looks"] = [{"box": boxes[n].round(4).tolist(), "score": float(scores[n])} for n in order]
    found.lines["looks"] = ", ".join(f"{scores[n]:.2f}" for n in order)

    frame = cv2.cvtColor(canvas(window.images[len(window.images) // 2]), cv2.COLOR_GRAY2RGB)
    steps = np.ascontiguousarray(sample["looks"]["pixels"][order].transpose(0, 1, 3, 4, 2))
    for rank, look in reversed(list(enumerate(order))):
        left, top, right, bottom = (boxes[look] * np.tile(frame.shape[1::-1], 2)).round().astype(int).tolist()
        cv2.rectangle(frame, (left, top), (right - 1, bottom - 1), ink(rank), 1 if rank else 2)
        caption(frame, str(rank + 1), (left, top), ink(rank))
        caption(steps[rank, 0], f"{rank + 1}: {scores[look]:.2f}", ground=ink(rank))
    found.pictures["places"] = Picture("Where it looked", "The window's middle frame. 1 scored highest.", png(frame))
    about = "A row for each look. Grey is no change, and three consecutive differences are red, green and blue."
    tiles = steps.reshape(-1, *steps.shape[2:])
    found.pictures["looks"] = Picture("What it saw", about, png(strip(tiles, steps.shape[1])))
