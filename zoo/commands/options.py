"""Flags that several commands take."""

import argparse
from pathlib import Path
from typing import Any

from datamodules.files import typed_path
from zoo import DEFAULT_MODEL
from zoo.recipes import split_sources

RESULTS = "the folder for results (default: a new one under runs/)"


def add_model(parser: argparse.ArgumentParser) -> None:
    about = "a Hub id (owner/name[@revision]), or a model's or a run's folder (default: the shipped %(default)s)"
    parser.add_argument("--model", default=DEFAULT_MODEL, help=about)
    parser.add_argument("--data.detector", dest="detector", metavar="WEIGHTS", help="instead of the model's own")
    parser.add_argument("--data.pose", dest="pose", metavar="WEIGHTS", help="likewise, for keypoints")


def add_out(parser: argparse.ArgumentParser, default: Path | None, about: str = RESULTS) -> None:
    parser.add_argument("--out", type=typed_path, default=default, help=about)
    parser.add_argument("--overwrite", action="store_true", help="replace the results that --out holds")


def add_event_options(parser: argparse.ArgumentParser) -> None:
    about = "analyze only this part of the frame, in fractions from 0 to 1; once, or once for each source"
    parser.add_argument("--region", action="append", default=[], metavar="LEFT,TOP,RIGHT,BOTTOM", help=about)
    parser.add_argument("--min-length", type=float, metavar="SECONDS", help="of an event (default: 3)")


def add_video_options(parser: argparse.ArgumentParser, per_source: bool = False) -> None:
    """With `per_source`, each option's value is a list."""
    suffix = "; once, or once for each source" if per_source else ""
    options: dict[str, Any] = {"action": "append", "default": []} if per_source else {}
    about = f"the frame rate of numbered images and raw streams, which have no timestamps{suffix}"
    parser.add_argument("--fps", help=about, **options)
    about = f"the frame's true width:height, such as 4:3, if the video is stored stretched{suffix}"
    parser.add_argument("--aspect", metavar="W:H", help=about, **options)


def parse_with_videos(
    parser: argparse.ArgumentParser, arguments: list[str], name: str, about: str
) -> argparse.Namespace:
    """They may stand anywhere among the flags."""
    parser.add_argument("videos", nargs="*", metavar=name, help=f"{about}; put -- before one that starts with a dash")
    end = arguments.index("--") if "--" in arguments else len(arguments)  # intermixed parsing mishandles it
    options, unknown = parser.parse_known_intermixed_args(arguments[:end])
    if unknown:  # only the first, since a camera's address and password may follow it
        parser.error(f"unrecognized arguments: {unknown[0].partition('=')[0]}")
    options.videos += arguments[end + 1 :]
    if not options.videos:
        parser.error("name at least one video")
    return options


def add_sources(parser: argparse.ArgumentParser) -> None:
    about = "a data set's folder, a manifest, `surveillance-fight` or `demo`"
    parser.add_argument("sources", nargs="*", metavar="SOURCE", help=about)
    parser.add_argument("--data.source", dest="more", action="append", default=[], metavar="SOURCE", help="the same")
    about = "the public dataset that the sources are, or `none`; SOURCE=NAME for one source (default: recognized)"
    parser.add_argument("--data.dataset", dest="dataset", metavar="NAME", help=about)


def sources_of(parser: argparse.ArgumentParser, options: argparse.Namespace) -> list[str]:
    if not options.sources + options.more:
        parser.error("name at least one source")
    return split_sources(options.sources + options.more)
