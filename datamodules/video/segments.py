"""Recognizing the files into which a recorder has cut one camera's video."""

import math
import re
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import islice, pairwise
from pathlib import Path

import av
import cv2
import numpy as np
from av.container import InputContainer
from av.video.frame import VideoFrame

from datamodules.cache import Array
from datamodules.errors import UnreadableVideo
from datamodules.video.container import open_container, select_video_stream
from datamodules.video.discovery import get_natural_sort_key
from datamodules.video.probe import RecordingInfo, get_file_stamp
from datamodules.video.recording_time import get_camera_directory, parse_path_time, remove_times

CLOCK_TOLERANCE_SECONDS = 2.0  # names have whole seconds, and recorders cut at the next keyframe
TIMESTAMP_TOLERANCE_SECONDS = 0.3
MIN_CLOCK_DURATION = 2 * CLOCK_TOLERANCE_SECONDS  # shorter files would agree with a clock by chance
MAX_CLIP_DURATION = 10.0
BOUNDARY_FRAMES = 8
THUMBNAIL_SIZE = 48, 32
NOISE_LEVEL = 3  # uint8 difference between thumbnails
MAX_CHANGE_RATIO = 1.5  # of the change across the boundary to that between neighboring frames
MAX_NOISE_CHANGE = 0.02
MIN_SCENE_CORRELATION = 0.8
CAMERA_NUMBER = re.compile(r"((?<![a-z])(?:cam(?:era)?|ch(?:annel)?|view)[-_ ]?\d\d?(?!\d))", re.IGNORECASE)
HEXADECIMAL_NUMBER = re.compile(r"[0-9a-f]*[0-9][0-9a-f]*", re.IGNORECASE)


def list_candidate_pairs(paths: Sequence[Path]) -> list[tuple[Path, Path]]:
    """Pair each file with the next of those whose names differ only in a time or in numbers, likeliest pairs first.

    Only these can be consecutive segments, which `is_continuation` then checks.
    """
    times = {path: time for path in paths if (time := parse_path_time(path))}
    groups: defaultdict[tuple[int, Hashable], list[Path]] = defaultdict(list)
    for path in paths:
        for priority, key in _list_group_keys(path, times.get(path)):
            groups[priority, key].append(path)
    pairs: list[tuple[Path, Path]] = []
    for _, group in sorted(groups.items(), key=lambda item: item[0][0]):
        group.sort(key=times.__getitem__ if group[0] in times else get_natural_sort_key)
        pairs += pairwise(group)
        if len(group) > 1 and group[0] not in times and _is_newer(group[0], group[-1]):  # a loop recorder wraps around
            pairs.append((group[-1], group[0]))
    return list(dict.fromkeys(pairs))


def build_sequences[T](items: Sequence[T], joined_pairs: Iterable[tuple[T, T]]) -> list[list[T]]:
    """Chain `items` by `joined_pairs`. A pair that would make a branch or a cycle is ignored."""
    successors: dict[T, T] = {}
    first_of, last_of = {item: item for item in items}, {item: item for item in items}  # by a chain's other end
    for before, after in joined_pairs:
        if before in first_of and after in last_of and first_of[before] != after:
            successors[before] = after
            first, last = first_of.pop(before), last_of.pop(after)
            first_of[last], last_of[first] = first, last
    sequences = [[item] for item in items if item in last_of]
    for sequence in sequences:
        while sequence[-1] in successors:
            sequence.append(successors[sequence[-1]])
    return sequences


