"""Training some variants of a recipe over the same folds and seeds. Each run has a folder, so a study resumes."""

import json
import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from datamodules.cache import digest
from datamodules.errors import ZooError
from datamodules.settings import flat
from datamodules.sources.clip import Held
from datamodules.sources.splits import Splits, split_hash
from zoo.evaluation.pooling import pool
from zoo.evaluation.record import Result, Row
from zoo.evaluation.run_folder import CHECKPOINTS, CONFIG, METRICS, RUNS, RunFolder, run_name, variant_folder
from zoo.io.inventory import open_output_directory
from zoo.io.layouts import RUN
from zoo.training import runs
from zoo.training.cli import TrainingCLI, quiet_stdout

NO_MATTER = (
    "seed_everything",
    "data.fold",
    "data.num_workers",
    "data.infer_groups",
    "model.sampling.min_rate",
    "ckpt_path",
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    variant: str
    fold: int | None
    seed: int
    place: Path  # within the study's folder


class Study:
    """Checks every variant's flags and prepares its data, before anything is trained.

    Args:
        arguments: `fit`'s.
        variants: By name, the flags that each adds. One named "" is the whole study.
        folds: 1 for `fit`'s single split. A source's own folds win over any other number.
    """

    def __init__(
        self,
        base: TrainingCLI,
        arguments: list[str],
        variants: Mapping[str, list[str]],
        folds: int,
        seeds: Sequence[int],
        scored_on: Held,
    ) -> None:
        data = base.datamodule
        self._arguments = [*arguments, *([f"--data.folds={folds}"] if folds > 1 else []), "--data.fold=null"]
        self._variants, self._survey, self._scored_on = variants, data.survey, scored_on
        splitter = replace(data.splitter, folds=folds)
        numbers = [None] if folds == 1 else list(range(1, folds + 1))
        self._splits: dict[int | None, Splits] = {n: replace(splitter, fold=n)(data.clips) for n in numbers}
        self._configs: dict[str, Any] = {}
        for name in variants:  # so that a wrong value stops it now
            self._cli(name)
        for name in variants:
            with quiet_stdout():
                (cli := self._cli(name)).prepare_data(split=False)
            self._configs[name] = _comparable(cli.resolved())
        self.runs = [
            Run(name, fold, seed, variant_folder(name) / RUNS / run_name(fold, seed))
            for seed in seeds  # so that a study that is cut short has whole comparisons
            for name in variants
            for fold in numbers
        ]

    @property
    def identity(self) -> str:
        """The same for any seeds."""
        return digest(self._configs, self._scored_on, [split_hash(splits) for splits in self._splits.values()])

    def conflict(self, out: Path, owned_files: Collection[str]) -> str | None:
        """A run among `owned_files`, which are relative to `out`, that this study would not make, and why."""
        planned = {out / run.place: run for run in self.runs}
        for config in sorted(out / name for name in owned_files if Path(name).match(f"{RUNS}/*/{CONFIG}")):
            run, cause = planned.get(config.parent), None
            if run is None:
                cause = "is not among these variants, folds and seeds (to add some, list the earlier ones too)"
            elif (found := _comparable(config.read_text(encoding="utf-8"))) != (wanted := self._configs[run.variant]):
                key = min(key for key in found | wanted if found.get(key) != wanted.get(key))
                cause = f"has {key} {found.get(key)}, not {wanted.get(key)}"
            elif (config.parent / METRICS).is_file() and not self._has_split(run, self._record(run, out)):
                cause = "was trained or scored on other clips"
            if cause:
                return f"{config.parent.relative_to(out)} {cause}"
        return None

    def finish(self, out: Path) -> list[Result]:
        """Do the runs that are not finished, and pool each variant's."""
        for number, run in enumerate(self.runs, 1):
            folder = RunFolder(out / run.place)
            done = (folder.path / METRICS).is_file()
            log.info("Run %d of %d: %s%s", number, len(self.runs), folder.path, ", already finished" * done)
            if not done:
                start = f"--ckpt_path={folder.last}" if folder.last.is_file() else "--overwrite"
                flags = f"--data.fold={json.dumps(run.fold)}", f"--seed_everything={run.seed}", f"--out={folder.path}"
                runs.fit(self._cli(run.variant, *flags, start), self._scored_on, report=False)
            with open_output_directory(folder.path, RUN, overwrite=True) as output:
                output.remove_files([CHECKPOINTS])  # each is three times the model's size
        return [
            pool(name, [self._result(run, out) for run in self.runs if run.variant == name]) for name in self._variants
        ]

    def _cli(self, variant: str, *flags: str) -> TrainingCLI:
        cli = TrainingCLI("fit", [*self._arguments, *self._variants[variant], *flags])
        cli.datamodule.survey = self._survey
        return cli

    def _record(self, run: Run, out: Path) -> Any:
        try:
            return json.loads((out / run.place / METRICS).read_bytes())
        except ValueError as error:
            raise _damaged(out / run.place) from error

    def _has_split(self, run: Run, record: Any) -> bool:
        found = record["protocol"]["split_hash"], record["scored_on"]
        return found == (split_hash(self._splits[run.fold]), self._scored_on)

    def _result(self, run: Run, out: Path) -> Result:
        record, clips = self._record(run, out), self._splits[run.fold][self._scored_on]
        if not self._has_split(run, record):
            raise ZooError(f"A clip changed or became unreadable during {out / run.place}. Mend it, and --overwrite.")
        try:
            scores = RunFolder(out / run.place).read_scores(clips)
        except (FileNotFoundError, LookupError, TypeError, ValueError) as error:
            raise _damaged(out / run.place) from error
        return Result(run.variant, record, [Row(*pair, run.seed, run.fold) for pair in zip(clips, scores, strict=True)])


@contextmanager
def each_message_once() -> Iterator[None]:
    """Every run would repeat what there is to say of the data."""
    said: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        new = record.getMessage() not in said
        said.add(record.getMessage())
        return new

    handlers = [handler for name in ("datamodules", "zoo") for handler in logging.getLogger(name).handlers]
    for handler in handlers:
        handler.addFilter(is_new)
    try:
        yield
    finally:
        for handler in handlers:
            handler.removeFilter(is_new)


def _damaged(run: Path) -> ZooError:
    return ZooError(f"The results in {run} have been changed or damaged. Delete that folder, and it is run again.")


def _comparable(config: str) -> dict[str, Any]:
    """A run's settings by flag, less those that differ within a variant or change no result."""
    settings = flat(yaml.safe_load(config)).items()
    return {key: value for key, value in settings if value is not None and key not in NO_MATTER}
