"""How far a model's score moves when the same footage is saved at another frame rate, or compressed."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from datamodules.parallel import thread_map
from datamodules.video import VideoReader
from datamodules.video.discovery import find_videos
from datamodules.video.writer import write_h264
from zoo.inference.compiled import compiled_predictor
from zoo.saved import SavedModel

COPIES = ((10, 18), (25, 18), (60, 18), (30, 28))  # frames a second, and x264's CRF

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", type=Path, help="a folder of clips, of which every tenth is used")
    parser.add_argument("--model", required=True)
    options = parser.parse_args()
    predictor, clips = compiled_predictor(SavedModel.open(options.model)), list(find_videos(options.clips))[::10]
    original = np.array([prediction.score for prediction in thread_map(predictor, clips)])
    print(f"{len(clips)} clips; their scores have a standard deviation of {original.std():.3f}")
    for rate, crf in COPIES:
        with TemporaryDirectory() as folder:
            copies = [
                write_h264(
                    Path(folder, f"{number}.mp4"), (f.image for f in VideoReader(clip).frames(rate, 1280)), rate, crf
                )
                for number, clip in enumerate(clips)
            ]
            moved = np.abs([prediction.score for prediction in thread_map(predictor, copies)] - original)
        spread = f"median {np.median(moved):.3f}, 90th percentile {np.percentile(moved, 90):.3f}"
        print(f"at {rate}, CRF {crf}: {spread}, most {moved.max():.3f}; {(moved < 0.1).sum()} under 0.1")
