"""How a model's verdicts degrade as clips are reduced to low frame rates: the basis of `Sampling.min_rate`."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.metrics import roc_auc_score

from datamodules.parallel import thread_map
from datamodules.sources.clip import label_of
from datamodules.video import VideoReader
from datamodules.video.discovery import find_videos
from datamodules.video.writer import write_h264
from zoo.inference.compiled import compiled_predictor
from zoo.saved import SavedModel

RATES = (1, 2, 3, 4, 5, 10)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", type=Path, help="class directories, of whose clips every third is used")
    parser.add_argument("--model", default="motion")
    options = parser.parse_args()
    predictor, clips = compiled_predictor(SavedModel.open(options.model)), list(find_videos(options.clips))[::3]
    labels = np.array([label_of(clip.parent.name) for clip in clips], bool)
    with TemporaryDirectory() as directory:

        def score_at_rates(index: int) -> list[float]:
            scores = []
            for rate in RATES:
                images = (frame.image for frame in VideoReader(clips[index]).frames(rate, 640))
                scores.append(
                    predictor.score_clip(VideoReader(write_h264(Path(directory, f"{index}.mp4"), images, rate, 18)), "")
                )
            return scores

        table = np.array(list(thread_map(score_at_rates, range(len(clips)))))
    print(f"{labels.sum()} violent and {(~labels).sum()} non-violent clips")
    for rate, scores in zip(RATES, table.T, strict=True):
        is_flagged = scores >= predictor.threshold
        recall, false_positive_rate = is_flagged[labels].mean(), is_flagged[~labels].mean()
        print(
            f"{rate} fps: recall {recall:.2f}, false positive rate {false_positive_rate:.2f}, "
            f"AUROC {roc_auc_score(labels, scores):.3f}"
        )
