"""The tracker's IDF1 and id switches, and what the analysis rate costs it."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import motmetrics
import numpy as np

from datamodules.parallel import thread_map
from datamodules.people.detections import People, box_iou
from datamodules.people.tracker import Tracking, track
from datamodules.people.yolo import Yolo
from datamodules.video import VideoReader
from datamodules.video.discovery import find_videos

PETS09_SIZE = 768, 576
MATCH_IOU = 0.5

Tracks = dict[int, People]  # by the video's frame number


def pets09_truth(folder: Path) -> Tracks:
    rows = np.loadtxt(folder / "gt.txt", delimiter=",")
    rows = rows[rows[:, 6] > 0]
    boxes = np.hstack([rows[:, 2:4] - 1, rows[:, 2:4] - 1 + rows[:, 4:6]]) / np.tile(PETS09_SIZE, 2)
    everybody = People(
        boxes, rows[:, 6], np.zeros((len(rows), 0, 3)), rows[:, 0].astype(int) - 1, rows[:, 1].astype(int)
    )
    return {frame: everybody[everybody.frames == frame] for frame in range(everybody.frames.max() + 1)}


def track_frames(detections: Tracks, numbers: Sequence[int], aspect: float) -> Tracks:
    tracks = track([detections[number] for number in numbers], aspect, Tracking())
    return {number: tracks[tracks.frames == place] for place, number in enumerate(numbers)}


def score_tracks(truth: Tracks, found: Tracks) -> dict[str, float]:
    """By py-motmetrics, over the frames that were analysed."""
    events = motmetrics.MOTAccumulator(auto_id=True)
    for number, people in found.items():
        overlap = box_iou(truth[number].boxes, people.boxes)
        events.update(truth[number].ids, people.ids, np.where(overlap >= MATCH_IOU, 1 - overlap, np.nan))
    names = ["idf1", "num_switches", "recall", "precision", "idtp", "idfp", "idfn"]
    return motmetrics.metrics.create().compute(events, metrics=names).iloc[0].to_dict()


def detect_all(path: Path, detector: Yolo) -> tuple[Tracks, float]:
    found, aspect = {}, 1.0
    for frame in VideoReader(path).frames(max_side=1280):
        found[frame.index], aspect = detector([frame])[0], frame.image.shape[1] / frame.image.shape[0]
    return found, aspect


def analysed(path: Path, rate: float | None) -> list[int]:
    return [frame.index for frame in VideoReader(path).frames(rate, max_side=32)]


def on_pets09(folder: Path, weights: str) -> None:
    truth, video = pets09_truth(folder), folder / "s2l1.mp4"
    aspect = PETS09_SIZE[0] / PETS09_SIZE[1]
    sources = {f"detector at {size}": detect_all(video, Yolo(weights, size))[0] for size in (640, 1280)}
    for name, detections in {**sources, "true boxes": truth}.items():
        for rate in (None, 8, 5, 3.5):
            scores = score_tracks(truth, track_frames(detections, analysed(video, rate), aspect))
            print(f"pets09, {name}, rate {rate or 'every frame'}:", {k: round(v, 3) for k, v in scores.items()})


def against_every_frame(clips: Sequence[Path], weights: str) -> None:
    """Where there are no true ids, the tracks from every frame stand in for them."""
    detector = Yolo(weights)
    detected = list(thread_map(lambda clip: detect_all(clip, detector), clips))
    for rate in (15, 10, 8, 7.5, 6, 5):
        counts = np.zeros(3)
        for clip, (detections, aspect) in zip(clips, detected, strict=True):
            reference = track_frames(detections, list(detections), aspect)
            scores = score_tracks(reference, track_frames(detections, analysed(clip, rate), aspect))
            counts += [scores["idtp"], scores["idfp"], scores["idfn"]]
        print(f"{len(clips)} clips, rate {rate}: IDF1 {2 * counts[0] / (counts[0] + counts.sum()):.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pets09", type=Path, help="the folder with s2l1.mp4 and gt.txt")
    parser.add_argument("clips", type=Path, help="a folder of clips, of which every fifth is used")
    parser.add_argument("--detector", default="yolo11n-pose.pt")
    options = parser.parse_args()
    on_pets09(options.pets09, options.detector)
    against_every_frame(list(find_videos(options.clips))[::5], options.detector)
