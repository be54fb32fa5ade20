"""The LightningModule that every model extends: loss, metrics, optimiser and prediction."""

import hashlib
import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, ClassVar

import torch
from lightning.pytorch import Callback, LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from pydantic import Field
from pydantic_core import to_jsonable_python
from safetensors.torch import save
from torch import Tensor

from cards.licences import UNKNOWN
from datamodules.batches import Batch, collate
from datamodules.cache import Array, digest
from datamodules.code_hash import hash_class
from datamodules.errors import UsageError, ZooError
from datamodules.features import Frozen
from datamodules.finder import Finder
from datamodules.preprocessing import Preprocessing, Sample
from datamodules.sources.catalogue import public_sets
from datamodules.sources.clip import LABELS
from datamodules.training_window import match_training_window
from zoo.inference.eager import limit_torch_threads, scoring
from zoo.inference.events import ScoredRange, compute_clip_score
from zoo.inference.networks import require_finite_scores
from zoo.inference.predictor import Prediction, Predictor
from zoo.metrics import Scored
from zoo.saved import THRESHOLD, Origin, SavedModel, is_builtin_architecture
from zoo.training.batch_norm import FreshBatchNorm
from zoo.training.conv3d import CpuConvolutions
from zoo.training.encoders import encoder

LearningRate = Annotated[float, Field(gt=0, le=1)]

ADAM = partial(torch.optim.Adam, fused=True)
SGD = partial(torch.optim.SGD, momentum=0.9, fused=True)
ARCHITECTURES: dict[str, type[Task]] = {}
MONITOR = "val_loss"
PLATEAU_PATIENCE = 2  # under early stopping's, so that a lower rate gets its chance


def as_safetensors(state: Mapping[str, Tensor]) -> bytes:
    return save({name: tensor.cpu().contiguous() for name, tensor in state.items()})


def is_redefinition(first: type[Task], second: type[Task]) -> bool:
    """Whether both come from one class statement of the user's, run twice as in a notebook or a reloaded module."""
    return (
        first.__qualname__ == second.__qualname__
        and all("architecture" in vars(cls) for cls in (first, second))
        and not is_builtin_architecture(first.architecture)
    )


def _get_class_id(cls: type[Task]) -> str:
    """Identifies a model class in checkpoints, whatever module it is imported from."""
    architecture = getattr(cls, "architecture", "")
    is_registered = ARCHITECTURES.get(architecture) is cls or (
        architecture in ARCHITECTURES and is_redefinition(cls, ARCHITECTURES[architecture])
    )
    return architecture if is_registered else f"{architecture}:{cls.__qualname__}"


