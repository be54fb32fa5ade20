"""A one-class YOLO data set from a site's videos."""

import math
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched, groupby
from pathlib import Path

import cv2
import numpy as np

from datamodules.cache import Array
from datamodules.errors import UnreadableVideo, UsageError, ZooError
from datamodules.files import atomic, reachable
from datamodules.parallel import MOST_WORKERS, progress, thread_map
from datamodules.people.detections import Detector, People
from datamodules.sources.clip import SPLITS, Split
from datamodules.video import Frame, VideoReader
from datamodules.video.discovery import list_directory
from datamodules.video.images import IMAGE_EXTENSIONS

FRAMES_A_SECOND = 2.0
CONFIDENCE = 0.25
# Neighbouring frames are nearly the same picture, so a video is cut by time, or goes whole if it is short.
SHARES: dict[Split, float] = {"train": 0.7, "val": 0.15, "test": 0.15}
SHORT_FRAMES = 20
DESCRIPTION = "".join(f"{split}: images/{split}\n" for split in SPLITS) + "names: [person]\n"
LABEL_LINE = re.compile(r"\s*0(\s+(0?\.\d+|[01]\.?0*|\d(\.\d+)?e-\d+)){4}\s*")


@dataclass(frozen=True)
class TrueBoxes:
    """A `Detector` that reads a MOTChallenge file: frame from 1, id, left, top, width, height, confidence."""

    rows: Array

    @classmethod
    def read(cls, path: Path) -> TrueBoxes:
        try:
            with warnings.catch_warnings(action="error"):  # NumPy only warns of an empty file
                rows = np.loadtxt(path, delimiter=",", usecols=range(7), ndmin=2, encoding="utf-8-sig")
        except (ValueError, UserWarning) as error:
            raise ZooError(f"{path} is not in MOTChallenge's form ({error}). Mend it, or leave out --boxes.") from error
        return cls(rows[rows[:, 6] > 0])

    def __call__(self, frames: Sequence[Frame]) -> list[People]:
        found = []
        for frame in frames:
            left, top, width, height = self.rows[self.rows[:, 0] == frame.index + 1, 2:6].T
            boxes = (np.column_stack([left, top, left + width, top + height]) - 1) / np.tile(
                frame.image.shape[1::-1], 2
            )
            found.append(People.seen(frame.index, boxes.clip(0, 1), np.ones(len(boxes)), np.zeros((len(boxes), 0, 3))))
        return found


def make_dataset(videos: Sequence[Path], detector: Detector, out: Path) -> Counter[Split]:
    """Write `out`/images/SPLIT and `out`/labels/SPLIT, whole or not at all. Returns each split's frames."""
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise UsageError(f"--out {out} is not empty, and may hold corrected labels. Name a new folder.")
    counts: Counter[Split] = Counter()
    with atomic(out.absolute()) as folder:
        for kind in ("images", "labels"):
            for split in SPLITS:
                (folder / kind / split).mkdir(parents=True)
        for place, path in enumerate(videos):
            stem = re.sub(r"[^A-Za-z0-9]+", "_", path.stem)[:40]
            names = _write_frames(path, f"{place:03}-{stem}", detector, folder)
            for name, split in zip(names, _splits(len(names), counts), strict=True):
                (folder / f"{name}.jpg").rename(folder / "images" / split / f"{name}.jpg")
                (folder / f"{name}.txt").rename(folder / "labels" / split / f"{name}.txt")
                counts[split] += 1
        if len(counts) < len(SPLITS):
            raise ZooError(
                "The videos are too short to split by time. Give one of 10 seconds or more, or at least three."
            )
        for split in SPLITS:
            (folder / "labels" / split / "classes.txt").write_text("person\n")  # labelling tools look for it
        (folder / "data.yaml").write_text(DESCRIPTION)
    return counts


def _splits(frames: int, so_far: Counter[Split]) -> list[Split]:
    if frames < SHORT_FRAMES:
        return [min(SPLITS, key=lambda split: so_far[split] / SHARES[split])] * frames
    counts = {split: round(frames * share) for split, share in SHARES.items()}
    counts["train"] += frames - sum(counts.values())
    return [split for split in SPLITS for _ in range(counts[split])]


def _write_frames(path: Path, prefix: str, detector: Detector, folder: Path) -> list[str]:
    def write(frame: Frame) -> str:
        (people,) = detector([frame])
        boxes = people.boxes[(people.scores >= CONFIDENCE) & (people.boxes[:, 2:] > people.boxes[:, :2]).all(1)]
        rows = np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]])
        name = f"{prefix}-{frame.index:07}"
        np.savetxt(folder / f"{name}.txt", rows, "0 %.6f %.6f %.6f %.6f")
        (folder / f"{name}.jpg").write_bytes(cv2.imencode(".jpg", frame.image[..., ::-1])[1].tobytes())
        return name

    video = VideoReader(path, max_seconds=math.inf, threads=True)
    names: list[str] = []
    distinct = (next(same) for _, same in groupby(video.frames(FRAMES_A_SECOND), lambda frame: frame.index))
    frames = progress(distinct, path.name, None, "frame")
    for batch in batched(frames, MOST_WORKERS, strict=False):
        names += thread_map(write, batch)
    if video.decode_error:
        raise UnreadableVideo(path, f"{video.decode_error}; copy it again")
    return names


def check_dataset(folder: Path) -> None:
    """Ultralytics would skip an image whose labels are wrong, and take one with none for an empty scene."""
    if not reachable(folder / "data.yaml").is_file():
        raise UsageError(f"{folder} has no data.yaml. Give the folder that `adapt-detector label` wrote.")
    if (folder / "data.yaml").read_bytes().split() != DESCRIPTION.encode().split():
        raise ZooError(f"{folder / 'data.yaml'} has been changed. It must read: {DESCRIPTION!r}")
    for split in SPLITS:
        boxes = 0
        for image in (
            path for path in list_directory(folder / "images" / split) if path.suffix.lower() in IMAGE_EXTENSIONS
        ):
            if not image.stat().st_size or cv2.imdecode(np.fromfile(image, np.uint8), cv2.IMREAD_GRAYSCALE) is None:
                raise ZooError(f"{image} is damaged. Replace it, or delete it.")
            labels = folder / "labels" / split / f"{image.stem}.txt"
            if not labels.is_file():
                raise ZooError(f"{labels} is missing. Write it (empty, if nobody is there), or delete {image.name}.")
            for number, line in enumerate(labels.read_text(encoding="utf-8", errors="replace").splitlines(), 1):
                if line.strip() and not LABEL_LINE.fullmatch(line):
                    raise ZooError(f"{labels}, line {number}: {line!r} is not `0 x y width height`, each from 0 to 1.")
                boxes += bool(line.strip())
        if not boxes:
            raise ZooError(f"{folder / 'labels' / split} has no boxes. Add some, or use footage with people in it.")
