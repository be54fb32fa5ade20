"""Listing clips: folders, the public layouts and manifests. No video is opened."""

from collections import Counter

import pytest

from datamodules.errors import UsageError, ZooError
from datamodules.sources.catalogue import list_clips, public_sets
from datamodules.sources.splits import Splitter


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)


def listed(*sources):
    return list_clips([str(source) for source in sources])


def together(clips):
    return sorted(sorted(c.path.stem for c in clips if c.group == group) for group in {c.group for c in clips})


@pytest.mark.parametrize(
    ("violent", "calm"),
    [
        ("fight", "noFight"), ("Fight", "NonFight"), ("fights", "noFights"), ("Violence", "NonViolence"),
        ("violent", "non-violent"), ("push", "normal"),
    ],
)  # fmt: skip
def test_class_folders(tmp_path, violent, calm):
    litter = [".DS_Store", "._a.mp4", "Thumbs.db", "README.md", "__MACOSX/a.mp4"]
    touch(tmp_path, f"{violent}/a.mp4", f"{calm}/12 (1).MPG", *litter, *(f"{violent}/{name}" for name in litter))
    assert {clip.path.name: clip.label for clip in listed(tmp_path)} == {"a.mp4": 1, "12 (1).MPG": 0}


def test_unknown_folders_are_asked_about(tmp_path):
    touch(tmp_path, "fight/a.mp4", "normal/b.mp4", "other/c.mp4")
    with pytest.raises(ZooError, match="which of these folders are violent: other"):
        listed(tmp_path)


def test_surveillance_fight_layout(tmp_path):
    touch(tmp_path, *(f"fight/fi00{n}.mp4" for n in (1, 2, 3)), *(f"noFight/nofi00{n}.mp4" for n in range(1, 7)))
    lines = [
        "https://a", "fi001: 0.1 - 0.2", "nofi001: 0.1 - 0.2", "https://b ", "fi002: 0.1 - 0.2", "nofi001: 0.1 - 0.2",
        "https://c", "fi003: 0.1 - 0.2", "", "nofi002 - nofi004 : One set", "nofi004 - nofi005 : Another",
    ]  # fmt: skip
    (tmp_path / "videos.txt").write_bytes("\r\n".join(lines).encode())
    assert together(listed(tmp_path)) == [
        ["fi001", "fi002", "nofi001"], ["fi003"], ["nofi002", "nofi003", "nofi004", "nofi005"], ["nofi006"],
    ]  # fmt: skip


def test_real_surveillance_fight(assets):
    clips = listed(assets / "data" / "surveillance-fight")
    assert Counter(clip.label for clip in clips) == {0: 150, 1: 150}
    assert len(together(clips)) == 44  # 46 sources, and two clips that are each listed under two


def test_rwf_2000(tmp_path):
    names = [f"train/{kind}/cam_{s}_{n}.avi" for kind in ("Fight", "NonFight") for s in "abcd" for n in (0, 1)]
    touch(tmp_path / "RWF-2000", *names, "val/Fight/-x_0.avi", "val/NonFight/-x_0.avi", "val/Fight/cam_a_2.avi")
    clips = listed(tmp_path)
    assert Counter(clip.group for clip in clips) == {"cam_a": 5, "cam_b": 4, "cam_c": 4, "cam_d": 4, "-x": 2}
    splits = Splitter()(clips)
    assert {clip.path.parent.parent.name for clip in splits["test"]} == {"val"}
    assert len(splits["test"]) == 3
    assert {clip.group for clip in (*splits["train"], *splits["val"])} == {"cam_b", "cam_c", "cam_d"}


def test_numbered_names_of_ones_own_are_not_sources(tmp_path):
    touch(
        tmp_path,
        *(f"{s}/{k}/{k}_{n}.avi" for s in ("train", "val", "test") for k in ("Fight", "NonFight") for n in (0, 1)),
    )
    touch(tmp_path, "train/Fight/extra_1.avi")
    clips = listed(tmp_path)
    assert len({clip.group for clip in clips}) == 13
    assert all(clip.split == clip.path.parent.parent.name for clip in clips)


def test_hockey_fight(tmp_path):
    names = {f"{kind}{n}_xvid.avi" for kind in ("fi", "no") for n in range(1, 501)}
    touch(tmp_path, *names - {"no238_xvid.avi", "no65_xvid.avi"}, "no238mpg_xvid.avi", "no65___xvid.avi")
    clips = listed(tmp_path)
    assert Counter((clip.path.name[:2], clip.label) for clip in clips) == {("fi", 1): 500, ("no", 0): 500}
    group = {clip.path.name.partition("_")[0]: clip.group for clip in clips}
    assert group["fi13"] == group["fi1"] != group["fi14"]
    assert group["no238mpg"] == group["no240"]
    assert len(set(group.values())) == 42


