"""Any timm image model, applied to each frame of a clip."""

import logging
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path
from pickle import UnpicklingError
from typing import Annotated, Any, Literal, Self

import timm
import torch
from pydantic import AfterValidator, Field
from safetensors import SafetensorError
from torch import Tensor, nn

from cards.licences import UNKNOWN
from datamodules.downloads import DownloadFailed
from datamodules.errors import UsageError, ZooError
from datamodules.hub_client import MissingHubFile, download_file
from zoo.inference.eager import in_pieces

Init = Literal["imagenet", "random"]
MOBILENET_V2 = "mobilenetv2_100.ra_in1k"


def _known_to_timm(name: str) -> str:
    try:
        if timm.is_model(name) and timm.models.get_pretrained_cfg(name):
            return name
    except RuntimeError:  # an unknown tag after the dot
        pass
    raise ValueError(f"{name} is not one of timm's models; `timm.list_pretrained()` names them")


# A bare name: with `hf-hub:` or `local-dir:`, a saved config could choose what timm fetches or reads.
Name = Annotated[str, Field(pattern=r"^[\w.-]+$"), AfterValidator(_known_to_timm)]


def licences(*names: str) -> dict[str, str]:
    """Of timm's weights, by Hub id, as timm states them."""
    found = filter(None, map(timm.models.get_pretrained_cfg, names))
    return {weights.hf_hub_id or "timm": (weights.license or UNKNOWN).lower() for weights in found}


def trained_network(name: str, flag: str, **options: Any) -> nn.Module:
    """Create the timm model `name` with its pretrained weights. Cached weights are used with no request.

    Args:
        flag: The flag that sets `name`, for error messages.
        options: Passed to `timm.create_model`.
    """
    logging.getLogger("timm.models._builder").setLevel(logging.ERROR)  # it warns of the layers that are left off
    config = timm.models.get_pretrained_cfg(name)
    advice = f"Name another timm model with {flag}, such as resnet18.a1_in1k, or use --model.init random."
    if not (config and config.has_weights):
        raise UsageError(f"timm has no pretrained weights for {name}. {advice}")
    try:
        path = _download_weights(config.hf_hub_id, config.hf_hub_filename) if config.hf_hub_id else None
    except DownloadFailed as error:
        raise DownloadFailed(f"{error} {advice}") from error
    # On the Hub, weights are in timm's own format unless custom_load is "hf".
    overlay = {"file": str(path), "custom_load": str(config.custom_load) == "hf"} if path else None
    try:
        return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, **options)
    except (EOFError, HTTPException, OSError, RuntimeError, SafetensorError, UnpicklingError) as error:
        if path:
            raise ZooError(f"{path.resolve()} is damaged. Delete it, and it is downloaded again.") from error
        raise DownloadFailed(f"Could not download the weights of {name} from {config.url}. {advice}") from error


def _download_weights(repo: str, filename: str | None) -> Path:
    with suppress(MissingHubFile):
        return download_file(repo, filename or "model.safetensors", prefer_cache=True)
    return download_file(repo, filename or "pytorch_model.bin", prefer_cache=True)


class Backbone(nn.Module):
    """Frames [B, T, H, W, 3], uint8, to pooled features or to feature maps. If frozen, it stays in eval mode."""

    colours: Tensor
    network: Any

    def __init__(self, name: str, frozen: bool) -> None:
        super().__init__()
        self.name, self.frozen = name, frozen
        network: Any = timm.create_model(name, num_classes=0)
        self.network = network.to(memory_format=torch.channels_last)
        settings = self.network.pretrained_cfg
        self.register_buffer("colours", torch.tensor([settings["mean"], settings["std"]]))
        self.map_channels: int = self.network.num_features
        self.pooled_channels: int = self.network.head_hidden_size
        self.requires_grad_(not frozen).train()

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and not self.frozen)

    def forward(self, pixels: Tensor) -> Tensor:
        """[B, T, C]."""
        return in_pieces(self, self.network, self._images(pixels)).unflatten(0, (-1, pixels.shape[1]))

    def maps(self, pixels: Tensor, grid: int) -> Tensor:
        """[B, T, grid, grid, C]."""
        x = in_pieces(self, self.network.forward_features, self._images(pixels))
        if x.ndim == 3:  # a transformer's tokens
            x = x[:, getattr(self.network, "num_prefix_tokens", 0) :]
            x = x.unflatten(1, (round(int(x.shape[1]) ** 0.5), -1)).permute(0, 3, 1, 2)
        elif getattr(self.network, "output_fmt", None) == "NHWC":
            x = x.permute(0, 3, 1, 2)
        if x.shape[-1] != grid:
            x = nn.functional.adaptive_avg_pool2d(x, grid)
        return x.permute(0, 2, 3, 1).unflatten(0, (-1, pixels.shape[1]))

    def start_from(self, init: Init, size: int, flag: str, grid: int | None = None) -> None:
        """Check that it takes frames of `size`, and gives maps if there is a `grid`; then load its weights."""
        pixels = torch.zeros(1, 2, size, size, 3, dtype=torch.uint8, device=self.colours.device)
        try:
            with torch.no_grad():
                self.eval().maps(pixels, grid) if grid else self.eval()(pixels)
        except (AssertionError, AttributeError, RuntimeError) as error:
            usual = self.network.pretrained_cfg["input_size"][-1]
            fix = f"Name another with {flag}" + (f", or set --model.frames.size {usual}" if size != usual else "")
            raise UsageError(f"{self.name} can't be used on frames of {size} pixels here. {fix}.") from error
        self.train()
        if init == "imagenet":
            self.network.load_state_dict(trained_network(self.name, flag, num_classes=0).state_dict())

    def _images(self, pixels: Tensor) -> Tensor:
        return ((pixels.flatten(0, 1) / 255 - self.colours[0]) / self.colours[1]).permute(0, 3, 1, 2)
