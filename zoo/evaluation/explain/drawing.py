"""An explanation, and the drawing that its pictures share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from cards.plots import picture, style
from datamodules.cache import Array

FRAME_SIDE = 480


@dataclass(frozen=True)
class Picture:
    title: str
    about: str
    png: bytes


@dataclass
class Explanation:
    facts: dict[str, Any]  # as JSON
    lines: dict[str, str] = field(default_factory=dict)  # the same, for a person
    pictures: dict[str, Picture] = field(default_factory=dict)  # by file name


def colour(track: int) -> tuple[float, float, float]:
    return to_rgb(f"C{max(track, 0)}")


def ink(track: int) -> list[int]:
    return [round(255 * part) for part in colour(track)]


def canvas(image: Array) -> Array:
    """A copy to draw on, at a size where text can be read."""
    scale = FRAME_SIDE / max(image.shape[:2])
    return cv2.resize(image, [max(1, round(side * scale)) for side in image.shape[1::-1]], interpolation=cv2.INTER_AREA)


def caption(image: Array, text: str, at: Sequence[int] = (0, 0), ground: Sequence[int] = (0, 0, 0)) -> None:
    (width, height), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, 0.5, 1)
    left, top = max(0, min(at[0], image.shape[1] - width - 6)), max(0, at[1])
    cv2.rectangle(image, (left, top), (left + width + 6, top + height + 6), ground, cv2.FILLED)
    cv2.putText(image, text, (left + 3, top + height + 1), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (255,) * 3, 1, cv2.LINE_AA)


def strip(images: Sequence[Array] | Array, across: int) -> Array:
    """Side by side, in rows."""
    across = min(across, len(images))
    tiles = [np.pad(image, ((1, 1), (1, 1), (0, 0)), constant_values=255) for image in images]
    tiles += [np.full_like(tiles[0], 255)] * (-len(tiles) % across)
    return np.vstack([np.hstack(tiles[start : start + across]) for start in range(0, len(tiles), across)])


def png(image: Array | Figure) -> bytes:
    return picture(image, "png") if isinstance(image, Figure) else cv2.imencode(".png", image[..., ::-1])[1].tobytes()


def timeline(scores: Mapping[float, float], threshold: float) -> bytes:
    with style():
        figure = Figure((11, 2.6), layout="constrained")
        axes = figure.add_subplot(xlabel="Start of the window, in seconds", ylabel="Score", ylim=(-0.03, 1.03))
        axes.plot(list(scores), list(scores.values()), marker=".")
        axes.axhline(threshold, color="grey", linestyle=":")
        return png(figure)
