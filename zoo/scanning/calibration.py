"""A camera's threshold, from its own non-violent video, and the file that stores it."""

import json
import math
from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from datamodules.errors import UsageError
from datamodules.files import write_text
from zoo.inference.events import ScoredRange, detect_events
from zoo.scanning.config import EventConfig

FORMAT, CALIBRATION = 1, "calibration.json"
SIGNIFICANCE = 0.05  # the probability that the true rate is above the requested one, if alarms are independent

Timelines = Sequence[Sequence[ScoredRange]]


def get_required_hours(alarms_per_hour: float) -> float:
    """Return the hours without any alarm that show that the rate is no higher than `alarms_per_hour`."""
    return -math.log(SIGNIFICANCE) / alarms_per_hour


def get_max_alarm_count(expected_count: float) -> int:
    """Return the highest count that still rules out a Poisson rate whose mean is `expected_count`."""
    from scipy.stats import poisson

    return int(poisson.ppf(SIGNIFICANCE, expected_count)) - 1


def count_alarms(timelines: Timelines, config: EventConfig) -> int:
    return sum(1 for windows in timelines for _ in detect_events(windows, config.threshold, config.min_length))


def search_threshold(timelines: Timelines, config: EventConfig, max_alarm_count: int) -> EventConfig | None:
    """Return `config` with the lowest threshold, from its own up, at and above which `max_alarm_count` holds.

    A lower threshold can give fewer alarms by joining events, so the search starts from the top.
    """
    best = None
    for step in range(199, 0, -1):
        threshold = max(round(1 / (1 + math.exp(5 - step / 16)), 4), config.threshold)  # even in log-odds, to 0.9994
        candidate = config.model_copy(update={"threshold": threshold})
        if count_alarms(timelines, candidate) > max_alarm_count:
            break
        best = candidate
        if threshold == config.threshold:
            break
    return best


def write_calibration(directory: Path, weights_hash: str, config: EventConfig, statistics: dict[str, float]) -> None:
    """`fps` describes the recordings and not the camera, so it is not stored."""
    rule = config.model_copy(update={"fps": None}).as_json()
    content = {"format": FORMAT, "weights_sha256": weights_hash, "rule": rule, **statistics}
    write_text(directory / CALIBRATION, json.dumps(content, indent=2) + "\n")


def read_calibration(path: Path, weights_hash: str) -> EventConfig:
    """Read the file at `path`, or the one in that directory.

    Raises:
        UsageError: It is missing or invalid, or was made with weights other than `weights_hash`.
    """
    try:
        stored = json.loads((path / CALIBRATION if path.is_dir() else path).read_bytes())
        if stored["format"] != FORMAT:
            raise UsageError(f"--calibration {path} has a newer format. To read it, upgrade violence-zoo.")
        if stored["weights_sha256"] != weights_hash:
            raise UsageError(
                f"--calibration {path} was made with another model. Name it with --model, or calibrate again."
            )
        return EventConfig.model_validate(stored["rule"])
    except (LookupError, OSError, TypeError, ValidationError, ValueError) as error:
        raise UsageError(f"--calibration {path} is missing, or is not what `calibrate` wrote.") from error
