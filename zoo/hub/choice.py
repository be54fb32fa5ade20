"""Which models a folder of results stands for."""

import json
import re

from datamodules.errors import ZooError
from datamodules.files import typed_path
from zoo import from_pretrained
from zoo.evaluation.record import Record
from zoo.evaluation.run_folder import METRICS, RUNS, VARIANTS, run_name, variant_folder
from zoo.metrics import NAMES
from zoo.saved import MODEL
from zoo.task import Task

# A variant's name may hold words of the user's, such as a file's name, which must not become a repository's.
PLAIN = re.compile(r"(?=.{1,40}$)(?:(?:[\w.]+=(?:[-\d.e,\[\]]+|true|false)|\w+)(?: |$))+", re.ASCII)
POOLED = (*NAMES, "intervals", "clips", "groups")


def models_in(name: str, repo: str) -> dict[str, tuple[str, Record | None]]:
    """By repository, a model and its study's record. Of a study it is the first run, never the best on test clips."""
    folder = typed_path(name)
    if not ((folder / RUNS).is_dir() or (folder / VARIANTS).is_dir()) or (folder / MODEL).is_dir():
        return {repo: (name, None)}
    try:
        record = json.loads((folder / METRICS).read_bytes())
        found = {}
        for number, (variant, study) in enumerate(record.get(VARIANTS, {"": record}).items(), 1):
            word = re.sub(r"[^A-Za-z0-9_.]+", "-", variant).strip("-.") if PLAIN.fullmatch(variant) else ""
            target = f"{repo}-{word}" if word and f"{repo}-{word}" not in found else f"{repo}-variant-{number}"
            run = folder / variant_folder(variant) / RUNS / run_name(study["runs"][0]["fold"], study["runs"][0]["seed"])
            found[target if variant else repo] = str(run), study
    except (FileNotFoundError, LookupError, ValueError) as error:
        raise ZooError(f"{folder} is a study that is not finished. Run its command again, and then push it.") from error
    return found


def with_study(name: str, study: Record | None) -> Task:
    model = from_pretrained(name)
    if study and len(study["runs"]) > 1 and model.saved and (record := model.saved.record()):
        pooled = {key: study[key] for key in POOLED} | {key: study["protocol"][key] for key in ("folds", "seeds")}
        model.record = {**record, "study": pooled}
    return model
