"""The one result record, from which the table, the report, the card and the docs are all made.

It holds no path and no clip's name.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from datamodules.cache import Array
from datamodules.sources.clip import Clip
from datamodules.sources.demo import DEMO
from zoo.metrics import Scored, intervals

FORMAT = 1

Record = dict[str, Any]


@dataclass(frozen=True)
class Row:
    """One clip's score. In a study, from the run of this seed and fold."""

    clip: Clip
    score: float
    seed: int | None = None
    fold: int | None = None


@dataclass(frozen=True)
class Result:
    name: str
    record: Record
    rows: Sequence[Row]


def make_record(rows: Sequence[Row], threshold: float, notices: Iterable[str], **facts: Any) -> Record:
    notice = " ".join(notices)
    names = sorted({row.clip.source for row in rows}) if len(facts["protocol"]["sources"]) > 1 else []
    sources = {source: [row for row in rows if row.clip.source == source] for source in names}
    return {
        "format": FORMAT,
        **({"notice": notice} if notice else {}),
        **summary(rows, threshold),
        "threshold": threshold,
        **facts,
        **({"by_source": {name: summary(part, threshold) for name, part in sources.items()}} if sources else {}),
        "curves": scored(rows, threshold).curves(),
    }


def anonymous(record: Record) -> Record:
    """A run's, with each source under its public name, or a number: a folder's name is the user's own."""
    protocol, counts = record["protocol"], {}
    names: dict[str, str] = {}
    for source, clips in protocol["sources"].items():
        own = DEMO if source == DEMO and record["model"]["demo"] else f"private set {len(names) + 1}"
        name = protocol["sets"].get(source, own)
        names[source] = name if name not in counts else f"{name} part {len(names) + 1}"
        counts[names[source]] = clips
    apart = {"by_source": {names[s]: part for s, part in record["by_source"].items()}} if "by_source" in record else {}
    sets = {names[source]: name for source, name in protocol["sets"].items()}
    return {**record, **apart, "protocol": {**protocol, "sources": counts, "sets": sets}}


def summary(rows: Sequence[Row], threshold: float) -> Record:
    scores = scored(rows, threshold)
    return {
        **scores.metrics(),
        "intervals": intervals(resampled(rows, threshold)),
        "confusion_matrix": scores.confusion_matrix(),
        "clips": len({row.clip for row in rows}),
        "groups": len({row.clip.group for row in rows}),
    }


def scored(rows: Sequence[Row], threshold: float) -> Scored:
    return Scored([row.score for row in rows], [row.clip.label for row in rows], threshold)


def resampled(rows: Sequence[Row], threshold: float) -> Array:
    """Groups are known by their content, so that moving a data set changes no interval."""
    known_by = {row.clip.group: row.clip.content for row in sorted(rows, key=lambda row: row.clip.content)}
    return scored(rows, threshold).resampled([known_by[row.clip.group] for row in rows])
