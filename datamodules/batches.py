"""Cached windows to batches. Tensors and PyG objects are made here and nowhere earlier."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset
from torch_geometric.data import Batch as GraphBatch
from torch_geometric.data import Data

from datamodules import cache
from datamodules.cache import Arrays
from datamodules.errors import ZooError
from datamodules.prepare import Entries
from datamodules.preprocessing import Sample
from datamodules.views.base import View

FEATURES = "features"  # a frozen network's output, in a batch
AS_FILMED = 0.2  # how often a clip that has takes is read as it is

Batch = dict[str, Any]  # by view, a tensor, a PyG batch or a list; from a data module, `label`, `clip`, `time_range`


@dataclass(frozen=True)
class Item:
    """Windows that share a label; each time it is read, it gives one of them, or one of its `takes`."""

    clip: int
    label: int
    windows: Sequence[Entries]
    takes: Path | None = None
    time_range: Sequence[float] = (0.0, 0.0)  # of its first window, in seconds


class Windows(Dataset[Sample]):
    """Reads items from the cache. With `augment`, half of them are mirrored, in every view alike."""

    def __init__(self, items: Sequence[Item], views: Mapping[str, View], augment: bool) -> None:
        self.items = items
        self.views = views
        self.augment = augment

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> Sample:
        item = self.items[index]
        entries = item.windows[int(torch.randint(len(item.windows), ())) if len(item.windows) > 1 else 0]
        mirrored = self.augment and bool(torch.rand(()) < 0.5)
        sample: Sample = {"clip": {"": np.array(item.clip)}, "label": {"": np.array(item.label)}}
        sample["time_range"] = {"": np.array(item.time_range, np.float32)}  # MPS has no float64
        if item.takes and torch.rand(()) >= AS_FILMED:
            rows = read(item.takes)[FEATURES]
            return {**sample, FEATURES: {FEATURES: rows[int(torch.randint(len(rows), ()))]}}
        for name, entry in entries.items():
            if name in self.views:
                sample[name] = self.views[name].mirror(read(entry)) if mirrored else read(entry)
            else:  # a frozen network's output, which can't be mirrored after the fact
                sample[name] = read(mirror_of(entry) if mirrored else entry)
        return sample


def mirror_of(entry: Path) -> Path:
    return entry.with_suffix(".mirrored")


def read(entry: Path) -> Arrays:
    arrays = cache.load(entry)
    if arrays is None:
        raise ZooError(
            f"The cache entry {entry} was removed or damaged during the run. "
            "Run the command again, with --ckpt_path to resume, and it will be rebuilt."
        )
    return arrays


def as_graph(arrays: Arrays) -> Data:
    return Data(**{name: torch.from_numpy(array) for name, array in arrays.items()})


def collate(samples: Sequence[Sample]) -> Batch:
    batch: Batch = {}
    for name, first in samples[0].items():
        if "edge_index" in first:
            batch[name] = GraphBatch.from_data_list([as_graph(sample[name]) for sample in samples])
        elif "pairs" in first:  # as many rows as there are pairs, for a model that is not a network
            batch[name] = [sample[name]["pairs"] for sample in samples]
        else:
            (key,) = first.keys() - {"boxes"}  # which no network reads
            batch[name] = torch.from_numpy(np.stack([sample[name][key] for sample in samples]))
    return batch


def batch_of_one(views: Mapping[str, View], inputs: Sequence[Tensor]) -> Batch:
    """What `collate` makes of one window, from `Preprocessing.inputs`, in a way that can be traced."""
    batch: Batch = {}
    remaining = iter(inputs)
    for name, view in views.items():
        tensors = {key: next(remaining) for key in view.inputs}
        if "edge_index" in tensors:
            nodes = torch.zeros_like(tensors["x"][:, 0], dtype=torch.long)
            batch[name] = Data(**tensors, batch=nodes, num_graphs=1)
        else:
            batch[name] = tensors[view.inputs[0]][None]
    return batch
