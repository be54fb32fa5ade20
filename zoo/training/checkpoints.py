"""Checkpoints: written whole, and refused when they don't belong with the model or the split."""

import pickle
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO

from datamodules.errors import UsageError, ZooError
from datamodules.files import atomic, reachable
from datamodules.module import VideoDataModule
from datamodules.settings import flat
from datamodules.sources.clip import Split
from datamodules.sources.seen import Seen
from datamodules.sources.splits import split_hash
from zoo.saved import SEEN
from zoo.task import Task

Checkpoint = dict[str, Any]


class AtomicCheckpoints(TorchCheckpointIO):
    """Lightning stages a checkpoint in the temporary folder, and a move between disks can be cut short."""

    def save_checkpoint(self, checkpoint: Checkpoint, path: Any, storage_options: Any = None) -> None:
        with atomic(Path(path)) as scratch, scratch.open("wb") as file:
            try:
                torch.save(checkpoint, file)
            except RuntimeError as error:  # on a full disk it fails again as it closes, which hides the cause
                if isinstance(error.__context__, OSError):
                    raise error.__context__ from None
                raise


def load_checkpoint_metadata(path: Path) -> Checkpoint:
    """Tensors are on the meta device, so the file is not left memory-mapped, which blocks replacing it on Windows."""
    return torch.load(path, "meta", weights_only=True)


def read_checkpoint(path: Path, model: Task) -> Checkpoint:
    if not reachable(path).is_file():
        raise UsageError(f"--ckpt_path {path}: no such file. Give a file in a run's `checkpoints` folder.")
    try:
        with zipfile.ZipFile(path) as archive:  # `torch.load` does not verify the checksums
            if member := archive.testzip():
                raise zipfile.BadZipFile(f"{member} fails its CRC")
        checkpoint = load_checkpoint_metadata(path)
        trained_with, _ = checkpoint["hyper_parameters"], checkpoint["origin"]
    except (
        EOFError,
        LookupError,
        OSError,
        RuntimeError,
        TypeError,
        zipfile.BadZipFile,
        pickle.UnpicklingError,
    ) as error:
        raise ZooError(f"{path} is damaged, or is not a checkpoint of `fit`. Give another --ckpt_path.") from error
    model.require_checkpoint_class(checkpoint)
    trained_with = flat(trained_with)
    for name, value in flat(model.settings).items():
        if trained_with.get(name) != value:
            raise UsageError(
                f"{path} was trained with --model.{name} {trained_with.get(name)}, not {value}. "
                "Leave out --config and the --model flags, and the run's own are used."
            )
    return checkpoint


def require_resumable(path: Path, checkpoint: Checkpoint, data: VideoDataModule) -> None:
    data.load_state_dict(checkpoint.get(type(data).__qualname__, {}))
    if checkpoint.get(type(data).__qualname__) != data.state_dict():
        raise UsageError(
            f"{path} was trained on other clips, another split or another detector, and going on could train on "
            "its test clips. Use the run's own --data flags, or start a new run."
        )


def require_unseen(path: Path, checkpoint: Checkpoint, data: VideoDataModule, split: Split) -> None:
    """Refuse to score clips that trained the checkpoint or, for a test, chose it; or that share their group."""
    state = checkpoint.get(type(data).__qualname__, {})
    data.load_state_dict(state)
    if state.get("split_hash") == split_hash(data.splits) and data.splitter.kind == "random":
        return  # its own split, which leaks on request
    used = state.get("clips", {})
    seen = {*used.get("train", []), *(used.get("val", []) if split == "test" else [])}
    groups = {clip.strict_group for clip in data.clips if clip.content in seen}
    known = {clip for clip in data.splits[split] if clip.strict_group in groups}
    if split == "test" and (listed := path.absolute().parent.parent / SEEN).is_file():  # re-encodes and siblings too
        training_clips = Seen.read(listed)
        known |= training_clips.among(data.splits[split])[0]
        data.splitter = replace(data.splitter, seen_scenes=training_clips.find_same_scene(data.splits[split]))
    if leaked := len(known):
        raise UsageError(
            f"{path} has seen {leaked} of these {split} clips, or others from their sources. "
            "Use the run's own --data flags, or a source that it was not trained on."
        )
