"""`explain`: show what a model's score of one video rests on."""

import argparse
import json
import logging
from pathlib import Path

from datamodules.errors import printable
from datamodules.files import write_text
from datamodules.video.options import parse_aspect, parse_fps
from zoo import from_pretrained
from zoo.commands.options import add_model, add_out, add_video_options
from zoo.evaluation.pages import png_address, render
from zoo.evaluation.run_folder import REPORT
from zoo.evaluation.tables import aligned
from zoo.io.inventory import open_output_directory
from zoo.io.layouts import EXPLAIN
from zoo.io.output_directory import make_default_output_path

FACTS, PICTURES = "explanation.json", "pictures"

log = logging.getLogger(__name__)


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="violence-zoo explain", description="Show what a score rests on.")
    parser.add_argument("video", type=Path, metavar="VIDEO")
    add_model(parser)
    add_video_options(parser)
    add_out(parser, make_default_output_path("explain"))
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    options = parser.parse_args(arguments)
    fps, aspect = parse_fps(options.fps), parse_aspect(options.aspect)
    from zoo.evaluation.explain import explain

    model = from_pretrained(options.model, options.detector, options.pose)
    with open_output_directory(options.out, EXPLAIN, options.overwrite) as output:
        found = explain(model, options.video, fps, aspect)
        facts = found.facts
        lines = {
            "score": f"{facts['score']:.3f}, {facts['label'] or 'no label'}",
            "window": "{:.1f} s to {:.1f} s".format(*facts["window"]),
            **({"partial": facts["cause"]} if facts["cause"] else {}),
            **found.lines,
        }
        pictures = [(picture, png_address(picture.png)) for picture in found.pictures.values()]
        title = f"{model.architecture} on {options.video.name}"
        page = render("explanation", title=title, notice=facts.get("notice"), lines=lines, pictures=pictures)
        with output.stage() as staging:
            (staging / PICTURES).mkdir()
            for name, picture in found.pictures.items():
                (staging / PICTURES / f"{name}.png").write_bytes(picture.png)
            write_text(staging / FACTS, json.dumps(facts, indent=2) + "\n")
            write_text(staging / REPORT, page)
    table = f"{printable(title)}\n{aligned([list(line) for line in lines.items()])}"
    print(json.dumps(facts) if options.json else table, flush=True)
    log.info("Saved in %s. Open %s.", options.out, options.out / REPORT)
    return int(facts["status"] != "ok")
