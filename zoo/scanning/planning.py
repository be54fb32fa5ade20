"""Matching a scan's inputs to the sources already stored, and joining segment files into timelines."""

import hashlib
import os
import secrets
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cache
from itertools import compress, pairwise
from pathlib import Path

from datamodules.cache import digest
from datamodules.errors import UsageError, printable
from datamodules.parallel import thread_map
from datamodules.video.discovery import expand_directories
from datamodules.video.probe import RecordingInfo, get_file_stamp, is_same_recording, probe_recording
from datamodules.video.segments import build_sequences, is_continuation, list_candidate_pairs
from datamodules.video.urls import expand_variables, is_stream_url, redact_url, remove_login
from zoo.scanning.config import EventConfig
from zoo.scanning.records import Source

MIN_SIZE_RATIO = 0.95  # a recorder may remux a file when it finishes it


@dataclass
class ScanPlan:
    """What a scan has to do.

    Attributes:
        sources: By id: the stored sources, updated, and the new ones.
        input_ids: Those that the inputs name, in order.
        timelines: The ids of each sequence of files that has an unfinished one.
        urls: By id, each stream's URL, with its secrets.
        ignored: The files in the input directories that are not videos, with the reason.
        seconds: The duration of the unfinished sources, if all are known.
    """

    sources: dict[str, Source]
    input_ids: list[str] = field(default_factory=list)
    timelines: list[list[str]] = field(default_factory=list)
    urls: dict[str, str] = field(default_factory=dict)
    ignored: dict[str, str] = field(default_factory=dict)
    seconds: float | None = None


def plan_scan(
    inputs: Sequence[tuple[str, EventConfig]],
    stored: Sequence[Source] = (),
    is_excluded: Callable[[Path], bool] = lambda _: False,
    salt: str = "",
) -> ScanPlan:
    """Plan the scan of files, directories and streams, each with its config.

    Args:
        is_excluded: Selects paths within the directories that are neither scanned nor listed.
        salt: For the hashes by which streams are recognized.

    Raises:
        UsageError: A URL is mistyped, or a stored file was scanned with another config.
    """
    planner = _Planner(stored, salt)
    files: dict[tuple[str, EventConfig], str] = {}
    for name, config in inputs:
        if is_stream_url(name):
            planner.add_stream(name, config)
            continue
        videos, ignored = expand_directories(name, is_excluded=is_excluded)
        planner.plan.ignored |= {str(path): reason for path, reason in ignored.items()}
        for video in videos:
            files.setdefault((os.path.realpath(video) if video else "", config), video)
    planner.add_files(files)
    planner.join_segments()
    return planner.plan


