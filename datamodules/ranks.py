"""This process's place among those that torchrun, SLURM or Lightning launched together. It needs no PyTorch."""

import os


def _first_of(*names: str, otherwise: int) -> int:
    return next((int(value) for name in names if (value := os.environ.get(name, "")).isdecimal()), otherwise)


def rank() -> int:
    return _first_of("RANK", "LOCAL_RANK", "SLURM_PROCID", otherwise=0)


def local_rank() -> int:
    """On its own node."""
    return _first_of("LOCAL_RANK", "SLURM_LOCALID", otherwise=0)


def ranks() -> int:
    """How many there may be. A batch script has its job's count though it runs alone, so never wait for the others."""
    return max(1, _first_of("WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "SLURM_NTASKS", otherwise=1))


def sharing_cores() -> int:
    """SLURM gives each task cores of its own, and torchrun does not."""
    return max(1, _first_of("LOCAL_WORLD_SIZE", otherwise=1))


def layout() -> tuple[int, int]:
    """The nodes, and the processes on each, that torchrun or `srun` has really started."""
    if ranks() == 1:
        return 1, 1
    if "LOCAL_WORLD_SIZE" in os.environ:
        return max(1, ranks() // sharing_cores()), sharing_cores()
    nodes = max(1, _first_of("SLURM_STEP_NUM_NODES", otherwise=1))
    return nodes, max(1, _first_of("SLURM_STEP_NUM_TASKS", otherwise=1) // nodes)
