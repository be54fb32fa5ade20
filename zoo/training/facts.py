"""What a record says of the run that made it."""

import platform
from collections import Counter

import torch
from lightning.pytorch import Trainer

from datamodules.cpu_quota import get_cpu_count
from datamodules.module import VideoDataModule
from datamodules.sources.catalogue import public_sets
from datamodules.sources.clip import SPLITS, Split
from datamodules.sources.demo import NOTICE
from datamodules.sources.splits import get_grouping, leaked, split_hash
from zoo.evaluation.record import Record, Result, Row, make_record
from zoo.task import Task


def latest_result(trainer: Trainer, model: Task, data: VideoDataModule, split: Split) -> Result:
    """Of the model's latest validation or test."""
    rows = [Row(clip, score) for clip, score in zip(data.splits[split], model.scored.scores, strict=True)]
    notices = [
        NOTICE if model.origin.demo or data.is_demo else None,
        data.leak_notice,
        data.doubt,
    ]
    record = make_record(
        rows,
        model.threshold,
        filter(None, notices),
        scored_on=split,
        model={"architecture": model.architecture, "settings": model.settings, **model.origin.model_dump()},
        protocol=_protocol(data),
        hardware=_hardware(trainer.strategy.root_device) | {"processes": trainer.world_size},
    )
    return Result(model.architecture, record, rows)


def _protocol(data: VideoDataModule) -> Record:
    splits, splitter = data.splits, data.splitter
    return {
        "split": splitter.name(data.clips),
        "split_hash": split_hash(splits),
        "split_seed": splitter.seed,
        "fold": splitter.fold,
        "sources": dict(Counter(clip.source for clip in data.clips)),
        "sets": public_sets(data.clips),
        "clips": {name: len(splits[name]) for name in SPLITS},
        "groups": {name: len({clip.group for clip in splits[name]}) for name in SPLITS},
        "left_out": len(data.left_out),
        "leaked": leaked(splits, splitter.seen_scenes),
        "grouping": get_grouping(data.clips),
        **({"earlier_clips_unknown": True} if data.seen.unlisted else {}),
    }


def _hardware(device: torch.device) -> Record:
    return {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "machine": platform.machine(),
        "cores": get_cpu_count(),
        "torch": str(torch.__version__),
    }
