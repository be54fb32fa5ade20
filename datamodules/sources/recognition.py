"""Deciding, once for a whole source, whether it is a public dataset."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from datamodules.errors import UsageError
from datamodules.sources import layouts
from datamodules.sources.layouts import HOCKEY, MIN_MATCH_RATIO, UT_DIRECTORY, UT_INTERACTION, YOUTUBE_ID
from datamodules.sources.public import SETS

NO_DATASET = "none"
UT_SET_CLIP_COUNT = 60
MIN_RWF_SOURCE_COUNT = 100
SURVEILLANCE_FIGHT_NAMES = {f"{prefix}{number:03}" for prefix in ("fi", "nofi") for number in range(1, 151)}


def parse_overrides(option: str | None, source_names: Sequence[str]) -> dict[str, str]:
    """Map source names to the dataset that `--data.dataset` assigns: `KEY` for all, or `SOURCE=KEY,SOURCE=KEY`."""
    overrides: dict[str, str] = {}
    for item in option.split(",") if option else []:
        source, _, key = (part.strip() for part in item.rpartition("="))
        if key.lower() not in (NO_DATASET, *SETS):
            raise UsageError(f"--data.dataset {key}: expected one of {', '.join((NO_DATASET, *SETS))}.")
        if source and source not in source_names:
            raise UsageError(f"--data.dataset names the source {source}; the sources are {', '.join(source_names)}.")
        overrides |= dict.fromkeys([source] if source else source_names, key.lower())
    return overrides


def resolve_dataset(paths: Sequence[Path], override: str | None) -> str | None:
    if override == NO_DATASET:
        return None
    return override or recognize_dataset(paths)


def recognize_dataset(paths: Sequence[Path]) -> str | None:
    """Return the key in `SETS` of the dataset that `paths` are from, if the evidence is strong.

    A distinctive naming scheme is enough. A scheme that anybody might use also needs the dataset's own index file,
    directories or clip count.
    """
    if not (paths := list(dict.fromkeys(paths))):
        return None

    def get_match_ratio(pattern: str | re.Pattern[str]) -> float:
        return sum(bool(re.fullmatch(pattern, path.stem)) for path in paths) / len(paths)

    matches = {
        "hockey-fight": get_match_ratio(HOCKEY) >= MIN_MATCH_RATIO,
        "surveillance-fight": get_match_ratio(r"(no)?fi[01][0-9]{2}") >= MIN_MATCH_RATIO
        and _is_surveillance_fight(paths),
        "ut-interaction": get_match_ratio(UT_INTERACTION) == 1 and _is_ut_interaction(paths),
        "movies": get_match_ratio(r"newfi[0-9]+") >= MIN_MATCH_RATIO / 2 and 180 <= len(paths) <= 201,
        "violent-flows": get_match_ratio(r".*(violence|crowds|football).*__.*") >= MIN_MATCH_RATIO
        and get_match_ratio(YOUTUBE_ID) >= MIN_MATCH_RATIO / 4
        and 200 <= len(paths) <= 260,
        "rwf-2000": 1900 <= len(paths) <= 2000
        and layouts.has_rwf_directories(paths)
        and len({source for (source,) in layouts.group_rwf(paths).values()}) >= MIN_RWF_SOURCE_COUNT,
        "airtlab": len(paths) == 350 and layouts.has_airtlab_directories(paths),
    }
    return next(filter(matches.get, matches), None)


def _is_surveillance_fight(paths: Sequence[Path]) -> bool:
    if {path.stem for path in paths} >= SURVEILLANCE_FIGHT_NAMES:
        return True
    return len(layouts.group_surveillance_fight(paths[0].parent.parent, paths)) >= MIN_MATCH_RATIO * len(paths)


def _is_ut_interaction(paths: Sequence[Path]) -> bool:
    """Each of its two sets numbers its clips serially, and a sequence has each of six actions once or twice."""
    if all(UT_DIRECTORY.fullmatch(path.parent.name) for path in paths):
        return True
    if len(paths) not in (UT_SET_CLIP_COUNT, 2 * UT_SET_CLIP_COUNT):
        return False
    names = [tuple(map(int, path.stem.split("_"))) for path in paths]
    serials = {(serial, sequence > 10) for serial, sequence, _ in names}
    repeats = Counter((sequence, action) for _, sequence, action in names)
    actions = {action for _, _, action in names}
    return len(serials) == len(paths) and max(serials)[0] < 120 and max(repeats.values()) <= 2 and len(actions) == 6
