"""Filling the cache with a data set's views."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from datamodules import cache
from datamodules.code_hash import hash_class, hash_settings
from datamodules.errors import UnreadableVideo, format_count
from datamodules.finder import Finder
from datamodules.parallel import shared_map
from datamodules.preprocessing import Preprocessing
from datamodules.sources.clip import Clip, Fault

log = logging.getLogger(__name__)

Entries = dict[str, Path]  # one window's cache entries, by view


@dataclass(frozen=True)
class Prepared:
    windows: list[Entries]
    time_ranges: list[list[float]]  # each window's start and end, in seconds
    built: bool  # False if the cache already held all of it

    @property
    def window_seconds(self) -> float:
        """The duration of its longest window."""
        return round(max(end - start for start, end in self.time_ranges), 6)


@dataclass(frozen=True)
class CacheKeys:
    """Hashes of the settings and the code that cut a clip into windows, and of those that compute each view."""

    windows: str
    views: dict[str, str]

    @classmethod
    def compute(cls, preprocessing: Preprocessing) -> CacheKeys:
        windows = cache.digest(hash_class(type(preprocessing)), hash_settings(preprocessing.sampling))
        shared = windows, hash_settings(preprocessing.tracking)
        return cls(windows, {name: cache.digest(*shared, hash_settings(v)) for name, v in preprocessing.views.items()})


def prepare(
    clips: Sequence[Clip], preprocessing: Preprocessing, finder: Finder
) -> tuple[dict[str, Prepared], list[Fault]]:
    """Prepare clips in parallel. Returns them by content hash, and what was wrong with the others.

    Each clip is stored as it is finished, so a killed run goes on where it stopped.
    """

    keys = CacheKeys.compute(preprocessing)

    def attempt(clip: Clip) -> Prepared | Fault:
        try:
            return prepare_clip(clip, preprocessing, finder, keys)
        except UnreadableVideo as error:
            return Fault(clip, error.cause)

    distinct = {clip.content: clip for clip in clips}
    outcomes = shared_map(attempt, list(distinct.values()), "Preparing", "clip")
    results = dict(zip(distinct, outcomes, strict=True))
    done = {content: result for content, result in results.items() if isinstance(result, Prepared)}
    built = sum(result.built for result in done.values())
    log.info("Prepared %s: %d decoded, %d from the cache.", format_count(len(done), "clip"), built, len(done) - built)
    return done, [Fault(clip, found.cause) for clip in clips if isinstance(found := results[clip.content], Fault)]


def prepare_clip(clip: Clip, preprocessing: Preprocessing, finder: Finder, keys: CacheKeys) -> Prepared:
    people = finder.identity(clip.content)

    def entries(window: int) -> Entries:
        return {name: cache.entry("views", clip.content, people, window, name, key) for name, key in keys.views.items()}

    summary = cache.entry("clips", clip.content, keys.windows)  # written last
    if known := cache.load(summary):
        windows = [entries(window) for window in range(len(known["time_ranges"]))]
        if all(cache.load(entry) for window in windows for entry in window.values()):
            return Prepared(windows, known["time_ranges"].tolist(), built=False)

    video, windows, time_ranges = clip.video(), [], []
    with finder.on(clip.content, cached=True) as detector:
        for index, window in enumerate(preprocessing.windows(video, detector)):
            windows.append(entries(index))
            time_ranges.append([window.start, window.end])
            for name, arrays in preprocessing.of(window).items():
                cache.store(windows[-1][name], arrays)
    video.require_complete()
    cache.store(summary, {"time_ranges": np.array(time_ranges)})
    return Prepared(windows, time_ranges, built=True)
