"""The clips that a model has seen, kept in its run's folder, and which of some others are like them."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from datamodules.errors import ZooError
from datamodules.files import write_text
from datamodules.sources.catalogue import public_sets
from datamodules.sources.clip import Clip
from datamodules.sources.scenes import match_scenes
from datamodules.sources.survey import is_fingerprinted, load_frames, survey
from datamodules.video.time_range import TimeRange

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Seen:
    """What trained or chose a model, or any model that it was fine-tuned from.

    Attributes:
        unlisted: Whether there were other clips too, as for a model that came without its run's folder.
        sets: The public sets that those may have been from.
    """

    clips: Sequence[Clip] = ()
    unlisted: bool = False
    sets: Sequence[str] = ()

    @classmethod
    def read(cls, path: Path | None, sets: Sequence[str] = ()) -> Seen:
        """With no file, all that is known is the model's `sets`."""
        if path is None:
            return cls(unlisted=True, sets=sets)
        try:
            stored = json.loads(path.read_bytes())
            clips = [
                Clip(Path(name), 0, groups[0], content=content, span=TimeRange(*span), listed_under=frozenset(groups))
                for name, span, content, groups in stored["clips"]
            ]
            return cls(clips, stored["unlisted"], stored["sets"])
        except (LookupError, TypeError, ValueError) as error:
            raise ZooError(f"{path} is damaged. Copy the run again, or delete that file.") from error

    def write(self, path: Path) -> None:
        clips = [
            [str(clip.path), [t for t in clip.span if t < float("inf")], clip.content, sorted(_names(clip))]
            for clip in self.clips
        ]
        write_text(path, json.dumps({"format": 1, "unlisted": self.unlisted, "sets": self.sets, "clips": clips}) + "\n")

    def plus(self, clips: Sequence[Clip]) -> Seen:
        return replace(
            self, clips=list({(clip.content, clip.strict_group): clip for clip in (*self.clips, *clips)}.values())
        )

    def among(self, clips: Sequence[Clip]) -> tuple[frozenset[Clip], str | None]:
        """Those that share a declared group or footage with it; and, if there may be more, a sentence that says why."""
        # Footage that has been moved or deleted is still known by its fingerprint, while that is in the cache.
        known = [replace(_undo_inference(c), source="", content=c.content * is_fingerprinted(c)) for c in self.clips]
        found = survey([*known, *map(_undo_inference, clips)] if known else [], infer_scenes=False)
        names = {name for clip in self.clips for name in _names(clip)}
        contents = {clip.content for clip in self.clips}
        groups = {c.group for c in found.clips if not c.source or c.content in contents or names & _names(c)}
        places = {(clip.path, clip.span) for clip in found.clips if clip.source and clip.group in groups}
        return frozenset(clip for clip in clips if (clip.path, clip.span) in places), self._doubt(clips, found.faults)

    def find_same_scene(self, clips: Sequence[Clip]) -> frozenset[Clip]:
        """Return the clips of every inferred group that shows one of its scenes. Call it after `among`."""
        inferred = [clip for clip in clips if clip.grouping == "inferred"]
        references = list(filter(is_fingerprinted, self.clips)) if inferred else []
        groups = {clip.group for clip in match_scenes(inferred, references, load_frames)}
        return frozenset(clip for clip in inferred if clip.group in groups)

    def _doubt(self, clips: Sequence[Clip], gone: Sequence[object]) -> str | None:
        if both := sorted({*self.sets} & {*public_sets(clips).values()}):
            return f"The model was trained on {' and '.join(both)}, perhaps on these clips."
        if gone:
            return f"Could not find {len(gone)} of the model's training clips, so re-encodes cannot be detected."
        if self.unlisted:
            log.warning("The model, or its parent, came without its run's folder, so it may know some of these clips.")
        return None


def _names(clip: Clip) -> set[str]:
    return {name.casefold() for name in (clip.strict_group, *clip.listed_under)}


def _undo_inference(clip: Clip) -> Clip:
    return replace(clip, group=clip.strict_group, base_group="")
