"""A saved model's README: a Hub model card, from its config and its result record."""

import re
from collections.abc import Mapping
from typing import Any

from huggingface_hub import EvalResult, ModelCard, ModelCardData
from jinja2 import Environment, PackageLoader, StrictUndefined

from cards.papers import PAPERS, departures

METRICS = {
    "accuracy": "Accuracy",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "auroc": "AUROC",
    "auprc": "AUPRC",
}
HUB_METRICS = {"auroc": "roc_auc", "auprc": "average_precision"}
HUB_ID = re.compile(r"[\w.-]+/[\w.-]+")
MARKUP = re.compile(r"[\\`*\[\]<>|&#]|\b_|_\b")
TASK = "video-classification"

Facts = Mapping[str, Any]


def model_card(
    config: Facts,
    record: Facts | None,
    licence: str,
    repo: str | None,
    plots: Mapping[str, str],
    sets: Facts,
    notice: str | None,
) -> str:
    """
    Args:
        record: With no name of the user's in it.
        repo: Where it will be; without one, the card speaks of its own folder.
        plots: Their files, by title.
        sets: The public data sets, with their `title`, `authors`, `terms` and `url`.
    """
    architecture, settings, origin = config["architecture"], config["settings"], config["origin"]
    paper = PAPERS.get(architecture)
    name = (paper.model if paper else architecture) + (f" ({settings['variant']})" if "variant" in settings else "")
    public = {source: sets[key] for source, key in record["protocol"]["sets"].items() if key in sets} if record else {}
    titles = {source: public[source].title if source in public else source for source in _sources(record)}
    parts = record.get("by_source") or dict.fromkeys(titles, record) if record else {}
    bases = [base for base in origin["bases"] if HUB_ID.fullmatch(base)]
    metadata = ModelCardData(
        library_name="violence-zoo",
        pipeline_tag=TASK,
        tags=["violence-detection", architecture],
        license=licence,
        base_model=bases or None,
        base_model_relation="finetune" if bases else None,  # the Hub would call several bases a merge
        model_name=name,
        eval_results=_results(parts, titles, record) if record else None,
    )
    model = {"architecture": architecture, "settings": settings, **origin}
    training = record["training"] if record else {}
    templates = Environment(loader=PackageLoader("cards", "."), undefined=StrictUndefined, trim_blocks=True)
    text = templates.get_template("card.md.jinja").render(
        name=name,
        notice=_text(record.get("notice", notice)) if record else notice,
        config=config,
        origin=origin,
        record=_text(record),
        repo=repo,
        metrics=METRICS,
        titles=titles,
        sets=sets,
        public=public,
        plots=plots,
        licence=licence,
        paper=paper,
        departures=list(departures(model, _text(training))) if paper and origin["started_from"] else [],
    )
    card = ModelCard(f"---\n{metadata.to_yaml()}\n---\n\n{text}\n")
    return card.content


def _sources(record: Facts | None) -> list[str]:
    return list(record["protocol"]["sources"]) if record else []


def _results(parts: Facts, titles: Mapping[str, str], record: Facts) -> list[EvalResult]:
    return [
        EvalResult(
            task_type=TASK,
            dataset_type=source.replace(" ", "-"),
            dataset_name=titles[source],
            dataset_config=record["protocol"]["split"].replace(" ", "-"),
            dataset_split=record["scored_on"],
            metric_type=HUB_METRICS.get(metric, metric),
            metric_name=title,
            metric_value=part[metric],
        )
        for source, part in parts.items()
        for metric, title in METRICS.items()
        if part[metric] is not None
    ]


def _text(value: Any) -> Any:
    """With every string in it shown as it is, whatever Markdown or HTML would make of it."""
    if isinstance(value, dict):
        return {key: _text(part) for key, part in value.items()}
    if isinstance(value, list):
        return list(map(_text, value))
    return MARKUP.sub(lambda sign: f"&#{ord(sign[0])};", " ".join(value.split())) if isinstance(value, str) else value