class _Planner:
    def __init__(self, stored: Sequence[Source], salt: str) -> None:
        self.plan, self._salt = ScanPlan({source.id: source for source in stored}), salt
        self._unmatched = dict(self.plan.sources)
        self._name_counts: Counter[str] = Counter()
        self._stream_keys: set[tuple[str, EventConfig]] = set()
        self._probe: Callable[[str, float | None], RecordingInfo] = cache(
            lambda path, fps: probe_recording(Path(path), fps)
        )

    def add_stream(self, url: str, config: EventConfig) -> None:
        """A camera is recognized by its URL without the login. That may hold a key, so its hash is slow to guess."""
        if (url, config) in self._stream_keys:
            return
        self._stream_keys.add((url, config))
        public_url = remove_login(expand_variables(url)).encode(errors="backslashreplace")
        location = hashlib.scrypt(public_url, salt=self._salt.encode(), n=2**13, r=8, p=1, dklen=8).hex()
        name = redact_url(url)
        candidates = [
            source
            for source in self._unmatched.values()
            if source.kind == "stream" and not source.is_replaced and source.location == location
        ]
        source = min(candidates, key=lambda candidate: candidate.config != config, default=None)
        if source and not source.start_time and source.coverage.scored_seconds:  # a file on a server, which may change
            self.plan.sources[source.id] = replace(self._unmatched.pop(source.id), is_replaced=True)
            source = None
        if source is None:
            taken = {s.name for s in self.plan.sources.values() if s.location and not s.is_replaced}
            names = (name if count == 1 else f"{name} ({count})" for count in range(1, len(taken) + 2))
            source = Source(secrets.token_hex(8), next(n for n in names if n not in taken), "stream", config, location)
        self._claim_source(replace(source, config=config))
        self.plan.urls[source.id] = url

    def add_files(self, files: dict[tuple[str, EventConfig], str]) -> None:
        """`files` maps each real path and config to the name by which it was given."""
        stored_files = [source for source in self._unmatched.values() if source.kind == "file"]
        by_key: defaultdict[str | None, list[Source]] = defaultdict(list)
        for source in stored_files:
            for key in (source.location, source.name, f"packet {source.fingerprint[:1]}"):
                by_key[key].append(source)
        inputs = []
        for (path, config), name in files.items():
            self._name_counts[name] += 1
            name += f" ({self._name_counts[name]})" if self._name_counts[name] > 1 else ""
            location, stamp = digest(path)[:16], get_file_stamp(Path(path)) if path else None
            current = Source(digest(location, stamp, config)[:16], name, "file", config, location, path, stamp)
            namesakes = [source for source in by_key[location] + by_key[name] if not source.is_replaced]
            for source in namesakes:
                if source.coverage.scored_seconds and (path, source.config) not in files:
                    raise UsageError(
                        f"--out holds a scan of {printable(name)} with other settings ({source.config.as_json()}). "
                        "Give those, or name another directory; --overwrite deletes the stored events."
                    )
            inputs.append((current, namesakes))

        # Unchanged files claim their sources first, so that a copy of one cannot.
        matches = {current.id: self._match_by_stamp(current, namesakes) for current, namesakes in inputs}
        unfinished = [c for c, _ in inputs if not ((match := matches[c.id]) and match.coverage.is_finished)]
        list(thread_map(self._probe_source, unfinished))
        for current, namesakes in inputs:
            source = matches[current.id] or current
            if not source.coverage.is_finished:
                info = self._probe_source(current)
                earlier = matches[current.id] or self._match_by_content(current, info, by_key, namesakes) or current
                source = replace(
                    current,
                    id=earlier.id,
                    offset=earlier.offset,
                    fingerprint=info.fingerprint,
                    start_time=info.path_time or info.metadata_time,
                    coverage=replace(earlier.coverage, status="unfinished", cause=None),
                )
            elif source.stamp == current.stamp and not source.fingerprint:  # migrated from format 1
                source = replace(source, fingerprint=self._probe_source(current).fingerprint)
            while source.id in self._unmatched:  # a file with new content, but the size and time of a stored one
                source = replace(source, id=digest(source.id)[:16])
            self._claim_source(replace(source, name=current.name, location=current.location, path=current.path))

    def join_segments(self) -> None:
        """Stored files that are still on disk count too, since a new file may continue one."""
        plan, input_ids = self.plan, set(self.plan.input_ids)
        used_names = {plan.sources[source_id].name for source_id in input_ids}
        by_config: defaultdict[EventConfig, dict[Path, str]] = defaultdict(dict)
        for source in list(plan.sources.values()):
            if source.id not in input_ids and source.name in used_names:
                plan.sources[source.id] = replace(source, is_replaced=True)
            elif source.kind == "file" and (source.id in input_ids or _is_on_disk(source)):
                by_config[source.config][Path(source.path or "")] = source.id
        pairs = [(ids[a], ids[b]) for ids in by_config.values() for a, b in list_candidate_pairs(list(ids))]
        joined_pairs = list(compress(pairs, thread_map(self._is_continuation, pairs)))
        timelines = build_sequences([i for ids in by_config.values() for i in ids.values()], joined_pairs)
        for first_id, second_id in (pair for ids in timelines for pair in pairwise(ids)):
            self._link_sources(plan.sources[first_id], plan.sources[second_id])
        plan.timelines = [ids for ids in timelines if not all(plan.sources[i].coverage.is_finished for i in ids)]
        unfinished = [
            plan.sources[i] for ids in plan.timelines for i in ids if not plan.sources[i].coverage.is_finished
        ]
        durations = [self._probe_source(source).duration for source in unfinished]
        plan.seconds = None if plan.urls or None in durations else sum(filter(None, durations))

    def _claim_source(self, source: Source) -> None:
        self._unmatched.pop(source.id, None)
        self.plan.sources[source.id] = replace(source, is_replaced=False)
        self.plan.input_ids.append(source.id)

    def _probe_source(self, source: Source) -> RecordingInfo:
        return self._probe(source.path or "", source.config.fps)

    def _match_by_stamp(self, current: Source, namesakes: Sequence[Source]) -> Source | None:
        """A finished file that has since been deleted keeps its results."""
        for source in namesakes:
            is_unchanged = source.stamp == current.stamp or (current.stamp is None and source.coverage.is_finished)
            if is_unchanged and source.config == current.config and source.id in self._unmatched:
                return self._unmatched.pop(source.id)
        return None

    def _match_by_content(
        self, current: Source, info: RecordingInfo, by_key: dict[str | None, list[Source]], namesakes: Sequence[Source]
    ) -> Source | None:
        """Find the source of a file that has grown, been touched, or been renamed."""
        size = current.stamp[0] if current.stamp else 0
        for source in [*by_key[f"packet {info.fingerprint[:1]}"], *namesakes]:
            if source.id not in self._unmatched or (source.stamp and source.config != current.config):
                continue
            has_grown = (
                is_same_recording(source.fingerprint, info.fingerprint)
                and MIN_SIZE_RATIO * (source.stamp or (0,))[0] <= size
            )
            has_moved_here = (
                source.location == current.location or get_file_stamp(Path(source.path or "")) != source.stamp
            )
            was_unreadable = source.coverage.status == "unreadable" and not source.fingerprint
            has_no_identity = source in namesakes and (source.stamp is None or was_unreadable)
            if (has_grown and has_moved_here) or has_no_identity:
                return self._unmatched.pop(source.id)
        return None

    def _is_continuation(self, ids: tuple[str, str]) -> bool:
        first, second = (self.plan.sources[source_id] for source_id in ids)
        if first.coverage.is_finished and second.coverage.is_finished:
            return second.previous_id == first.id
        return is_continuation(self._probe_source(first), self._probe_source(second))

    def _link_sources(self, first: Source, second: Source) -> None:
        """A recorder may give every segment the creation time of the first."""
        if first.coverage.is_finished and second.coverage.is_finished:
            return
        first_info, second_info = self._probe_source(first), self._probe_source(second)
        start_time = second.start_time
        if (
            first.start_time
            and not second_info.path_time
            and second_info.metadata_time in (None, first_info.metadata_time)
        ):
            start_time = first.start_time + timedelta(seconds=first_info.duration) if first_info.duration else None
        coverage = replace(second.coverage, status="unfinished") if second.coverage.is_finished else second.coverage
        self.plan.sources[second.id] = replace(second, previous_id=first.id, start_time=start_time, coverage=coverage)


def _is_on_disk(source: Source) -> bool:
    is_unchanged = bool(source.path) and get_file_stamp(Path(source.path or "")) == source.stamp
    return is_unchanged and source.coverage.is_finished and not source.is_replaced
