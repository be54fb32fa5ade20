"""Everything between a video and a network's input, as settings that are saved with the weights."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import batched, groupby
from typing import Self

from pydantic import model_validator

from datamodules.cache import Array, Arrays
from datamodules.motion.changes import Change, Changes
from datamodules.people.detections import Detector, People
from datamodules.people.tracker import Tracking, track
from datamodules.settings import Settings
from datamodules.video.frames import Frame
from datamodules.video.region import FrameSource
from datamodules.views.base import View, Window
from datamodules.views.crop import Crop
from datamodules.views.frames import Frames
from datamodules.views.graph import Graph
from datamodules.views.looks import Looks
from datamodules.views.pairs import Pairs
from datamodules.windows import Sampling

DETECTOR_BATCH = 16

Sample = dict[str, Arrays]  # one window, by view


class Preprocessing(Settings):
    """The views that a model needs; the others are None, and are never built."""

    sampling: Sampling
    tracking: Tracking | None = None  # None if no view needs people
    frames: Frames | None = None
    crop: Crop | None = None
    graph: Graph | None = None
    pairs: Pairs | None = None
    looks: Looks | None = None

    @model_validator(mode="after")
    def _one_kind_of_picture(self) -> Self:
        if self.looks and (self.tracking or len(self.views) > 1):
            raise ValueError("`looks` reads grey frames, and the other views and the detector need colour")
        return self

    @property
    def grey(self) -> bool:
        return self.looks is not None

    @property
    def views(self) -> dict[str, View]:
        return {name: value for name, value in self if isinstance(value, View)}

    @property
    def needs_keypoints(self) -> bool:
        return any(view.needs_keypoints for view in self.views.values())

    def samples(self, video: FrameSource, detector: Detector | None) -> Iterator[Sample]:
        """Each window's views, from one pass over the video."""
        return map(self.of, self.windows(video, detector))

    def windows(self, video: FrameSource, detector: Detector | None) -> Iterator[Window]:
        """People and changes are found once for each frame, however many windows hold it."""
        analyzed = enumerate(self._analysed(video, detector))
        for _, run in groupby(analyzed, lambda item: item[1][0].tick - item[0]):  # no window spans a long gap
            for ticks in self.sampling.cut(item for _, item in run):
                frames, detections, changes = zip(*ticks, strict=True)
                images, start = [frame.image for frame in frames], frames[0].tick / self.sampling.rate
                yield replace(self.window(images, detections, start, changes if self.looks else ()), frames=frames)

    def window(
        self, images: Sequence[Array], detections: Sequence[People], start: float = 0.0, changes: Sequence[Change] = ()
    ) -> Window:
        """Tracking starts afresh, so a window scores the same in any company."""
        height, width = images[0].shape[:2]
        people = track(detections, width / height, self.tracking) if self.tracking else People.nobody()
        if self.looks and not changes:
            changes = list(map(Changes(self.looks.steady), images))
        return Window(images, people, self.sampling.rate, start, changes)

    def of(self, window: Window) -> Sample:
        return {name: view(window) for name, view in self.views.items()}

    def inputs(self, sample: Sample) -> list[Array]:
        """The arrays that a compiled network takes, in order."""
        return [sample[name][key] for name, view in self.views.items() for key in view.inputs]

    def _analysed(self, video: FrameSource, detector: Detector | None) -> Iterator[tuple[Frame, People, Change | None]]:
        frames = video.frames(self.sampling.rate, self.sampling.max_side, self.grey)
        change = Changes(self.looks.steady) if self.looks else None
        in_stride = max(1, round(self.sampling.stride * self.sampling.rate))  # so that no window waits for a batch
        for batch in batched(frames, min(in_stride, DETECTOR_BATCH) if detector else 1, strict=False):
            for frame, people in zip(batch, detector(batch) if detector else [People.nobody()], strict=True):
                yield frame, people, change(frame.image) if change else None
