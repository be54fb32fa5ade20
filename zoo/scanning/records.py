"""What a scan reports and stores: sources, window scores and events."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from datamodules.cache import Array
from datamodules.video.probe import FileStamp
from zoo.scanning.config import EventConfig
from zoo.scanning.coverage import Coverage


@dataclass(frozen=True)
class Source:
    """One recording or one camera.

    Attributes:
        id: Stays the same when a file grows or is renamed. A file with new content is a new source.
        name: The path as given, or the redacted URL.
        location: A hash of the real path, or of the URL without its login.
        path: The real path of a file.
        stamp: The file's size and modification time before it was read.
        start_time: The date and time of its second 0, if known.
        previous_id: The segment file that it continues.
        offset: The second at which it starts on the timeline of its segment sequence.
        is_replaced: Another recording now has its name.
    """

    id: str
    name: str
    kind: Literal["file", "stream"]
    config: EventConfig
    location: str | None = None
    path: str | None = None
    stamp: FileStamp | None = None
    fingerprint: tuple[int, ...] = ()
    start_time: datetime | None = None
    previous_id: str | None = None
    offset: float = 0.0
    is_replaced: bool = False
    coverage: Coverage = field(default_factory=Coverage)


@dataclass(frozen=True)
class WindowScore:
    """One window. Seconds count from the start of the source in which it begins.

    Attributes:
        box: Where its score comes from: left, top, right and bottom of the whole frame, from 0 to 1.
        tracks: From a model that tracks people, a row for each person in each frame: the second on the timeline, the
            track id and the box.
        is_valid: False below the model's frame rate, where a low score means nothing.
    """

    source: Source
    start: float
    end: float
    score: float
    box: list[float]
    tracks: Array | None = field(default=None, repr=False, compare=False)
    is_valid: bool = True


@dataclass(frozen=True)
class Event:
    """A time range that is worth a look. Seconds count from the start of the source in which it begins.

    Attributes:
        id: The same in its alert, in its updates, and when its file is scanned again.
        score: That of its highest window, whose middle is at `peak`, and whose `box` it has.
        at: The date and time of its start, in ISO 8601, if known.
        continues_in: The later segment files that it reaches into.
    """

    id: str
    source: str
    start: float
    end: float
    score: float
    box: list[float]
    peak: float
    at: str | None = None
    continues_in: list[str] | None = None

    def as_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}


@dataclass(frozen=True)
class EventChange:
    """An event has opened, which is an alert, or has been extended or closed.

    Attributes:
        thumbnail: A JPEG of its peak, when it opens and when it closes.
    """

    state: Literal["opened", "extended", "closed"]
    source: Source
    event: Event
    thumbnail: bytes | None = field(default=None, repr=False)


@dataclass(frozen=True)
class SourceStarted:
    """A file is being read. Its stored windows from `start` seconds on are about to be replaced."""

    source: Source
    start: float = 0.0


@dataclass(frozen=True)
class SourceProgress:
    """A source's current state. Nothing follows one that `is_final`."""

    source: Source
    is_final: bool = False


Message = WindowScore | EventChange | SourceStarted | SourceProgress
