"""The frame baseline of the Int.2D-3D-CNN paper: one image model, averaged over a clip's frames."""

from pydantic import validate_call
from torch import Tensor, nn

from datamodules.features import Frozen
from datamodules.preprocessing import Preprocessing
from datamodules.views.frames import EVERY_SECOND_FRAME, Frames
from datamodules.windows import Sampling
from zoo.models.backbone import MOBILENET_V2, Backbone, Init, Name, licences
from zoo.models.frame_wise import FrameWise
from zoo.task import SGD, LearningRate


class FrameCNN(FrameWise):
    """An image model, averaged over frames. It cannot see motion.

    Args:
        backbone: A timm name.
        init: The backbone's start weights.
        freeze: Train only the last layer, on cached features. The paper trains everything.
        lr: SGD's learning rate.
    """

    architecture = "frame_cnn"
    optimizer = SGD

    @validate_call
    def __init__(
        self,
        backbone: Name = MOBILENET_V2,
        init: Init = "imagenet",
        freeze: bool = False,
        lr: LearningRate = 0.001,
        sampling: Sampling = EVERY_SECOND_FRAME,
        frames: Frames = Frames(),
    ) -> None:
        super().__init__(Preprocessing(sampling=sampling, frames=frames), lr)
        self.init, self.size = init, frames.size
        self.pretrained = [backbone]
        self.backbone = Backbone(backbone, freeze)
        self.head = nn.Linear(self.backbone.pooled_channels, 2)

    def features(self, pixels: Tensor) -> Tensor:
        return self.backbone(pixels)

    def classify(self, features: Tensor) -> Tensor:
        return self.head(features.mean(1))

    def load_start_weights(self) -> str:
        self.backbone.start_from(self.init, self.size, "--model.backbone")
        return self.init

    def bases(self, started_from: str) -> dict[str, str]:
        return licences(*self.pretrained) if started_from == "imagenet" else {}

    def frozen(self) -> Frozen | None:
        backbone = self.backbone
        return self.cacheable("frames", backbone, backbone.state_dict(), self.pretrained) if backbone.frozen else None
