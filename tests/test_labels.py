"""Recognizing public datasets, and the manifest forms that could give a wrong label or time range."""

import json
import math
from itertools import product

import pytest

from datamodules.errors import UsageError, ZooError
from datamodules.sources.catalogue import list_clips, public_sets
from tests.helpers import cli, moment, write_video
from tests.test_sources import listed, touch

CLASS_FILES = [f"{name}/{index}.mp4" for name in ("violent", "non-violent") for index in range(3)]


def read_manifest_text(directory, text, name="clips.csv"):
    (directory / name).write_text(text)
    return listed(directory / name)


@pytest.mark.parametrize("sources", [["."], ["violent", "non-violent"]])
def test_class_directory_overrides_names_that_resemble_ut_interaction(tmp_path, capsys, sources):
    for (serial, name), action in product(enumerate(["non-violent", "violent"], 1), range(6)):
        write_video(tmp_path / name / f"{serial}_3_{action}.mp4", images=moment(10 * serial + action, seconds=0.4))
    clips = listed(*(tmp_path / source for source in sources))
    assert [clip.label for clip in clips] == [int(clip.path.parent.name == "violent") for clip in clips]
    assert cli("audit", "--json", *(tmp_path / source for source in sources)) == 0
    report = json.loads(capsys.readouterr().out)
    assert {(source["dataset"], source["grouping"]) for source in report["sources"].values()} == {(None, "inferred")}
    assert (report["violent"], report["non-violent"]) == (6, 6)


def test_class_directory_overrides_names_of_a_recognized_dataset(tmp_path):
    touch(tmp_path, *(f"violent/{action}_1_{action}.avi" for action in range(6)))
    clips = list_clips([str(tmp_path / "violent")], "ut-interaction")
    assert {(clip.dataset, clip.label) for clip in clips} == {("ut-interaction", 1)}


@pytest.mark.parametrize(
    "names",
    [
        ["violent/cam1/7.mp4", "violent/cam2/7.mp4", "violent/cam1/8.mp4", "normal/yard/1.mp4"],
        ["fight/fi001.mp4", "fight/fi002.mp4", "noFight/nofi001.mp4"],
        ["fights/newfi1.avi", "noFights/1.mpg"],
        ["fight/fi1_xvid.avi", "fight/a.mp4", "normal/b.mp4"],
        ["violent/12_1_2.mp4", "violent/13_1_2.mp4", "normal/14_1_4.mp4"],
        [f"violent/{action}_3_{action}.mp4" for action in range(6)],
        ["violent/cut_interactions/1_1_2.mp4", "normal/cut_interactions/2_1_2.mp4"],
        ["Violence/lobby__1.mp4", "NonViolence/lobby__2.mp4"],
        [f"violent/football__gate__{index}.mp4" for index in range(220)],
        [f"{name}/VID_2026030{day}_120000.mp4" for name in ("fight", "nonfight") for day in range(3)],
        [
            f"{split}/{name}/cam{index % 7}_{index}.mp4"
            for split, name, index in product(("train", "val"), ("Fight", "NonFight"), range(490))
        ],
    ],
)
def test_weak_evidence_gives_no_dataset_and_no_groups(tmp_path, names):
    touch(tmp_path, *names)
    clips = listed(tmp_path)
    assert public_sets(clips) == {}
    assert [(clip.group, clip.grouping) for clip in clips] == [(str(clip.path), "none") for clip in clips]


def test_partial_match_of_a_layout_does_not_disable_scene_inference(tmp_path):
    touch(tmp_path, "Violence/lobby__1.avi", "NonViolence/lobby__2.avi")
    assert {clip.grouping for clip in listed(tmp_path)} == {"none"}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("train/fight/no/a.mp4", "is this directory violent"),
        ("train/violent/false_positives/a.mp4", "is this directory violent"),
        ("test/fight/train/a.mp4", "both `train` and `test`"),
    ],
)
def test_contradictory_nested_directories_are_refused(tmp_path, name, message):
    touch(tmp_path, name, "train/normal/b.mp4", "test/normal/c.mp4")
    with pytest.raises(ZooError, match=message):
        listed(tmp_path)


def test_class_directories_given_as_sources_keep_their_parents_split(tmp_path):
    touch(tmp_path, *(f"{split}/{name}" for split, name in product(("train", "test"), CLASS_FILES)))
    assert all(clip.split == clip.path.parts[-3] for clip in listed(*tmp_path.glob("*/*")))
    assert {clip.split for clip in listed(*tmp_path.glob("train/*"))} == {None}


def test_metadata_beside_class_directories_is_reported_as_ignored(tmp_path, caplog):
    touch(tmp_path, *CLASS_FILES, "metadata.csv")
    listed(tmp_path)
    assert "metadata.csv, because class directories give the labels" in caplog.text


