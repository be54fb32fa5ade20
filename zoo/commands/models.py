"""`models`: list the zoo."""

import argparse
import json

from zoo.catalogue import entries, flops, needs


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="violence-zoo models", description="List the zoo. Nothing is downloaded.")
    parser.add_argument("--json", action="store_true", help="a JSON line for each, instead of a table")
    as_json = parser.parse_args(arguments).json
    if not as_json:
        print(f"{'recipe':<20}{'variant':<11}{'parameters':>11}{'trained':>12}{'GFLOPs':>9}  needs")
    for entry in entries():
        model = entry.build()
        total = sum(parameter.numel() for parameter in model.parameters())
        trained = sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)
        cost, needed = flops(model), needs(model)
        if as_json:
            row = {"parameters": total, "trained": trained, "flops": cost, "needs": needed}
            print(json.dumps({"recipe": entry.recipe, "variant": entry.variant, **row}))
        else:
            sizes = f"{total:>11,}{trained:>12,}{cost / 1e9:>9.3f}" if total else f"{'-':>11}{'-':>12}{'-':>9}"
            print(f"{entry.recipe:<20}{entry.variant or '-':<11}{sizes}  {', '.join(needed) or 'nothing'}")
    if not as_json:
        print("GFLOPs are for one window, without the detector. A forest has neither parameters nor matrix products.")
    return 0
