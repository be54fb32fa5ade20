"""Push detection: a Random Forest on the body angles of two people who come close enough to touch.

"Human Activity Recognition Method for Moderate Violence Detection", arXiv 2605.02659.
"""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

import numpy as np
import torch
from pydantic import Field, validate_call
from sklearn.ensemble import RandomForestClassifier
from torch import Tensor, nn

from datamodules.batches import Batch
from datamodules.cache import Array, Arrays
from datamodules.errors import UsageError, ZooError
from datamodules.people.tracker import Tracking
from datamodules.preprocessing import Preprocessing, Sample
from datamodules.views.pairs import ANGLE_FEATURES, FEATURES, Pairs
from datamodules.windows import Sampling
from zoo.models import forest
from zoo.task import Task

BYTETRACK = Tracking(tracker="bytetrack", confidence=0.1, nms=0.7)  # it weighs weak and overlapping boxes itself


class Forest(nn.Module):
    """Holds the trees as buffers, whose lengths are known only once they are grown or loaded."""

    def __init__(self) -> None:
        super().__init__()
        stump = {"roots": 0, "left": forest.LEAF, "right": forest.LEAF}
        self.set({name: np.array([stump.get(name, 0)], dtype) for name, dtype in forest.DTYPES.items()})
        self.register_load_state_dict_pre_hook(Forest._make_room)

    def set(self, arrays: Arrays) -> None:
        forest.check(arrays, FEATURES)
        for name, array in arrays.items():
            self.register_buffer(name, torch.tensor(array))

    def forward(self, pairs: Array) -> Array:
        return forest.probabilities(self.arrays(), pairs)

    def arrays(self) -> Arrays:
        return {name: buffer.cpu().numpy() for name, buffer in self.named_buffers()}

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Ignore device and dtype conversions: NumPy runs the trees, and MPS cannot hold their float64 buffers."""
        return self

    def _make_room(self, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
        self.set({name.removeprefix(prefix): t.cpu().numpy() for name, t in state.items() if name.startswith(prefix)})


class Push(Task):
    """Push detection. A window scores as its highest pair, and 0 if it has none.

    Args:
        variant: `angles` is the paper's; `motion` adds closing speed, wrist-to-torso distance and recoil.
        trees: How many trees.
    """

    architecture = "push"
    trains_on_every_window = True

    @validate_call
    def __init__(
        self,
        variant: Literal["motion", "angles"] = "motion",
        trees: Annotated[int, Field(ge=10, le=5000)] = 100,
        sampling: Sampling = Sampling(),
        tracking: Tracking = BYTETRACK,
        pairs: Pairs = Pairs(),
    ) -> None:
        super().__init__(Preprocessing(sampling=sampling, tracking=tracking, pairs=pairs))
        self.features = ANGLE_FEATURES if variant == "angles" else FEATURES
        self.trees = trees
        self.forest = Forest()
        self._inherited: list[Arrays] = []
        self._gathered: list[tuple[int, int, Array]] = []  # each window's label, clip and pairs

    def forward(self, batch: Batch) -> Tensor:
        score = self.probabilities(batch)
        return torch.stack([1 - score, score], 1).log()

    def probabilities(self, batch: Batch) -> Tensor:
        """`pairs`, a list of [P, features], to [B]."""
        return torch.tensor([self.forest(pairs).max(initial=0) for pairs in batch["pairs"]], dtype=torch.float64)

    def score(self, sample: Sample) -> Array:
        return self.forest(sample["pairs"]["pairs"])

    def training_step(self, batch: Batch) -> None:
        """Gather the epoch's pairs, and grow the forest on its last batch."""
        self._gathered += zip(batch["label"].tolist(), batch["clip"].tolist(), batch["pairs"], strict=True)
        if self.trainer.is_last_batch or self.global_step + 1 == self.trainer.max_steps:
            self.forest.set(forest.join([*self._inherited, forest.flatten(self._grow())]))
            self._gathered = []

    def inherit(self, parent: Task) -> None:
        """Its trees are kept, and the new ones vote beside them."""
        if isinstance(parent, Push) and parent.features > self.features:
            raise RuntimeError("its trees read features that this variant has not")
        super().inherit(parent)
        self._inherited = [self.forest.arrays()]

    def setup(self, stage: str) -> None:
        if self.trainer.world_size > 1:
            raise UsageError("A forest is grown in one process. Use --trainer.devices 1.")

    def configure_optimizers(self) -> None:
        return None

    def _grow(self) -> RandomForestClassifier:
        """A label is a clip's, and a push clip's other pairs are bystanders: a first forest says which pair it was."""
        windows = sorted(self._gathered, key=lambda window: (window[0], window[2].tobytes()))  # whatever the shuffle
        samples = np.concatenate([pairs[:, : self.features] for *_, pairs in windows])
        labels, clip = np.repeat([window[:2] for window in windows], [len(pairs) for *_, pairs in windows], 0).T
        if len(set(labels)) < 2:
            raise ZooError(
                "The training clips of one class show no two people within reach of each other, so there is nothing "
                "to learn. If people are small in the frame, try --model.tracking.detector_size 1280."
            )
        classifier = RandomForestClassifier(self.trees, random_state=torch.initial_seed() % 2**32, oob_score=True)
        scores = classifier.fit(samples, labels).oob_decision_function_[:, 1]
        kept = labels == 0
        for rows in (np.flatnonzero(clip == number) for number in np.unique(clip[~kept])):
            kept[rows[scores[rows].argmax()]] = True
        return classifier.set_params(oob_score=False).fit(samples[kept], labels[kept])
