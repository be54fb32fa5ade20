"""All that can be said of a data set before training on it."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from datamodules.errors import ZooError
from datamodules.sources.catalogue import public_sets
from datamodules.sources.clip import LABELS, SPLITS, Clip
from datamodules.sources.splits import Splitter, get_grouping, leaked, left_out
from datamodules.sources.survey import survey


def audit(listed: Sequence[Clip]) -> dict[str, Any]:
    """As JSON. The splits are those that the default settings make."""
    found = survey(listed)
    every = [*found.clips, *(fault.clip for fault in found.faults)]
    datasets = public_sets(listed)
    sources = {
        source: {
            **_counts([clip for clip in every if clip.source == source]),
            "dataset": datasets.get(source),
            "grouping": get_grouping([clip for clip in found.clips if clip.source == source]),
        }
        for source in dict.fromkeys(clip.source for clip in listed)
    }
    report: dict[str, Any] = {
        **_counts(every),
        "sources": sources,
        "largest_group": max(Counter(clip.group for clip in every).values()),
        "copies": [
            {
                "clips": list(map(str, clips)),
                "same_bytes": len({clip.content for clip in clips}) == 1,
                "opposite_labels": len({clip.label for clip in clips}) > 1,
                "across_sources": len({clip.source for clip in clips}) > 1,
            }
            for clips in found.copies
        ],
        "unreadable": [{"clip": str(fault.clip), "cause": fault.cause} for fault in found.faults],
    }
    try:
        splitter = Splitter()
        splits, folds = splitter(found.clips), splitter.own_folds(found.clips)
        leaks = left_out(found.clips, splits) if not folds or any(clip.split for clip in found.clips) else []
        for fold in range(1, folds + 1):
            leaks += left_out(found.clips, Splitter(fold=fold)(found.clips))
        at_random = Splitter("random")(found.clips)
    except ZooError as error:
        return report | {"split": None, "cannot_split": str(error)}
    return report | {
        "split": {
            "name": splitter.name(found.clips),
            "folds": folds,
            "leaked": leaked(splits),
            **{str(s): _counts(splits[s]) for s in SPLITS},
        },
        "left_out": [{"clip": str(fault.clip), "cause": fault.cause} for fault in dict.fromkeys(leaks)],
        "random_split": {"test": len(at_random["test"]), "leaked": leaked(at_random)},
    }


def _counts(clips: Sequence[Clip]) -> dict[str, int]:
    labels = {name: sum(clip.label == label for clip in clips) for label, name in enumerate(LABELS)}
    return {"clips": len(clips), **labels, "groups": len({clip.group for clip in clips})}
