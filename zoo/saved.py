"""A saved model on disk: `config.json` and `model.safetensors`. Reading the config needs no PyTorch."""

import json
import logging
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError, field_validator, model_validator

from cards import licences
from datamodules.errors import UsageError, ZooError, printable
from datamodules.files import reachable, sha256, typed_path
from datamodules.people import weights
from datamodules.preprocessing import Preprocessing
from datamodules.settings import Settings, describe
from datamodules.sources.demo import NOTICE
from datamodules.training_window import match_training_window
from zoo.model_names import reject_non_model_path

FORMAT = 2
CONFIG, WEIGHTS, RECORD = "config.json", "model.safetensors", "metrics.json"
ONNX = "model.onnx"
MODEL, SEEN = "model", "seen.json"  # in a run's folder
THRESHOLD = 0.5
LARGEST_CONFIG = 100_000  # bytes
SHIPPED = Path(__file__).parent / "weights"
HUB_NAME = re.compile(
    r"(?P<marked>hf://)?(?P<repo>(?P<owner>\w[\w.-]*)/\w[\w.-]*)(?:@(?P<revision>[\w./-]+))?", re.ASCII
)

Name = Annotated[str, Field(pattern=r"^[\w.:/@-]{1,200}$")]  # it goes into cards
Licence = Annotated[str, Field(pattern=licences.ID)]

log = logging.getLogger(__name__)


class Origin(Settings):
    """Where a model's weights came from.

    Args:
        started_from: The weights that training began with; None until they have been loaded.
        detector: The detector that it was trained with, as `weights.pin` names it; None if it needs none.
        pose: Likewise, the pose model for a detector without keypoints.
        demo: Whether it was trained on the demo set.
        bases: The licence of each set of published weights that it descends from.
        sets: The public data sets that it, or a model that it descends from, was trained on.
        licence: The one that its publisher chose.
    """

    started_from: Name | None = None
    detector: str | None = None
    pose: str | None = None
    demo: bool = False
    bases: dict[Name, Licence] = Field(default={}, max_length=100)
    sets: Annotated[tuple[Name, ...], Field(max_length=100)] = ()
    licence: Licence | None = None

    @model_validator(mode="before")
    @classmethod
    def _unnamed_start(cls, stored: Any) -> Any:
        """Start weights whose licence is not recorded have none that is known."""
        if isinstance(stored, dict) and "bases" not in stored and stored.get("started_from") not in (None, "random"):
            return {"bases": {str(stored["started_from"]): licences.UNKNOWN}, **stored}
        return stored

    @field_validator("detector", "pose")
    @classmethod
    def _never_a_path(cls, detector: str | None) -> str | None:
        if detector is not None and not weights.is_pinned(detector):
            raise ValueError("must be an official name or sha256:...")
        return detector


class Config(Settings):
    """The contents of `config.json`. Format 1 has none of the fields below.

    Args:
        weights_sha256: Of `model.safetensors` or, in an export, of the ONNX graph.
        training_window_seconds: The median duration of the training windows.
        custom_classes: By field of `preprocessing`, the name of a subclass that the model's constructor puts there.
            It is only compared, never imported.
    """

    format: Literal[1, 2] = 2
    architecture: Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]{0,40}$")]
    settings: dict[str, Any]
    preprocessing: Preprocessing
    labels: tuple[Literal["non-violent"], Literal["violent"]] = ("non-violent", "violent")
    threshold: Annotated[float, Field(ge=0, le=1)] = THRESHOLD
    origin: Origin
    weights_sha256: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")] | None = None
    training_window_seconds: Annotated[float, Field(gt=0, le=60)] | None = None
    custom_classes: dict[str, str] | None = None

    @property
    def inference_preprocessing(self) -> Preprocessing:
        return match_training_window(self.preprocessing, self.training_window_seconds)


