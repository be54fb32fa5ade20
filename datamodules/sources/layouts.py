"""What the public data sets say of a clip in its name: its label, and the footage that it was cut from."""

import re
from bisect import bisect
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

from datamodules.sources.clip import Clip, Grouping

HOCKEY = re.compile(r"(fi|no)([0-9]+)(?:mpg)?_+xvid", re.IGNORECASE)
UT_INTERACTION = re.compile(r"[0-9]{1,3}_([1-9]|1[0-9]|20)_([0-5])")
UT_DIRECTORY = re.compile(r"(.*[\W_])?(segmented.?set.?[12]|ut.?interaction.*)", re.IGNORECASE)
UT_VIOLENT = "245"  # kick, punch and push; the others are handshake, hug and point
RWF = re.compile(r"(.+)_[0-9]+")
YOUTUBE_ID = re.compile(r"(.+)__([\w-]{11})")
TITLE_LETTERS = 32  # long names come cut short

# The first clip of each fight, and of each game that the calm clips come from. The set names no sources, so these
# are model-labelled, from each clip's first frame.
HOCKEY_SCENES = {
    "fi": (
        1, 14, 32, 41, 53, 65, 84, 86, 95, 105, 126, 146, 167, 190, 197, 210, 225, 230, 240, 254, 261, 279, 294,
        310, 328, 353, 365, 388, 401, 416, 433, 439, 460, 477,
    ),
    "no": (1, 101, 167, 236, 302, 351, 401, 453),
}  # fmt: skip
MIN_MATCH_RATIO = 0.8  # of the names that must fit a layout

Groups = dict[Path, list[str]]  # a clip under several groups joins them


def assign_groups(clips: Sequence[Clip], groups: Groups, grouping: Grouping) -> list[Clip]:
    """Return each clip once for each of its `groups`, and unchanged if it has none."""
    assigned = []
    for clip in clips:
        assigned += [replace(clip, group=name, grouping=grouping) for name in groups.get(clip.path, [])] or [clip]
    return assigned


def parse_label(path: Path, dataset: str | None) -> int | None:
    """Return the label in a file name, if `dataset` labels its clips that way."""
    if dataset == "hockey-fight" and (hockey := HOCKEY.fullmatch(path.stem)):
        return int(hockey[1].lower() == "fi")
    if dataset == "ut-interaction" and (action := UT_INTERACTION.fullmatch(path.stem)):
        return int(action[2] in UT_VIOLENT)
    return None


def group_by_dataset(paths: Sequence[Path], dataset: str | None) -> Groups:
    """Return the groups that `dataset` declares."""
    match dataset:
        case "hockey-fight":
            return _hockey(paths)
        case "surveillance-fight":
            return group_surveillance_fight(paths[0].parent.parent, paths)
        case "ut-interaction":
            return _ut_interaction(paths)
        case "airtlab":
            return _airtlab(paths)
        case "violent-flows":
            return _violent_flows(paths)
        case "rwf-2000":
            return group_rwf(paths)
    return {}


def group_by_convention(paths: Sequence[Path]) -> Groups:
    """Return the groups that the names of a whole source suggest. Different groups may still share a camera."""
    if has_airtlab_directories(paths):
        return _airtlab(paths)
    if any(path.suffix.lower() != ".avi" for path in paths):  # both datasets are AVI; `lobby_7.mp4` is anybody's name
        return {}
    return _violent_flows(paths) or (group_rwf(paths) if has_rwf_directories(paths) else {})


def group_by_any_layout(root: Path, paths: Sequence[Path]) -> Groups:
    """Apply every layout to each name that fits it. Splits stored before scenes were inferred depend on this."""
    groups: Groups = {}
    for layout in (group_rwf, _violent_flows, _airtlab, _ut_interaction, _hockey):
        groups |= layout(paths)
    return groups | group_surveillance_fight(root, paths)


def has_rwf_directories(paths: Sequence[Path]) -> bool:
    directories = {(path.parent.parent.name.lower(), path.parent.name.lower()) for path in paths}
    return directories == set(product(("train", "val"), ("fight", "nonfight")))


