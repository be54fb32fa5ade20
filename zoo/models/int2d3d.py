"""Int.2D-3D-CNN (2025): two frozen 2D backbones on each frame, joined under a small 3D CNN."""

from typing import Annotated, Literal

import torch
from pydantic import Field, validate_call
from torch import Tensor, nn

from datamodules.errors import UsageError, format_count
from datamodules.features import Frozen
from datamodules.preprocessing import Preprocessing
from datamodules.views.frames import EVERY_SECOND_FRAME, Frames
from datamodules.windows import Sampling
from zoo.models.backbone import MOBILENET_V2, Backbone, Init, Name, licences
from zoo.models.frame_wise import FrameWise
from zoo.task import SGD, LearningRate

Variant = Literal["m1", "m2", "m3", "m4", "m5"]
Extent = Annotated[int, Field(ge=1, le=7)]

PROJECTED = 1024
BACKBONE_STRIDE = 32
# Table 9: each convolution's width, the dense layer's, and the dropout.
HEADS = {
    "m1": ((1024,), 2048, 0.2),
    "m2": ((512, 512), 2048, 0.2),
    "m3": ((1024, 512), 1024, 0.2),
    "m4": ((1024, 512), 2048, 0.0),
    "m5": ((1024, 512), 2048, 0.2),
}


def make_head(variant: Variant, channels: int, kernel: tuple[int, int, int]) -> nn.Sequential:
    """[B, channels, T, H, W] to logits [B, 2]."""
    widths, dense, dropout = HEADS[variant]
    head = nn.Sequential(nn.BatchNorm3d(channels))
    for width in widths:
        head.extend([nn.Conv3d(channels, width, kernel), nn.ReLU()])
        channels = width
    head.extend([nn.BatchNorm3d(channels), nn.Dropout(dropout), nn.AdaptiveAvgPool3d(1), nn.Flatten()])
    return head.extend([nn.Linear(channels, dense), nn.ReLU(), nn.Linear(dense, 2)])


class Int2D3D(FrameWise):
    """Int.2D-3D-CNN. The backbones' features are cached.

    Args:
        variant: Which of the paper's five heads.
        backbones: timm names.
        init: The backbones' weights.
        kernel: The head's convolutions, in frames, rows and columns. The paper's sees one frame at a time.
        lr: SGD's learning rate.
    """

    architecture = "int2d3d"
    optimizer = SGD

    @validate_call
    def __init__(
        self,
        variant: Variant = "m1",
        backbones: Annotated[tuple[Name, ...], Field(min_length=1, max_length=4)] = (
            "mobilenetv1_100.ra4_e3600_r224_in1k",
            MOBILENET_V2,
        ),
        init: Init = "imagenet",
        kernel: tuple[Extent, Extent, Extent] = (1, 2, 2),
        lr: LearningRate = 0.001,
        sampling: Sampling = EVERY_SECOND_FRAME,
        frames: Frames = Frames(),
    ) -> None:
        super().__init__(Preprocessing(sampling=sampling, frames=frames), lr)
        self.init, self.size, self.grid = init, frames.size, -(-frames.size // BACKBONE_STRIDE)
        depth = len(HEADS[variant][0])
        if any(depth * (k - 1) >= n for k, n in zip(kernel, (frames.frames, self.grid, self.grid), strict=True)):
            raise UsageError(
                f"{variant}'s kernels don't fit {format_count(frames.frames, 'feature map')} "
                f"of {self.grid} x {self.grid}. "
                "Use a smaller --model.kernel, or more or larger --model.frames."
            )
        self.pretrained = list(backbones)
        self._backbones = [Backbone(name, frozen=True) for name in backbones]
        self.backbones = nn.ModuleList(self._backbones)
        self.projections = nn.ModuleList(nn.Linear(b.map_channels, PROJECTED) for b in self._backbones)
        self.head = make_head(variant, PROJECTED * len(backbones), kernel).to(memory_format=torch.channels_last_3d)

    def features(self, pixels: Tensor) -> Tensor:
        return torch.cat([backbone.maps(pixels, self.grid) for backbone in self._backbones], -1)

    def classify(self, features: Tensor) -> Tensor:
        parts = features.split([backbone.map_channels for backbone in self._backbones], -1)
        joined = torch.cat([project(part) for project, part in zip(self.projections, parts, strict=True)], -1)
        return self.head(joined.permute(0, 4, 1, 2, 3))

    def load_start_weights(self) -> str:
        for backbone in self._backbones:
            backbone.start_from(self.init, self.size, "--model.backbones", self.grid)
        return self.init

    def bases(self, started_from: str) -> dict[str, str]:
        return licences(*self.pretrained) if started_from == "imagenet" else {}

    def frozen(self) -> Frozen | None:
        return self.cacheable("frames", self.features, self.backbones.state_dict(), [self.grid, *self.pretrained])
