"""What the cache holds, and emptying it. It may share a folder with other files, so ours are told by their names."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from datamodules import cache
from datamodules.files import SCRATCH_NAME as SCRATCH

PRECIOUS = ("weights", "sets")  # downloaded or supplied, so the footage alone can't make them again
HASH = "[0-9a-f]{64}"
# By a top folder's name, the paths within it that are ours.
NAMES = {
    "weights": rf"{HASH}\.pt|r3d_18-[0-9a-f]{{8}}\.pth|{SCRATCH}",
    "sets": r"[0-9a-f]{12}/(surveillance-fight(\.lock|/(LICENSE|videos\.txt|(fight/|noFight/no)fi\d+\.mp4))"
    r"|tmp\w{8}/(archive\.zip|files/.+)|" + SCRATCH + "/.+)",
    r"demo-\d+": rf"(walk|greet|push|fight)-\d\d\.mp4|{SCRATCH}",
    "|".join(cache.KINDS): rf"([0-9a-f]{{2}})/((?=\1){HASH}(\.mirrored)?|{SCRATCH})",
}


def holdings() -> Iterator[tuple[str, Path]]:
    """Each file, with its kind."""
    for top in sorted(cache.root().glob("*")):
        if pattern := next((names for kind, names in NAMES.items() if re.fullmatch(kind, top.name)), None):
            paths = (Path(folder, name) for folder, _, names in os.walk(top) for name in names)
            yield from ((top.name, path) for path in paths if re.fullmatch(pattern, path.relative_to(top).as_posix()))


def remove(path: Path) -> None:
    """With the folders that it leaves empty."""
    path.unlink(missing_ok=True)
    with suppress(OSError):
        for folder in path.relative_to(cache.root()).parents[:-1]:
            (cache.root() / folder).rmdir()