def test_recognized_dataset_is_announced_and_overridable(tmp_path, caplog):
    touch(tmp_path, "games/fight/fi1_xvid.avi", "games/normal/no1_xvid.avi", "sample/3_1_4.avi", "sample/4_1_0.avi")
    games, sample = str(tmp_path / "games"), str(tmp_path / "sample")
    assert public_sets(list_clips([games])) == {"games": "hockey-fight"}
    assert "public dataset Hockey Fight. If it is not, add --data.dataset games=none" in caplog.text
    assert public_sets(list_clips([games], "none")) == {}
    with pytest.raises(ZooError, match=r"no class folders.*--data\.dataset"):
        list_clips([sample])
    clips = list_clips([games, sample], "sample=ut-interaction")
    assert public_sets(clips) == {"games": "hockey-fight", "sample": "ut-interaction"}
    assert [clip.label for clip in clips[2:]] == [1, 0]
    for option in ("kinetics", "other=none"):
        with pytest.raises(UsageError, match=r"--data\.dataset"):
            list_clips([games], option)


@pytest.mark.parametrize(
    ("header", "cells", "expected"),
    [
        ("start,duration", "8,4", (8, 12)),
        ("Duration,Start", "0:04,1:00", (60, 64)),
        ("start,duration", "8,", (8, math.inf)),
        ("from,to", "8,12", (8, 12)),
        ("from,duration", "8,4", (8, 12)),
        ("begin,stop", "0:08,0:12", (8, 12)),
        ("onset,offset", "8,12", (8, 12)),
        ("start,end,duration", "8,12,300", (8, 12)),
        ("from,length", "youtube,300", (0, math.inf)),
    ],
)
def test_time_columns_are_read(tmp_path, header, cells, expected):
    assert read_manifest_text(tmp_path, f"path,label,{header}\na.mp4,1,{cells}")[0].span == expected


@pytest.mark.parametrize(
    "header",
    ["start,length", "start,duration_ms", "start,Duration (s)", "start,num_frames", "from_frame,to_frame",
     "first_frame,last_frame", "offset,duration", "From (s),To (s)", "time_from,time_to", "t_begin,t_stop",
     "t1,t2", "in_point,out_point", "ss,t", "start,t", "frame1,frame2", "tmin,tmax", "beginning,ending",
     "starts_at,ends_at", "clipStart,clipEnd"],
)  # fmt: skip
def test_unclear_time_columns_are_refused(tmp_path, header):
    with pytest.raises(ZooError, match="is the column"):
        read_manifest_text(tmp_path, f"path,label,{header}\na.mp4,1,8,12")


@pytest.mark.parametrize(
    ("header", "cells", "message"),
    [
        ("in,out", "00:00:08:00,00:00:12:00", "what time is the `start`"),
        ("from,to", "1m8s,1m12s", "what time is the `start`"),
        ("time", "8-12", "hold time ranges"),
        ("segment", "0:08 - 0:12", "hold time ranges"),
        ("interval", '"[8, 12]"', "hold time ranges"),
    ],
)
def test_other_time_notations_are_refused(tmp_path, header, cells, message):
    with pytest.raises(ZooError, match=message):
        read_manifest_text(tmp_path, f"path,label,{header}\na.mp4,1,{cells}")


def test_unused_split_and_camera_columns_cause_a_warning(tmp_path, caplog):
    read_manifest_text(tmp_path, "path,label,subset,camera_id,timestamp\na.mp4,1,test,3,2026-03-01")
    assert "'subset' is not used. To use it, name it `split`" in caplog.text
    assert "'camera_id' is not used. To use it, name it `group`" in caplog.text


def test_labels_that_contradict_a_class_name_column_are_refused(tmp_path):
    with pytest.raises(ZooError, match="'label_name' contradicts `label`"):
        read_manifest_text(tmp_path, "path,label,label_name\na.mp4,0,Fight\nb.mp4,1,NonFight")
    assert len(read_manifest_text(tmp_path, "path,label,label_name\na.mp4,1,Fight\nb.mp4,0,NonFight")) == 2


def test_duration_without_start_must_describe_the_whole_video(tmp_path):
    write_video(tmp_path / "a.mp4", seconds=6)
    assert read_manifest_text(tmp_path, "path,label,duration\na.mp4,1,6")[0].span == (0, math.inf)
    with pytest.raises(ZooError, match=r"row 2: the `duration` is 2 s of the video's 6\.0 s"):
        read_manifest_text(tmp_path, "path,label,duration\na.mp4,1,2")


@pytest.mark.parametrize(
    "text",
    [
        "path,label\ndata/violent/a.mp4,0\ndata/non-violent/b.mp4,1",
        "path,label\nviolent/a.mp4,0\nviolent/b.mp4,0",
        "path,label\nviolent/a.mp4,0\nnormal/b.mp4,0",
        "path,label\nFight/cam/a.mp4,normal\nNonFight/cam/b.mp4,fight",
        "path,label\nfight_01.mp4,0\nnofight_01.mp4,1",
        "path,label\nfi1_xvid.avi,0\nno1_xvid.avi,1",
        "path,label,start,end\nviolent/a.mp4,0,1,2\nnormal/b.mp4,1,1,2",
        "file_name,label\nFight/a.mp4,0\nNonFight/b.mp4,1",
        "Fight/a.mp4 0\nNonFight/b.mp4 1",
        "path,label\nFight_videos/a.mp4,0\nno_fight_videos/b.mp4,1",
        "path,label\ncam1_fight_01.mp4,0\ncam1_normal_01.mp4,1",
    ],
)
def test_inverted_labels_are_refused(tmp_path, text):
    with pytest.raises(ZooError, match=r"conflict with their paths:\n  row \d: labeled"):
        read_manifest_text(tmp_path, text)


