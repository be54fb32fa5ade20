"""Inferring groups for clips whose source declares none.

Clips with the same background always join. A source video often cuts between cameras, or pans, so weaker evidence
joins clips too: a video format that most other clips lack, a similar background, and similar colors. A wrong join
causes no leak, and size limits keep such joins from chaining into one group. With few cameras each one exceeds those
limits, so they do not apply to an outlier: a few clips that differ from their camera's others in lighting or occlusion.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from operator import le

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from datamodules import cache
from datamodules.cache import Array, Arrays
from datamodules.sources.catalogue import join_groups
from datamodules.sources.clip import Clip
from datamodules.sources.scene_descriptors import FORMAT_FIELDS, VERSION, FrameLoader, describe_clips

SAME_BACKGROUND, SIMILAR_BACKGROUND = 0.6, 0.4  # correlations
SIMILAR_COLORS = 0.8  # a Bhattacharyya coefficient
MAX_CLASS_RATIO = 1 / 3  # of either class, in a group joined by weak evidence
MAX_FORMAT_RATIO = 1 / 4  # of all clips, in a group joined by its format
MAX_SIMILAR_RATIO, MAX_SIMILAR_CLIPS = 1 / 10, 50  # likewise, in one joined by similarity
MAX_OUTLIER_CLIPS = 3  # a group this small joins the most similar fixed camera with more clips, however many
# Fields that the clips of one source tend to share, the most specific first. Cropping black bars changes the height.
FORMAT_KEYS = (("width", "height", "rate"), ("width", "rate"), ("codec", "has_audio"))
LINKS_PER_CLIP = 3
BLOCK_ROWS = 256
QUANTIZATION_SCALE = 2048  # its square is below 2 ** 24


def infer_groups(clips: Sequence[Clip], load_frames: FrameLoader) -> list[Clip]:
    """Join the groups of the clips whose `grouping` is "none". The result depends on their bytes, not their names."""
    by_content = {clip.content: clip for clip in clips if clip.grouping == "none"}
    candidates = [by_content[content] for content in sorted(by_content)]
    if not candidates:
        return list(clips)
    links = _load_links(candidates, load_frames)
    groups = _BoundedGroups(candidates)
    for pair in links["same"].tolist():
        groups.merge(pair)

    # Weak evidence stays within a given split or fold: across them it would be reported as a leak.
    partitions = [(clip.split, clip.fold) for clip in candidates]
    max_format_size = MAX_FORMAT_RATIO * len(candidates)
    for indices in _iter_shared_formats(links["formats"], max_format_size):
        for partition in dict.fromkeys(partitions[index] for index in indices):
            groups.merge_within_limit([index for index in indices if partitions[index] == partition], max_format_size)
    fixed_camera_indices = set(links["same"].ravel().tolist())
    for first, second in links["similar"].tolist():
        if partitions[first] != partitions[second]:
            continue
        has_outlier = any(
            groups.count_clips(index) <= min(MAX_OUTLIER_CLIPS, groups.count_clips(other) - 1)
            and other in fixed_camera_indices
            for index, other in ((first, second), (second, first))
        )
        if has_outlier:
            groups.merge([first, second])
        else:
            groups.merge_within_limit([first, second], min(MAX_SIMILAR_RATIO * len(candidates), MAX_SIMILAR_CLIPS))

    joins = [(clip.group, candidates[groups.find_root(index)].group) for index, clip in enumerate(candidates)]
    marked = [
        replace(clip, base_group=clip.group, grouping="inferred" if clip.grouping == "none" else clip.grouping)
        for clip in clips
    ]
    return join_groups(marked, joins)


def match_scenes(clips: Sequence[Clip], references: Sequence[Clip], load_frames: FrameLoader) -> set[Clip]:
    """Return the `clips` whose background is that of one of `references`."""
    if not clips or not references:
        return set()
    backgrounds, known = (describe_clips(part, load_frames)["background"] for part in (clips, references))
    blocks = (backgrounds[start : start + BLOCK_ROWS] for start in range(0, len(clips), BLOCK_ROWS))
    correlations = np.concatenate([(block @ known.T).max(1) for block in blocks])
    return {clip for clip, value in zip(clips, correlations, strict=True) if value >= SAME_BACKGROUND}


def link_descriptors(backgrounds: Array, colors: Array) -> tuple[Array, Array]:
    """Return index pairs [N, 2]: a spanning forest of equal backgrounds, and similar clips, the likeliest first."""
    components = np.arange(len(backgrounds))
    same, similar = [], []
    for index, (correlations, overlaps) in enumerate(zip(*map(_iter_similarities, (backgrounds, colors)), strict=True)):
        matches = np.flatnonzero(correlations >= SAME_BACKGROUND)
        while len(matches := matches[components[matches] != components[index]]):
            same.append((index, matches[0]))
            components[components == components[index]] = components[matches[0]]
        for rank, (values, threshold) in enumerate([(correlations, SIMILAR_BACKGROUND), (overlaps, SIMILAR_COLORS)]):
            others = np.flatnonzero((values >= threshold) & (components[:index] != components[index]))
            if len(others) > LINKS_PER_CLIP:
                others = others[np.argpartition(-values[others], LINKS_PER_CLIP)[:LINKS_PER_CLIP]]
            similar += [(rank, -float(values[other]), index, int(other)) for other in others]
    similar_pairs = [link[2:] for link in sorted(similar)]
    return np.array(same, np.int64).reshape(-1, 2), np.array(similar_pairs, np.int64).reshape(-1, 2)


def _iter_shared_formats(formats: Array, max_size: float) -> Iterator[list[int]]:
    """Yield the indices of the clips that share a value of one of `FORMAT_KEYS`, if at most `max_size` do."""
    for fields in FORMAT_KEYS:
        indices_by_value: dict[tuple[float, ...], list[int]] = {}
        for index, value in enumerate(formats[:, [FORMAT_FIELDS.index(field) for field in fields]].tolist()):
            if any(value):
                indices_by_value.setdefault(tuple(value), []).append(index)
        yield from sorted((indices for indices in indices_by_value.values() if len(indices) <= max_size), key=len)


def _iter_similarities(vectors: Array) -> Iterator[Array]:
    """Yield each row's dot products with the rows before it.

    The vectors are quantized to integers, whose products sum exactly in float32, so that the links do not depend on
    the order in which BLAS adds them.
    """
    quantized = np.round(vectors * QUANTIZATION_SCALE)
    for start in range(0, len(vectors), BLOCK_ROWS):
        block = quantized[start : start + BLOCK_ROWS] @ quantized[: start + BLOCK_ROWS].T / QUANTIZATION_SCALE**2
        yield from (row[:index] for index, row in enumerate(block, start))


class _BoundedGroups:
    """Disjoint sets of indices into `clips`, starting from their groups, with each set's clip count per class."""

    def __init__(self, clips: Sequence[Clip]) -> None:
        self._sets = DisjointSet(range(len(clips)))
        self._violent_counts = [clip.label for clip in clips]  # valid at each set's root
        violent_total = sum(self._violent_counts)
        self._max_counts = MAX_CLASS_RATIO * (len(clips) - violent_total), MAX_CLASS_RATIO * violent_total
        first_indices: dict[str, int] = {}
        for index, clip in enumerate(clips):
            self.merge([first_indices.setdefault(clip.group, index), index])

    def find_root(self, index: int) -> int:
        return int(self._sets[index])

    def count_clips(self, index: int) -> int:
        return int(self._sets.subset_size(index))

    def merge(self, indices: Sequence[int]) -> None:
        _, violent_count = self._count_classes(indices)
        for index in indices[1:]:
            self._sets.merge(indices[0], index)
        self._violent_counts[self.find_root(indices[0])] = violent_count

    def merge_within_limit(self, indices: Sequence[int], max_size: float) -> None:
        counts = self._count_classes(indices)
        if sum(counts) <= max_size and all(map(le, counts, self._max_counts, strict=True)):
            self.merge(indices)

    def _count_classes(self, indices: Iterable[int]) -> tuple[int, int]:
        roots = set(map(self.find_root, indices))
        violent_count = sum(self._violent_counts[root] for root in roots)
        return sum(map(self._sets.subset_size, roots)) - violent_count, violent_count


def _load_links(clips: Sequence[Clip], load_frames: FrameLoader) -> Arrays:
    entry = cache.entry("copies", "scenes", [clip.content for clip in clips], VERSION)
    if (links := cache.load(entry)) is None:
        descriptors = describe_clips(clips, load_frames)
        same, similar = link_descriptors(descriptors["background"], descriptors["colors"])
        cache.store(entry, links := {"same": same, "similar": similar, "formats": descriptors["format"]})
    return links
