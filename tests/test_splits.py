from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from datamodules.errors import ZooError
from datamodules.sources.clip import Clip
from datamodules.sources.splits import Splitter, left_out, split_hash

SPECS = st.lists(st.tuples(st.integers(0, 1), st.sampled_from("abcdefghijklm")), max_size=60)
BOTH = [(label, group) for label in (0, 1) for group in "abcde"]


def clips_of(*specs, source="set"):
    return [Clip(Path(source, str(n)), *spec, content=f"{n:04}{source}", source=source) for n, spec in enumerate(specs)]


def singles(count, source="set"):
    return clips_of(*((n % 2, f"{source}{n}") for n in range(count)), source=source)


def assert_leak_free(splits):
    groups = [{clip.group for clip in part} for part in splits.values()]
    assert sum(map(len, groups)) == len(set.union(*groups))


def test_split_is_stratified_seeded_and_blind_to_order():
    clips = clips_of(*((int(n < 30), str(n)) for n in range(100)))
    splits = Splitter(seed=1)(clips)
    sizes = {name: (len(part), sum(clip.label for clip in part)) for name, part in splits.items()}
    assert sizes == {"train": (60, 18), "val": (20, 6), "test": (20, 6)}
    assert split_hash(Splitter(seed=1)(clips[::-1])) == split_hash(splits)
    assert split_hash(Splitter(seed=2)(clips)) != split_hash(splits)


@given(SPECS, st.integers(0, 9))
def test_no_group_is_on_two_sides(specs, seed):
    clips = clips_of(*specs, *BOTH)
    splits = Splitter(seed=seed)(clips)
    assert Counter(clip for part in splits.values() for clip in part) == Counter(clips)
    assert_leak_free(splits)
    assert all({clip.label for clip in part} == {0, 1} for part in splits.values())


@given(SPECS, st.integers(0, 9), st.integers(3, 5))
def test_folds_test_every_clip_once(specs, seed, count):
    clips = clips_of(*specs, *BOTH, *((label, group) for label in (0, 1) for group in "nopq"))
    folds = [Splitter(seed=seed, folds=count, fold=fold)(clips) for fold in range(1, count + 1)]
    assert Counter(clip for splits in folds for clip in splits["test"]) == Counter(clips)
    for splits in folds:
        assert_leak_free(splits)
        assert sum(map(len, splits.values())) == len(clips)


def test_a_given_split_is_honoured_and_leaks_are_left_out():
    test = [(0, "x", "test"), (1, "y", "test")]
    clips = clips_of(*test, (1, "y", "train"), *((n % 2, str(n), "train") for n in range(10)))
    splits = Splitter()(clips)
    assert splits["test"] == clips[:2]
    assert {*splits["train"], *splits["val"]} == set(clips[3:])
    assert list(map(str, left_out(clips, splits))) == [f"{clips[2]}: shares a source or footage with a test clip"]
    folded = Splitter(folds=2, fold=1)(clips)
    assert {clip for part in folded.values() for clip in part} == set(clips[3:])


def test_given_folds_are_honoured_in_their_order():
    clips = [replace(clip, fold=["2", "10", "9"][n // 8]) for n, clip in enumerate(singles(24))]
    clips[0] = replace(clips[0], group=clips[-1].group)
    assert Splitter().own_folds(clips) == 3
    for splitter, name, leak in [(Splitter(), "2", clips[-1]), (Splitter(fold=2), "9", clips[0])]:
        splits = splitter(clips)
        assert set(splits["test"]) == {clip for clip in clips if clip.fold == name}
        assert [fault.clip for fault in left_out(clips, splits)] == [leak]


def test_a_source_has_the_same_split_in_any_company():
    own = clips_of(*((label, f"{s}{label}", s) for label in (0, 1) for s in ("train", "val", "test")), source="own")
    calm = clips_of(*((0, f"calm{n}") for n in range(10)), source="calm")
    together = Splitter()([*singles(20), *singles(50, "other"), *own, *calm])
    for name, part in Splitter()(singles(20)).items():
        assert [clip for clip in together[name] if clip.source == "set"] == part
    assert Counter(clip.source for clip in together["test"]) == {"set": 4, "other": 10, "own": 2, "calm": 2}


def test_each_source_gives_what_it_lacks_and_training_rows_stay_so():
    whole = clips_of(*((label, f"{s}{label}", s) for label in (0, 1) for s in ("train", "val", "test")), source="a")
    no_val = [replace(clip, split="test" if n < 10 else "train") for n, clip in enumerate(singles(50, "b"))]
    only_train = [replace(clip, split="train") for clip in singles(20, "c")]
    splits = Splitter()([*whole, *no_val, *only_train])
    assert Counter(clip.source for clip in splits["val"]) == {"a": 2, "b": 10, "c": 4}
    assert Counter(clip.source for clip in splits["test"]) == {"a": 2, "b": 10}
    assert {clip.source for clip in Splitter()([*only_train, *singles(20)])["test"]} == {"set"}


def test_sources_of_one_camera_each_are_split_together():
    clips = [clip for n in range(5) for clip in clips_of((0, str(n)), (1, str(n)), source=str(n))]
    assert [len(part) for part in Splitter()(clips).values()] == [6, 2, 2]


def test_the_random_split_ignores_groups_and_given_splits():
    clips = clips_of(*((n % 2, "one camera", "train") for n in range(20)))
    splits = Splitter("random")(clips)
    assert [len(part) for part in splits.values()] == [12, 4, 4]
    assert set(splits["test"]) < set(clips)


def test_data_that_cannot_be_split():
    with pytest.raises(ZooError, match="no non-violent clips"):
        Splitter()(clips_of(*((1, str(n)) for n in range(9))))
    with pytest.raises(ZooError, match="Too few groups"):
        Splitter()(clips_of(*((n % 2, str(n % 4)) for n in range(20))))
    with pytest.raises(ZooError, match=r"each of 5 folds.*only 4 of the 8"):
        Splitter(fold=1)(singles(8))
