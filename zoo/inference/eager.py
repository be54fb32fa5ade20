"""Scoring a window in PyTorch itself, as fast as it goes on a CPU."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from datamodules.cpu_quota import get_thread_limit

PIXELS_A_THREAD = 60_000  # in one pass of an image network, so that its feature maps stay in the processor's cache


def limit_torch_threads() -> None:
    """Lower PyTorch's thread count to the CPU quota, which it ignores, unless OMP_NUM_THREADS sets the count."""
    limit = get_thread_limit()
    if limit and "OMP_NUM_THREADS" not in os.environ and torch.get_num_threads() > limit:
        torch.set_num_threads(limit)


@contextmanager
def scoring(device: torch.device) -> Iterator[None]:
    """In full precision, with no gradients. On a CPU, 3D convolutions go to oneDNN, and `in_pieces` splits."""
    one_dnn = device.type == "cpu" and torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled
    with torch.inference_mode(), torch.autocast(device.type, enabled=False), _OneDnn() if one_dnn else nullcontext():
        yield


def in_pieces(network: nn.Module, part: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
    """What a `part` of `network` makes of `images` [N, 3, H, W]. A CPU that is only scoring takes a few at a time."""
    if network.training or not (images.is_cpu and torch.is_inference_mode_enabled()):
        return part(images)
    count = math.ceil(PIXELS_A_THREAD * torch.get_num_threads() / images.shape[2:].numel())
    return torch.cat([part(piece) for piece in images.split(count)])


class _OneDnn(TorchFunctionMode):
    """For a batch of one, PyTorch takes most 3D convolutions for too small to repay oneDNN: it omits their width."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        match args:
            case (x, weight, bias, tuple() as stride, tuple() as padding, tuple() as dilation, groups) if (
                func is torch.conv3d and x.ndim == 5 and x.dtype == weight.dtype == torch.float32
            ):
                return torch.mkldnn_convolution(x, weight, bias, padding, stride, dilation, groups)
        return func(*args, **kwargs or {})
