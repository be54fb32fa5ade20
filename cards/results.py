"""docs/results.md and the README's table, from cards/records/. Run `python -m cards.results` to write them."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from cards.papers import departures

RECORDS = Path(__file__).parent / "records"
PAGE = Path(__file__).parents[1] / "docs" / "results.md"
README = Path(__file__).parents[1] / "README.md"
README_TABLE = re.compile(r"^\| Recipe \| Model \|.*\n(?:\|.*\n)+", re.MULTILINE)

Record = Mapping[str, Any]


def percent(share: float) -> str:
    return f"{100 * share:.1f}"


def accuracy(record: Record) -> str:
    """With its spread over runs, if there are several, and its interval."""
    spread = record.get("spread", {}).get("accuracy")
    low, high = (f"{100 * end:.0f}" for end in record["intervals"]["accuracy"])
    return f"{percent(record['accuracy'])}{'' if spread is None else f' ± {percent(spread)}'} ({low} to {high})"


def order(variants: Mapping[str, Record]) -> str:
    return ", ".join(f"`{name}`" for name in sorted(variants, key=lambda name: -variants[name]["accuracy"]))


def departures_of(record: Record, base: Record | None = None) -> str:
    """All of them, or those of its settings that `base` has not."""
    found = departures(record["model"], record["training"], None if base else len(record["protocol"]["seeds"]))
    shared = list(departures(base["model"], base["training"])) if base else []
    return "; ".join(departure for departure in found if departure not in shared)


def page() -> str:
    return _render_template("results.md.jinja")


def render_readme() -> str:
    """Return the README with its table of models regenerated."""
    before, after = README_TABLE.split(README.read_text(encoding="utf-8"))
    return before + _render_template("readme_table.md.jinja") + after


def _render_template(name: str) -> str:
    templates = Environment(
        loader=PackageLoader("cards", "."), undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    templates.filters |= {"percent": percent, "accuracy": accuracy, "order": order, "departures": departures_of}
    records = {path.stem: json.loads(path.read_bytes()) for path in RECORDS.glob("*.json")}
    return templates.get_template(name).render(records=records)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
    README.write_text(render_readme(), encoding="utf-8")
