"""What is chosen by the device, and by the launcher."""

import os
import secrets
from pathlib import Path
from typing import Any

import torch
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.fabric.plugins.environments.slurm import SLURMEnvironment
from lightning.fabric.plugins.environments.torchelastic import TorchElasticEnvironment
from lightning.pytorch import Trainer

from datamodules.errors import UsageError, format_count
from datamodules.ranks import local_rank


def fastest_precision(accelerator: Any) -> str:
    if accelerator == "cpu" or not torch.cuda.is_available():
        return "32-true"
    return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"


def own_gpu() -> torch.device:
    """For ranks that don't train together. There may be more of them than GPUs."""
    return torch.device("cuda", local_rank() % torch.cuda.device_count())


def environment(nodes: int, devices: Any) -> list[LightningEnvironment]:
    """A plugin, where Lightning would take a SLURM job for the launcher of this run's processes and it is not."""
    tasks = os.environ.get("SLURM_NTASKS")
    if tasks is None or TorchElasticEnvironment.detect():
        return []
    if tasks == "1" or (nodes, str(devices)) == (1, "1"):
        return [LightningEnvironment()]
    if str(devices).isdecimal():  # Lightning refuses `srun --ntasks` without it
        os.environ.setdefault("SLURM_NTASKS_PER_NODE", str(devices))
    return []


def make_trainer_root_path(parent: str | Path | None) -> Path:
    """A `default_root_dir` that does not exist yet.

    Under SLURM, Lightning loads any `hpc_ckpt_N.ckpt` in that directory for `fit`, `validate` and `test` alike.
    """
    return Path(parent or "", f"trainer-{secrets.token_hex(4)}")


def disable_slurm_requeue(trainer: Trainer) -> None:
    """Lightning's requeue relies on an `hpc_ckpt_N.ckpt`. Without one, the requeued job would start from epoch 0."""
    cluster = trainer._accelerator_connector.cluster_environment  # single-device strategies do not expose it
    if isinstance(cluster, SLURMEnvironment):
        cluster.auto_requeue = False


def require_every_process(trainer: Trainer) -> None:
    """Or each would read its share of the clips, and the other shares would go unread."""
    if trainer.world_size != trainer.num_nodes * trainer.num_devices:
        raise UsageError(
            f"{format_count(trainer.world_size, 'process was', 'processes were')} launched, "
            f"for --trainer.num_nodes {trainer.num_nodes} and --trainer.devices {trainer.num_devices}. Make them agree."
        )
