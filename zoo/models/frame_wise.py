"""What the models that begin with an image network share."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from datamodules.batches import FEATURES, Batch
from datamodules.cache import Array
from datamodules.preprocessing import Sample
from zoo.inference.eager import scoring
from zoo.inference.networks import sharing_frames
from zoo.task import Task


class FrameWise(Task):
    """Its first part sees one frame at a time, so windows that overlap can share that part's work."""

    def features(self, pixels: Tensor) -> Tensor:
        """[B, T, H, W, 3] to [B, T, ...]."""
        raise NotImplementedError

    def classify(self, features: Tensor) -> Tensor:
        """To logits [B, 2]."""
        raise NotImplementedError

    def forward(self, batch: Batch) -> Tensor:
        """From `frames`, or from their cached `features`."""
        return self.classify(batch[FEATURES].to(self.dtype) if FEATURES in batch else self.features(batch["frames"]))

    @property
    def shares_frames(self) -> bool:
        """False if a subclass overrides a method that running `features` and `classify` separately would bypass."""
        return all(getattr(type(self), name) is getattr(FrameWise, name) for name in ("forward", "candidates"))

    def make_scorer(self) -> Callable[[Sample], Array]:
        """It keeps its last window's features, so ask for another once the weights change."""
        if not self.shares_frames:
            return self.score
        network = sharing_frames(self._features_of, lambda features: self.score({FEATURES: {FEATURES: features}}))
        return lambda sample: network(self.preprocessing.inputs(sample))

    def _features_of(self, frames: list[Array]) -> Array:
        with scoring(self.device):
            return self.features(torch.from_numpy(np.stack(frames)).to(self.device)[None])[0].cpu().numpy()