class Task(LightningModule):
    """A subclass names its `architecture` and its views, and maps a batch to logits [B, 2] in `forward`.

    Attributes:
        pretrained: The published weights that it starts from, as `models` lists them.
        scored: The clips of the latest validation or test, in the data module's order.
        saved: Where it was loaded from.
        record: The result for its card, instead of the one that it was saved with.
        people_weights: The `detector` and `pose` for `predict`, where they are not those of its training.
        training_window_seconds: The median duration of its training windows, which the data module sets.
    """

    architecture: ClassVar[str]
    trains_on_every_window: ClassVar[bool] = False  # otherwise on one from each clip, drawn anew each epoch
    labels: ClassVar[tuple[str, str]] = LABELS
    optimizer: ClassVar[partial[Any]] = ADAM

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "architecture" in vars(cls):
            registered = ARCHITECTURES.get(cls.architecture)
            if not registered or cls.__module__ == f"zoo.models.{cls.architecture}" or is_redefinition(cls, registered):
                ARCHITECTURES[cls.architecture] = cls

    def __init__(self, preprocessing: Preprocessing, lr: float = 0.0) -> None:
        super().__init__()
        limit_torch_threads()
        self.save_hyperparameters(ignore=["preprocessing", *([] if lr else ["lr"])], logger=False)
        self.hparams.update(to_jsonable_python(dict(self.hparams)))  # checkpoints may hold only primitives
        self.preprocessing = preprocessing
        self.lr = lr
        self.pretrained: list[str] = []
        self.origin = Origin()
        self.threshold = THRESHOLD
        self.saved: SavedModel | None = None
        self.record: dict[str, Any] | None = None
        self.people_weights: dict[str, str | None] = {}
        self.training_window_seconds: float | None = None
        self._has_trained_weights = False
        self.scored = Scored([], [], THRESHOLD)
        self._windows: list[tuple[int, int, list[float], float]] = []  # clip, label, time range, score

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments that build this model again. `init` may be a local path, and `origin` has its outcome."""
        return {name: value for name, value in self.hparams.items() if name != "init" and name[0] != "_"}

    @property
    def inference_preprocessing(self) -> Preprocessing:
        return match_training_window(self.preprocessing, self.training_window_seconds)

    def hash_code(self) -> str:
        """Of this model's class and those of its submodules, for cache keys."""
        return hash_class(type(self), map(type, self.modules()))

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        result = super().load_state_dict(state_dict, strict, assign)
        self._has_trained_weights = True
        return result

    def load_start_weights(self) -> str:
        """Load the weights that training begins with, and say what they are."""
        return "random"

    def bases(self, started_from: str) -> dict[str, str]:
        """The licence of each set of weights that `load_start_weights` loaded, by its Hub id if it has one."""
        return {} if started_from == "random" else {started_from: UNKNOWN}

    def inherit(self, parent: Task) -> None:
        """Take a trained model's weights, to fine-tune them."""
        self.load_state_dict(parent.state_dict())

    def frozen(self) -> Frozen | None:
        """The part of the network whose output the data module can cache."""
        return None

    def cacheable(
        self, view: str, network: Callable[[Tensor], Tensor], state: Mapping[str, Tensor], name: object
    ) -> Frozen:
        """For `frozen`: a `network` on a view's pixels, known to the cache by its `name`, `state` and code."""
        weights_hash = digest(self.hash_code(), name, hashlib.sha256(as_safetensors(state)).hexdigest())
        return Frozen(view, partial(encoder, self, network), weights_hash)

    def start(self) -> None:
        """Load start weights unless the model already has some. Never on construction, so loading is offline."""
        if self.origin.started_from is None:
            name = self.load_start_weights()
            self.origin = self.origin.model_copy(update={"started_from": name, "bases": self.bases(name)})

    def push_to_hub(self, repo: str, public: bool = False, token: str | None = None, license: str | None = None) -> str:
        """Upload the weights, config, record, card and plots in one commit, and return the repository's address.

        Args:
            repo: `owner/name`.
            public: Otherwise a new repository is private, and one that is public is refused.
            token: By default, the one from `hf auth login` or HF_TOKEN.
            license: The Hub's id of the licence that you give it. By default it follows from the weights.
        """
        from zoo.hub.bundle import check_repo, write_bundle
        from zoo.hub.upload import upload

        check_repo(repo)
        with TemporaryDirectory() as folder:
            write_bundle(self, Path(folder), repo, license)
            return upload({repo: Path(folder)}, public, token)[0]

    def predict(self, video: str | PathLike[str]) -> Prediction:  # type: ignore[override,unused-ignore]
        """Score one video. An unreadable one gives a prediction with that status, and no score."""
        modes = {module: module.training for module in self.modules()}
        try:
            self.eval()
            return self.predictor()(video)
        finally:
            for module, training in modes.items():
                module.training = training

    def predictor(self) -> Predictor:
        if not self._has_trained_weights:
            warnings.warn(
                f"This {type(self).__name__} has not been trained, so its scores and labels are meaningless. "
                "Load a trained model with `zoo.from_pretrained`, or fit this one first.",
                stacklevel=3,
            )
        chosen = {"detector": self.origin.detector, "pose": self.origin.pose, **self.people_weights}
        finder = Finder(self.preprocessing, chosen["detector"], chosen["pose"], str(self.device))
        scorer = require_finite_scores(self.make_scorer())
        return Predictor(self.inference_preprocessing, scorer, self.threshold, finder)

    def make_scorer(self) -> Callable[[Sample], Array]:
        """`score`, or an equivalent that may keep state between the windows of a video."""
        return self.score

    def score(self, sample: Sample) -> Array:
        """One window's probabilities of violence: one in all, or one for each candidate in it."""
        with scoring(self.device):
            return self.candidates(self.transfer_batch_to_device(collate([sample]), self.device, 0)).cpu().numpy()

    def candidates(self, batch: Batch) -> Tensor:
        """`score`, for a batch of one window, in a form that can be traced."""
        return self(batch).softmax(-1)[:, 1]

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        return torch.nn.functional.cross_entropy(logits, labels)

    def probabilities(self, batch: Batch) -> Tensor:
        """[B]. Always in full precision, so that a test score is the one that `predict` gives."""
        with torch.autocast(self.device.type, enabled=False):
            return self(batch).cpu().double().softmax(-1)[:, 1]

    def on_fit_start(self) -> None:
        self.start()
        self._has_trained_weights = True
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        if data is not None:
            self.people_weights = {}
            sets = tuple(sorted({*self.origin.sets, *public_sets(data.clips).values()}))
            self.origin = self.origin.model_copy(update={**data.pinned, "demo": data.is_demo, "sets": sets})

    def training_step(self, batch: Batch) -> Tensor | None:
        with CpuConvolutions() if torch.is_autocast_enabled("cpu") else nullcontext():
            loss = self.loss(self(batch), batch["label"])
        count = len(batch["label"])
        self.log("train_loss", loss, on_step=False, on_epoch=True, prog_bar=True, batch_size=count, sync_dist=True)
        return loss

    def validation_step(self, batch: Batch) -> None:
        columns = batch["clip"], batch["label"], batch["time_range"], self.probabilities(batch)
        self._windows += zip(*(column.tolist() for column in columns), strict=True)

    def test_step(self, batch: Batch) -> None:
        self.validation_step(batch)

    def on_validation_epoch_end(self) -> None:
        self._log_clips("val")

    def on_test_epoch_end(self) -> None:
        self._log_clips("test")

    def _log_clips(self, split: str) -> None:
        parts, self._windows = [self._windows], []
        if self.trainer.world_size > 1:
            mine, parts = parts[0], [[] for _ in range(self.trainer.world_size)]
            torch.distributed.all_gather_object(parts, mine)
        clips: defaultdict[tuple[int, int], dict[float, ScoredRange]] = defaultdict(dict)
        for clip, label, (start, end), score in sorted(window for part in parts for window in part):
            if math.isnan(score):
                raise ZooError("Training has diverged: the scores are not numbers. Try a lower --model.lr.")
            clips[clip, label][start] = ScoredRange(start, end, score)  # DDP may repeat a window
        scores = [compute_clip_score(list(windows.values())) for windows in clips.values()]
        self.scored = Scored(scores, [label for _, label in clips], self.threshold)
        for name, value in {"loss": self.scored.loss(), **self.scored.metrics()}.items():
            if value is not None:
                self.log(f"{split}_{name}", value, prog_bar=name in ("loss", "accuracy"))

    def configure_callbacks(self) -> list[Callback]:
        return [FreshBatchNorm()]

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimizer = type(self).optimizer([p for p in self.parameters() if p.requires_grad], self.lr)
        scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=PLATEAU_PATIENCE)
        return {
            "optimizer": optimizer,
            "lr_scheduler": {"scheduler": scheduler, "monitor": MONITOR, "strict": False},
        }

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["origin"] = self.origin.model_dump()
        checkpoint["model_class"] = _get_class_id(type(self))
        checkpoint["training_window_seconds"] = self.training_window_seconds
        checkpoint["validation"] = self.scored.metrics() if self.scored.scores else None

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.require_checkpoint_class(checkpoint)
        self.origin = Origin(**checkpoint["origin"])
        self.training_window_seconds = checkpoint.get("training_window_seconds", self.training_window_seconds)

    def require_checkpoint_class(self, checkpoint: Mapping[str, Any]) -> None:
        """Raise `UsageError` unless the checkpoint is of this model's class or of one of its bases."""
        class_ids = [_get_class_id(cls) for cls in type(self).__mro__ if issubclass(cls, Task)]
        stored_id = checkpoint.get("model_class")  # absent from older checkpoints
        if stored_id is not None and stored_id not in class_ids:
            raise UsageError(f"The checkpoint has model_class={stored_id!r}, not {class_ids[0]!r}. Use that class.")
