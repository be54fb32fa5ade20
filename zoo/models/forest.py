"""scikit-learn's Random Forest as plain arrays, which safetensors can hold and NumPy can run."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from datamodules.cache import Array, Arrays

LEAF = -1
NODE_NUMBERS = ("roots", "left", "right")
# All but `roots` have an element for each node of every tree.
DTYPES = {
    "roots": np.int64,
    "left": np.int64,
    "right": np.int64,
    "feature": np.int64,
    "threshold": np.float64,
    "missing_left": np.bool_,
    "value": np.float64,
}


def flatten(classifier: Any) -> Arrays:
    """A fitted two-class RandomForestClassifier's trees, end to end."""
    return join(
        [
            {
                "roots": np.zeros(1),
                "left": tree.children_left,
                "right": tree.children_right,
                "feature": tree.feature.clip(0),
                "threshold": tree.threshold,
                "missing_left": tree.missing_go_to_left,
                "value": tree.value[:, 0, 1] / tree.value[:, 0].sum(1),
            }
            for tree in (estimator.tree_ for estimator in classifier.estimators_)
        ]
    )


def join(forests: Sequence[Arrays]) -> Arrays:
    starts = np.cumsum([0, *(len(forest["left"]) for forest in forests[:-1])])
    parts = [
        {**forest, **{name: np.where(forest[name] == LEAF, LEAF, forest[name] + start) for name in NODE_NUMBERS}}
        for forest, start in zip(forests, starts, strict=True)
    ]
    return {name: np.concatenate([part[name] for part in parts]).astype(dtype) for name, dtype in DTYPES.items()}


def check(forest: Arrays, features: int) -> None:
    """Raise ValueError unless every walk down `forest` stays inside it and ends."""
    if {name: (array.dtype, array.ndim) for name, array in forest.items()} != {
        n: (np.dtype(t), 1) for n, t in DTYPES.items()
    }:
        raise ValueError("missing or extra tensors, or of the wrong type")
    nodes = np.arange(len(forest["left"]))
    if any(len(array) != len(nodes) for name, array in forest.items() if name != "roots"):
        raise ValueError("the forest's tensors differ in length")
    inner = forest["left"] != LEAF
    bounds = [
        (forest["roots"], 0, len(nodes) - 1),
        (forest["feature"], 0, features - 1),
        (forest["value"], 0, 1),
        *((forest[side][inner], nodes[inner] + 1, len(nodes) - 1) for side in ("left", "right")),
    ]
    if not len(forest["roots"]) or not all(((low <= array) & (array <= high)).all() for array, low, high in bounds):
        raise ValueError("an index or a probability in the forest is out of range")


def probabilities(forest: Arrays, samples: Array) -> Array:
    """[N, features] to each one's probability of class 1. As scikit-learn: float32 values, compared with <=."""
    samples = samples.astype(np.float32)
    node = np.tile(forest["roots"], (len(samples), 1))
    while (inner := forest["left"][node] != LEAF).any():
        value = np.take_along_axis(samples, forest["feature"][node], 1)
        left = np.where(np.isnan(value), forest["missing_left"][node], value <= forest["threshold"][node])
        node = np.where(inner, np.where(left, forest["left"][node], forest["right"][node]), node)
    return forest["value"][node].mean(1)
