"""Reading every clip once, to learn its content, whether it can be used, and which others share its footage."""

import logging
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from datamodules import cache
from datamodules.errors import UnreadableVideo, ZooError, format_count, listing
from datamodules.parallel import shared_map
from datamodules.sources.catalogue import join_groups
from datamodules.sources.clip import Clip, Fault
from datamodules.sources.copies import find_copies
from datamodules.sources.fingerprint import VERSION, fingerprint
from datamodules.sources.scenes import infer_groups
from datamodules.video import VideoReader
from datamodules.video.time_range import FULL_RANGE

REMEMBERED_BYTES = 1_000_000  # a smaller file is as quick to hash as to look up
SETTLED_SECONDS = 3  # a file this new could change again within one tick of its file system's clock

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Survey:
    clips: list[Clip]  # the usable ones, with their content; those that share footage share a group
    faults: list[Fault]
    copies: list[list[Clip]]  # each set of clips that share footage

    def warn(self) -> None:
        if self.copies:
            count = sum(map(len, self.copies))
            log.info("%d clips share footage, in %s; `audit` lists them.", count, format_count(len(self.copies), "set"))
        if inferred := [clip for clip in self.clips if clip.grouping == "inferred"]:
            log.info(
                "Inferred %s for %s. Inference can miss clips of one camera, and that leak is not counted. "
                "If you know the cameras, name them in a manifest's `group` column.",
                format_count(len({clip.group for clip in inferred}), "scene group"),
                format_count(len(inferred), "clip"),
            )
        if sets := [" and ".join(map(str, clips)) for clips in self.copies if len({c.label for c in clips}) > 1]:
            log.warning("These share footage, with opposite labels:%s", listing(sets))


def survey(listed: Sequence[Clip], infer_scenes: bool = True) -> Survey:
    """A clip that comes with its content is taken to have it.

    Args:
        infer_scenes: Also group the clips whose `grouping` is "none" by scene.
    """
    files = {clip.path: clip for clip in sorted(listed, key=lambda clip: clip.span != FULL_RANGE) if not clip.content}
    hashes = dict(zip(files, shared_map(_hash, list(files.values()), "Hashing", "file"), strict=True))
    clips, faults, given = [], [], {clip.content for clip in listed}
    for clip in listed:
        if isinstance(found := clip.content or hashes[clip.path], Fault):
            faults.append(Fault(clip, found.cause))
        else:
            clips.append(
                replace(
                    clip, content=found if clip.content or clip.span == FULL_RANGE else cache.digest(found, clip.span)
                )
            )
    distinct = {clip.content: clip for clip in sorted(clips, key=lambda clip: clip.content)}
    read = shared_map(_read, list(distinct.values()), "Fingerprinting", "clip")
    hashed = dict(zip(distinct, read, strict=True))
    faults += [Fault(clip, fault.cause) for clip in clips if isinstance(fault := hashed[clip.content], Fault)]
    sound = {content: found for content, found in hashed.items() if not isinstance(found, Fault)}
    clips, contents = [clip for clip in clips if clip.content in sound], list(sound)

    linked = DisjointSet(contents)
    if (known := cache.load(entry := cache.entry("copies", contents, VERSION))) is None:
        pairs = find_copies(list(sound.values()), lambda n: load_frames(distinct[contents[n]]))
        cache.store(entry, known := {"pairs": np.array(list(pairs), np.int64).reshape(-1, 2)})
    for first, second in known["pairs"]:
        linked.merge(contents[first], contents[second])
    for one, other in _overlaps([(hashes[clip.path], clip) for clip in clips if clip.content not in given]):
        linked.merge(one.content, other.content)
    firsts: dict[str, Clip] = {}
    clips = join_groups(clips, [(firsts.setdefault(linked[c.content], c).group, c.group) for c in clips])
    if infer_scenes:
        clips = infer_groups(clips, load_frames)
    sets: dict[str, list[Clip]] = {}
    for clip in clips:
        sets.setdefault(linked[clip.content], []).append(clip)
    return Survey(clips, faults, [members for members in sets.values() if len(members) > 1])


def report_faults(faults: Sequence[Fault], skip: bool) -> None:
    """Clips are left out only on request, and then listed."""
    if faults and not skip:
        raise ZooError(
            f"{len(faults)} of the clips can't be used:{listing(faults)}\n"
            "Mend or remove them, or leave them out with --data.skip_unreadable true."
        )
    if faults:
        log.warning("Left out:%s", listing(faults, len(faults)))


def _overlaps(clips: Sequence[tuple[object, Clip]]) -> Iterator[tuple[Clip, Clip]]:
    """Spans of the same bytes that overlap, however little moves in them."""
    longest: dict[object, Clip] = {}
    for file, clip in sorted(clips, key=lambda item: item[1].span):
        earlier = longest.setdefault(file, clip)
        if clip.span.start < earlier.span.end:
            yield earlier, clip
        longest[file] = max(earlier, clip, key=lambda clip: clip.span.end)


def _hash(clip: Clip) -> str | Fault:
    """A large file's hash is remembered under all that its file system knows of it; no write leaves that as it was."""
    video = VideoReader(clip.path) if clip.span == FULL_RANGE else VideoReader(clip.path, math.inf)
    try:
        status = clip.path.stat() if clip.path.is_file() else None
    except OSError:  # for the reader to explain
        status = None
    try:
        if not status or status.st_size < REMEMBERED_BYTES or time.time() - status.st_ctime < SETTLED_SECONDS:
            return video.compute_content_hash()
        known_by = str(clip.path), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        entry = cache.entry("hashes", *known_by)
        if (known := cache.load(entry)) is None:
            cache.store(
                entry, known := {"sha256": np.frombuffer(bytes.fromhex(video.compute_content_hash()), np.uint8)}
            )
        return known["sha256"].tobytes().hex()
    except UnreadableVideo as error:
        return Fault(clip, error.cause)


def _read(clip: Clip) -> tuple[cache.Array, cache.Array] | Fault:
    """Only the hashes are kept in memory."""
    try:
        found = _fingerprint(clip)
    except UnreadableVideo as error:
        return Fault(clip, error.cause)
    return found["hashes"].copy(), found["times"].copy()


def load_frames(clip: Clip) -> cache.Array:
    """Return the frames of the clip's fingerprint."""
    return _fingerprint(clip)["frames"]


def is_fingerprinted(clip: Clip) -> bool:
    return cache.load(_entry(clip)) is not None


def _entry(clip: Clip) -> Path:
    return cache.entry("fingerprints", clip.content, VERSION)


def _fingerprint(clip: Clip) -> cache.Arrays:
    if (found := cache.load(_entry(clip))) is None:
        found = fingerprint(video := clip.video())
        video.require_complete()
        cache.store(_entry(clip), found)
    return found
