"""C3D (Tran et al., 2015), the 3D baseline of the Int.2D-3D-CNN paper. It is trained from scratch."""

import math

import torch
from pydantic import validate_call
from torch import Tensor, nn

from datamodules.batches import Batch
from datamodules.preprocessing import Preprocessing
from datamodules.views.frames import EVERY_SECOND_FRAME, Frames
from datamodules.windows import Sampling
from zoo.task import SGD, LearningRate, Task

STAGES = ((64,), (128,), (256, 256), (512, 512), (512, 512))  # convolution widths, between poolings
DENSE = 4096
DROPOUT = 0.5


class C3D(Task):
    """C3D.

    Args:
        lr: SGD's learning rate.
    """

    architecture = "c3d"
    optimizer = SGD

    @validate_call
    def __init__(
        self, lr: LearningRate = 0.0001, sampling: Sampling = EVERY_SECOND_FRAME, frames: Frames = Frames(size=112)
    ) -> None:
        super().__init__(Preprocessing(sampling=sampling, frames=frames), lr)
        layers: list[nn.Module] = []
        channels, extent = 3, [frames.frames, frames.size, frames.size]
        for stage, widths in enumerate(STAGES):
            for width in widths:
                layers += [nn.Conv3d(channels, width, 3, padding=1), nn.ReLU(inplace=True)]
                channels = width
            pool = (2 if stage and extent[0] > 1 else 1, 2, 2)  # the first keeps every frame
            layers.append(nn.MaxPool3d(pool, ceil_mode=True))
            extent = [math.ceil(length / step) for length, step in zip(extent, pool, strict=True)]
        layers.append(nn.Flatten())
        for inputs in (channels * math.prod(extent), DENSE):
            layers += [nn.Linear(inputs, DENSE), nn.ReLU(inplace=True), nn.Dropout(DROPOUT)]
        self.network = nn.Sequential(*layers, nn.Linear(DENSE, 2)).to(memory_format=torch.channels_last_3d)

    def forward(self, batch: Batch) -> Tensor:
        """`frames` [B, T, H, W, 3] to logits [B, 2]."""
        return self.network((batch["frames"] / 127.5 - 1).permute(0, 4, 1, 2, 3))

    def load_start_weights(self) -> str:
        for layer in self.network[:-1]:  # with no batch norm, PyTorch's default lets the signal fade to nothing
            if isinstance(layer, nn.Conv3d | nn.Linear):
                nn.init.kaiming_normal_(layer.weight, mode="fan_in", nonlinearity="relu")
        return "random"
