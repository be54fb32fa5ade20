"""From what `--data.source` names to a list of clips. No video is opened."""

import logging
import shlex
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from scipy.cluster.hierarchy import DisjointSet

from datamodules.errors import UsageError, ZooError
from datamodules.files import reachable, typed_path
from datamodules.sources import public
from datamodules.sources.clip import Clip, Split, split_of
from datamodules.sources.demo import DEMO, demo_clips
from datamodules.sources.folders import UnlabeledDirectory, read_folder
from datamodules.sources.layouts import assign_groups, group_by_convention, group_by_dataset
from datamodules.sources.manifest import read_manifest
from datamodules.sources.manifest_formats import MissingColumns, find_metadata_files, parse_list_split
from datamodules.sources.recognition import NO_DATASET, parse_overrides, resolve_dataset
from datamodules.video.discovery import VIDEO_EXTENSIONS
from datamodules.video.time_range import TimeRange

log = logging.getLogger(__name__)


def resolve(source: str) -> str:
    """A source as it can be named from any folder."""
    path = typed_path(source)
    if source == DEMO or (source == public.SURVEILLANCE_FIGHT and not path.exists()):
        return source
    if not source or not reachable(path).exists():
        public.refuse_unavailable(source)
        raise UsageError(
            f"--data.source {source}: no such folder or file. "
            "Give a folder, a manifest, `surveillance-fight` or `demo`."
        )
    return str(path.resolve())


def list_clips(sources: Sequence[str], dataset: str | None = None, legacy_groups: bool = False) -> list[Clip]:
    """Every clip once. One that is listed under several groups joins them.

    Args:
        dataset: The value of `--data.dataset`.
        legacy_groups: Take groups from file names as releases without scene inference did.
    """
    resolved = list(dict.fromkeys(map(resolve, sources)))
    if DEMO in resolved and len(resolved) > 1:
        raise UsageError("--data.source: `demo` is never mixed with real data. Leave it out.")
    clips: dict[tuple[Path, TimeRange], Clip] = {}
    joins = []
    names = _names(resolved)
    overrides = parse_overrides(dataset, names)
    listings = [
        _read(source, name, overrides.get(name), legacy_groups) for source, name in zip(resolved, names, strict=True)
    ]
    for name, read in zip(names, _with_splits(resolved, names, listings, legacy_groups), strict=True):
        for clip in read:
            first = clips.setdefault((clip.path, clip.span), replace(clip, source=name))
            if first.label != clip.label or any(
                a and b and a != b for a, b in ((first.split, clip.split), (first.fold, clip.fold))
            ):
                raise ZooError(f"{clip} is listed twice, with different labels, splits or folds. Keep one of them.")
            clips[clip.path, clip.span] = replace(
                first,
                split=first.split or clip.split,
                fold=first.fold or clip.fold,
                listed_under=first.listed_under | {clip.group},
                grouping=clip.grouping if first.grouping == "none" else first.grouping,
            )
            joins.append((first.group, clip.group))
    return join_groups(list(clips.values()), joins)


def public_sets(clips: Sequence[Clip]) -> dict[str, str]:
    """For each source that is a public set, its key in `public.SETS`."""
    return {clip.source: clip.dataset for clip in clips if clip.dataset}


def join_groups(clips: Sequence[Clip], joins: Iterable[tuple[str, str]]) -> list[Clip]:
    """Make one group of each pair, under the first in order of the names that its clips bear."""
    groups = DisjointSet(clip.group for clip in clips)
    for first, second in joins:
        groups.add(second)
        groups.merge(first, second)
    names = {groups[name]: name for name in sorted({clip.group for clip in clips}, reverse=True)}
    return [replace(clip, group=names[groups[clip.group]]) for clip in clips]


