"""Finding clips that share footage: copies, re-encodes, mirror images and overlapping cuts.

Sorting the hashes many ways puts like ones side by side (Charikar, 2002), so the cost grows as n log n. Only the
few pairs that this turns up have their frames compared.
"""

from collections.abc import Callable, Iterator, Sequence

import cv2
import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.ndimage import gaussian_filter

from datamodules.cache import Array
from datamodules.sources.fingerprint import BITS, SIDE, steady

NEIGHBOURS = 3  # in each sorted order
NEAR_BITS, ALONG_BITS = BITS // 5, BITS // 4  # between two hashes; and typically, along two clips
MISSES = 6  # nearest pairs that prove unlike, before a clip is given up; it bounds the cost on one fixed camera
TRIES = 3  # shifts in time, for a pair
SHARED_FRAMES = 5  # or the whole of a shorter clip
ALIKE_FRAME, WORTH_ALIGNING, SAME_PICTURE, SAME_MOTION = 0.4, 0.4, 0.85, 0.75  # correlations
DETAIL = 2.0  # pixels; coarser motion is left out, because any two pans share it
SLIGHT = 3.0  # pixels by which aligning may move a corner
ALIGNING = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 20, 1e-3)

Hashed = tuple[Array, Array]  # a fingerprint's hashes and their times


def find_copies(hashed: Sequence[Hashed], frames_of: Callable[[int], Array]) -> Iterator[tuple[int, int]]:
    """Enough pairs of clips to link all that share footage. Frames are asked for a pair at a time."""
    linked, misses = DisjointSet(range(len(hashed))), [0] * len(hashed)
    for (first, second), shifts in _candidates(hashed).items():
        if max(misses[first], misses[second]) >= MISSES or linked.connected(first, second):
            continue
        if shifts := [shift for shift in shifts if _bits_apart(hashed[first], hashed[second], shift) <= ALONG_BITS]:
            a, b = steady(frames_of(first)), steady(frames_of(second))
            if any(_same(a, side, shift) for shift in shifts for side in (b, b[..., ::-1])):
                linked.merge(first, second)
                yield first, second
            else:
                misses[first] += 1
                misses[second] += 1


def _bits_apart(a: Hashed, b: Hashed, shift: int) -> int:
    """The median, over the time that both play."""
    rows = np.searchsorted(a[1], b[1] + shift).clip(max=len(a[1]) - 1)
    distances = np.bitwise_count(a[0][rows] ^ b[0]).sum(1)[a[1][rows] == b[1] + shift]
    return int(np.sort(distances)[len(distances) // 2])


def _candidates(hashed: Sequence[Hashed]) -> dict[tuple[int, int], list[int]]:
    """Pairs of clips with a near hash, the nearest first, and the likeliest shifts in time between them."""
    if not hashed:
        return {}
    hashes, times = (np.concatenate(part) for part in zip(*hashed, strict=True))
    clips = np.repeat(np.arange(len(hashed)), [len(times) for _, times in hashed])
    words, near = hashes.view(np.uint64), [np.empty(0, np.int64)]
    extent = NEAR_BITS + 1, len(hashes) + 1, len(hashes) + 1  # a distance and two hashes sort faster as one number
    for turn in range(hashes.shape[1]):
        order = np.argsort(hashes.take(range(turn, turn + 4), axis=1, mode="wrap").view(">u4")[:, 0], kind="stable")
        ordered, owners = words[order], clips[order]
        for step in range(1, NEIGHBOURS + 1):
            distance = np.bitwise_count(ordered[step:] ^ ordered[:-step]).sum(1, dtype=np.int64)
            at = np.flatnonzero((distance <= NEAR_BITS) & (owners[step:] != owners[:-step]))
            near.append(np.ravel_multi_index((distance[at], *np.sort([order[at], order[at + step]], 0)), extent))
        found = np.sort(np.hstack(near))  # nearest first; np.unique would hash them, at ten times the cost
        near = [found[np.diff(found, prepend=-1) > 0]]
    pairs: dict[tuple[int, int], list[int]] = {}
    _, a, b = np.unravel_index(near[0], extent)
    for first, second, shift in zip(clips[a].tolist(), clips[b].tolist(), (times[a] - times[b]).tolist(), strict=True):
        shifts = pairs.setdefault((first, second), [])
        if len(shifts) < TRIES and shift not in shifts:
            shifts.append(shift)
    return pairs


def _same(a: Array, b: Array, shift: int) -> bool:
    """Whether they show the same picture and motion wherever both play, if `b` starts `shift` frames later."""
    shorter = min(len(a), len(b))
    a, b = a[max(shift, 0) :], b[max(-shift, 0) :]
    a, b = a[: len(b)], b[: len(a)]
    needed = 1 - (1 - SAME_MOTION) * len(a) / shorter  # a brief likeness may be chance
    alike = (a * b).sum((1, 2)) > ALIKE_FRAME * np.maximum(np.sqrt((a * a).sum((1, 2)) * (b * b).sum((1, 2))), 1)
    alike = np.convolve(~alike, [1, 1, 1])[1:-1] == 0  # less a title or a fade, and the frames blurred with it
    a, b = a[alike], b[alike]
    if len(a) < max(min(SHARED_FRAMES, shorter), min(len(alike) / 2, 3 * SHARED_FRAMES)):
        return False
    if _correlation(a - a.mean(0), b - b.mean(0)) < WORTH_ALIGNING:
        return False

    def matches(side: Array) -> bool:
        return _correlation(a, side) >= SAME_PICTURE and _correlation(_motion(a), _motion(side)) >= needed

    return matches(b) or matches(_aligned(b, a))


def _aligned(frames: Array, to: Array) -> Array:
    """Moved and scaled onto the other clip, as after a slight crop."""
    start, everywhere = np.eye(2, 3, dtype=np.float32), np.ones(to.shape[1:], np.uint8)
    try:
        _, warp = cv2.findTransformECC(to.mean(0), frames.mean(0), start, cv2.MOTION_AFFINE, ALIGNING, everywhere, 3)
    except cv2.error:  # they have too little in common
        return frames
    if np.abs((warp - start) @ [[0, SIDE], [0, SIDE], [1, 1]]).max() > SLIGHT:
        return frames
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return np.stack([cv2.warpAffine(f, warp, f.shape, flags=flags, borderMode=cv2.BORDER_REPLICATE) for f in frames])


def _motion(frames: Array) -> Array:
    moving = frames - frames.mean(0)
    return moving - gaussian_filter(moving, (0, DETAIL, DETAIL))


def _correlation(a: Array, b: Array) -> float:
    return float((a * b).sum() / (np.sqrt((a * a).sum()) * np.sqrt((b * b).sum()) or np.inf))
