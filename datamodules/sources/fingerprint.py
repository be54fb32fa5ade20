"""A clip's perceptual fingerprint: tiny grey frames, and hashes of how they change.

On a fixed camera every clip looks alike, so it is the change that tells one moment from another.
"""

from functools import cache as memoised

import cv2
import numpy as np

from datamodules.cache import Array, Arrays
from datamodules.video import VideoReader

VERSION = 1  # raise it when the arrays change, or the way that they are compared
RATE = 10  # frames a second
READ_SIDE, SIDE, HASHED_SIDE = 96, 32, 16
BAR, WIDEST_BAR = 24, 0.36  # a border that is never brighter is a black bar, up to this share of the frame
GAP = 4  # frames over which a change is hashed
STILL = 0.15  # grey levels, as a root mean square; a smaller change is the codec's noise
BITS = 256


def fingerprint(video: VideoReader) -> Arrays:
    """`frames` [T, SIDE, SIDE], and `hashes` [N, BITS / 8] of the changes that begin at `times` [N]."""
    grey = np.stack([cv2.cvtColor(frame.image, cv2.COLOR_RGB2GRAY) for frame in video.frames(RATE, READ_SIDE)])
    lit = grey.max(0) > BAR
    inside = grey[:, _within_bars(lit.any(1)), _within_bars(lit.any(0))]
    grey = inside if np.median(inside[len(inside) // 2]) > BAR else grey  # in a dark picture, bars can't be told
    frames = np.stack([cv2.resize(image, (SIDE, SIDE), interpolation=cv2.INTER_AREA) for image in grey])

    step, gap = SIDE // HASHED_SIDE, min(GAP, len(frames) - 1)
    small = steady(frames).reshape(-1, HASHED_SIDE, step, HASHED_SIDE, step).mean((2, 4))
    change = small[gap:] - small[: len(small) - gap]
    folded = (change + change[..., ::-1])[..., : HASHED_SIDE // 2].reshape(len(change), -1)  # the same in a mirror
    times = np.flatnonzero(change.std((1, 2)) > STILL)
    sides = np.einsum("nd,db->nb", folded[times], _planes()) > 0  # BLAS would wake its threads for each clip
    return {"frames": frames, "times": times, "hashes": np.packbits(sides, axis=1)}


def steady(frames: Array) -> Array:
    """All at one brightness and contrast, and blurred over time so that other frame rates agree."""
    flat = frames.reshape(len(frames), -1).astype(np.float32)
    contrast = flat.std(1, keepdims=True)
    flat = (flat - flat.mean(1, keepdims=True)) * (np.median(contrast) / np.maximum(contrast, 1))
    return cv2.GaussianBlur(flat, (1, 3), 0, borderType=cv2.BORDER_REPLICATE).reshape(frames.shape)


def _within_bars(lit: Array) -> slice:
    """Bars come in pairs. A dark side alone is part of the picture."""
    bar = min(int(lit.argmax()), int(lit[::-1].argmax()), int(WIDEST_BAR * len(lit)))
    return slice(bar, len(lit) - bar)


@memoised
def _planes() -> Array:
    """Two changes differ in a share of their bits that is the angle between them, over 180 degrees."""
    return np.random.RandomState(0).randn(HASHED_SIDE**2 // 2, BITS).astype(np.float32)  # a stream that never changes
