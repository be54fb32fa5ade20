"""A camera is one timeline, however its recorder cuts it."""

import os
import shutil
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest

import zoo
from datamodules.video.probe import probe_recording
from datamodules.video.recording_time import parse_path_time
from tests.helpers import cli, rows, write_video
from tests.support.scanning import read_events, read_sources, remux_video, write_recording, write_segments
from tests.support.streams import draw_scene, serve_handlers
from zoo.scanning.config import EventConfig
from zoo.scanning.planning import plan_scan

OPTIONS = {"bf": "0", "g": "5", "sc_threshold": "0"}
FIGHTS = [(9, 11.5), (17, 26)]


@pytest.fixture
def uncut(tmp_path):
    return write_recording(tmp_path / "uncut.mp4", 30, FIGHTS, options=OPTIONS)


def read_timeline_events(directory, offsets):
    """Returns each event's start, end and score on the timeline, given each file's offset by name."""
    events = read_events(directory)
    return sorted(
        (round(offsets[e["source"]] + e["start"], 2), round(offsets[e["source"]] + e["end"], 2), e["score"])
        for e in events
    )


def get_offsets(paths, cuts):
    return {str(path): cut / 10 for path, cut in zip(paths, [0, *cuts], strict=True)}


@pytest.mark.parametrize(
    ("names", "reset_timestamps"),
    [
        (["door-8.mp4", "door-9.mp4", "door-10.mp4", "door-11.mp4"], True),
        (["0001_cam2.mkv", "0002_cam2.mkv", "0003_cam2.mkv", "0004_cam2.mkv"], True),
        (["GH010042.MP4", "GH020042.MP4", "GH030042.MP4", "GH040042.MP4"], True),
        (["camera_000.mp4", "camera_001.mp4", "camera_002.mp4", "camera_003.mp4"], True),
        ([f"Rec_{time}.mp4" for time in ("115950_6D28", "120000_A1F0", "120010_03BC", "120013_77E1")], True),
        (["s0.ts", "s2.ts", "s5.ts", "s9.ts"], False),
        ([f"door_20260108_{time}.mp4" for time in ("115950", "120000", "120010", "120013")], True),
        (
            [f"2026-01-08/{time}.mp4" for time in ("11/door/59.50", "12/door/00.00", "12/door/00.10", "12/door/00.13")],
            True,
        ),
    ],
    ids=[
        "counter",
        "leading counter",
        "chapters",
        "padded camera counter",
        "time and hash",
        "continuous timestamps",
        "time in name",
        "hourly directories",
    ],
)
def test_segments_give_events_of_uncut_video(names, reset_timestamps, uncut, stub_predictor, tmp_path):
    cuts = [105, 200, 235]
    paths = write_segments(uncut, [tmp_path / "in" / name for name in names], cuts, reset_timestamps=reset_timestamps)
    out = tmp_path / "out"
    assert cli("scan", tmp_path / "in", "--clips", "--annotate", "--out", out) == 0
    expected = [(event.start, event.end, event.score) for event in zoo.scan(uncut)]
    assert read_timeline_events(out, get_offsets(paths, cuts)) == expected
    assert [event["continues_in"] for event in read_events(out)] == [[str(paths[1])], list(map(str, paths[2:]))]
    assert [(source["scored"], source["gaps"]) for source in read_sources(out)] == [
        (s, []) for s in (10.5, 9.5, 3.5, 6.5)
    ]
    clip_durations = sorted(probe_recording(path).duration for path in out.glob("clips/*"))
    assert clip_durations == pytest.approx([end - start + 6 for start, end, _ in expected], abs=0.1)
    assert (out / "report.html").read_text().count('class="event-range"') == 5  # each event on every file that it is in
    annotated_durations = sorted(probe_recording(path).duration for path in out.glob("annotated/*"))
    assert annotated_durations == pytest.approx([3.5, 6.5, 9.5, 10.5], abs=0.1)


@pytest.mark.parametrize("seed", range(4))
def test_resuming_after_each_segment_gives_uncut_events_and_one_alert_each(seed, uncut, stub_predictor, tmp_path):
    cuts = sorted(np.random.default_rng(seed).choice(np.arange(15, 290, 5), 5, replace=False).tolist())
    staged = write_segments(uncut, [tmp_path / f"staged/door-{index}.mp4" for index in range(6)], cuts)
    (tmp_path / "in").mkdir()
    paths, alerts, out = [tmp_path / "in" / path.name for path in staged], [], tmp_path / "out"
    with serve_handlers(post=lambda body, _: alerts.append(body) or 200) as url:
        for source, path in zip(staged, paths, strict=True):
            source.rename(path)
            assert cli("scan", path if seed % 2 else path.parent, "--clips", "--webhook", url, "--out", out) == 0
    expected = [(event.start, event.end, event.score) for event in zoo.scan(uncut)]
    offsets = get_offsets(paths, cuts)
    assert read_timeline_events(out, offsets) == expected
    assert [alert["id"] for alert in alerts] == [event["id"] for event in read_events(out)]
    starts = sorted(offsets[row["source"]] + float(row["start"]) for row in rows(out / "windows.csv"))
    assert starts == pytest.approx(range(29))
    clip_durations = sorted(probe_recording(path).duration for path in out.glob("clips/*"))
    assert clip_durations == pytest.approx([end - start + 6 for start, end, _ in expected], abs=0.1)


