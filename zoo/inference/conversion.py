"""Converting a model for the compiled engine, and checking the result against PyTorch."""

import numpy as np
import torch
from lightning.pytorch.core.module import _jit_is_scripting
from torch import Tensor, nn

from datamodules import engine
from datamodules.batches import batch_of_one
from datamodules.cache import Arrays
from datamodules.errors import ZooError
from datamodules.people.detections import People
from datamodules.preprocessing import Preprocessing, Sample
from zoo.inference.networks import EACH_FRAME, network_of
from zoo.models.frame_wise import FrameWise
from zoo.task import Task
from zoo.training.encoders import Part

TOLERANCE = 1e-3
# People and frames in each probe. Converted scatters have been silently wrong on graphs of other sizes
# than the traced one, and on graphs with no edges.
PROBES = ((3, 4), (7, 9), (1, 1), (0, 2))


class OneWindow(nn.Module):
    """A model as a function of one window's arrays, in the order of `Preprocessing.inputs`."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task = task

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.task.candidates(batch_of_one(self.task.preprocessing.views, inputs))


def convert_model(task: Task) -> Arrays:
    example = list(map(torch.from_numpy, task.preprocessing.inputs(probe(task.preprocessing, *PROBES[0]))))
    with _jit_is_scripting():
        if isinstance(task, FrameWise) and task.shares_frames:
            converted = _in_two_parts(task, *example)
        else:
            converted = engine.convert(OneWindow(task), example)
    require_alike(task, converted)
    return converted


@torch.no_grad()
def _in_two_parts(task: FrameWise, pixels: Tensor) -> Arrays:
    first, rest = Part(task, task.features), Part(task, lambda features: task.classify(features).softmax(-1)[:, 1:])
    features = torch.cat([first(pixels[:1])] * len(pixels))
    each_frame = engine.convert(first, [pixels[:1]])
    return {**engine.convert(rest, [features]), **{EACH_FRAME + name: array for name, array in each_frame.items()}}


def require_alike(task: Task, converted: Arrays) -> None:
    network, samples = network_of(converted), [probe(task.preprocessing, *sizes) for sizes in PROBES]
    compiled = np.concatenate([network(task.preprocessing.inputs(sample)) for sample in samples])
    if not np.allclose(compiled, np.concatenate([task.score(sample) for sample in samples]), rtol=0, atol=TOLERANCE):
        raise ZooError("The compiled model's scores differ from PyTorch's. Use `from_pretrained(...).predict`.")


def probe(preprocessing: Preprocessing, people: int, frames: int) -> Sample:
    """A made-up window, of noise with people in it."""
    rng = np.random.default_rng(0)
    centres = rng.uniform(0.2, 0.8, (people, 2)) + rng.normal(0, 0.005, (frames, people, 2))
    boxes = np.concatenate([centres - 0.06, centres + 0.06], -1)
    seen = [People.seen(0, box, np.ones(people), rng.random((people, 17, 3))) for box in boxes]
    images = rng.integers(0, 256, (frames, 90, 160, 3), np.uint8)
    return preprocessing.of(preprocessing.window(list(images[..., 0].copy() if preprocessing.grey else images), seen))