def has_airtlab_directories(paths: Sequence[Path]) -> bool:
    """Whether every clip is `<class>/cam1/<n>` or `<class>/cam2/<n>`, with each number under both cameras."""
    groups = _airtlab(paths)
    return len(groups) == len(paths) and set(Counter(name for (name,) in groups.values()).values()) == {2}


def _hockey(paths: Sequence[Path]) -> Groups:
    scenes = {
        path: (name[1].lower(), bisect(HOCKEY_SCENES[name[1].lower()], int(name[2])))
        for path in paths
        if (name := HOCKEY.fullmatch(path.stem))
    }
    kinds = [kind for kind, _ in set(scenes.values())]
    if any(kinds.count(kind) < 3 for kind in kinds):  # a sample that could not be split by scene
        return {}
    return {path: [f"hockey-{kind}-{scene:02}"] for path, (kind, scene) in scenes.items()}


def _ut_interaction(paths: Sequence[Path]) -> Groups:
    named = {path: [f"sequence-{name[1]}"] for path in paths if (name := UT_INTERACTION.fullmatch(path.stem))}
    return named if len(named) >= MIN_MATCH_RATIO * len(paths) else {}


def _airtlab(paths: Sequence[Path]) -> Groups:
    """`violent/cam1/7.mp4` and `violent/cam2/7.mp4` are one scene."""
    return {
        path: [f"{path.parent.parent.name}-scene-{path.stem}"]
        for path in paths
        if path.parent.name.lower() in ("cam1", "cam2") and path.stem.isdigit()
    }


def _violent_flows(paths: Sequence[Path]) -> Groups:
    """`keyword__title__uploader__id`. One video turns up under several keywords, or none, and with its id cut off."""
    groups = {}
    for path in paths:
        if "__" in path.stem:
            whole = YOUTUBE_ID.fullmatch(path.stem)
            fields = (whole[1] if whole else path.stem).split("__")
            title = fields[-2] if whole and len(fields) > 1 else fields[-1 if whole else 1]
            groups[path] = [title[:TITLE_LETTERS].casefold(), *([f"youtube-{whole[2]}"] if whole else [])]
    in_layout = [path for path in groups if path.parent.name in ("Violence", "NonViolence") or "violen" in path.stem]
    return groups if len(groups) >= MIN_MATCH_RATIO * len(paths) and in_layout else {}


def group_rwf(paths: Sequence[Path]) -> Groups:
    """`Fight/<source>_<n>.avi`, unless the part before the number is one word for a whole class, as in `clip_7`."""
    groups = {
        path: [name[1]]
        for path in paths
        if path.parent.name.lower() in ("fight", "nonfight") and (name := RWF.fullmatch(path.stem))
    }
    words = Counter((path.parent.name, source) for path, (source,) in groups.items())
    commonest = {kind: count for (kind, _), count in reversed(words.most_common())}
    return (
        groups
        if len(groups) >= MIN_MATCH_RATIO * len(paths) and sum(commonest.values()) < MIN_MATCH_RATIO * len(groups)
        else {}
    )


def group_surveillance_fight(root: Path, paths: Sequence[Path]) -> Groups:
    """`videos.txt` has a source's URL above its clips, and lines such as `nofi062 - nofi076 : CamNet Dataset`."""
    listed = root / "videos.txt"
    if not listed.is_file():
        return {}
    sources: dict[str, list[str]] = {}
    url = None
    for line in map(str.strip, listed.read_text(encoding="utf-8-sig", errors="replace").splitlines()):
        if line.startswith("http"):
            url = line
        elif span := re.fullmatch(r"((?:no)?fi)(\d{3})\s*-\s*\1(\d{3})\s*:\s*(.+)", line):
            for number in range(int(span[2]), int(span[3]) + 1):
                sources.setdefault(f"{span[1]}{number:03}", []).append(span[4])
        elif url and (clip := re.match(r"(?:no)?fi\d+", line)):
            sources.setdefault(clip[0], []).append(url)
    return {path: sources[path.stem.lower()] for path in paths if path.stem.lower() in sources}
