"""Result records as tables: for the terminal, the report and `summary.csv`."""

from collections.abc import Iterator, Sequence

from datamodules.errors import format_count, printable
from zoo.evaluation.record import Record, Result
from zoo.metrics import NAMES

Table = list[list[str]]  # the header first


def title(record: Record) -> str:
    clips = format_count(record["clips"], f"{record['scored_on']} clip").replace(" all ", " ")
    runs = f", {format_count(len(record['runs']), 'run')}" if "runs" in record else ""
    noun = "inferred group" if record["protocol"].get("grouping") == "inferred" else "group"
    return f"{record['model']['architecture']} on {clips} from {format_count(record['groups'], noun)}{runs}"


def figure(value: float | None, form: str = ".3f") -> str:
    return "-" if value is None else format(value, form)


def interval(ends: Sequence[float] | None, form: str = ".3f") -> str:
    return f"{ends[0]:{form}} to {ends[1]:{form}}" if ends else "-"


def metrics_table(record: Record) -> Table:
    spread = len(record.get("runs", [])) > 1
    table = [["", "pooled" if spread else "value", "95% interval", *(["mean of runs", "spread"] * spread)]]
    for name in NAMES:
        of_runs = [figure(record[key][name]) for key in ("mean", "spread")] if spread else []
        table.append([name, figure(record[name]), interval(record["intervals"][name]), *of_runs])
    return table


def parts(record: Record) -> dict[str, Record]:
    """The clips that are reported apart."""
    sources = record.get("by_source", {})
    return (sources if len(sources) > 1 else {}) | (
        {"new to the model": record["unseen"]} if "unseen" in record else {}
    )


def parts_table(named: dict[str, Record]) -> Table:
    table = [["", "clips", "accuracy", "95% interval", *NAMES[1:]]]
    for name, part in named.items():
        accuracy, *others = (figure(part[metric]) for metric in NAMES)
        table.append([name, str(part["clips"]), accuracy, interval(part["intervals"]["accuracy"]), *others])
    return table


def comparison_table(results: Sequence[Result]) -> Table:
    """Settings are chosen by the validation columns, never by the others."""
    header = ["accuracy", "95% interval", "mean of runs", "spread", "gain on the first", "f1", "auroc"]
    table = [["", *header, "val accuracy", "val auroc"]]
    for result in results:
        record = result.record
        table.append(
            [
                result.name,
                figure(record["accuracy"]),
                interval(record["intervals"]["accuracy"]),
                *(figure(record[key]["accuracy"] if len(record["runs"]) > 1 else None) for key in ("mean", "spread")),
                interval(record.get("gain_on_first", {}).get("accuracy"), "+.3f"),
                *(figure(record[name]) for name in ("f1", "auroc")),
                *(
                    figure(record["validation"][name] if record["scored_on"] == "test" else None)
                    for name in ("accuracy", "auroc")
                ),
            ]
        )
    return without_blanks(table)


def without_blanks(table: Table) -> Table:
    columns = [column for column in zip(*table, strict=True) if set(column[1:]) != {"-"}]
    return list(map(list, zip(*columns, strict=True)))


def comparison_parts(results: Sequence[Result]) -> dict[str, Record]:
    return {f"{result.name} on {name}": part for result in results for name, part in parts(result.record).items()}


def summary_rows(results: Sequence[Result]) -> Iterator[Sequence[object]]:
    yield "name", "source", "protocol", "clips", "metric", "value", "low", "high", "mean", "spread"
    for result in results:
        for source, part in [("(all)", result.record), *parts(result.record).items()]:
            about = result.name, source, result.record["protocol"]["split"], part["clips"]
            for name in NAMES:
                of_runs = (part.get(key, {}).get(name) for key in ("mean", "spread"))
                yield *about, name, part[name], *(part["intervals"][name] or [None, None]), *of_runs


def describe(record: Record) -> str:
    (calm, false_alarms), (missed, found) = record["confusion_matrix"]
    counts = (
        f"  found {found:,} of {format_count(found + missed, 'violent clip')}; "
        f"{format_count(false_alarms, 'false alarm')} in {calm + false_alarms:,}"
    )
    if found + missed + calm + false_alarms > record["clips"]:
        counts += ", counting each run"
    return _joined(record, [metrics_table(record), counts], parts(record))


def compare(results: Sequence[Result]) -> str:
    return _joined(results[0].record, [comparison_table(results)], comparison_parts(results))


def aligned(table: Table) -> str:
    table = [[printable(cell) for cell in row] for row in table]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  " + "  ".join(map(str.ljust, row, widths, strict=False)).rstrip() for row in table)


def _joined(record: Record, blocks: list[Table | str], apart: dict[str, Record]) -> str:
    blocks = [title(record), *blocks]
    if apart:
        blocks += ["", parts_table(apart)]
    lines = [block if isinstance(block, str) else aligned(block) for block in blocks]
    return "\n".join(lines + ([record["notice"]] if "notice" in record else []))
