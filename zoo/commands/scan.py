"""`scan`: long recordings, directories and cameras to timed events."""

import argparse
import json
import logging
import threading
from functools import partial
from pathlib import Path

import cv2

from datamodules.errors import UsageError, format_count, printable
from datamodules.files import sha256
from datamodules.ranks import ranks
from datamodules.sources.demo import NOTICE
from datamodules.terminal import ProgressBar
from datamodules.video.discovery import log_skipped_files
from zoo.commands.options import add_event_options, add_model, add_out, add_video_options, parse_with_videos
from zoo.inference.compiled import bulk_predictor
from zoo.io.output_directory import make_default_output_path
from zoo.saved import SavedModel
from zoo.scanning.drawing import format_duration
from zoo.scanning.layout import REPORT
from zoo.scanning.options import SourceOptions, configure_sources
from zoo.scanning.recorder import Listeners
from zoo.scanning.records import Event
from zoo.scanning.run import ScanOutput, ScanResult, describe_rank_usage, run_scan
from zoo.scanning.signals import stop_on_signal

log = logging.getLogger(__name__)


def main(arguments: list[str]) -> int:
    options = _parse_arguments(arguments)
    if ranks() > 1 and not options.out:
        raise UsageError(describe_rank_usage())
    saved = SavedModel.open(options.model).announced()
    source_options = SourceOptions(
        options.threshold, options.region, options.calibration, options.aspect, options.fps, options.min_length
    )
    inputs = configure_sources(options.videos, saved, source_options)
    predictor = bulk_predictor(saved, options.detector, options.pose)
    output = ScanOutput(
        options.out or make_default_output_path("scan"),
        {"weights_sha256": sha256(saved.weights), **predictor.finder.pinned},
        options.clips,
        options.annotate,
        options.overwrite,
        NOTICE if saved.config.origin.demo else None,
    )
    print_event = partial(_print_event, as_json=options.json)
    listeners = Listeners(partial(print_event, "alert"), partial(print_event, "event"), options.webhook)
    stop = threading.Event()
    cv2.setNumThreads(1)  # decoding and inference already fill the cores, and its idle threads would spin
    with stop_on_signal(stop):
        result = run_scan(inputs, predictor, output, listeners, stop)

    has_failed = _log_result(result, output.directory)
    is_unfinished = any(source.coverage.status == "unfinished" for source in result.sources)
    if stop.is_set() and (is_unfinished or result.headline is None):
        raise KeyboardInterrupt
    return int(has_failed)


def _log_result(result: ScanResult, directory: Path) -> bool:
    """Return whether anything failed."""
    log_skipped_files(result.ignored)
    unfinished_count = sum(source.coverage.status == "unfinished" for source in result.sources)
    failures = [
        f"{source.name} is {coverage.status}: {coverage.cause or 'none of it was scored'}"
        for source in result.sources
        if (coverage := source.coverage).cause or not (coverage.scored_seconds or coverage.status == "unfinished")
    ]
    for message in failures + result.errors:
        log.warning("%s", printable(message))
    if result.headline:
        log.info("%s. Open %s.", result.headline, directory / REPORT)
    if unfinished_count:
        log.warning(
            "Unfinished: %d of %s. To resume, run the same command with --out %s, and no --overwrite.",
            unfinished_count,
            format_count(len(result.sources), "source"),
            directory,
        )
    return bool(failures or result.errors or unfinished_count)


def _print_event(kind: str, event: Event, as_json: bool) -> None:
    end = "begun   " if kind == "alert" else format_duration(event.end)
    line = f"{kind}  {format_duration(event.start)}  {end}  {event.score:.3f}  {printable(event.source)}"
    line += f"  {event.at}" if event.at else ""
    try:
        with ProgressBar.external_write_mode():
            print(json.dumps({"type": kind, **event.as_json()}) if as_json else line, flush=True)
    except BrokenPipeError:
        raise
    except OSError as error:  # the terminal has closed, or the disk under a redirection is full
        log.warning("An %s could not be printed: %s.", kind, error.strerror)


def _create_webhook(url: str) -> object:
    from zoo.scanning.webhook import WebhookSender

    return WebhookSender(url)


def _parse_arguments(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="violence-zoo scan", description="Find the moments that are worth a look.")
    add_model(parser)
    add_event_options(parser)
    add_video_options(parser, per_source=True)
    suffix = "; once, or once for each source"
    parser.add_argument("--threshold", type=float, action="append", default=[], help=f"instead of the model's{suffix}")
    parser.add_argument(
        "--calibration", action="append", default=[], help=f"a directory that `calibrate` wrote{suffix}"
    )
    parser.add_argument("--clips", action="store_true", help="save each event, with 3 s either side")
    parser.add_argument("--annotate", action="store_true", help="draw scores on a copy of each file, and on clips")
    parser.add_argument("--webhook", metavar="URL", type=_create_webhook, help="post each alert here, as JSON")
    parser.add_argument("--json", action="store_true", help="print JSON lines")
    add_out(
        parser, None, "the directory for results, which are added to those it holds (default: a new one under runs/)"
    )
    about = "a file, a directory, an rtsp:// or http:// URL, in which ${NAME} is read from the environment, or webcam:0"
    return parse_with_videos(parser, arguments, "SOURCE", about)