@pytest.mark.parametrize(
    ("text", "warns"),
    [
        ("path,label\n" + "\n".join(map("{},{}".format, CLASS_FILES, "110000", strict=True)), True),
        ("path,label\nviolent/a.mp4,normal\nviolent/b.mp4,normal", True),
        ("path,label\nviolence/a.mp4,0\nviolence/b.mp4,0\nviolence/c.mp4,1", False),
        ("path,label\nviolence/negatives/a.mp4,0", False),
        ("path,label\nfight_study/a.mp4,0\nfight_study/b.mp4,0", False),
        ("path,label,start,end\nfight/a.mp4,0,0,2\nfight/a.mp4,0,2,4\nfight/a.mp4,1,4,6\nnormal/b.mp4,0,,", False),
    ],
)
def test_plausible_label_conflicts_are_accepted(tmp_path, caplog, text, warns):
    assert len(read_manifest_text(tmp_path, text)) == text.count("\n")
    assert ("conflict with their paths" in caplog.text) == warns


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("metadata.csv", "file_name,label\nvideos/a 1.mp4,1\nvideos/b.mp4,0\n"),
        ("clips.csv", "Video Path;Class\nvideos/a 1.mp4;Fight\nvideos/b.mp4;NonFight\n"),
        (
            "metadata.jsonl",
            '{"file_name": "videos/a 1.mp4", "label": 1}\n{"label": false, "file_name": "videos/b.mp4"}',
        ),
        ("train.txt", "videos/a 1.mp4 1\r\n\r\nvideos\\b.mp4\t0\r\n"),
        ("train.txt", "a 1.mp4 1\nb.mp4 0\n"),
        ("train.txt", "a 1.mp4 50 1\nb.mp4 50 0\n"),
    ],
)
def test_other_manifest_formats_are_read(tmp_path, name, text):
    touch(tmp_path, "videos/a 1.mp4", "videos/b.mp4")
    clips = [(clip.path, clip.label, clip.grouping) for clip in read_manifest_text(tmp_path, text, name)]
    assert clips == [(tmp_path / "videos/a 1.mp4", 1, "none"), (tmp_path / "videos/b.mp4", 0, "none")]


def test_metadata_labels_override_a_repository_named_like_a_class(tmp_path):
    touch(tmp_path, "violence/a.mp4", "violence/b.mp4")
    (tmp_path / "violence/metadata.csv").write_text("file_name,label\na.mp4,1\nb.mp4,0")
    assert [clip.label for clip in listed(tmp_path / "violence")] == [1, 0]
    (tmp_path / "violence/metadata.csv").write_text("file_name,caption\na.mp4,one\nb.mp4,two")
    assert [clip.label for clip in listed(tmp_path / "violence")] == [1, 1]


def test_splits_come_from_metadata_directories_and_list_names(tmp_path):
    for split in ("train", "test"):
        touch(tmp_path, f"hub/{split}/a.mp4")
        (tmp_path / f"hub/{split}/metadata.csv").write_text("file_name,label\na.mp4,1")
        (tmp_path / f"fights_{split}_list_videos.txt").write_text(f"hub/{split}/a.mp4 1")
    for sources in ([tmp_path / "hub"], tmp_path.glob("hub/*/metadata.csv"), tmp_path.glob("*.txt")):
        assert {clip.path.parent.name: clip.split for clip in listed(*sources)} == {"train": "train", "test": "test"}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("train.txt", "a.mp4 1\nb.mp4\n", "row 2: expected `path label`"),
        ("train.txt", "a.mp4 1\nb.mp4 2\n", "row 2: is the label '2' violent"),
        ("metadata.jsonl", '{"file_name": "a.mp4"}', "row 1: expected an object"),
        ("metadata.jsonl", "{", "row 1 is not JSON"),
        ("clips.csv", "video,file_name,label\na,a.mp4,1", "'video' or 'file_name'"),
    ],
)
def test_malformed_manifest_formats_name_the_row(tmp_path, name, text, message):
    with pytest.raises(ZooError, match=message):
        read_manifest_text(tmp_path, text, name)


def test_label_map_with_violent_class_first_is_refused(tmp_path):
    (tmp_path / "label_map.txt").write_text("Fight\nNonFight\n")
    with pytest.raises(ZooError, match="gives Fight the index 0"):
        read_manifest_text(tmp_path, "a.mp4 0\nb.mp4 1", "train.txt")
