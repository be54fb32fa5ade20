"""`audit`: report on a data set's clips, groups, copies and unreadable files."""

import argparse
import json
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

from datamodules.errors import format_count, printable
from datamodules.files import write_text
from datamodules.sources.audit import audit
from datamodules.sources.catalogue import list_clips
from datamodules.sources.clip import SPLITS
from datamodules.sources.public import SETS
from zoo.commands.options import add_out, add_sources, sources_of
from zoo.evaluation.tables import aligned
from zoo.io import layouts
from zoo.io.inventory import open_output_directory

AUDIT = "audit.json"
COLUMNS = ("clips", "violent", "non-violent", "groups")
GROUPINGS = {"declared": "declared groups", "inferred": "groups inferred from scenes", "none": "no groups"}


def main(arguments: list[str]) -> int:
    description = "Report on data sets' clips, groups, copies and unreadable files. Exits with 1 if any is unreadable."
    parser = argparse.ArgumentParser(prog="violence-zoo audit", description=description)
    add_sources(parser)
    parser.add_argument("--json", action="store_true", help="print JSON instead")
    add_out(parser, None, f"a folder in which to write it too, as {AUDIT}")
    options = parser.parse_intermixed_args(arguments)
    listed, out = list_clips(sources_of(parser, options), options.dataset), options.out
    with open_output_directory(out, layouts.AUDIT, options.overwrite) if out else nullcontext() as output:
        report = audit(listed)
        if output:
            output.register_files([AUDIT])
            write_text(out / AUDIT, json.dumps(report, indent=2) + "\n")
    print(json.dumps(report) if options.json else "\n".join(_lines(report)))
    return int(bool(report["unreadable"]))


def _lines(report: dict[str, Any]) -> Iterator[str]:
    clips, groups = format_count(report["clips"], "clip"), format_count(report["groups"], "group")
    yield f"{clips} in {groups}; the largest has {report['largest_group']}"
    yield _table(report["sources"])
    for name, source in report["sources"].items():
        dataset = f"the public dataset {SETS[source['dataset']].title}, with " if source["dataset"] else ""
        yield f"  {printable(name)}: {dataset}{GROUPINGS[source['grouping']]}"
    yield f"\nCopies: {format_count(len(report['copies']), 'set')} of clips that share footage"
    for copies in report["copies"]:
        kinds = {"same bytes": "same_bytes", "OPPOSITE LABELS": "opposite_labels", "across sources": "across_sources"}
        found = ["re-encoded or overlapping"] * (not copies["same_bytes"]) + [k for k in kinds if copies[kinds[k]]]
        yield f"  {', '.join(found)}:"
        yield from (f"    {printable(clip)}" for clip in copies["clips"])
    yield from _faults("Unreadable or damaged", report["unreadable"])
    if not (split := report["split"]):
        yield f"\nIt can't be trained on as it is. {printable(report['cannot_split'])}"
        return
    yield f"\nSplit: {split['name']}" + (f", testing on the first of {split['folds']} folds" if split["folds"] else "")
    yield _table({name: split[name] for name in SPLITS})
    if split["leaked"]:
        yield f"  LEAK: {split['leaked']} of {split['test']['clips']} test clips share a scene with the other splits."
    if any(source["grouping"] == "inferred" for source in report["sources"].values()):
        yield "  Inference misses scenes in moving or cropped views, and leaks that it misses are not counted."
    yield from _faults("Left out of training, because they would leak", report["left_out"])
    leaked, tested = report["random_split"]["leaked"], report["random_split"]["test"]
    yield f"\nUnder --data.split random, {leaked} of {tested} test clips would share a group with training clips."


def _table(rows: dict[str, dict[str, int]]) -> str:
    return aligned([["", *COLUMNS], *([name, *(str(row[column]) for column in COLUMNS)] for name, row in rows.items())])


def _faults(heading: str, faults: list[dict[str, str]]) -> Iterator[str]:
    yield f"\n{heading}: {len(faults)}"
    yield from (printable(f"  {fault['clip']}: {fault['cause']}") for fault in faults)
