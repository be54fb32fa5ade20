"""From a user's options to each source's `EventConfig`."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike

from pydantic import ValidationError

from datamodules.errors import UsageError
from datamodules.files import sha256, typed_path
from datamodules.settings import describe
from datamodules.video.options import parse_aspect, parse_fps
from datamodules.video.region import Region
from zoo.saved import SavedModel
from zoo.scanning.calibration import read_calibration
from zoo.scanning.config import EventConfig


@dataclass(frozen=True)
class SourceOptions:
    """Each sequence has no value, one for all the sources, or one for each source in order."""

    threshold: Sequence[float] = ()
    region: Sequence[str | Sequence[float]] = ()
    calibration: Sequence[str | PathLike[str]] = ()
    aspect: Sequence[str | float] = ()
    fps: Sequence[str | float] = ()
    min_length: float | None = None


def configure_sources(
    sources: Sequence[str], saved: SavedModel, options: SourceOptions
) -> list[tuple[str, EventConfig]]:
    """Pair each source with its config.

    Raises:
        UsageError: An option is invalid, or is given a wrong number of times.
    """
    if options.calibration and (options.threshold or options.region or options.min_length is not None):
        raise UsageError("A calibration holds its own threshold, region and minimum length. Leave those flags out.")
    for flag in ("threshold", "region", "calibration", "aspect", "fps"):
        if len(getattr(options, flag)) not in (0, 1, len(sources)):
            raise UsageError(f"Give --{flag} once, or once for each of the {len(sources)} sources, in their order.")
    weights_hash = sha256(saved.weights) if options.calibration else ""

    def build_config(index: int) -> EventConfig:
        calibration, region = _select_value(options.calibration, index), _select_value(options.region, index)
        base = EventConfig(threshold=saved.config.threshold)
        if calibration is not None:
            base = read_calibration(typed_path(calibration), weights_hash)
        overrides = {
            "threshold": _select_value(options.threshold, index),
            "min_length": options.min_length,
            "region": None if region is None else Region.parse(region),
            "aspect": parse_aspect(_select_value(options.aspect, index)),
            "fps": parse_fps(_select_value(options.fps, index)),
        }
        return EventConfig.model_validate(
            base.model_dump() | {name: value for name, value in overrides.items() if value is not None}
        )

    try:
        return [(source, build_config(index)) for index, source in enumerate(sources)]
    except ValidationError as error:
        raise UsageError(f"A setting is wrong. {describe(error)}") from error


def _select_value[T](values: Sequence[T], index: int) -> T | None:
    return values[min(index, len(values) - 1)] if values else None