@dataclass(frozen=True)
class SavedModel:
    folder: Path
    config: Config
    hub: str | None = None  # `owner/name@commit`, if it came from there
    onnx: Path | None = None  # if it is an export

    @classmethod
    def open(
        cls,
        name: str | PathLike[str],
        revision: str | None = None,
        token: str | bool | None = None,
        cache_dir: str | PathLike[str] | None = None,
    ) -> SavedModel:
        """A folder, else a shipped name, else a Hub id. A name under a folder that exists is never sent to the Hub."""
        folder = typed_path(name)
        if (export := folder if folder.suffix == ".onnx" else folder / ONNX).is_file() and not (
            folder / CONFIG
        ).exists():
            return cls(export.parent, _read_exported_config(export), onnx=export)
        hub = HUB_NAME.fullmatch(name) if isinstance(name, str) else None
        if not (hub and (hub["marked"] or revision or hub["revision"])) and name not in shipped():
            reject_non_model_path(folder)
        if hub and (hub["marked"] or not Path(hub["owner"]).exists()):
            from datamodules.hub_client import download_file

            config = download_file(hub["repo"], CONFIG, revision or hub["revision"], token, cache_dir)
            saved = cls(config.parent, _read_config(config, hub["repo"]), f"{hub['repo']}@{config.parent.name}")
            download_file(hub["repo"], WEIGHTS, config.parent.name, token, cache_dir)  # of the same commit
            if token:  # `record` needs this file, and the model must not store the token
                with suppress(ZooError):
                    download_file(hub["repo"], RECORD, config.parent.name, token, cache_dir)
            return saved
        if revision:
            raise UsageError(f"{name} is not a Hub id, so it has no revision. Write one as hf://owner/name.")
        if (folder / MODEL).is_dir() and not (folder / CONFIG).exists():
            folder /= MODEL
        elif not (folder / CONFIG).exists() and name in shipped():
            folder = SHIPPED / name
        for file in (CONFIG, WEIGHTS):
            if not reachable(folder / file).is_file():
                forms = ", ".join(["a Hub id (owner/name)", *shipped()])
                cause = f"it has no {file}" if folder.is_dir() else "there is no such folder"
                raise UsageError(f"{name} is not a saved model: {cause}. Give {forms}, or a folder that `fit` wrote.")
        saved = cls(folder, _read_config(folder / CONFIG, folder))
        saved.verify_class()
        return saved

    @property
    def name(self) -> str:
        """As it can be named from any folder, now or later."""
        if self.hub:
            return f"hf://{self.hub}"
        return self.folder.name if self.folder.parent == SHIPPED else str(self.folder.resolve())

    @property
    def seen(self) -> Path | None:
        """The list of the clips that it knows, if it is in its run's folder."""
        folder = self.folder.resolve()
        return folder.parent / SEEN if folder.name == MODEL and (folder.parent / SEEN).is_file() else None

    @property
    def weights(self) -> Path:
        return self.onnx or self.folder / WEIGHTS

    @cached_property
    def weights_sha256(self) -> str:
        return sha256(self.weights)

    @cached_property
    def expected_sha256(self) -> str | None:
        """The stored hash of `model.safetensors`. Format 1 has it only in its record, which may be absent."""
        if self.config.weights_sha256 or self.config.format > 1:
            return self.config.weights_sha256
        with suppress(LookupError, TypeError, ZooError):  # no record, or the Hub cannot be reached
            return str((self.record() or {})["model"]["weights_sha256"])
        return None

    def verify_weights(self) -> None:
        """Raise `ZooError` unless the weights have their stored hash. An export was verified when it was opened."""
        if not self.onnx and self.expected_sha256 not in (None, self.weights_sha256):
            source = CONFIG if self.config.weights_sha256 else RECORD
            raise self.bad_weights(ValueError(f"its SHA-256 differs from weights_sha256 in {source}"))

    def verify_class(self) -> None:
        """Format 1 saved a subclass under its parent's architecture. Only the run's config.yaml names the class."""
        run_config = self.seen.with_name("config.yaml") if self.seen and self.config.format == 1 else None
        if run_config and run_config.is_file() and is_builtin_architecture(self.config.architecture):
            match = re.search(r"(?m)^model:\s+class_path: (\S+)", run_config.read_text("utf-8", "replace"))
            if match and not match[1].startswith(f"zoo.models.{self.config.architecture}."):
                raise ZooError(
                    f"{self.folder} was trained as {printable(match[1])} but saved as architecture="
                    f"{self.config.architecture!r}, whose scores may differ. Give the class its own `architecture`, "
                    f"and put that name in {CONFIG}."
                )

    def announced(self) -> SavedModel:
        """Itself, once it has warned if it was trained on the demo."""
        if self.config.origin.demo:
            log.warning(NOTICE)
        return self

    def record(self) -> dict[str, Any] | None:
        """The result of its test, which only its card needs."""
        if self.hub:
            from datamodules.hub_client import MissingHubFile, download_file

            repo, _, commit = self.hub.partition("@")
            with suppress(MissingHubFile):
                download_file(repo, RECORD, commit, None, self.folder.parents[2])
        try:
            return dict(json.loads((self.folder / RECORD).read_bytes()))
        except FileNotFoundError:
            return None
        except RecursionError, TypeError, ValueError:
            log.warning("%s is damaged, so a card of this model would give no results.", self.folder / RECORD)
            return None

    def bad_weights(self, error: Exception) -> ZooError:
        cause = printable(" ".join(str(error).split())[:300])
        return ZooError(f"{self.weights} is damaged or another model's ({cause}). Copy the model again.")

    def people_weights(self, **given: str | PathLike[str] | None) -> dict[str, str | None]:
        """The `detector` and `pose` that the model was trained with, unless others are given."""
        chosen = {"detector": self.config.origin.detector, "pose": self.config.origin.pose}
        for role, name in given.items():
            if name is not None and (trained_with := chosen[role]):
                if weights.pin(str(name), f"--data.{role}") != trained_with:
                    log.warning("The model was trained with %s; %s will change its scores.", trained_with, name)
                chosen[role] = str(name)
        return chosen


