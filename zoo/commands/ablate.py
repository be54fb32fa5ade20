"""`ablate`: compare a recipe's variants, or any flag's values, on identical splits."""

import re
from functools import partial
from itertools import product

from datamodules.errors import UsageError
from zoo.catalogue import variants_of
from zoo.commands.crossval import Variants, make_parser, run_study
from zoo.training.cli import TrainingCLI

# What a variant may change. The other flags choose the clips, or are the study's own.
VARIABLE = re.compile(r"(model|trainer|early_stopping)\..+|data\.(detector|pose|batch_size|augment|takes|draws)")
OUTER_COMMA = re.compile(r",(?![^\[]*\])")


def main(arguments: list[str]) -> int:
    parser = make_parser("ablate", __doc__, "1")
    parser.add_argument(
        "--vary",
        action="append",
        nargs="+",
        default=[],
        metavar="FLAG=A,B",
        help="a flag and its values, as in model.lr=0.01,0.001; repeat it for a grid (default: every model.variant)",
    )
    options, flags = parser.parse_known_args(arguments)
    if not options.vary and any(flag.startswith("--model.variant") for flag in flags):
        raise UsageError("`ablate` runs every variant. Name some with --vary model.variant=A,B, or vary another flag.")
    return run_study("ablate", options, flags, partial(_variants, options.vary))


def _variants(varied: list[list[str]], base: TrainingCLI) -> Variants:
    axes: dict[str, list[str]] = {}
    for first, *rest in varied:
        flag, _, listed = first.partition("=")
        values = [value.strip() for part in (listed, *rest) for value in OUTER_COMMA.split(part) if value.strip()]
        if not VARIABLE.fullmatch(flag) or not values or any("=" in value for value in rest):
            raise UsageError(
                f"--vary {' '.join([first, *rest])}: name one flag and its values, as in `--vary model.lr=0.01,0.001`. "
                "It can be any of model, trainer or early_stopping, or data's detector, pose, batch_size, augment, "
                "takes or draws."
            )
        axes[flag] = list(dict.fromkeys([*axes.get(flag, []), *values]))
    if not axes:
        axes = {"model.variant": list(variants_of(type(base.model)))}
    if not all(axes.values()):
        raise UsageError(f"{base.model.architecture} has no variants. Name a flag, as in --vary model.lr=0.01,0.001.")
    variants = {}
    for point in product(*axes.values()):
        chosen = dict(zip(axes, point, strict=True))
        words = [
            value if flag == "model.variant" else f"{flag.removeprefix('model.')}={value}"
            for flag, value in chosen.items()
        ]
        variants[" ".join(words)] = [f"--{flag}={value}" for flag, value in chosen.items()]
    return variants
