"""Many runs as one result."""

from collections.abc import Callable, Sequence
from statistics import fmean, stdev

from datamodules.cache import digest
from datamodules.errors import ZooError
from datamodules.sources.splits import FOLDED_VALIDATION_NOTICE, SCENE_LEAK_NOTICE, UNGROUPED_NOTICE, get_grouping
from zoo.evaluation.record import Record, Result, make_record, resampled
from zoo.metrics import NAMES, Metrics, intervals, rounded


def pool(name: str, runs: Sequence[Result]) -> Result:
    """The metrics of every run's test predictions together, with their mean and spread over the runs."""
    records, rows = [run.record for run in runs], [row for run in runs for row in run.rows]
    first, protocols = records[0], {record["protocol"]["fold"]: record["protocol"] for record in records}
    if len(starts := {record["model"]["started_from"] for record in records}) > 1:
        raise ZooError(
            f"The runs of {name} started from different weights ({', '.join(sorted(starts))}), so they can't be "
            "pooled. Name one with --model.init."
        )
    hashes = [protocol["split_hash"] for protocol in protocols.values()]
    notices = [first["notice"]] if "notice" in first else []
    for notice in (SCENE_LEAK_NOTICE, UNGROUPED_NOTICE):  # which the first run may lack
        if notice not in " ".join(notices) and any(notice in record.get("notice", "") for record in records):
            notices.append(notice)
    notices += [FOLDED_VALIDATION_NOTICE] * (first["scored_on"] == "val" and len(protocols) > 1)
    record = make_record(
        rows,
        first["threshold"],
        notices,
        mean=_over(records, fmean, least=1),
        spread=_over(records, stdev, least=2),
        validation=_over([record["validation"] for record in records if record["validation"]], fmean, least=1),
        scored_on=first["scored_on"],
        model={key: value for key, value in first["model"].items() if key != "weights_sha256"},
        protocol={
            **{key: first["protocol"][key] for key in ("split", "split_seed", "sources")},
            "split_hash": digest(*hashes) if len(hashes) > 1 else hashes[0],
            "folds": len(protocols),
            "seeds": list(dict.fromkeys(record["training"]["seed"] for record in records)),
            "left_out": max(protocol["left_out"] for protocol in protocols.values()),
            "leaked": sum(protocol["leaked"] for protocol in protocols.values()),
            "grouping": get_grouping([row.clip for row in rows]),
        },
        training={key: first["training"][key] for key in ("chosen_by", "batch_size", "precision")},
        hardware=first["hardware"],
        runs=[_brief(record) for record in records],
    )
    return Result(name, record, rows)


def add_gains(results: Sequence[Result]) -> None:
    """Give each result after the first the interval of its gain on that one, from the same resamples."""
    first, *others = (resampled(result.rows, result.record["threshold"]) for result in results)
    for result, values in zip(results[1:], others, strict=True):
        result.record["gain_on_first"] = intervals(values - first)


def _over(records: Sequence[Record], statistic: Callable[[list[float]], float], least: int) -> Metrics:
    known = {name: [record[name] for record in records if record[name] is not None] for name in NAMES}
    return {name: rounded(statistic(values)) if len(values) >= least else None for name, values in known.items()}


def _brief(record: Record) -> Record:
    return {
        "fold": record["protocol"]["fold"],
        "seed": record["training"]["seed"],
        **{key: record[key] for key in (*NAMES, "clips")},
        "split": record["protocol"]["clips"],
        "split_hash": record["protocol"]["split_hash"],
        "weights_sha256": record["model"]["weights_sha256"],
        "training": {key: record["training"][key] for key in ("epochs", "best_epoch", "resumed", "seconds", "history")},
    }
