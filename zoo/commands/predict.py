"""`predict`: score videos with a saved model."""

import argparse
import json
from dataclasses import asdict
from functools import partial

from datamodules.errors import printable
from datamodules.parallel import thread_map
from datamodules.sources.demo import NOTICE
from datamodules.video.discovery import expand_directories, log_skipped_files
from datamodules.video.options import parse_aspect, parse_fps
from zoo.commands.options import add_model, add_video_options, parse_with_videos
from zoo.inference.compiled import compiled_predictor
from zoo.inference.predictor import Prediction
from zoo.saved import SavedModel


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="violence-zoo predict", description="Score videos with a saved model.")
    add_model(parser)
    add_video_options(parser)
    parser.add_argument("--json", action="store_true", help="a JSON line for each video, instead of a table")
    options = parse_with_videos(parser, arguments, "VIDEO", "a file, a folder of them, or a folder of numbered images")
    fps, aspect = parse_fps(options.fps), parse_aspect(options.aspect)
    videos, skipped = expand_directories(*options.videos)
    log_skipped_files(skipped)

    saved = SavedModel.open(options.model).announced()
    predictor = compiled_predictor(saved, options.detector, options.pose)
    notice = {"notice": NOTICE} if saved.config.origin.demo else {}
    failed = False
    for number, prediction in enumerate(thread_map(partial(predictor, fps=fps, aspect=aspect), videos)):
        if number == 0 and not options.json:
            print(f"{'score':<7}{'label':<13}{'status':<12}path")
        print(json.dumps(asdict(prediction) | notice) if options.json else _row(prediction), flush=True)
        failed |= prediction.status != "ok"
    return int(failed)


def _row(prediction: Prediction) -> str:
    score = "-" if prediction.score is None else f"{prediction.score:.3f}"
    text = prediction.path + (f": {prediction.cause}" if prediction.cause else "")
    if prediction.tracks:
        text += f" (tracks {prediction.tracks[0]} and {prediction.tracks[1]} at {prediction.time:.1f} s)"
    return f"{score:<7}{prediction.label or '-':<13}{prediction.status:<12}{printable(text)}"
