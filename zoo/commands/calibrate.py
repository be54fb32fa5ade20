"""`calibrate`: set a camera's threshold from its own non-violent video."""

import argparse
import logging
import math

from datamodules.errors import UsageError, ZooError, format_count
from datamodules.files import sha256
from datamodules.video.urls import is_stream_url
from zoo.commands.options import add_event_options, add_model, add_out, add_video_options, parse_with_videos
from zoo.inference.compiled import bulk_predictor
from zoo.io.inventory import open_output_directory
from zoo.io.layouts import CALIBRATE
from zoo.io.output_directory import make_default_output_path
from zoo.saved import SavedModel
from zoo.scanning import calibration
from zoo.scanning.drawing import format_duration
from zoo.scanning.in_memory import score_timelines
from zoo.scanning.options import SourceOptions, configure_sources

log = logging.getLogger(__name__)


def main(arguments: list[str]) -> int:
    options = _parse_arguments(arguments)
    rate = options.alarms_per_hour
    saved = SavedModel.open(options.model).announced()
    source_options = SourceOptions(
        region=options.region, aspect=options.aspect, fps=options.fps, min_length=options.min_length
    )
    inputs = configure_sources(options.videos, saved, source_options)
    default_config = inputs[0][1]
    with open_output_directory(options.out, CALIBRATE, options.overwrite) as output:
        timelines, seconds = score_timelines(inputs, bulk_predictor(saved, options.detector, options.pose))
        hours, required_hours = seconds / 3600, calibration.get_required_hours(rate)
        if hours < required_hours:
            raise ZooError(
                f"{format_duration(seconds)} of scored video is too short to support --alarms-per-hour {rate:g}: that "
                f"takes {format_duration(math.ceil(3600 * required_hours))}. This much supports "
                f"{math.ceil(10 * calibration.get_required_hours(1) / hours) / 10:g} an hour or more."
            )
        max_alarm_count = max(0, calibration.get_max_alarm_count(rate * hours))
        config = calibration.search_threshold(timelines, default_config, max_alarm_count)
        if config is None:
            raise ZooError("No threshold is high enough. `scan` this video to see why, and exclude that with --region.")
        alarm_count = calibration.count_alarms(timelines, config)
        statistics = {"alarms_per_hour": rate, "seconds": round(seconds, 1), "alarms": alarm_count}
        output.register_files([calibration.CALIBRATION])
        calibration.write_calibration(options.out, sha256(saved.weights), config, statistics)
    print(
        f"threshold {config.threshold:g}: {format_count(alarm_count, 'alarm')} in {format_duration(seconds)}, against "
        f"{calibration.count_alarms(timelines, default_config)} at the model's own {default_config.threshold:g}"
    )
    log.info("Use it with `scan --calibration %s`.", options.out)
    return 0


def _parse_arguments(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="violence-zoo calibrate", description=__doc__.partition(": ")[2].capitalize())
    add_model(parser)
    add_event_options(parser)
    add_video_options(parser, per_source=True)
    parser.add_argument("--alarms-per-hour", type=float, required=True, metavar="N", help="false alarms, at most")
    add_out(parser, make_default_output_path("calibrate"))
    options = parse_with_videos(parser, arguments, "VIDEO", "one camera's recordings, with no violence in them")
    if not 0 < options.alarms_per_hour <= 3600:
        parser.error("--alarms-per-hour: give a number above 0, up to 3600")
    if len(options.region) > 1 or len(options.aspect) > 1 or any(map(is_stream_url, options.videos)):
        raise UsageError("`calibrate` takes recordings of one camera, with at most one --region and one --aspect.")
    return options