def is_continuation(first: RecordingInfo, second: RecordingInfo) -> bool:
    """Return whether `second` starts where `first` ends. They must be a pair from `list_candidate_pairs`.

    Timestamps, names and metadata are checked before any frame is decoded.
    """
    if first.stream_format is None or first.stream_format != second.stream_format:
        return False
    if _has_continuous_timestamps(first, second):
        return True
    agrees_with_names = _agrees_with_clock(first.duration, first.path_time, second.path_time)
    if agrees_with_names is False:
        return False
    has_clock = agrees_with_names or _agrees_with_clock(first.duration, first.metadata_time, second.metadata_time)
    is_short = (first.duration or math.inf) < MIN_CLOCK_DURATION
    camera_names = {(info.path.parent, _get_camera_name(info.path)) for info in (first, second)}
    if agrees_with_names and not is_short and len(camera_names) == 1:
        return True
    has_clock = has_clock or _agrees_with_modification_times(first, second)
    if not has_clock and _are_separate_clips(first, second):
        return False
    tail, head = (
        _read_thumbnails(first.path, BOUNDARY_FRAMES, from_end=True),
        _read_thumbnails(second.path, BOUNDARY_FRAMES),
    )
    if not (tail and head):
        return False
    if has_clock and not is_short and _is_same_scene(tail[-1], head[0]):
        return True
    return _is_continuous(tail, head, allow_static=has_clock or _has_next_counter(first.path, second.path))


def _has_continuous_timestamps(first: RecordingInfo, second: RecordingInfo) -> bool:
    if not first.duration or first.first_timestamp is None or second.first_timestamp is None:
        return False
    step = second.first_timestamp - first.first_timestamp
    return step > TIMESTAMP_TOLERANCE_SECONDS and abs(step - first.duration) <= TIMESTAMP_TOLERANCE_SECONDS


def _agrees_with_clock(duration: float | None, start: datetime | None, next_start: datetime | None) -> bool | None:
    """Return None if the times say nothing, as when a recorder gives every segment that of the first."""
    if not (duration and start and next_start) or start == next_start:
        return None
    return abs((next_start - start).total_seconds() - duration) <= CLOCK_TOLERANCE_SECONDS


def _are_separate_clips(first: RecordingInfo, second: RecordingInfo) -> bool:
    """Recognize a dataset's numbered clips cheaply, since reaching a clip's last frame means decoding all of it."""
    if first.fingerprint == second.fingerprint:
        return True
    duration = first.duration or math.inf
    is_exported_separately = first.metadata_time != second.metadata_time
    if not (second.is_encoder_start or is_exported_separately) or duration >= MAX_CLIP_DURATION:
        return False
    if duration < MIN_CLOCK_DURATION:
        return True
    thumbnails = [*_read_thumbnails(first.path, 1), *_read_thumbnails(second.path, 1)]
    return len(thumbnails) < 2 or not _is_same_scene(*thumbnails)


def _get_stem(path: Path) -> str:
    """Without extensions, of which a file that is being written may have two."""
    return re.sub(r"(\.([A-Za-z]\w{0,6}|26[45]|3g[2p]))+$", "", path.name)


def _get_camera_name(path: Path) -> str:
    return remove_times(_get_stem(path))


def _list_group_keys(path: Path, time: datetime | None) -> list[tuple[int, Hashable]]:
    """Return keys with their priorities: the name without its time, without each counter, and without any number."""
    name = _get_camera_name(path) if time else _get_stem(path)
    scope = bool(time), get_camera_directory(path, time) if time else path.absolute().parent.parts
    keys: list[tuple[int, Hashable]] = [(0, (scope, name))] if time else []
    camera_ends = {match.end() for match in CAMERA_NUMBER.finditer(name)}
    counters = [match for match in re.finditer(r"\d+", name) if match.end() not in camera_ends]
    keys += [(index, (scope, name[: m.start()], name[m.end() :])) for index, m in enumerate(reversed(counters), 1)]
    parts = CAMERA_NUMBER.split(name)
    pattern = tuple(part if index % 2 else HEXADECIMAL_NUMBER.sub("#", part) for index, part in enumerate(parts))
    return [*keys, (len(name), (scope, pattern))] if counters else keys


def _is_newer(first: Path, second: Path) -> bool:
    return (get_file_stamp(first) or (0, 0))[1] > (get_file_stamp(second) or (0, 0))[1]


