"""How each source is read, and what counts as an event in it."""

from typing import Annotated, Any

from pydantic import Field

from datamodules.settings import Settings
from datamodules.video.region import Region
from zoo.inference.events import DEFAULT_MIN_LENGTH, get_low_threshold


class EventConfig(Settings):
    """One source's settings.

    Args:
        threshold: An event's windows score `low_threshold` or more, and somewhere they average this for `min_length`.
        min_length: Seconds from one window's start to another's end.
        region: The part of the frame that is analyzed.
        aspect: The true width / height of the frame, if the video declares a wrong one.
        fps: The frame rate of numbered images or an elementary stream.
    """

    threshold: Annotated[float, Field(gt=0, le=1)]
    min_length: Annotated[float, Field(ge=0, le=3600)] = DEFAULT_MIN_LENGTH
    region: Region = Region()
    aspect: Annotated[float, Field(gt=0)] | None = None
    fps: Annotated[float, Field(gt=0)] | None = None

    @property
    def low_threshold(self) -> float:
        return get_low_threshold(self.threshold)

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True)
