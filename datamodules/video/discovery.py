"""Finding the videos below a directory, by their content as well as their names."""

import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from datamodules.errors import UnreadableVideo, format_count, listing
from datamodules.files import reachable
from datamodules.video.container import MP4_FRAGMENT_BOXES, list_video_streams, open_container, read_signature
from datamodules.video.images import IMAGE_EXTENSIONS, group_image_series

# A file with one of these is always an input, so that it is reported as unreadable if it holds no video.
VIDEO_EXTENSIONS = frozenset(
    ".264 .265 .3g2 .3gp .asf .avi .dav .divx .dv .f4v .flv .gif .h264 .h265 .hevc .m2t .m2ts .m2v .m4v .mjpeg .mjpg "
    ".mkv .mod .mov .mp4 .mpeg .mpg .mts .mxf .nut .ogg .ogv .tod .ts .vob .vro .webm .wmv .wtv .y4m".split()
)
STILL_IMAGE_SIGNATURES = re.compile(
    rb"\xff\xd8\xff|\x89PNG|BM|II\*\0|MM\0\*|RIFF.{4}WEBP|.{4}ftyp(avif|hei[cx]|mif1|crx )", re.DOTALL
)
FILE_MANAGER_NAMES = re.compile(r"\._.*|\.DS_Store|__MACOSX|Thumbs\.db|desktop\.ini", re.DOTALL)
SYSTEM_DIRECTORIES = ("lost+found", "System Volume Information", "$RECYCLE.BIN")
MIN_SERIES_BESIDE_VIDEOS = 10  # images; fewer, in a directory that also holds videos, are snapshots

log = logging.getLogger(__name__)


@dataclass
class Discovery:
    """The result of searching directories.

    Attributes:
        videos: Files, and directories of numbered images.
        permission_errors: Those of the subdirectories that cannot be listed. Each is also among the `videos`, so that
            it is reported as unreadable.
        skipped: Every other file, and every directory that was not entered, with the reason.
    """

    videos: list[Path] = field(default_factory=list)
    permission_errors: list[PermissionError] = field(default_factory=list)
    skipped: dict[Path, str] = field(default_factory=dict)


def get_natural_sort_key(path: Path) -> list[int | str]:
    """Return a sort key that puts `2.jpg` before `10.jpg`."""
    parts = re.split(r"([0-9]+)", path.name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def list_directory(directory: Path, hidden: bool = False) -> list[Path]:
    """List a directory in natural order, without the metadata files of file managers and archivers."""
    paths = [path for path in directory.iterdir() if not FILE_MANAGER_NAMES.fullmatch(path.name)]
    return sorted(sorted(path for path in paths if hidden or not path.name.startswith(".")), key=get_natural_sort_key)


def list_image_series(directory: Path) -> list[list[Path]]:
    """List the series of numbered images in a directory, longest first. A video's poster image belongs to none."""
    paths = list_directory(directory)
    other_names = {name for p in paths if p.suffix.lower() in VIDEO_EXTENSIONS for name in (p.stem, p.name)}
    return group_image_series([path for path in paths if path.stem not in other_names])


def discover_videos(directory: Path, is_excluded: Callable[[Path], bool] = lambda _: False) -> Discovery:
    """Search `directory` recursively. Paths for which `is_excluded` is true are neither videos nor skipped."""
    discovery = Discovery()
    _search_directory(directory, is_excluded, frozenset(), discovery)
    return discovery


def find_videos(directory: Path) -> Iterator[Path]:
    """Yield the videos below a dataset's directory, in which hidden files are never clips."""
    discovery = discover_videos(directory, lambda path: path.name.startswith("."))
    if discovery.permission_errors:
        raise discovery.permission_errors[0]
    return iter(discovery.videos)


def expand_directories(
    *names: str | os.PathLike[str], is_excluded: Callable[[Path], bool] = lambda _: False
) -> tuple[list[str], dict[Path, str]]:
    """Replace each directory with the videos below it, and keep any other name for the reader to check.

    Returns:
        The videos, and what was skipped, with the reason.
    """
    videos: list[str] = []
    skipped: dict[Path, str] = {}
    for name in names:
        discovery = discover_videos(Path(name), is_excluded) if name and Path(name).is_dir() else Discovery()
        videos += [str(path) for path in discovery.videos] or [os.fspath(name)]
        skipped |= discovery.skipped
    return videos, skipped


def log_skipped_files(skipped: Mapping[Path, str] | Mapping[str, str]) -> None:
    if skipped:
        lines = listing([f"{path}: {reason}" for path, reason in skipped.items()])
        log.warning("Skipped %s:%s", format_count(len(skipped), "file"), lines)


def _search_directory(
    directory: Path, is_excluded: Callable[[Path], bool], ancestors: frozenset[Path], discovery: Discovery
) -> None:
    real_path = directory.resolve()
    if real_path in ancestors:  # a link back to a parent
        return
    initial_count, other_files = len(discovery.videos), {}
    for path in list_directory(directory, hidden=True):
        if is_excluded(path):
            continue
        if not reachable(path).is_dir():
            if _holds_video(path):
                discovery.videos.append(path)
            else:
                other_files[path] = "not a video"
        elif path.name.startswith(".") or path.name in SYSTEM_DIRECTORIES:
            discovery.skipped[path] = "a hidden or system directory"
        else:
            try:
                _search_directory(path, is_excluded, ancestors | {real_path}, discovery)
            except PermissionError as error:
                discovery.videos.append(path)
                discovery.permission_errors.append(error)
    if any(path.suffix.lower() in IMAGE_EXTENSIONS for path in other_files):
        series = [paths for paths in list_image_series(directory) if len(paths) > 1 and paths[0] in other_files]
        has_videos = len(discovery.videos) > initial_count
        if series and len(series[0]) >= (MIN_SERIES_BESIDE_VIDEOS if has_videos else 2):
            discovery.videos.append(directory)
            for path in (path for paths in series for path in paths):
                other_files.pop(path, None)
    discovery.skipped |= other_files


def _holds_video(path: Path) -> bool:
    if path.suffix.lower() in VIDEO_EXTENSIONS:
        return True
    if not path.is_file():
        return False
    try:
        signature = read_signature(path)
    except OSError:
        return path.suffix.lower() not in IMAGE_EXTENSIONS  # unknown content, which the reader will report
    is_possible_mjpeg = signature.startswith(b"\xff\xd8") and path.suffix.lower() not in IMAGE_EXTENSIONS
    if STILL_IMAGE_SIGNATURES.match(signature) and not is_possible_mjpeg:
        return False
    try:
        with open_container(path) as container:
            streams = list_video_streams(container)
            return any(stream.cctx is None or stream.cctx.width or container.duration for stream in streams)
    except UnreadableVideo:
        return signature[4:8] in (b"ftyp", *MP4_FRAGMENT_BOXES)  # an unfinished MP4, or a segment of one
