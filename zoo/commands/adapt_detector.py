"""`adapt-detector`: fit the person detector to one site's cameras."""

import argparse
import logging
from collections.abc import Callable
from pathlib import Path

from datamodules.errors import UsageError
from datamodules.files import typed_path
from datamodules.people import weights
from datamodules.people.yolo import Yolo
from datamodules.video.discovery import expand_directories
from zoo.adaptation.dataset import TrueBoxes, check_dataset, make_dataset
from zoo.io.inventory import open_output_directory
from zoo.io.layouts import ADAPT_DETECTOR

log = logging.getLogger(__name__)


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="violence-zoo adapt-detector", description=__doc__)
    steps = parser.add_subparsers(required=True, metavar="STEP")
    defaults = argparse.ArgumentDefaultsHelpFormatter
    whole, pixels = _within(int, 1, 100_000), _within(int, 64, 2560, step=32)

    label = steps.add_parser("label", help="take a frame every 0.5 s, with boxes to correct", formatter_class=defaults)
    label.add_argument("videos", nargs="+", metavar="VIDEO", help="files, or folders of them")
    label.add_argument("--out", type=typed_path, required=True, help="a new folder for the data set")
    label.add_argument("--data.detector", dest="detector", default=weights.DEFAULT, help="draws the boxes")
    label.add_argument("--image-size", type=pixels, default=1280, help="the long side at which it sees a frame")
    label.add_argument("--boxes", type=Path, help="one video's true boxes in MOTChallenge's form, to use instead")
    label.set_defaults(step=_label)

    train = steps.add_parser("train", help="fine-tune on the corrected data set", formatter_class=defaults)
    train.add_argument("dataset", type=Path, help="the folder that `label` wrote")
    train.add_argument("--out", type=typed_path, required=True, help="the folder for the weights and the results")
    train.add_argument("--overwrite", action="store_true", help="replace the results that --out holds")
    train.add_argument("--sizes", nargs="+", default=["s", "m", "l"], help="n, s, m, l, x, or weights to start from")
    train.add_argument("--rates", nargs="+", type=_within(float, 1e-8, 1), default=[0.001, 0.0001], help="AdamW's")
    train.add_argument("--epochs", type=whole, default=250, help="at most")
    train.add_argument("--patience", type=whole, default=50, help="stop after this many with no better mAP")
    train.add_argument("--batch-size", type=whole, default=16, help="frames in a batch")
    train.add_argument("--image-size", type=pixels, default=640, help="the long side that frames are scaled to")
    train.set_defaults(step=_train)

    options = parser.parse_args(arguments)
    options.step(options)
    return 0


def _label(options: argparse.Namespace) -> None:
    videos = list(map(Path, expand_directories(*options.videos)[0]))
    if options.boxes and len(videos) > 1:
        raise UsageError("--boxes describes one video. Give just that one.")
    detector = TrueBoxes.read(options.boxes) if options.boxes else Yolo(options.detector, options.image_size)
    counts = make_dataset(videos, detector, options.out)
    print(f"{options.out}: {', '.join(f'{count} {split}' for split, count in counts.items())} frames")
    if not options.boxes:
        log.info(
            "The boxes are model-labelled. Correct them, or the scores will only measure agreement with that model."
        )
    log.info("Next: adapt-detector train %s --out DIR", options.out)


def _train(options: argparse.Namespace) -> None:
    check_dataset(options.dataset)
    from zoo.adaptation.training import METRICS, Schedule, adapt, start_from

    out, schedule = options.out, Schedule(options.epochs, options.patience, options.batch_size, options.image_size)
    starts = [start_from(size) for size in options.sizes]
    with open_output_directory(out, ADAPT_DETECTOR, options.overwrite) as output, output.stage() as staging:
        record = adapt(options.dataset, starts, options.rates, schedule, staging)
    print(f"{'trial':<7}{'start':<18}{'rate':<9}{'frames':<8}" + "".join(f"{name:<11}" for name in METRICS))
    best = next(trial for trial in record["trials"] if trial["trial"] == record["best_trial"])
    for trial, split, scores in [*((trial, "val", trial["val"]) for trial in record["trials"]), (best, "test", record)]:
        figures = "".join(f"{scores[name]:<11.3f}" for name in METRICS)
        print(f"{trial['trial']:<7}{trial['start'][:16]:<18}{trial['rate']:<9g}{split:<8}{figures}")
    log.info("To use it: --data.detector %s --model.tracking.detector_size %d", out / "best.pt", schedule.image_size)


def _within(kind: Callable[[str], float], low: float, high: float, step: int = 0) -> Callable[[str], float]:
    def number(text: str) -> float:
        value = kind(text)
        if not low <= value <= high or (step and value % step):
            raise argparse.ArgumentTypeError(
                f"must be from {low} to {high}" + (f", in steps of {step}" if step else "")
            )
        return value

    return number
