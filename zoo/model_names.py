"""Errors for names that are given as a saved model and are something else."""

from pathlib import Path

from datamodules.errors import UsageError
from zoo.recipes import packaged_recipes

# A name with one of these is a path even if it has the form owner/name.
FILE_SUFFIXES = {".ckpt", ".json", ".onnx", ".pt", ".pth", ".safetensors"}


def reject_non_model_path(path: Path) -> None:
    """Raise `UsageError` if `path`, which is not a saved model, names a recipe or a file. It need not exist."""
    if path.is_dir():
        return
    suffix = path.suffix.lower()
    if suffix in (".yaml", ".yml") or path.as_posix().removeprefix("zoo/") in packaged_recipes():
        raise UsageError(
            f"{path} is a recipe, which has no weights. Train it with `fit --config {path}`, and give the directory "
            "that `fit` writes. `motion` is the bundled model."
        )
    if suffix == ".ckpt":
        raise UsageError(f"{path} is a checkpoint, not a saved model. Give its run directory, or use --ckpt_path.")
    if path.is_file():
        raise UsageError(f"{path} is not a saved model: it is a file. Give a model's directory, or an .onnx export.")
    if suffix in FILE_SUFFIXES:
        raise UsageError(f"{path} is not a saved model: there is no such file. Write a Hub id as hf://owner/name.")
