"""`export`: write a model as ONNX."""

import argparse

from zoo import DEFAULT_MODEL, from_pretrained
from zoo.commands.options import add_out
from zoo.io.inventory import open_output_directory
from zoo.io.layouts import EXPORT
from zoo.io.output_directory import make_default_output_path
from zoo.saved import ONNX


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="violence-zoo export", description="Write a model as ONNX.")
    parser.add_argument(
        "--model", default=DEFAULT_MODEL, help="a Hub id or a folder (default: the shipped %(default)s)"
    )
    add_out(parser, make_default_output_path("export"))
    options = parser.parse_args(arguments)
    from zoo.inference.export import export

    model, out = from_pretrained(options.model), options.out
    with open_output_directory(out, EXPORT, options.overwrite) as output, output.stage() as staging:
        export(model, staging)
    print(out / ONNX)
    return 0
