"""A take is a stretch of a training clip as another camera might have filmed it, on another day.

It is made from that clip alone, so it can be cached by content and can leak nothing between splits.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from datamodules.cache import Array
from datamodules.windows import Sampling

# Takes are drawn from stretches at this rate, which is fine enough to change their speed.
STRETCHES = Sampling(rate=30, max_side=640, whole=6, window=4, stride=4)
DECOYS = 0.14  # of a calm clip's takes are sliding shapes
OUTLINE = 14  # grey levels from the background, at which a pixel belongs to something that moves

Images = list[Array]  # each [H, W], uint8


def take(stretch: Sequence[Array], violent: bool, sampling: Sampling, rng: Generator) -> Images:
    """One window's frames. Calm clips are also made busier, as nothing but violence should look violent."""
    images = _retimed(stretch, violent, sampling, rng)
    if not violent and rng.random() < DECOYS:
        images = _sliding_shapes(images, rng)
    for chance, alter in (
        (0.3, _crowded),
        (0.5, _mirrored),
        (0.3, _backwards),
        (0.5, _distant),
        (0.4, _unsteady),
        (0.25, _blurred),
        (1.0, _relit),
        (0.1, _cut),
        (0.3, _grainy),
        (0.3, _compressed),
    ):
        if rng.random() < chance:
            images = alter(images, rng)
    return images


def _between(low: float, high: float, rng: Generator) -> float:
    """Evenly, on a scale of ratios."""
    return float(low * (high / low) ** rng.random())


def _retimed(stretch: Sequence[Array], violent: bool, sampling: Sampling, rng: Generator) -> Images:
    """From near the middle, where a label is likeliest to hold; at another speed, and perhaps a low frame rate."""
    speed = _between(0.84, 1.2, rng) * (rng.uniform(1.1, 1.8) if not violent and rng.random() < 0.4 else 1)
    last = (len(stretch) - 1) / STRETCHES.rate
    times = np.arange(max(1, round(sampling.window * sampling.rate))) * speed / sampling.rate
    times = times[times <= last]
    times += (last - times[-1]) * rng.uniform(0.2, 0.8)
    if rng.random() < 0.25:
        gap = speed / rng.uniform(4, 15)
        times = times // gap * gap
    return [stretch[round(time * STRETCHES.rate)] for time in times]


def _moved(image: Array, matrix: Array, border: int = cv2.BORDER_CONSTANT) -> Array:
    return cv2.warpAffine(image, matrix, image.shape[::-1], borderMode=border)


