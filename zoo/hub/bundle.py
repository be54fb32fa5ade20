"""All that is published of a model: its weights, its config, its record, its card and its plots."""

import json
import logging
import re
from pathlib import Path

from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]
from jinja2 import TemplateError

from cards.card import model_card
from cards.licences import Conflict, licence_of
from cards.plots import plots
from datamodules.errors import UsageError, ZooError
from datamodules.files import sha256, write_text
from datamodules.sources.demo import NOTICE
from datamodules.sources.public import SETS
from zoo.evaluation.record import Record, anonymous
from zoo.loading import config_of, save_model
from zoo.saved import RECORD, WEIGHTS, Config
from zoo.task import Task

log = logging.getLogger(__name__)


def check_repo(repo: str) -> None:
    try:
        validate_repo_id(repo)
    except HFValidationError as error:
        raise UsageError(f"--repo {repo}: {error}") from error
    if "/" not in repo:
        raise UsageError(f"--repo {repo}: give it as owner/name.")


def write_bundle(model: Task, folder: Path, repo: str | None = None, licence: str | None = None) -> None:
    """Everything is made anew from the model and its record, so nothing else can slip in."""
    config = config_of(model)
    if licence:
        if published := config.origin.licence:  # a run's own folder has none
            _licence({"this model": published}, False, licence)
        config = config.model_copy(update={"origin": config.origin.model_copy(update={"licence": licence})})
    _licence_of(config)  # before the slow part
    save_model(model, folder, config)
    try:
        record = model.record or (model.saved.record() if model.saved else None)
        record = anonymous(record) if record else None
        now = sha256(folder / WEIGHTS), config.threshold
        if record and (record["model"]["weights_sha256"], record["threshold"]) != now:
            log.warning("The weights or the threshold have changed since the test, so the card gives no results.")
            record = None
        if "@" in (parent := str(config.origin.started_from)):
            log.warning("The card and the config name the model that this one started from: %s.", parent)
        describe(folder, config, record, repo)
    except (AttributeError, LookupError, TemplateError, TypeError, ValueError) as error:
        raise ZooError(f"The model's {RECORD} is damaged ({error!r}). Copy the model again.") from error


def describe(
    folder: Path, config: Config, record: Record | None, repo: str | None = None, plotted: bool = True
) -> None:
    """Write the card, and the record and the plots if there is a record."""
    pictures = plots({"": record}, "png") if record and plotted else {}
    files = {title: f"plots/{re.sub(r'[^a-z]+', '-', title.lower())}.png" for title in pictures}
    for title, name in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(pictures[title])
    if record:
        write_text(folder / RECORD, json.dumps(record, indent=2) + "\n")
    notice = NOTICE if config.origin.demo else None
    card = model_card(config.model_dump(mode="json"), record, _licence_of(config), repo, files, SETS, notice)
    write_text(folder / "README.md", card)


def _licence_of(config: Config) -> str:
    return _licence(config.origin.bases, bool(config.preprocessing.tracking), config.origin.licence)


def _licence(bases: dict[str, str], uses_detector: bool, chosen: str | None) -> str:
    try:
        return licence_of(bases, uses_detector, chosen)
    except Conflict as error:
        raise UsageError(f"--license: {error}") from error
