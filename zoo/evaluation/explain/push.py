"""The push model's score: the pair that gave it, with their skeletons and angles over time."""

from collections.abc import Mapping

import cv2
import numpy as np
from matplotlib.figure import Figure

from cards.plots import style
from datamodules.cache import Array
from datamodules.people.angles import body_angles, joints
from datamodules.preprocessing import Sample
from datamodules.views.base import Window
from zoo.evaluation.explain.drawing import Explanation, Picture, canvas, caption, colour, ink, png, strip
from zoo.metrics import rounded
from zoo.models.push import Push

ANGLES = ("left arm", "right arm", "left hip", "right hip", "torso")  # in `body_angles`' order
BONES = ((5, 6), (5, 7), (7, 9), (6, 8), (8, 10), (5, 11), (6, 12), (11, 12), (11, 13), (13, 15), (12, 14), (14, 16))
AROUND_CONTACT = (-0.75, -0.5, -0.25, 0, 0.25, 0.5)  # seconds

Skeletons = Mapping[int, Array]  # by track, [T, 17, 2] in frame heights


def explain_push(model: Push, window: Window, sample: Sample, found: Explanation) -> None:
    scores, view, people = model.score(sample), model.preprocessing.pairs, window.people
    assert view
    found.facts["pairs"] = len(scores)
    if not len(scores):
        found.lines["pair"] = "no two people came within reach of each other, so the score is 0"
        return
    pair = view.evidence(sample["pairs"], int(scores.argmax()))
    skeletons = {track: np.full((len(window.images), 17, 2), np.nan) for track in pair["tracks"]}
    for track, points in skeletons.items():
        rows = people.ids == track
        points[people.frames[rows]] = joints(people.keypoints[rows], window.aspect, view.confidence)
    times = window.start + np.arange(len(window.images)) / window.rate
    angles = {track: body_angles(points) for track, points in skeletons.items()}

    found.facts |= pair | {"times": times.round(3).tolist()}
    found.facts["angles"] = {
        str(track): {name: list(map(rounded, series.round(1))) for name, series in zip(ANGLES, values.T, strict=True)}
        for track, values in angles.items()
    }
    found.lines["pair"] = "tracks {} and {}, touching at {:.1f} s".format(*pair["tracks"], pair["time"])
    found.lines["pairs within reach"] = str(len(scores))
    about = "The pair that scored highest, around the moment of contact."
    found.pictures["skeletons"] = Picture("Skeletons", about, _skeletons(window, skeletons, times, pair["time"]))
    about = (
        "Arms are elbow-shoulder-hip, hips are shoulder-hip-knee, and the torso is measured from upright. "
        "The dotted line is the contact, and a gap is a joint that was not seen."
    )
    found.pictures["angles"] = Picture("Angles", about, _angles(angles, times, pair["time"]))


def _skeletons(window: Window, skeletons: Skeletons, times: Array, contact: float) -> bytes:
    images = []
    for frame in np.unique([np.abs(times - contact - offset).argmin() for offset in AROUND_CONTACT]):
        images.append(image := canvas(window.images[frame]))
        for track, points in skeletons.items():
            bones = points[frame][list(BONES)] * image.shape[0]
            seen = bones[np.isfinite(bones).all((1, 2))].round().astype(np.int32)
            for shade, width in (([255] * 3, 4), (ink(track), 2)):
                cv2.polylines(image, list(seen), False, shade, width, cv2.LINE_AA)
        touching = ", contact" * bool(abs(times[frame] - contact) < 0.5 / window.rate)
        caption(image, f"{times[frame]:.2f} s{touching}")
    return png(strip(images, 3))


def _angles(angles: Mapping[int, Array], times: Array, contact: float) -> bytes:
    with style():
        figure = Figure((11, 3), layout="constrained")
        for column, axes in enumerate(figure.subplots(1, len(ANGLES), sharex=True, sharey=True)):
            for track, values in angles.items():
                axes.plot(times, values[:, column], marker=".", color=colour(track), label=f"track {track}")
            axes.axvline(contact, color="grey", linestyle=":")
            axes.set(title=ANGLES[column], xlabel="Seconds", ylim=(-5, 185))
        figure.axes[0].set_ylabel("Degrees")
        figure.axes[-1].legend()
        return png(figure)
