"""Saving a model's weights and settings, and building it again from them. No pickles, no class paths."""

import hashlib
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path

import torch
from pydantic import ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from datamodules.errors import UsageError, ZooError, printable
from datamodules.preprocessing import Preprocessing
from datamodules.settings import describe
from zoo.saved import CONFIG, WEIGHTS, Config, SavedModel, is_builtin_architecture
from zoo.task import ARCHITECTURES, Task, as_safetensors, is_redefinition

MIN_ZEROED_SIZE = 64  # elements in a weight matrix that cannot all be zero by chance


def config_of(task: Task) -> Config:
    """Raises `UsageError` if the config would load as another class, or with other preprocessing classes."""
    _require_own_architecture(type(task))
    custom_classes = _find_custom_classes(task.preprocessing)
    if custom_classes:
        with torch.random.fork_rng(devices=[]), torch.device("meta"):
            rebuilt_classes = _find_custom_classes(type(task)(**task.settings).preprocessing)
        if rebuilt_classes != custom_classes:
            raise UsageError(
                f"{', '.join(custom_classes.values())} cannot be saved as a constructor argument: it would load as its "
                "base class. Create it inside the constructor of a model that has its own `architecture`."
            )
    return Config(
        architecture=task.architecture,
        settings=task.settings,
        preprocessing=task.preprocessing,
        threshold=task.threshold,
        origin=task.origin,
        training_window_seconds=task.training_window_seconds,
        custom_classes=custom_classes or None,
    )


def save_model(task: Task, folder: Path, config: Config) -> None:
    """Write the two files into `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    content = as_safetensors(task.state_dict())
    (folder / WEIGHTS).write_bytes(content)
    config = config.model_copy(update={"weights_sha256": hashlib.sha256(content).hexdigest()})
    (folder / CONFIG).write_text(config.model_dump_json(indent=2, exclude_none=True) + "\n", encoding="utf-8")


def load_model(saved: SavedModel) -> Task:
    config = saved.config
    if saved.onnx:
        raise UsageError(f"{saved.onnx} is an export, which only `predict`, `scan`, `calibrate` and `evaluate` take.")
    try:
        state = load_file(saved.weights)
        with torch.device("meta"):  # so that a small file can't make a huge network be built
            _require_fit(state, _build(saved))
        saved.verify_weights()
        task = _build(saved)
        if not saved.expected_sha256:
            _require_nonzero_weights(state, task)
        task.load_state_dict(state)
    except (SafetensorError, RuntimeError, ValueError) as error:
        raise saved.bad_weights(error) from error
    # With no start recorded, training would load start weights over these.
    task.origin = config.origin.model_copy(update={"started_from": config.origin.started_from or "random"})
    task.threshold, task.saved = config.threshold, saved
    task.training_window_seconds = config.training_window_seconds
    return task.eval()


def _build(saved: SavedModel) -> Task:
    config, where = saved.config, saved.folder / CONFIG
    model_class = _find_model_class(config.architecture)
    if model_class is None:
        raise ZooError(
            f"{where}: the architecture {config.architecture!r} is unknown. If it is your own, import the module that "
            "defines it before calling `from_pretrained`. Otherwise upgrade violence-zoo."
        )
    try:
        task = model_class(**config.settings)
    except (TypeError, UsageError, ValidationError) as error:
        cause = describe(error) if isinstance(error, ValidationError) else str(error)
        raise ZooError(f"{where} is damaged ({printable(cause)}). Copy the model again.") from error
    custom_classes = _find_custom_classes(task.preprocessing)
    if config.format > 1 and custom_classes != (config.custom_classes or {}):
        raise ZooError(
            f"{where} has custom_classes={config.custom_classes}, but {model_class.__qualname__} uses "
            f"{custom_classes}. Load it with the code that it was trained with."
        )
    if task.preprocessing.model_dump() != config.preprocessing.model_dump():
        raise ZooError(f"{where} is damaged (`preprocessing` disagrees with `settings`). Copy the model again.")
    return task


def _find_model_class(architecture: str) -> type[Task] | None:
    if is_builtin_architecture(architecture):
        import_module(f"zoo.models.{architecture}")
    return ARCHITECTURES.get(architecture)


def _require_own_architecture(model_class: type[Task]) -> None:
    architecture = getattr(model_class, "architecture", None)
    if architecture is None:
        raise UsageError(f"{model_class.__qualname__} cannot be saved: set its class attribute `architecture`.")
    registered = _find_model_class(architecture)
    if registered is not model_class and not (registered and is_redefinition(model_class, registered)):
        raise UsageError(
            f"{model_class.__qualname__} cannot be saved with architecture={architecture!r}: it would load as "
            f"{registered.__module__}.{registered.__qualname__}. Set its class attribute `architecture` to a new name."
            if registered
            else f"{model_class.__qualname__} must set `architecture` in its class body."
        )


def _find_custom_classes(preprocessing: Preprocessing) -> dict[str, str]:
    """The fields, and "" for the whole, whose class is not the one that `config.json` would be parsed into."""
    parsed = Preprocessing.model_validate(preprocessing.model_dump(include=set(Preprocessing.model_fields)))
    pairs = {"": (preprocessing, parsed)} | {name: (getattr(preprocessing, name), value) for name, value in parsed}
    return {name: type(actual).__qualname__ for name, (actual, base) in pairs.items() if type(actual) is not type(base)}


def _require_nonzero_weights(state: Mapping[str, Tensor], task: Task) -> None:
    """For a model without a stored hash: an interrupted copy leaves ranges of zero bytes."""
    for name, parameter in task.named_parameters():
        if parameter.ndim > 1 and parameter.numel() >= MIN_ZEROED_SIZE and not state[name].any() and parameter.any():
            raise ValueError(f"{name} is all zeros")


def _require_fit(state: Mapping[str, Tensor], task: Task) -> None:
    if odd := sorted(state.keys() ^ task.state_dict().keys()):  # strict loading forgives batch norm's counts
        raise ValueError(f"missing or extra tensors: {', '.join(odd)}")
    learnt = dict(task.named_parameters())
    for name, parameter in learnt.items():
        if (state[name].shape, state[name].is_floating_point()) != (parameter.shape, True):
            raise ValueError(f"{name} has the wrong shape or type")
    for name, tensor in state.items():
        if (~tensor.isfinite() if name in learnt else tensor.isnan()).any():  # a tree's threshold may be infinite
            raise ValueError(f"{name} holds values that are not numbers")
