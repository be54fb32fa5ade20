"""The saved model that `--from` fine-tunes."""

from dataclasses import dataclass

import torch

from cards.licences import licence_of
from datamodules.errors import UsageError
from datamodules.files import sha256
from datamodules.module import VideoDataModule
from datamodules.settings import flat
from datamodules.sources.seen import Seen
from zoo.loading import load_model
from zoo.recipes import as_flags
from zoo.saved import Origin, SavedModel
from zoo.task import Task


@dataclass(frozen=True)
class Parent:
    saved: SavedModel
    model: Task

    @classmethod
    def open(cls, name: str) -> Parent:
        saved = SavedModel.open(name)
        with torch.random.fork_rng(devices=[]):  # so that the run is the same whenever this is done
            return cls(saved, load_model(saved))

    def arguments(self) -> list[str]:
        """Its settings as flags: from the loaded model, whose class has checked them, never from the file."""
        kind, origin = type(self.model), self.model.origin
        people = {f"data.{role}": name for role in ("detector", "pose") if (name := getattr(origin, role))}
        flags = as_flags({**flat(self.model.settings, "model."), **people})
        return [f"--model={kind.__module__}.{kind.__name__}", *flags, f"--from={self.saved.name}"]

    def pass_on(self, model: Task, data: VideoDataModule) -> None:
        """Give `model` its weights and its descent, and keep the clips that it knows out of the test."""
        if type(model) is not type(self.model) or model.state_dict().keys() != self.model.state_dict().keys():
            raise self._misfit()
        try:
            model.inherit(self.model)
        except RuntimeError as error:
            raise self._misfit() from error
        origin, hub = self.model.origin, self.saved.hub
        name, bases = hub or f"sha256:{sha256(self.saved.weights)}", dict(origin.bases)
        if hub or origin.licence:  # the user's own model binds them to nothing
            inherited = licence_of(bases, bool(self.model.preprocessing.tracking))
            bases[name.partition("@")[0]] = origin.licence or inherited
        model.origin = Origin(started_from=name, bases=bases, sets=origin.sets)
        data.seen = Seen.read(self.saved.seen, origin.sets)

    def _misfit(self) -> UsageError:
        return UsageError(
            f"--from: the weights of that {self.model.architecture} model don't fit these settings. "
            "Leave out --config and the --model flags that change the network, and its own are used. "
            "To `ablate`, give --vary another flag."
        )
