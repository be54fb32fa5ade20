"""`report.html`: one page for a run, or for a comparison."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.colors import to_hex

from cards.plots import plots
from datamodules import cache
from datamodules.errors import UnreadableVideo
from datamodules.parallel import thread_map
from datamodules.sources.clip import LABELS, Clip
from datamodules.views.base import evenly_spaced
from zoo.evaluation import tables
from zoo.evaluation.pages import jpeg_address, render, svg_address
from zoo.evaluation.record import Record, Result

MISTAKES = 12
THUMBNAILS, THUMBNAIL_SIDE, THUMBNAIL_RATE = 4, 160, 2
INFERENCE_CAVEAT = {"grouping": "inferred from scenes; `leaked` does not count the leaks that inference misses"}


def page(results: Sequence[Result]) -> str:
    first, several = results[0].record, len(results) > 1
    mistakes = [_mistakes(result) for result in results]
    shown = list(dict.fromkeys(clip for found in mistakes for clip in list(found)[:MISTAKES]))
    apart = tables.comparison_parts(results) if several else tables.parts(first)
    return render(
        "report",
        title=tables.title(first) + (" each" if several else ""),
        notice=first.get("notice"),
        table=tables.comparison_table(results) if several else tables.metrics_table(first),
        apart=tables.parts_table(apart) if apart else None,
        plots={name: svg_address(svg) for name, svg in plots({r.name: r.record for r in results}).items()},
        sections=[
            {
                "name": result.name,
                "colour": to_hex(f"C{number}"),
                "record": result.record,
                "wrong": len(found),
                "mistakes": list(found.items())[:MISTAKES],
                "runs": _runs(result.record),
                "facts": _facts(result.record),
            }
            for number, (result, found) in enumerate(zip(results, mistakes, strict=True))
        ],
        thumbnails=dict(zip(shown, thread_map(_thumbnails, shown), strict=True)),
        labels=LABELS,
    )


def _mistakes(result: Result) -> dict[Clip, float]:
    """Clips whose score, averaged over seeds, is on the wrong side; the farthest first."""
    scores = defaultdict(list)
    for row in result.rows:
        scores[row.clip].append(row.score)
    means = sorted(((clip, fmean(s)) for clip, s in scores.items()), key=lambda item: -abs(item[0].label - item[1]))
    return {clip: score for clip, score in means if (score >= result.record["threshold"]) != clip.label}


def _thumbnails(clip: Clip) -> str | None:
    entry = cache.entry("thumbnails", clip.content, THUMBNAILS, THUMBNAIL_SIDE, THUMBNAIL_RATE)
    if (known := cache.load(entry)) is None:
        try:
            images = [frame.image for frame in clip.video().frames(THUMBNAIL_RATE, THUMBNAIL_SIDE)]
        except UnreadableVideo:  # moved since it was scored
            return None
        cache.store(entry, known := {"strip": np.hstack([images[n] for n in evenly_spaced(len(images), THUMBNAILS)])})
    return jpeg_address(known["strip"])


def _runs(record: Record) -> tables.Table | None:
    table = [["fold", "seed", "clips", "accuracy", "auroc", "epoch kept", "seconds"]]
    for run in record.get("runs", []):
        training = run["training"]
        figures = (tables.figure(run[name]) for name in ("accuracy", "auroc"))
        kept = f"{training['best_epoch']} of {training['epochs']}"
        table.append(
            [str(run["fold"] or "-"), str(run["seed"]), str(run["clips"]), *figures, kept, str(training["seconds"])]
        )
    return tables.without_blanks(table) if len(table) > 1 else None


def _facts(record: Record) -> dict[str, dict[str, Any]]:
    model = dict(record["model"])
    facts = {
        "Protocol": record["protocol"] | (INFERENCE_CAVEAT if record["protocol"].get("grouping") == "inferred" else {}),
        "Training": {name: value for name, value in record.get("training", {}).items() if name != "history"},
        "Settings": model.pop("settings"),
        "Model": model,
        "Hardware": record.get("hardware"),
    }
    return {title: found for title, found in facts.items() if found}