def _sliding_shapes(images: Images, rng: Generator) -> Images:
    """A still picture, over which up to four pieces of it glide as vehicles do."""
    still = images[len(images) // 2]
    extent, scene = np.array(still.shape[::-1]), [still.copy() for _ in images]
    for _ in range(rng.integers(5)):
        size, stretch = _between(0.12, 0.8, rng) * extent[1], _between(0.55, 1.8, rng)
        centre, mask = rng.uniform(0.2, 0.8, 2) * extent, np.zeros_like(still)
        cv2.ellipse(mask, (centre.tolist(), (size * stretch, size / stretch), rng.uniform(0, 180)), (255,), -1)
        offset, velocity = rng.random(2) * extent - centre, rng.normal(size=2) * size * _between(0.005, 0.2, rng)
        for number, image in enumerate(scene):
            matrix = np.c_[np.eye(2), offset + velocity * (number - len(scene) / 2)]
            np.copyto(image, _moved(still, matrix), where=_moved(mask, matrix) > 127)
    return scene


def _crowded(images: Images, rng: Generator) -> Images:
    """Whatever moves gets up to four twins, which cross it or go beside it; perhaps in darker clothes."""
    height, width = images[0].shape
    background = np.median(images[::3], 0).astype(np.uint8)
    moving = [cv2.blur(cv2.absdiff(image, background), (5, 5)) for image in images]
    y, x = divmod(int(cv2.blur(np.sum(moving, 0, np.float32), (width // 8 | 1,) * 2).argmax()), width)
    scene, dark = [image.copy() for image in images], rng.random() < 0.5
    for _ in range(rng.integers(1, 5)):
        zoom = np.diag([rng.choice([-1, 1]), 1]) * _between(0.7, 1.3, rng)
        matrix = np.c_[zoom, rng.normal((x, y), (0.08 * width, 0.06 * height)) - zoom @ (x, y)]
        order, shade = rng.choice([-1, 1]), rng.uniform(0.2, 1) if dark else 1
        for canvas, image, mask in zip(scene, images[::order], moving[::order], strict=True):
            twin = cv2.convertScaleAbs(_moved(image, matrix), alpha=shade)
            np.copyto(canvas, twin, where=_moved(mask, matrix) > OUTLINE)
    return scene


def _mirrored(images: Images, rng: Generator) -> Images:
    return [cv2.flip(image, 1) for image in images]


def _backwards(images: Images, rng: Generator) -> Images:
    return images[::-1]


def _distant(images: Images, rng: Generator) -> Images:
    """Shrunk, into a still of itself."""
    scale = _between(0.28, 0.8, rng)
    height, width = (max(1, round(side * scale)) for side in images[0].shape)
    top, left = rng.integers(np.subtract(images[0].shape, (height, width)) + 1)
    scene = [cv2.flip(images[0], 1) for _ in images]
    for canvas, image in zip(scene, images, strict=True):
        canvas[top : top + height, left : left + width] = cv2.resize(image, (width, height), None, 0, 0, cv2.INTER_AREA)
    return scene


def _unsteady(images: Images, rng: Generator) -> Images:
    """Tilted and zoomed; perhaps shaken, perhaps panned."""
    height, width = images[0].shape
    shake, pan = rng.uniform(0, 0.012) * (rng.random() < 0.5), rng.normal(0, 0.008, 2) * (rng.random() < 0.4)
    tilt, zoom, scene = rng.uniform(-10, 10), rng.uniform(1, 1.25), []
    for number, image in enumerate(images):
        matrix = cv2.getRotationMatrix2D((width / 2, height / 2), tilt + rng.normal(0, 30 * shake), zoom)
        matrix[:, 2] += (rng.normal(0, shake, 2) + pan * (number - len(images) / 2)) * width
        scene.append(_moved(image, matrix, cv2.BORDER_REFLECT))
    return scene


def _blurred(images: Images, rng: Generator) -> Images:
    sigma = rng.uniform(0.5, 1.5)
    return [cv2.GaussianBlur(image, (0, 0), sigma) for image in images]


def _relit(images: Images, rng: Generator) -> Images:
    """Darker, with another gamma; perhaps as a negative, since clothes may be lighter or darker than the ground."""
    levels = np.linspace(0, 1, 256) ** _between(0.6, 1.65, rng) * rng.uniform(0.4, 1)
    table = (255 * (1 - levels if rng.random() < 0.3 else levels)).astype(np.uint8)
    return [cv2.LUT(image, table) for image in images]


def _cut(images: Images, rng: Generator) -> Images:
    """Part-way, the scene changes or the light goes out."""
    at, dims = rng.integers(len(images)), rng.random() < 0.5
    return images[:at] + [image // 3 if dims else cv2.flip(image, 1) for image in images[at:]]


def _grainy(images: Images, rng: Generator) -> Images:
    height, width = images[0].shape
    grain = rng.normal(0, rng.uniform(1, 5), (height + 32, width + 32)).astype(np.int16)  # shifted for each frame
    return [
        cv2.add(image, grain[y : y + height, x : x + width], dtype=cv2.CV_8U)
        for image, (y, x) in zip(images, rng.integers(32, size=(len(images), 2)), strict=True)
    ]


def _compressed(images: Images, rng: Generator) -> Images:
    quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(15, 60))]
    return [np.asarray(cv2.imdecode(cv2.imencode(".jpg", x, quality)[1], cv2.IMREAD_GRAYSCALE)) for x in images]
