"""YOLO11's head, with boxes and keypoints computed only where a person scores.

The stock head regresses them at every cell of three feature maps, which is a third of the network's
arithmetic, and then nearly all are thrown away. The same weights applied round the few cells that pass the
score threshold give the same numbers.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from datamodules.people.detections import LOOSE_CONFIDENCE


class SparseHead(nn.Module):
    """Feature maps [B, C, H, W] to a row for each candidate, in pixels.

    A row is the picture's index, the score, the box's corners, then x, y and confidence for each keypoint.
    A few rows may score below the threshold.
    """

    def __init__(self, head: Any, person: int) -> None:
        super().__init__()
        self.f, self.i = head.f, head.i  # how Ultralytics' model wires a layer to its inputs
        self.classes, self.boxes, self.keypoints = head.cv3, head.cv2, getattr(head, "cv4", None)
        self.strides, self.bins, self.person = head.stride.tolist(), head.reg_max, person

    def forward(self, maps: list[Tensor]) -> Tensor:
        return torch.cat([self._level(level, features) for level, features in enumerate(maps)])

    def _level(self, level: int, features: Tensor) -> Tensor:
        scores = self.classes[level](features).float().sigmoid()
        score = scores[:, self.person] * (scores[:, self.person] >= scores.amax(1))  # a cell has one class
        chosen = (score > LOOSE_CONFIDENCE).flatten()
        first = torch.arange(chosen.shape[0], device=chosen.device) == 0  # so that no tensor is ever empty
        cell = (chosen | first).nonzero()[:, 0]
        height, width = features.shape[2], features.shape[3]
        picture, y, x = cell // (height * width), cell // width % height, cell % width

        # Two 3 x 3 convolutions see nine neighbours of each of a cell's nine neighbours, with zeros outside.
        steps = torch.arange(-1, 2, device=cell.device)
        down, across = steps.repeat_interleave(3), steps.repeat(3)
        y1, x1 = y[:, None] + down, x[:, None] + across
        y2, x2 = y1[..., None] + down, x1[..., None] + across

        def inside(y: Tensor, x: Tensor) -> Tensor:
            return ((y >= 0) & (y < height) & (x >= 0) & (x < width))[..., None]

        index = ((picture[:, None, None] * height + y2) * width + x2) * inside(y2, x2)[..., 0]
        patches = (features.permute(0, 2, 3, 1).flatten(0, 2)[index] * inside(y2, x2)).flatten(2)

        def regress(branch: Any) -> Tensor:
            hidden = branch[0].act(_convolve(branch[0].conv, patches)) * inside(y1, x1)
            return _convolve(branch[2], branch[1].act(_convolve(branch[1].conv, hidden.flatten(1)))).float()

        stride, corner = self.strides[level], torch.stack([x, y], 1).float()
        bins = torch.arange(self.bins, device=cell.device).float()
        reach = (regress(self.boxes[level]).reshape(-1, 4, self.bins).softmax(2) * bins).sum(2)
        box = torch.cat([corner + 0.5 - reach[:, :2], corner + 0.5 + reach[:, 2:]], 1) * stride
        columns = [picture[:, None].float(), score.flatten()[cell][:, None], box]
        if self.keypoints is not None:
            raw = regress(self.keypoints[level]).reshape(cell.shape[0], -1, 3)
            places = (2 * raw[..., :2] + corner[:, None]) * stride
            columns.append(torch.cat([places, raw[..., 2:].sigmoid()], 2).flatten(1))
        return torch.cat(columns, 1)


def _convolve(convolution: nn.Conv2d, patches: Tensor) -> Tensor:
    """A convolution's output at single cells, from their patches flattened by row, column and channel."""
    return linear(patches, convolution.weight.permute(0, 2, 3, 1).flatten(1), convolution.bias)
