"""The zoo's own model: a frozen image network reads close looks at frame differences, and one look can decide."""

import math
from typing import Annotated, Any

import timm
import torch
from lightning.pytorch import Callback
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from pydantic import Field, validate_call
from torch import Tensor, nn

from datamodules.batches import FEATURES, Batch
from datamodules.errors import UsageError
from datamodules.features import Frozen
from datamodules.preprocessing import Preprocessing
from datamodules.views.looks import GREY, Looks
from datamodules.windows import Sampling
from zoo.inference.eager import in_pieces
from zoo.models.backbone import MOBILENET_V2, Init, Name, licences, trained_network
from zoo.task import LearningRate, Task

TEN_A_SECOND = Sampling(rate=10, max_side=960, whole=2.5, window=2.0, stride=1.0)
SOFTNESS = 1.0  # of the maximum over looks, in logits
# Differences are squashed into the range of ImageNet's normalised pixels, which they half fill at about 34 levels.
REACH, KNEE = 2.2, 62.0


class Eye(nn.Module):
    """Looks [B, K, T, 3, H, W], uint8, to [B, K, C]: the means of some stages' maps. It is always in eval mode."""

    def __init__(self, name: str, stages: tuple[int, ...]) -> None:
        super().__init__()
        self.options: dict[str, Any] = {"features_only": True, "out_indices": stages}
        try:
            network: Any = timm.create_model(name, **self.options)
            self.channels: int = sum(network.feature_info.channels())
        except (AssertionError, IndexError, RuntimeError) as error:
            raise UsageError(f"{name} has no stages {list(stages)}. Change --model.stages or .backbone.") from error
        self.network: nn.Module = network.to(memory_format=torch.channels_last)
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Eye:
        return super().train(False)

    def forward(self, pixels: Tensor) -> Tensor:
        images = REACH * torch.tanh((pixels.flatten(0, 2).float() - GREY) / KNEE)
        means = in_pieces(self, lambda some: torch.cat([maps.mean((2, 3)) for maps in self.network(some)], 1), images)
        return means.reshape(-1, pixels.shape[1], pixels.shape[2], self.channels).mean(2)


class Motion(Task):
    """Motion. Only its small head is trained, on cached features.

    Args:
        backbone: A convolutional network's timm name.
        init: The backbone's weights.
        stages: Which of its stages are read, from 0, each at half the resolution of the one before.
        hidden: The head's width.
        dropout: Of the features.
        bystanders: The share of training windows that are mixed with a calm one.
        lr: Adam's first learning rate. It falls to 0 along a cosine.
        weight_decay: The L2 penalty.
        calm_weight: How much more a calm window's loss counts. It offsets the takes that make calm clips harder.
    """

    architecture = "motion"

    @validate_call
    def __init__(
        self,
        backbone: Name = MOBILENET_V2,
        init: Init = "imagenet",
        stages: Annotated[tuple[Annotated[int, Field(ge=0, le=9)], ...], Field(min_length=1, max_length=5)] = (3, 4),
        hidden: Annotated[int, Field(ge=1, le=1024)] = 64,
        dropout: Annotated[float, Field(ge=0, lt=1)] = 0.3,
        bystanders: Annotated[float, Field(ge=0, le=1)] = 0.5,
        lr: LearningRate = 0.01,
        weight_decay: Annotated[float, Field(ge=0, le=10)] = 0.015,
        calm_weight: Annotated[float, Field(gt=0, le=100)] = 1.3,
        sampling: Sampling = TEN_A_SECOND,
        looks: Looks = Looks(),
    ) -> None:
        super().__init__(Preprocessing(sampling=sampling, looks=looks), lr)
        self.init, self.stages = init, stages
        self.bystanders, self.weight_decay, self.calm_weight = bystanders, weight_decay, calm_weight
        self.pretrained = [backbone]
        self.eye = Eye(backbone, stages)
        self.norm = nn.BatchNorm1d(self.eye.channels, momentum=None, affine=False)  # of features that never change
        self.head = nn.Sequential(
            nn.Dropout(dropout), nn.Linear(self.eye.channels, hidden), nn.GELU(), nn.Linear(hidden, 1)
        )

    def forward(self, batch: Batch) -> Tensor:
        """`looks` [B, K, T, 3, H, W], or their cached `features`, to logits [B, 2]."""
        pooled = _soft_maximum(self._each_look(batch))
        return torch.cat([torch.zeros_like(pooled), pooled], 1)

    def candidates(self, batch: Batch) -> Tensor:
        """The strongest look has the window's probability, and the others less."""
        each = self._each_look(batch)
        return (each - each.amax(1, keepdim=True) + _soft_maximum(each)).sigmoid()[0]

    def training_step(self, batch: Batch) -> Tensor | None:
        """In some windows, half of the looks are swapped for a calm window's, as if people passed by."""
        features, calm = batch[FEATURES], batch[FEATURES][batch["label"] == 0]
        if len(calm):
            crowded = torch.rand(len(features), 1, 1, device=self.device) < self.bystanders
            swapped = crowded & (torch.rand_like(features[..., :1]) < 0.5)
            features = torch.where(swapped, calm[torch.randint(len(calm), (len(features),))], features)
        return super().training_step({**batch, FEATURES: features})

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        return nn.functional.cross_entropy(logits, labels, logits.new_tensor([self.calm_weight, 1]))

    def load_start_weights(self) -> str:
        if self.init == "imagenet":
            trained = trained_network(self.pretrained[0], "--model.backbone", **self.eye.options)
            self.eye.network.load_state_dict(trained.state_dict())
        return self.init

    def bases(self, started_from: str) -> dict[str, str]:
        return licences(*self.pretrained) if started_from == "imagenet" else {}

    def frozen(self) -> Frozen | None:
        return self.cacheable("looks", self.eye, self.eye.state_dict(), (self.pretrained, self.stages))

    def configure_callbacks(self) -> list[Callback]:
        return []

    def configure_optimizers(self) -> OptimizerLRScheduler:
        weights, biases = ([p for p in self.head.parameters() if p.ndim == dims] for dims in (2, 1))
        optimizer = type(self).optimizer(
            [{"params": weights, "weight_decay": self.weight_decay}, {"params": biases}], self.lr
        )
        steps = self.trainer.estimated_stepping_batches
        cosine = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: (1 + math.cos(math.pi * n / max(1, steps))) / 2)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": cosine, "interval": "step"}}

    def _each_look(self, batch: Batch) -> Tensor:
        """Logits [B, K]."""
        features = batch[FEATURES].float() if FEATURES in batch else self.eye(batch["looks"])
        return self.head(self.norm(features.transpose(1, 2)).transpose(1, 2))[..., 0]


def _soft_maximum(logits: Tensor) -> Tensor:
    """[B, K] to [B, 1]: between their mean and their maximum."""
    top = logits.amax(1, keepdim=True)
    return top + SOFTNESS * ((logits - top) / SOFTNESS).exp().mean(1, keepdim=True).log()
