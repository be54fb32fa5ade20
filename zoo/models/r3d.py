"""torchvision's R3D-18 (Tran et al., 2018) as a backbone: start weights, and freezing its early stages."""

import logging
import pickle
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, Self, get_args

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torchvision.models.video import R3D_18_Weights, r3d_18

from datamodules import cache
from datamodules.downloads import DownloadFailed, download
from datamodules.errors import UsageError, ZooError
from datamodules.files import reachable, sha256, typed_path
from datamodules.hub_client import download_file

Freeze = Literal["none", "stem", "layer1", "layer2", "layer3", "layer4"]
STAGES = get_args(Freeze)[1:]
CHANNELS = 512
IMAGENET_MODEL, IMAGENET_LICENCE = "timm/resnet18.a1_in1k", "apache-2.0"
# The mean and spread of each colour that the weights were trained on.
KINETICS_COLOURS = (0.43216, 0.394666, 0.37645), (0.22803, 0.22145, 0.216989)
IMAGENET_COLOURS = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
NAMED_STARTS = ("kinetics400", "imagenet", "random")

log = logging.getLogger(__name__)


class R3D(nn.Module):
    """Frames [B, T, H, W, 3], uint8, to [B, 512] through `frozen_part` and then `trained_part`."""

    colours: Tensor

    def __init__(self, freeze: Freeze = "none") -> None:
        super().__init__()
        network = r3d_18()
        self.stages = nn.ModuleDict({name: getattr(network, name) for name in STAGES})
        self.stages.to(memory_format=torch.channels_last_3d)
        self.register_buffer("colours", torch.tensor(KINETICS_COLOURS))
        count = get_args(Freeze).index(freeze)
        self.frozen_stages, self.trained_stages = STAGES[:count], STAGES[count:]
        for name in self.frozen_stages:
            self.stages[name].requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for name in self.frozen_stages:
            self.stages[name].eval()
        return self

    def frozen_part(self, pixels: Tensor) -> Tensor:
        x = ((pixels / 255 - self.colours[0]) / self.colours[1]).permute(0, 4, 1, 2, 3)
        for name in self.frozen_stages:
            x = self.stages[name](x)
        return x

    def trained_part(self, x: Tensor) -> Tensor:
        for name in self.trained_stages:
            x = self.stages[name](x)
        return x.mean((2, 3, 4))

    def frozen_state(self) -> dict[str, Tensor]:
        stages = nn.ModuleDict({name: self.stages[name] for name in self.frozen_stages})
        return {**stages.state_dict(), "colours": self.colours}

    def start_from(self, choices: Sequence[str]) -> str:
        """Load the first of `choices` that can be had, and return its name."""
        for choice in choices:
            try:
                return self._load(choice)
            except DownloadFailed as error:
                log.warning("No %s weights: %s.", choice, str(error).rstrip("."))
        raise ZooError(
            f"None of the start weights could be had ({', '.join(choices)}). Get {R3D_18_Weights.KINETICS400_V1.url} "
            "some other way and pass it with --model.init FILE, or use --model.init random."
        )

    def _load(self, choice: str) -> str:
        if choice == "kinetics400":
            url = R3D_18_Weights.KINETICS400_V1.url
            name = Path(url).name  # r3d_18-<the start of its SHA-256>.pth
            self._load_file(download(url, cache.root() / "weights" / name, Path(name).stem.rpartition("-")[2]))
        elif choice == "imagenet":
            self.stages.load_state_dict(inflate(_imagenet_weights(), self.stages.state_dict()))
            self.colours.copy_(torch.tensor(IMAGENET_COLOURS))
        elif choice != "random":
            path = typed_path(choice)
            if not reachable(path).is_file():
                raise UsageError(
                    f"--model.init {choice}: no such file. Give a file or one of {', '.join(NAMED_STARTS)}."
                )
            self._load_file(path)
            return f"sha256:{sha256(path)}"
        return choice

    def _load_file(self, path: Path) -> None:
        try:
            state = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
            self.stages.load_state_dict({name: t for name, t in state.items() if not name.startswith("fc.")})
        except (
            AttributeError,
            EOFError,
            LookupError,
            RuntimeError,
            SafetensorError,
            pickle.UnpicklingError,
        ) as error:
            raise ZooError(
                f"{path} is damaged, or is not R3D-18's weights. Give --model.init the state dict of "
                "torchvision's r3d_18, as .pth or .safetensors."
            ) from error


def _imagenet_weights() -> dict[str, Tensor]:
    path = download_file(IMAGENET_MODEL, "model.safetensors", prefer_cache=True)
    try:
        return load_file(path)
    except SafetensorError as error:
        raise ZooError(f"{path.resolve()} is damaged. Delete it, and it is downloaded again.") from error


def inflate(flat: Mapping[str, Tensor], like: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """ResNet-18's weights for R3D-18. Kernels repeat over time, scaled so that a still video answers as a picture."""
    renames = {
        "stem.0": "conv1",
        "stem.1": "bn1",
        "conv1.0": "conv1",
        "conv1.1": "bn1",
        "conv2.0": "conv2",
        "conv2.1": "bn2",
    }
    inflated = {}
    for name, target in like.items():
        source = name
        for ours, theirs in renames.items():
            source = source.replace(ours, theirs)
        tensor = flat[source]
        inflated[name] = tensor[:, :, None].expand_as(target) / target.shape[2] if target.ndim == 5 else tensor
    return inflated
