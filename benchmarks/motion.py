"""Motion's cost on the compiled engine: a lone window, and each second of a long video. Decoding is timed apart."""

import argparse
from collections import deque
from pathlib import Path

import numpy as np

from benchmarks.timing import median_seconds
from datamodules.video import VideoReader
from zoo import from_pretrained
from zoo.inference.compiled import compiled_predictor
from zoo.saved import SavedModel

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path, nargs="+", help="each of a minute or so")
    parser.add_argument("--model", default="motion")
    options = parser.parse_args()
    predictor, model = compiled_predictor(SavedModel.open(options.model)), from_pretrained(options.model)
    views = predictor.preprocessing
    for path in options.videos:
        video = VideoReader(path)
        images = next(views.windows(video, None)).images
        sample = views.of(views.window(images, []))
        lone = median_seconds(lambda x=images: predictor.score(views.of(views.window(x, []))), 25)  # type: ignore[misc]
        decoding = median_seconds(lambda v=video: deque(v.frames(1e-3), 0), 3)  # type: ignore[misc]
        whole = median_seconds(lambda p=path: predictor(p), 3)  # type: ignore[misc]
        each = 1000 / video.seconds
        gap = np.abs(predictor.score(sample) - model.score(sample)).max()
        print(
            f"{path.name}: a lone window {1000 * lone:.0f} ms, {gap:.0e} from PyTorch; each second "
            f"{whole * each:.0f} ms with its decoding, which alone takes {decoding * each:.0f} ms on one core"
        )
