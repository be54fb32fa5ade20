"""The folder that a run writes."""

import csv
import io
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from datamodules.cache import digest
from datamodules.files import cell, write_text
from datamodules.sources.clip import LABELS, SPLITS, Clip, Fault
from datamodules.sources.splits import Splits
from datamodules.video.time_range import FULL_RANGE
from zoo.evaluation.record import Record, Result
from zoo.evaluation.report import page
from zoo.evaluation.tables import summary_rows
from zoo.io.inventory import get_pending_path
from zoo.io.layouts import RUN
from zoo.saved import MODEL, WEIGHTS

CONFIG, CHECKPOINTS, RUNS, VARIANTS = "config.yaml", "checkpoints", "runs", "variants"
METRICS, PREDICTIONS, SUMMARY, REPORT = "metrics.json", "predictions.csv", "summary.csv", "report.html"
SPLIT, LEFT_OUT, INHERITED = "split.csv", "left_out.csv", "inherited.json"
CONTENT_DIGITS, LONGEST_NAME = 16, 60


def variant_folder(variant: str) -> Path:
    """Within a study's folder. The one variant of a cross-validation is named "", and has all of it."""
    name = variant.replace(" ", ",")
    safe = re.sub(r"[^a-z0-9_.,=-]+", "-", name.lower())[:LONGEST_NAME]
    return Path(VARIANTS, name if name == safe else f"{safe}-{digest(variant)[:6]}") if variant else Path()


def run_name(fold: int | None, seed: int) -> str:
    return f"fold{fold}-seed{seed}" if fold else f"seed{seed}"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def holding(cls, checkpoint: Path) -> RunFolder | None:
        run = checkpoint.parent.parent if len(checkpoint.parts) > 2 else checkpoint.absolute().parent.parent
        return cls(run) if (run / CHECKPOINTS / checkpoint.name).is_file() and (run / CONFIG).is_file() else None

    @classmethod
    def resolve_resume_path(cls, checkpoint: Path) -> Path:
        """`checkpoint`, or its counterpart in the pending run if an `--overwrite` of its run was interrupted."""
        if checkpoint.absolute().parent.name != CHECKPOINTS:
            return checkpoint
        run = checkpoint.parent.parent if len(checkpoint.parts) > 2 else checkpoint.absolute().parent.parent
        pending_checkpoint = cls(run).pending.path / CHECKPOINTS / checkpoint.name
        return pending_checkpoint if cls.holding(pending_checkpoint) else checkpoint

    @property
    def best(self) -> Path:
        return self.path / CHECKPOINTS / "best.ckpt"

    @property
    def last(self) -> Path:
        return self.path / CHECKPOINTS / "last.ckpt"

    @property
    def pending(self) -> RunFolder:
        """Where `fit --overwrite` trains, so that this run stays intact until the new model is saved."""
        return RunFolder(get_pending_path(self.path, RUN))

    @property
    def has_results(self) -> bool:
        return any(path.is_file() for path in (self.best, self.last, self.path / MODEL / WEIGHTS, self.path / METRICS))

    def write_split(self, splits: Splits) -> None:
        self.write_clips(SPLIT, [(clip, {"group": clip.group, "split": s}) for s in SPLITS for clip in splits[s]])

    def write_left_out(self, faults: Sequence[Fault]) -> None:
        if faults:
            self.write_clips(LEFT_OUT, [(fault.clip, {"cause": fault.cause}) for fault in faults])

    def write_scores(self, result: Result) -> None:
        """The record comes last, so a folder that has one is finished."""
        record = result.record
        rows = [
            (
                row.clip,
                {
                    "score": row.score,
                    "predicted": LABELS[row.score >= record["threshold"]],
                    "group": row.clip.group,
                    "source": row.clip.source,
                    **({} if row.seed is None else {"seed": row.seed, "fold": row.fold}),
                    "protocol": record["protocol"]["split"],
                    "content": row.clip.content[:CONTENT_DIGITS],
                },
            )
            for row in result.rows
        ]
        self.write_clips(PREDICTIONS, rows)
        self.write_record(record)

    def read_scores(self, clips: Sequence[Clip]) -> list[float]:
        with (self.path / PREDICTIONS).open(newline="", encoding="utf-8") as file:
            scores = {row["content"]: float(row["score"]) for row in csv.DictReader(file)}
        return [scores[clip.content[:CONTENT_DIGITS]] for clip in clips]

    def write_record(self, record: Record) -> None:
        write_text(self.path / METRICS, json.dumps(record, indent=2) + "\n")

    def write_summary(self, results: Sequence[Result]) -> None:
        self._write_csv(SUMMARY, summary_rows(results))

    def write_report(self, results: Sequence[Result]) -> None:
        write_text(self.path / REPORT, page(results))

    def write_clips(self, name: str, rows: Sequence[tuple[Clip, dict[str, object]]]) -> None:
        """A manifest, with further columns."""
        cut = any(clip.span != FULL_RANGE for clip, _ in rows)
        table: list[Sequence[object]] = [["path", "label", *rows[0][1], *(FULL_RANGE._fields * cut)]]
        for clip, more in rows:
            times = [None if time == default else time for time, default in zip(clip.span, FULL_RANGE, strict=True)]
            table.append([clip.path, LABELS[clip.label], *more.values(), *(times * cut)])
        self._write_csv(name, table)

    def _write_csv(self, name: str, rows: Iterable[Sequence[object]]) -> None:
        text = io.StringIO()
        cells = ([cell(c) if isinstance(c, str) else c for c in row] for row in rows)
        csv.writer(text, lineterminator="\n").writerows(cells)
        write_text(self.path / name, text.getvalue())
