"""A saved model as a predictor on the compiled engine. Once it is cached, PyTorch is not imported."""

import logging
import shutil
import sys
from collections.abc import Callable
from importlib import import_module
from os import PathLike
from typing import TYPE_CHECKING

import numpy as np

from datamodules import cache, engine
from datamodules.cache import Array, Arrays
from datamodules.code_hash import find_patched_methods, hash_settings, hash_source
from datamodules.finder import Finder
from datamodules.parallel import workers
from datamodules.preprocessing import Sample
from datamodules.training_window import permits_longer_training_windows
from zoo.inference.networks import LAYOUT, network_of, require_finite_scores
from zoo.inference.predictor import Predictor
from zoo.inference.shipped_graph import load_shipped_graph
from zoo.models import forest
from zoo.saved import SavedModel, is_builtin_architecture

if TYPE_CHECKING:
    from zoo.task import Task

MAX_CONCURRENCY = 4  # windows of one video; with more, preparing them is the limit

log = logging.getLogger(__name__)


def compiled_predictor(
    saved: SavedModel,
    detector: str | PathLike[str] | None = None,
    pose: str | PathLike[str] | None = None,
    per_core: bool = False,
) -> Predictor:
    """With `per_core`, several windows are scored at once on a core each: slower for one window, faster for many."""
    custom_model, chosen = _load_if_custom(saved), saved.people_weights(detector=detector, pose=pose)
    views = (custom_model or saved.config).inference_preprocessing
    scorer = require_finite_scores(_make_scorer(saved, custom_model, per_core))
    finder = Finder(views, chosen["detector"], chosen["pose"])
    return Predictor(views, scorer, saved.config.threshold, finder, min(workers(), MAX_CONCURRENCY) if per_core else 1)


def bulk_predictor(
    saved: SavedModel, detector: str | PathLike[str] | None = None, pose: str | PathLike[str] | None = None
) -> Predictor:
    """For enough footage to repay starting CUDA: on a GPU if there is one, unless decoding is the model's limit."""
    sampling = saved.config.preprocessing.sampling
    if saved.config.training_window_seconds is None and permits_longer_training_windows(sampling):
        log.warning(
            "The model does not record the duration of its training clips (up to %g s). Longer video is scored in "
            "%g s windows, which misrepresents motion if those clips were longer. To record it, save the model again: "
            "fit --ckpt_path RUN/checkpoints/last.ckpt",
            sampling.whole,
            sampling.window,
        )
    if not (saved.onnx or saved.config.preprocessing.looks) and _has_gpu():
        from zoo.loading import load_model
        from zoo.training.devices import own_gpu

        model = load_model(saved).to(own_gpu())
        model.people_weights = saved.people_weights(detector=detector, pose=pose)
        return model.predictor()
    return compiled_predictor(saved, detector, pose, saved.config.preprocessing.looks is not None)


def _has_gpu() -> bool:
    """PyTorch is imported only where NVIDIA's driver is installed."""
    return bool(shutil.which("nvidia-smi")) and import_module("torch").cuda.is_available()


def compute_model_key(saved: SavedModel) -> str:
    """Hash a model's weights, config and code, for cache keys."""
    return _compute_model_key(saved, _load_if_custom(saved))


def _compute_model_key(saved: SavedModel, custom_model: Task | None) -> str:
    code_hashes = [hash_source(f"zoo.models.{saved.config.architecture}", "zoo.inference.conversion")]
    if custom_model:
        code_hashes += [custom_model.hash_code(), hash_settings(custom_model.preprocessing)]
    return cache.digest(saved.weights_sha256, saved.config, code_hashes, engine.VERSION, LAYOUT)


def _load_if_custom(saved: SavedModel) -> Task | None:
    """A model that the config and the project's source do not fully describe. Loading it imports PyTorch."""
    architecture = saved.config.architecture
    imported_class = getattr(sys.modules.get("zoo.task"), "ARCHITECTURES", {}).get(architecture)
    is_patched = imported_class is not None and bool(find_patched_methods(imported_class))
    if saved.onnx or (is_builtin_architecture(architecture) and not (saved.config.custom_classes or is_patched)):
        return None
    from zoo.loading import load_model

    return load_model(saved)


def _make_scorer(saved: SavedModel, custom_model: Task | None, per_core: bool) -> Callable[[Sample], Array]:
    """What the cache holds has been through the strict loader."""
    if custom_model and custom_model.preprocessing.pairs:  # not a network, so there is nothing to trace
        return custom_model.make_scorer()
    is_forest, inputs = saved.config.architecture == "push", (custom_model or saved.config).preprocessing.inputs
    arrays: Arrays | None = {"onnx": np.fromfile(saved.onnx, np.uint8)} if saved.onnx else None
    if not (arrays or custom_model):
        arrays = load_shipped_graph(saved)
    if arrays is None:
        entry = cache.entry("engines", _compute_model_key(saved, custom_model))
        arrays = cache.load(entry)
        if arrays is None:
            arrays = _convert_to_arrays(saved, custom_model, is_forest)
            cache.store(entry, arrays)
    saved.verify_weights()
    if is_forest:
        return lambda sample: forest.probabilities(arrays, *inputs(sample))
    network = network_of(arrays, per_core)
    return lambda sample: network(inputs(sample))


def _convert_to_arrays(saved: SavedModel, custom_model: Task | None, is_forest: bool) -> Arrays:
    from zoo.inference.conversion import convert_model
    from zoo.loading import load_model

    model = custom_model or load_model(saved)
    log.info("Compiling the model; this is done once.")
    if is_forest:
        return {name.removeprefix("forest."): array.numpy() for name, array in model.named_buffers()}
    return convert_model(model)