def test_violent_flows(tmp_path):
    touch(
        tmp_path / "movies",
        "1/Violence/fans_violence__Riot_at_the_match__ann__abcdefghijk.avi",
        "1/Violence/crowd_violence__Riot_at_the_match__ann__abc.avi",
        "2/Violence/Retitled__ann__abcdefghijk.avi",
        "2/Violence/fans_violence__Another__ann__ab__efghij_.avi",
        "2/NonViolence/stadium_crowds__A_wave__bob__zzzzzzzzzzz.avi",
    )
    clips = listed(tmp_path)
    assert sorted(Counter(clip.group for clip in clips).values()) == [1, 1, 3]
    assert [(clip.fold, clip.label) for clip in clips] == [("1", 1), ("1", 1), ("2", 0), ("2", 1), ("2", 1)]


@pytest.mark.parametrize(
    "names", [["assault/a.mp4", "peaceful/b.mp4"], ["0/a.mp4", "1/b.mp4"], ["x/1_2_3.mp4", "y/2_2_4.mp4"]]
)
def test_nothing_else_stands_in_for_an_unknown_folder(tmp_path, names):
    touch(tmp_path / "violence", *names)
    with pytest.raises(ZooError, match="which of these folders"):
        listed(tmp_path / "violence")


def test_hockeys_names_win_over_the_one_folder_that_they_are_in(tmp_path):
    touch(tmp_path, "fights/fi1_xvid.avi", "fights/no1_xvid.avi")
    assert [clip.label for source in (tmp_path, tmp_path / "fights") for clip in listed(source)] == [1, 0, 1, 0]


def test_splits_and_folds_under_other_spellings(tmp_path):
    touch(tmp_path, "a/Training_set/fight/1.mp4", "a/test/fight/2.mp4", "b/fold2/fight/1.mp4", "b/fold5/fight/2.mp4")
    for sources in (["a"], ["a/Training_set", "a/test"]):
        assert [clip.split for clip in listed(*(tmp_path / source for source in sources))] == ["train", "test"]
    assert [clip.split for clip in listed(tmp_path / "a/test")] == [None]
    assert [clip.fold for clip in listed(tmp_path / "b")] == ["2", "5"]


@pytest.mark.parametrize("none", ["", "-1"])
def test_test_rows_with_no_fold_stay_out_of_every_fold(tmp_path, none):
    lines = [f"{n}.mp4,{n % 2},{f'test,{none}' if n < 4 else f'train,{n % 3}'}" for n in range(28)]
    (tmp_path / "m.csv").write_text("\n".join(["path,label,split,fold", *lines]))
    clips = listed(tmp_path / "m.csv")
    assert Splitter().own_folds(clips) == 3
    assert Splitter()(clips)["test"] == clips[:4]
    assert {clip for part in Splitter(fold=1)(clips).values() for clip in part} == set(clips[4:])


def test_years_are_not_folds(tmp_path):
    touch(tmp_path, "2023/fight/a.mp4", "2024/fight/b.mp4")
    assert [clip.fold for clip in listed(tmp_path)] == [None, None]


def test_airtlab(tmp_path):
    touch(tmp_path, *(f"{kind}/cam{c}/{n}.mp4" for kind in ("violent", "non-violent") for c in (1, 2) for n in (7, 8)))
    clips = listed(tmp_path)
    assert public_sets(clips) == {}
    assert len({(clip.group, clip.label, clip.path.stem) for clip in clips}) == len(together(clips)) == 4


def test_ut_interaction(tmp_path):
    touch(tmp_path, *(f"segmented_set1/{n}_1_{n}.avi" for n in range(6)), "segmented_set2/0_11_4.avi")
    clips = listed(tmp_path)
    assert [clip.label for clip in clips] == [0, 0, 1, 0, 1, 1, 1]
    assert [clip.group for clip in clips] == ["sequence-1"] * 6 + ["sequence-11"]


def test_a_wrapper_named_like_a_class_is_not_one(tmp_path):
    touch(tmp_path, "set/Violence/Violence/a.mp4", "set/Violence/NonViolence/b.mp4")
    assert {clip.path.stem: clip.label for clip in listed(tmp_path / "set")} == {"a": 1, "b": 0}
    touch(tmp_path, "set/normal/c.mp4")
    with pytest.raises(ZooError, match="name both classes"):
        listed(tmp_path / "set")


