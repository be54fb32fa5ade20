"""Caching the output of a frozen network, so that epochs don't compute it again."""

import logging
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from datamodules import cache
from datamodules.batches import FEATURES, mirror_of, read
from datamodules.cache import Array, Arrays
from datamodules.code_hash import hash_settings, hash_source
from datamodules.errors import ZooError
from datamodules.motion.takes import STRETCHES, take
from datamodules.parallel import shared_map
from datamodules.prepare import Entries
from datamodules.preprocessing import Preprocessing
from datamodules.sources.clip import Clip
from datamodules.views.base import View

Encode = Callable[[Arrays], Array]  # one window's view to its features, on any number of threads

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Frozen:
    """A network that never changes. Batches carry its output as `features`, in place of the view it reads."""

    view: str
    encoder: Callable[[int], Encode]  # the fastest for so many windows
    weights_hash: str

    def entry(self, window: Entries) -> Path:
        return cache.entry("features", window[self.view].stem, self.weights_hash)

    def substitute(self, window: Entries) -> Entries:
        others = {name: entry for name, entry in window.items() if name != self.view}
        return {**others, FEATURES: self.entry(window)}


def cache_features(frozen: Frozen, view: View, windows: Sequence[Entries], mirrored: Sequence[Entries]) -> None:
    """Store, in half precision, what is missing of the features of `windows` and of `mirrored` mirrored."""
    wanted = {frozen.entry(window): (window, False) for window in windows}
    wanted |= {mirror_of(frozen.entry(window)): (window, True) for window in mirrored}
    missing = [entry for entry in wanted if not entry.exists()]
    encode = frozen.encoder(len(missing))

    def store(entry: Path) -> None:
        if cache.load(entry) is None:
            window, mirror = wanted[entry]
            arrays = read(window[frozen.view])
            cache.store(entry, {FEATURES: encode(view.mirror(arrays) if mirror else arrays).astype(np.float16)})

    if missing:
        store(missing[0])
        _check_room(missing[0].stat().st_size * len(missing))
    shared_map(store, list(wanted), "Frozen features", "window")


def cache_takes(frozen: Frozen, preprocessing: Preprocessing, clips: Sequence[Clip], count: int) -> dict[Clip, Path]:
    """Store the features of `count` takes of each stretch of each clip, as the rows of one entry for the clip."""
    key = hash_settings(preprocessing), hash_source(__name__), frozen.weights_hash, count
    entries = {clip: cache.entry("takes", clip.content, clip.label, *key) for clip in clips}
    wanted = {entry: clip for clip, entry in entries.items()}
    encode = frozen.encoder(count * sum(not entry.exists() for entry in wanted))
    sampling = preprocessing.sampling

    def store(entry: Path) -> None:
        if cache.load(entry) is not None:
            return
        clip, rows = wanted[entry], []
        rng = np.random.default_rng(int(cache.digest(clip.content), 16))
        frames = clip.video().frames(STRETCHES.rate, min(STRETCHES.max_side, sampling.max_side), gray=True)
        for stretch in STRETCHES.cut(frame.image for frame in frames):
            for _ in range(count):
                window = preprocessing.window(take(stretch, bool(clip.label), sampling, rng), [])
                rows.append(encode(preprocessing.of(window)[frozen.view]))
        cache.store(entry, {FEATURES: np.array(rows, np.float16)})

    shared_map(store, list(wanted), "Making takes", "clip")
    return entries


def _check_room(needed: int) -> None:
    free = shutil.disk_usage(cache.root()).free
    log.info("Frozen features will take %.1f MB in %s.", needed / 1e6, cache.root())
    if needed > free:
        raise ZooError(
            f"Frozen features need {needed / 1e6:.0f} MB, and {cache.root()} has {free / 1e6:.0f} MB free. "
            "Free some room, or set VIOLENCE_ZOO_CACHE to a folder on a larger disk."
        )