def test_resume_reads_only_the_end_of_the_previous_segment(stub_predictor, tmp_path):
    uncut = write_recording(tmp_path / "uncut.mp4", 70, (), options=OPTIONS)
    first, second = write_segments(uncut, [tmp_path / "in/a1.mp4", tmp_path / "in/a2.mp4"], [600])
    assert cli("scan", first, "--out", tmp_path / "out") == 0
    stub_predictor.windows = 0
    assert cli("scan", second, "--out", tmp_path / "out") == 0
    assert 10 < stub_predictor.windows < 20


def test_loop_recorder_counter_wraps(uncut, stub_predictor, tmp_path):
    paths = write_segments(uncut, [tmp_path / f"in/loop{index}.mp4" for index in (2, 0, 1)], [100, 200])
    for index, path in enumerate(paths):
        os.utime(path, (1e9 + 10 * index,) * 2)
    assert [(event.source, event.start) for event in zoo.scan(tmp_path / "in")] == [
        (str(paths[0]), 8),
        (str(paths[1]), 6),
    ]


@pytest.mark.parametrize(
    ("names", "second_start"),
    [
        (["cam1.mp4", "cam2.mp4"], 100),
        (["door-1.mp4", "yard-2.mp4"], 100),
        (["2026-01-01/01/20260101_120000.mp4", "2026-01-01/02/20260101_120010.mp4"], 100),
        (["a/door-1.mp4", "b/door-2.mp4"], 100),
        (["door_20260108_120000.mp4", "door_20260108_130000.mp4"], 100),
        (["cam1_20260108_120000.mp4", "cam2_20260108_120010.mp4"], 100),
        (["clip1.mp4", "clip2.mp4"], 200),
    ],
    ids=["cameras", "names", "camera directories", "directories", "time gap", "timed cameras", "discontinuous frames"],
)
def test_unrelated_files_are_not_joined(names, second_start, uncut, tmp_path):
    for name, first in zip(names, (0, second_start), strict=True):
        remux_video(
            uncut,
            tmp_path / "in" / name,
            lambda i, first=first: (i - first) / 10,
            range(first, first + 100).__contains__,
        )
    assert [len(ids) for ids in plan_scan([(str(tmp_path / "in"), EventConfig(threshold=0.5))]).timelines] == [1, 1]


def test_interleaved_cameras_form_separate_timelines(uncut, tmp_path):
    for camera in ("1", "2"):
        write_segments(uncut, [tmp_path / f"in/{camera}_20260108_1200{second}0.mp4" for second in range(3)], [100, 200])
    plan = plan_scan([(str(tmp_path / "in"), EventConfig(threshold=0.5))])
    assert [[Path(plan.sources[i].name).name[0] for i in ids] for ids in plan.timelines] == [["1"] * 3, ["2"] * 3]


def test_events_carry_time_of_day(uncut, stub_predictor, tmp_path):
    named = shutil.copy(uncut, tmp_path / "door_2026-01-08T12-00-00Z.mp4")
    tagged = write_recording(
        tmp_path / "b.mp4", 30, FIGHTS, before=lambda c: c.metadata.update(creation_time="2026-01-08T12:00:00Z")
    )
    for path in (named, tagged):
        times = [datetime.fromisoformat(event.at) for event in zoo.scan(path)]
        assert times == [datetime(2026, 1, 8, 12, 0, second, tzinfo=UTC) for second in (8, 16)]
    assert {event.at for event in zoo.scan(uncut)} == {None}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ch01_20260108153005_20260108154005.mp4", "2026-01-08T15:30:05"),
        ("Rec 2026-01-08 at 3.30.05.mov", None),
        ("Rec 2026-01-08 at 03.30.05 PM.mov", "2026-01-08T15:30:05"),
        ("door-2026-01-08_15-30-05.mkv", "2026-01-08T15:30:05"),
        ("2026-01-08T15:30:05+02:00.mp4", "2026-01-08T15:30:05+02:00"),
        ("2026-01-08/001/dav/15/15.30.05-15.40.05[R][0@0][0].dav", "2026-01-08T15:30:05"),
        ("2026/01/08/cam_153005.mp4", "2026-01-08T15:30:05"),
        ("2026-01-08/15/door/30.05.mp4", "2026-01-08T15:30:05Z"),
        ("1767886205.ts", "2026-01-08T15:30:05Z"),
        ("2026-01-08/clip_000123.mp4", None),
        ("door_20260108_0001.mp4", None),
        ("door_20260108_000105.mp4", "2026-01-08T00:01:05"),
        ("08-01-2026 15.30.05.mp4", None),
        ("20261340_153005.mp4", None),
    ],
)
def test_path_times(name, expected):
    assert parse_path_time(Path("/recordings", name)) == (expected and datetime.fromisoformat(expected).astimezone())


def test_camera_number_is_not_taken_for_counter(tmp_path):
    for camera in range(3):
        images = [np.roll(draw_scene(index / 10), 40 * camera, 0) for index in range(100)]
        video = write_video(tmp_path / "a.mp4", rate=10, images=images, options=OPTIONS)
        write_segments(video, [tmp_path / f"in/door{camera}-00{index}.mp4" for index in range(2)], [50])
    plan = plan_scan([(str(tmp_path / "in"), EventConfig(threshold=0.5))])
    assert [[Path(plan.sources[i].name).name[4] for i in ids] for ids in plan.timelines] == [[c] * 2 for c in "012"]
