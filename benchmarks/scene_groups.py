"""How many test clips share a true source with training or validation clips when a dataset's groups are hidden."""

import argparse
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from unittest.mock import patch

from datamodules.sources import scenes
from datamodules.sources.catalogue import list_clips
from datamodules.sources.clip import Clip
from datamodules.sources.splits import Splitter, leaked
from datamodules.sources.survey import survey


def measure_leaks(clips: Sequence[Clip], true_groups: dict[str, str], seed: int) -> tuple[float, float, int]:
    """Return the true and the reported share of leaked test clips, and the number of test clips."""
    splits = Splitter(seed=seed)(clips)
    true_splits = {name: [replace(c, group=true_groups[str(c)]) for c in part] for name, part in splits.items()}
    test_count = len(splits["test"])
    return leaked(true_splits) / test_count, leaked(splits) / test_count, test_count


def main(source: str, seed_count: int) -> None:
    declared = list_clips([source])
    true_groups = {str(clip): clip.group for clip in declared}
    ungrouped = [Clip(clip.path, clip.label, str(clip.path), span=clip.span, grouping="none") for clip in declared]
    print(f"{len(declared)} clips in {len(set(true_groups.values()))} true groups")
    groupings = {"copies only": survey(ungrouped, infer_scenes=False).clips, "inferred": survey(ungrouped).clips}
    with patch.object(scenes, "MAX_FORMAT_RATIO", 0):  # as for clips that were all converted to one format
        groupings["inferred without formats"] = survey(ungrouped).clips
    for name, clips in groupings.items():
        sizes = Counter(clip.group for clip in clips)
        actual, reported, counts = zip(*(measure_leaks(clips, true_groups, s) for s in range(seed_count)), strict=True)
        print(
            f"{name}: {len(sizes)} groups, the largest of {max(sizes.values())}; {min(counts)} to {max(counts)} test "
            f"clips; leaked {fmean(actual):.0%} ({min(actual):.0%} to {max(actual):.0%}), reported "
            f"{fmean(reported):.0%}; {sum(share >= 0.25 for share in actual)} of {seed_count} seeds leak 25% or more; "
            f"default seed {measure_leaks(clips, true_groups, Splitter().seed)[0]:.0%}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="a dataset that declares its groups")
    parser.add_argument("--seeds", type=int, default=50, help="how many split seeds")
    options = parser.parse_args()
    main(options.source, options.seeds)
