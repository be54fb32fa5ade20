"""3D convolutions for mixed-precision training on a CPU.

There, PyTorch 2.15's bfloat16 3D convolution gives wrong weight gradients for inputs of two frames, so it is never
used. On small feature maps a matrix product is sound, and faster; the others stay in 32 bits.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

SMALL_MAP = 14 * 14  # on larger ones, copying out the patches costs more than it saves


class CpuConvolutions(TorchFunctionMode):
    """Within it, every `nn.Conv3d` runs as `conv3d`."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return (conv3d if func is torch.conv3d else func)(*args, **kwargs or {})


def conv3d(x: Tensor, weight: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """As `torch.conv3d`."""
    match args:
        case (bias, tuple() as stride, tuple() as padding, (1, 1, 1), 1) if x.shape[3:].numel() <= SMALL_MAP:
            return _as_product(x, weight, bias, stride, padding)
    with torch.autocast("cpu", enabled=False):
        return torch.conv3d(x.to(weight.dtype), weight, *args, **kwargs)


def _as_product(x: Tensor, weight: Tensor, bias: Tensor | None, stride: Sequence[int], pad: Sequence[int]) -> Tensor:
    """Leaves out the kernel's frames that only ever meet padding: two in three, in R3D's last stage."""
    sizes = [(n + 2 * p - k) // s + 1 for n, p, k, s in zip(x.shape[2:], pad, weight.shape[2:], stride, strict=True)]
    first, last = max(0, pad[0] - (sizes[0] - 1) * stride[0]), min(weight.shape[2], x.shape[2] + pad[0])
    x = x.permute(0, 2, 3, 4, 1)
    if any(pad):
        x = functional.pad(x, (0, 0, pad[2], pad[2], pad[1], pad[1], pad[0], pad[0]))
    spans = [
        [slice(tap, tap + (size - 1) * step + 1, step) for tap in taps]
        for taps, size, step in zip((range(first, last), *map(range, weight.shape[3:])), sizes, stride, strict=True)
    ]
    patches = torch.cat([x[:, t, h, w] for t in spans[0] for h in spans[1] for w in spans[2]], -1)
    kernel = weight[:, :, first:last].permute(0, 2, 3, 4, 1).flatten(1)
    return functional.linear(patches, kernel, bias).permute(0, 4, 1, 2, 3)