def shipped() -> list[str]:
    return sorted(path.parent.name for path in SHIPPED.glob(f"*/{CONFIG}"))


def is_builtin_architecture(architecture: str) -> bool:
    """Whether a module in `zoo.models` declares it. Imports nothing."""
    path = Path(__file__).parent / "models" / f"{architecture}.py"
    return path.is_file() and f'architecture = "{architecture}"' in path.read_text(encoding="utf-8")


def _read_exported_config(path: Path) -> Config:
    from zoo.io.onnx_file import read_onnx_metadata

    content, graph_sha256 = read_onnx_metadata(path, CONFIG)
    config = _parse_config(content, path, path)
    if config.weights_sha256 not in (None, graph_sha256):
        raise ZooError(f"{path} is damaged (its graph's SHA-256 differs from weights_sha256). Export the model again.")
    return config


def _read_config(path: Path, model: object) -> Config:
    with path.open("rb") as file:
        return _parse_config(file.read(LARGEST_CONFIG + 1), path, model)


def _parse_config(content: bytes, path: Path, model: object) -> Config:
    try:
        if len(content) > LARGEST_CONFIG:
            raise ValueError(f"it is past the limit of {LARGEST_CONFIG:,} bytes")
        stored = json.loads(content)
        if isinstance(stored, dict) and "format" not in stored:
            raise ZooError(f"{model} is not a violence-zoo model: its {CONFIG} has no `format`.")
        if isinstance(stored, dict) and stored["format"] not in (1, FORMAT):
            raise ZooError(
                f"{model} has format {stored['format']!r:.20}, and this version reads formats 1 to {FORMAT}. "
                "To load it, upgrade violence-zoo."
            )
        return Config.model_validate(stored)
    except (RecursionError, ValueError) as error:
        cause = describe(error) if isinstance(error, ValidationError) else error
        raise ZooError(f"{path} is damaged ({printable(str(cause))}). Copy the model again.") from error
