"""A directory of numbered images as a video."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import av

from datamodules.errors import UnreadableVideo
from datamodules.video.container import IMAGE_FORMATS, check_size, open_container, select_video_stream
from datamodules.video.frames import DecodedFrame
from datamodules.video.gaps import Gap, append_gap
from datamodules.video.timestamps import DEFAULT_FPS

IMAGE_EXTENSIONS = frozenset(".bmp .jpeg .jpg .png .tif .tiff .webp".split())
CAMERA_NUMBER = re.compile(r"(?<![a-z])(?:cam(?:era)?|ch(?:annel)?|view)[-_ ]?$", re.IGNORECASE)


def is_numbered_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_EXTENSIONS and bool(re.search(r"[0-9]", path.stem))


def group_image_series(paths: Sequence[Path]) -> list[list[Path]]:
    """Group the numbered images among `paths` by name pattern, longest series first, keeping their order.

    A number is part of the pattern if it names a camera, as in `cam2_0001.jpg`, or if it follows a letter and the
    other numbers repeat for each of its values, as in `0001_s2.jpg`.
    """
    by_pattern: defaultdict[tuple[str, ...], list[tuple[Path, list[str]]]] = defaultdict(list)
    for path in filter(is_numbered_image, paths):
        parts = re.split(r"([0-9]+)", path.stem)
        by_pattern[tuple(parts[::2])].append((path, parts[1::2]))
    series: defaultdict[tuple[str, ...], list[Path]] = defaultdict(list)
    for pattern, members in by_pattern.items():
        columns = list(zip(*(numbers for _, numbers in members), strict=True))
        label_columns = [
            index
            for index, column in enumerate(columns)
            if len(columns) > 1
            and len(set(column)) < max(len(set(other)) for other in columns)
            and (CAMERA_NUMBER.search(pattern[index]) or pattern[index][-1:].isalpha())
            and not ("h" in pattern or pattern[index] == "T")  # a time of day, as in T12h30m05s
        ]
        for path, numbers in members:
            series[*pattern, *(numbers[index] for index in label_columns)].append(path)
    return sorted(series.values(), key=len, reverse=True)


class ImageSequenceDecoder:
    """Decodes the longest series of images in a directory. Its interface is that of `VideoDecoder`."""

    def __init__(self, directory: Path, series: list[list[Path]], fps: float | None) -> None:
        if not series:
            raise UnreadableVideo(directory, "is a directory with no video or numbered images in it; name a video file")
        self.assumed_fps = fps or DEFAULT_FPS
        self.declared_duration = len(series[0]) / self.assumed_fps
        self.seconds = 0.0
        self.gaps: list[Gap] = []
        self.unread_content: str | None = None
        self._paths = series[0]
        if other_names := [paths[0].name for paths in series[1:] if len(paths) > 1]:
            self.unread_content = (
                f"holds {len(other_names) + 1} series of images, and only that of {self._paths[0].name} was read, not "
                f"that of {', '.join(other_names[:3])}; move each to a directory of its own"
            )
        self.error = self.unread_content

    def decode_frames(self, start: float = 0.0, time_offset: float = 0.0) -> Iterator[DecodedFrame]:
        first_index = min(int(start * self.assumed_fps), len(self._paths) - 1)
        for index, path in enumerate(self._paths[first_index:], first_index):
            start, self.seconds = index / self.assumed_fps, (index + 1) / self.assumed_fps
            try:
                with open_container(path, IMAGE_FORMATS) as container:
                    frame = next(container.decode(select_video_stream(path, container)))
            except UnreadableVideo, av.FFmpegError, StopIteration, FileNotFoundError, PermissionError:
                self.error = self.error or f"{path.name} is damaged, too large or not an image"
                append_gap(self.gaps, Gap("undecodable", start, self.seconds))
                continue
            check_size(path, frame.width, frame.height)
            yield DecodedFrame(frame, start + time_offset, self.seconds + time_offset)