def test_sources_keep_apart_under_one_name(tmp_path):
    touch(tmp_path, "a/clips/fight/1.mp4", "b/clips/fight/1.mp4")
    clips = listed(tmp_path / "a/clips", tmp_path / "b/clips", tmp_path / "a/../a/clips")
    assert [clip.source for clip in clips] == ["clips (1)", "clips (2)"]
    assert len(together(clips)) == 2


@pytest.mark.parametrize(
    ("name", "where"), [("RWF-2000", "mchengny"), ("violent_flows", "openu"), ("hockey", "Nievas")]
)
def test_sets_that_need_permission_say_where_to_ask(name, where):
    with pytest.raises(UsageError, match=where):
        listed(name)


def test_demo_is_never_mixed(tmp_path):
    with pytest.raises(UsageError, match="never mixed"):
        listed("demo", tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "path,label,group\nclips/a.mp4,violent,g\nclips/b é.mp4,non-violent,g\n",
        "\ufeffPath ; LABEL;Group\r\nclips\\a.mp4; 1;g\r\n;;\r\n\r\n clips\\b é.mp4 ;0; G\r\n",
        "My clips, 2027\n\ngroup\tlabel\tpath\tnotes\ng\tyes\t./clips/a.mp4\ng\tNo\tclips/b é.mp4\tfine\n",
        'sep=,\n"path", "label", "group",\n"clips/a.mp4", "Fight", "g",\n"clips/b é.mp4", "noFight", "g",',
    ],
)
def test_manifests_as_spreadsheets_save_them(tmp_path, text):
    touch(tmp_path, "clips/a.mp4", "clips/b é.mp4")
    (tmp_path / "m.csv").write_bytes(text.encode())
    found = [(clip.path, clip.label, clip.group) for clip in listed(tmp_path / "m.csv")]
    assert found == [(tmp_path / "clips/a.mp4", 1, "g"), (tmp_path / "clips/b é.mp4", 0, "g")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"path,label\na.mp4,1\n\na.mp4,maybe", "row 4: is the label 'maybe' violent"),
        (b"path,label\n,1", "row 2: the path is empty"),
        (b"path,label\na,b.mp4,1", "row 2: more cells"),
        (b"path,label,split\na.mp4,1,train\nb.mp4,1,", "row 3: the split"),
        (b"path,label,start\na.mp4,1,soon", "row 2: what time is the `start`"),
        (b"path,label,Start (s)\na.mp4,1,3", "row 1: is the column 'start .s.' the `start`"),
        (b"path,label,clip_start\na.mp4,1,3", "the `start`"),
        (b"path,label,group_id\na.mp4,1,3", "the `group`"),
        (b"path,label,start\na.mp4,1,-3", "row 2: what time"),
        (b'path,label,end\na.mp4,1,"1,234"', "row 2: what time is the `end`"),
        (b"path,label,start,end\na.mp4,1,60,2", "row 2: the `end`, 2, is not after"),
        (b"path,label,fold\na.mp4,1,1\nb.mp4,1,", "row 3: the fold is empty"),
        (b"path,label,fold\na.mp4,1,1\na.mp4,1,2", "listed twice"),
        (b"path,label,Label\na.mp4,1,0", "two columns"),
        (b"path,label\na.mp4,1\na.mp4,0", "listed twice"),
        (b'path,label,group\na.mp4,1,"cam 1\nb.mp4,0,g\n', "row 2: a cell runs on"),
        (b"path,label,group\na.mp4,1,g\nb.mp4,0,", "row 3: the group is empty"),
        (b"a.mp4,1", "no header"),
        (b"path,label\n", "no clips"),
        (b"path,label\ncaf\xe9.mp4,1", "CSV UTF-8"),
    ],
)
def test_ambiguous_manifests(tmp_path, text, message):
    touch(tmp_path, "a.mp4")
    (tmp_path / "m.csv").write_bytes(text)
    with pytest.raises(ZooError, match=message):
        listed(tmp_path / "m.csv")


def test_times_and_folds_as_people_write_them(tmp_path):
    lines = ["a.mp4;1;83,5;0:01:25.25;1", "a.mp4;0;1:30;01:01:30,500;1,0", "a.mp4;0;;2 s;01", "a.mp4;1;4E+03;;B"]
    (tmp_path / "m.csv").write_text("\n".join(["path;label;start;end;fold", *lines]))
    clips = listed(tmp_path / "m.csv")
    assert [clip.span for clip in clips] == [(83.5, 85.25), (90, 3690.5), (0, 2), (4000, float("inf"))]
    assert [clip.fold for clip in clips] == ["1", "1", "1", "b"]
    assert len(together(clips)) == 1  # one video is one source