def _with_splits(
    paths: Sequence[str], names: Sequence[str], sources: Sequence[list[Clip]], legacy_groups: bool
) -> list[list[Clip]]:
    """Among several, a source named `test` is that split. With no test clips, `val` tests, as in RWF-2000."""
    given = [
        (split_of(name) or parse_list_split(Path(path))) if len(names) > 1 else None
        for path, name in zip(paths, names, strict=True)
    ]
    parent_splits = [split_of(Path(path).parent.name) for path in paths]  # as in `train/violent test/violent`
    if not legacy_groups and all(parent_splits) and len(set(parent_splits)) > 1:
        given = [own or parent for own, parent in zip(given, parent_splits, strict=True)]
    sources = [
        [replace(c, split=c.split or s) for c in clips] if s else clips for s, clips in zip(given, sources, strict=True)
    ]
    splits = [{clip.split for clip in clips} for clips in sources]
    return [
        [replace(clip, split="test") if clip.split == "val" else clip for clip in clips]
        if "test" not in own and {"test"} not in splits
        else clips
        for own, clips in zip(splits, sources, strict=True)
    ]


def _names(sources: Sequence[str]) -> list[str]:
    """What results call each source: its last part, numbered if two have the same."""
    names = [Path(source).stem if Path(source).is_file() else Path(source).name for source in sources]
    counts = Counter(names)
    return [f"{name} ({place})" if counts[name] > 1 else name for place, name in enumerate(names, 1)]


def _read(source: str, name: str, dataset_override: str | None, legacy_groups: bool) -> list[Clip]:
    if source == DEMO:
        return demo_clips()
    path = public.surveillance_fight() if source == public.SURVEILLANCE_FIGHT else Path(source)
    if path.is_file() and path.suffix.lower() in VIDEO_EXTENSIONS:
        raise UsageError(f"--data.source {source} is one video. Give a folder of class folders, or a manifest.")
    uses_layouts = dataset_override != NO_DATASET
    if path.is_dir():
        clips = _read_directory(path, dataset_override, legacy_groups and uses_layouts)
    else:
        clips = _read_manifests({path: None}, dataset_override)
    opt_out = f"--data.dataset {shlex.quote(f'{name}={NO_DATASET}')}"
    if dataset := clips[0].dataset:
        advice = "" if dataset_override else f" If it is not, add {opt_out}."
        log.info("Reading %s as the public dataset %s.%s", name, public.SETS[dataset].title, advice)
    if legacy_groups or not uses_layouts or any(clip.grouping == "declared" for clip in clips):
        return clips
    paths = list(dict.fromkeys(clip.path for clip in clips))
    if groups := group_by_dataset(paths, dataset):
        clips = assign_groups(clips, groups, "declared")
    elif groups := group_by_convention(paths):
        clips = assign_groups(clips, groups, "none")
    if groups and not dataset:
        log.info("Grouping %s by its file names. To ignore them, add %s.", name, opt_out)
    return clips


def _read_directory(directory: Path, dataset_override: str | None, legacy_groups: bool) -> list[Clip]:
    """Class directories give the labels. Hugging Face metadata does if they give none, or only one class."""
    manifests = find_metadata_files(directory)
    try:
        clips = read_folder(directory, dataset_override, legacy_groups)
    except UnlabeledDirectory:
        if not manifests:
            raise
        return _read_manifests(manifests, dataset_override)
    if manifests and len({clip.label for clip in clips}) == 1:  # the directory may be a repository named `violence`
        with suppress(MissingColumns):
            return _read_manifests(manifests, dataset_override)
    for path in manifests:
        log.warning("Ignoring %s, because class directories give the labels. To read it, give it as the source.", path)
    return clips


def _read_manifests(manifests: Mapping[Path, Split | None], dataset_override: str | None) -> list[Clip]:
    """`manifests` maps each file to the split of the rows that name none."""
    clips = [
        replace(clip, split=clip.split or split) for path, split in manifests.items() for clip in read_manifest(path)
    ]
    dataset = resolve_dataset([clip.path for clip in clips], dataset_override)
    return [replace(clip, dataset=dataset) for clip in clips] if dataset else clips
