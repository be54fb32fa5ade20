"""`cache`: show the cache's size, or clear it."""

import argparse
import json
from collections import Counter
from contextlib import suppress

from datamodules import cache
from datamodules.errors import printable
from datamodules.holdings import PRECIOUS, holdings, remove


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="violence-zoo cache", description="Show the cache's size, or clear it.")
    parser.add_argument("action", nargs="?", choices=["size", "clear"], default="size")
    parser.add_argument("--all", action="store_true", help="also clear detector weights and downloaded data sets")
    parser.add_argument("--json", action="store_true", help="print JSON, in bytes")
    options = parser.parse_args(arguments)

    sizes: Counter[str] = Counter()
    freed = 0
    for kind, path in holdings():
        with suppress(FileNotFoundError):  # another command is at work
            size = path.lstat().st_size
            if options.action == "clear" and (options.all or kind not in PRECIOUS):
                remove(path)
                freed += size
            else:
                sizes[kind] += size
    if options.json:
        print(json.dumps({"path": str(cache.root()), "bytes": sizes.total(), "kinds": sizes, "freed": freed}))
        return 0
    rows = [("freed", freed)] * (options.action == "clear") + sizes.most_common()
    for name, size in [*rows, (f"in {printable(str(cache.root()))}", sizes.total())]:
        print(f"{size / 1e6:>12,.1f} MB  {name}")
    return 0
