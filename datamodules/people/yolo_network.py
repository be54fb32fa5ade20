"""An Ultralytics checkpoint as a plain network that finds people.

Run as a program, it converts a checkpoint for the engine, so that the caller never imports Ultralytics.
"""

import sys
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from datamodules import cache, engine
from datamodules.errors import ZooError
from datamodules.people.sparse_head import SparseHead
from datamodules.people.ultralytics_scope import contained_ultralytics
from datamodules.people.yolo import CANNOT_WRITE

COCO_KEYPOINTS = [17, 3]


def open_checkpoint(checkpoint: Path) -> Any:
    """Its network, if that is a detection or pose model. Call it within `contained_ultralytics`."""
    from ultralytics.nn.tasks import torch_safe_load

    try:
        saved, _ = torch_safe_load(checkpoint, safe_only=True)
        yolo = (saved.get("ema") or saved["model"]).float().eval()
        head = yolo.model[-1]
    except Exception as error:  # whatever a stranger's file makes the unpickler raise
        raise ZooError("it is not an Ultralytics checkpoint, or it is damaged") from error
    if type(head).__name__ not in ("Detect", "Pose") or head.end2end:
        raise ZooError("it is not a YOLO11 detection or pose model")
    if list(getattr(head, "kpt_shape", COCO_KEYPOINTS)) != COCO_KEYPOINTS:
        raise ZooError("its keypoints are not COCO's 17")
    return yolo


class PersonNetwork(nn.Module):
    """Pictures [B, H, W, 3], RGB from 0 to 255, to the rows of `SparseHead`."""

    def __init__(self, checkpoint: Path) -> None:
        super().__init__()
        with contained_ultralytics():
            yolo = open_checkpoint(checkpoint).fuse(verbose=False)
        head = yolo.model[-1]
        names = [yolo.names[number].lower() for number in range(head.nc)]
        if len(names) > 1 and "person" not in names:
            raise ZooError("none of its classes is named `person`")
        yolo.model[-1] = SparseHead(head, names.index("person") if len(names) > 1 else 0)
        self.yolo = yolo.requires_grad_(False).eval()

    def forward(self, pictures: Tensor) -> Tensor:
        return self.yolo(pictures.permute(0, 3, 1, 2).to(next(self.parameters()).dtype) / 255)


if __name__ == "__main__":
    try:
        network = PersonNetwork(Path(sys.argv[1]))
        cache.store(Path(sys.argv[2]), engine.convert(network, [torch.zeros(1, 96, 128, 3, dtype=torch.uint8)]))
    except ZooError as fault:
        sys.exit(str(fault))
    except OSError as fault:
        print(fault.strerror, file=sys.stderr)
        sys.exit(CANNOT_WRITE)
