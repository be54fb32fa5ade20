"""YOLO11 as a `Detector`: on the compiled engine on a CPU, batched in half precision on CUDA."""

import logging
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np

from datamodules import cache, engine
from datamodules.cache import Array
from datamodules.code_hash import hash_source
from datamodules.errors import ZooError
from datamodules.people import weights
from datamodules.people.detections import LOOSE_CONFIDENCE, LOOSE_NMS, People, suppress
from datamodules.video import Frame

MOST_PEOPLE = 300
STRIDE = 32
CANNOT_WRITE = 74  # the converter's exit status when the fault is the disk's, not the weights'
PADDING_GREY = (114, 114, 114)

Network = Callable[[Sequence[Array]], Sequence[Array]]

log = logging.getLogger(__name__)


class Yolo:
    """Finds people, and their keypoints if the weights are a pose model's. Loads on first use.

    Args:
        name: An official name, a file, or `sha256:...` for a file that has been used before.
        size: The long side, in pixels, that frames are scaled to.
        device: `cpu`, or a CUDA device.
        flag: The flag that messages tell the user to change.
    """

    def __init__(
        self, name: str = weights.DEFAULT, size: int = 640, device: str = "cpu", flag: str = "--data.detector"
    ) -> None:
        self.name = name
        self.pinned = weights.pin(name, flag)
        self.flag = flag
        self.size = size
        self.device = device
        self._network: Network | ZooError | None = None
        self._lock = threading.Lock()

    @property
    def precision(self) -> str:
        return "float16" if self.device.startswith("cuda") else "float32"

    @property
    def identity(self) -> tuple[str, int, str]:
        """What its results depend on, for cache keys."""
        return weights.checksum_of(self.pinned), self.size, self.precision

    def __call__(self, frames: Sequence[Frame]) -> list[People]:
        """The people in frames of one size."""
        height, width = frames[0].image.shape[:2]
        scale = self.size / max(height, width)
        size = np.array([max(1, round(width * scale)), max(1, round(height * scale))])
        padding = -size % STRIDE
        (left, top), (right, bottom) = padding // 2, padding - padding // 2
        pictures = [
            cv2.copyMakeBorder(
                cv2.resize(frame.image, size.tolist()), top, bottom, left, right, cv2.BORDER_CONSTANT,
                value=PADDING_GREY,
            )
            for frame in frames
        ]  # fmt: skip
        outputs = self._loaded()(pictures)
        return [_people(frame.index, output, padding // 2, size) for frame, output in zip(frames, outputs, strict=True)]

    def _loaded(self) -> Network:
        with self._lock:
            if self._network is None:
                try:
                    self._network = self._on_engine() if self.device == "cpu" else self._on_torch()
                except ZooError as error:  # remembered, or every waiting thread would try again
                    self._network = error
        if isinstance(self._network, ZooError):
            raise self._network
        return self._network

    def _on_engine(self) -> Network:
        code_hash = hash_source("datamodules.people.yolo_network")
        entry = cache.entry("engines", weights.checksum_of(self.pinned), engine.VERSION, code_hash)
        converted = cache.load(entry)
        if converted is None:
            checkpoint = weights.locate(self.pinned, self.flag)
            log.info("Compiling the detector; this is done once.")
            process = subprocess.run(
                [sys.executable, "-P", "-m", "datamodules.people.yolo_network", checkpoint, entry],
                env={
                    **os.environ,
                    "PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[2]), *sys.path]),
                },
                capture_output=True,
                text=True,
            )
            converted = cache.load(entry)
            if converted is None:
                cause = process.stderr.strip().rpartition("\n")[2]
                if process.returncode == CANNOT_WRITE:
                    raise OSError(None, cause, str(entry))
                raise self._unusable(cause)
        compiled = engine.Engine(converted, per_core=True)
        return lambda pictures: compiled([[picture[None]] for picture in pictures])

    def _on_torch(self) -> Network:
        import torch

        from datamodules.people.yolo_network import PersonNetwork

        checkpoint, device = weights.locate(self.pinned, self.flag), torch.device(self.device)
        try:
            network = PersonNetwork(checkpoint)
        except ZooError as error:
            raise self._unusable(str(error)) from error
        network.to(device, getattr(torch, self.precision))

        def run(pictures: Sequence[Array]) -> Sequence[Array]:
            with torch.inference_mode():
                rows = network(torch.from_numpy(np.stack(pictures)).to(device)).cpu().numpy()
            return [rows[rows[:, 0] == index] for index in range(len(pictures))]

        return run

    def _unusable(self, cause: str) -> ZooError:
        return ZooError(f"{self.name} can't be used as the detector: {cause}. Pass YOLO11 weights with {self.flag}.")


def _people(frame: int, candidates: Array, corner: Array, size: Array) -> People:
    """One picture's rows from `SparseHead`. The frame fills `size` pixels of the picture, from `corner`."""
    rows = candidates[candidates[:, 1] > LOOSE_CONFIDENCE]
    rows = rows[suppress(rows[:, 2:6], rows[:, 1], LOOSE_NMS)[:MOST_PEOPLE]]
    boxes = ((rows[:, 2:6] - np.tile(corner, 2)) / np.tile(size, 2)).clip(0, 1)
    keypoints = rows[:, 6:].reshape(len(rows), (rows.shape[1] - 6) // 3, 3)
    keypoints[..., :2] = ((keypoints[..., :2] - corner) / size).clip(0, 1)
    return People.seen(frame, boxes, rows[:, 1], keypoints)