def _has_next_counter(first: Path, second: Path) -> bool:
    numbers = (map(int, re.findall(r"\d+", _get_stem(path))) for path in (first, second))
    changes = [(before, after) for before, after in zip(*numbers, strict=False) if before != after]
    return len(changes) == 1 and changes[0][1] == changes[0][0] + 1


def _agrees_with_modification_times(first: RecordingInfo, second: RecordingInfo) -> bool:
    """A segment's modification time is the time at which it ends."""
    first_stamp, second_stamp = get_file_stamp(first.path), get_file_stamp(second.path)
    if not (first_stamp and second_stamp and second.duration):
        return False
    return abs((second_stamp[1] - first_stamp[1]) / 1e9 - second.duration) <= CLOCK_TOLERANCE_SECONDS / 2


def _is_continuous(tail: Sequence[Array], head: Sequence[Array], allow_static: bool) -> bool:
    """Without motion, any two files of one camera look continuous, which counts only with `allow_static`."""
    changes = sorted(_measure_change(*pair) for frames in (tail, head) for pair in pairwise(frames))
    typical_change = changes[-2] if len(changes) > 1 else 0.0  # the largest may be a cut
    if typical_change <= MAX_NOISE_CHANGE and not allow_static:
        return False
    is_blank = tail[-1].std() < NOISE_LEVEL  # unrelated clips often start and end in black
    return not is_blank and _measure_change(tail[-1], head[0]) <= MAX_CHANGE_RATIO * typical_change + MAX_NOISE_CHANGE


def _measure_change(before: Array, after: Array) -> float:
    return float(np.maximum(cv2.absdiff(before, after).astype(np.float32) - NOISE_LEVEL, 0).mean())


def _is_same_scene(before: Array, after: Array) -> bool:
    return bool(cv2.matchTemplate(before, after, cv2.TM_CCOEFF_NORMED)[0, 0] >= MIN_SCENE_CORRELATION)


def _read_thumbnails(path: Path, count: int, from_end: bool = False) -> list[Array]:
    """Return small gray copies of the first or last frames, or none if they cannot be decoded."""
    with suppress(UnreadableVideo, OSError, av.FFmpegError, IndexError), open_container(path) as container:
        stream = select_video_stream(path, container)
        frames = _decode_last_frames(path, container) if from_end else islice(container.decode(stream), count)
        width, height = THUMBNAIL_SIZE
        return [f.reformat(width, height, "gray", interpolation="AREA", threads=1).to_ndarray() for f in frames]
    return []


def _decode_last_frames(path: Path, container: InputContainer) -> Sequence[VideoFrame]:
    """Seeking may land after the last keyframe in a format with no index, so it is retried from earlier times."""
    stream = select_video_stream(path, container)
    packets: list[av.Packet[av.VideoStream]] = []
    for seconds in (0.5, 10, 120) if container.duration else (None,):
        if seconds:
            start = max(0, (container.duration or 0) - round(seconds * av.time_base))
            container.seek(start + (container.start_time or 0) * (container.format.name != "matroska,webm"))
        groups: deque[list[av.Packet[av.VideoStream]]] = deque(maxlen=2)
        for packet in container.demux(stream):
            if packet.is_keyframe:
                groups.append([])
            if groups and packet.size:
                groups[-1].append(packet)
        if groups:
            packets = groups[-1] if len(groups[-1]) >= BOUNDARY_FRAMES else [p for group in groups for p in group]
            break
    frames: deque[VideoFrame] = deque(maxlen=BOUNDARY_FRAMES)
    for index, packet in enumerate(packets):
        stream.cctx.skip_frame = "NONREF" if index < len(packets) - 2 * BOUNDARY_FRAMES else "DEFAULT"
        frames.extend(stream.decode(packet))
    frames.extend(stream.decode(None))
    return frames
