"""`calibrate`."""

import json

import zoo
from tests.helpers import YARD, cli, write_video
from tests.support.scanning import (
    scan_video,
    write_recording,
)
from tests.support.streams import draw_scene
from zoo.scanning.calibration import get_max_alarm_count


def test_calibration_raises_threshold_minimally(stub_predictor, tmp_path, capsys):
    video = write_recording(tmp_path / "negative.mp4", 60, [(start + 0.3, start + 1.7) for start in (10, 30, 50)])
    flags = "--min-length", 0, "--out", tmp_path / "door"
    assert cli("calibrate", video, "--alarms-per-hour", 10, *flags) == 1
    assert "too short to support --alarms-per-hour 10: that takes 00:17:59" in capsys.readouterr().err
    assert cli("calibrate", video, "--alarms-per-hour", 200, *flags) == 0
    assert 0.63 < json.loads((tmp_path / "door/calibration.json").read_text())["rule"]["threshold"] < 0.65
    assert len(list(zoo.scan(video, min_length=0))) == 3
    assert list(zoo.scan(video, calibration=tmp_path / "door")) == []
    assert len(list(zoo.scan(write_recording(tmp_path / "fight.mp4"), calibration=tmp_path / "door"))) == 1


def test_max_alarm_count_matches_poisson_table():
    assert [get_max_alarm_count(expected) for expected in (3.0, 4.7, 4.8, 6.3, 17.0)] == [0, 0, 1, 2, 10]


def test_calibration_counts_only_scored_seconds(stub_predictor, tmp_path, capsys):
    times = [index / 10 + 3600 * (index >= 100) for index in range(200)]
    write_video(tmp_path / "in/gap.mp4", times=times, images=[draw_scene(index / 10) for index in range(200)])
    write_video(tmp_path / "in/frozen.mp4", rate=10, images=[YARD // 2] * 600)
    write_recording(tmp_path / "in/slow.mp4", 60, (), rate=1)
    assert cli("calibrate", tmp_path / "in", "--alarms-per-hour", 4, "--out", tmp_path / "out") == 1
    assert "00:00:20 of scored video is too short" in capsys.readouterr().err


def test_calibration_stores_aspect(stub_predictor, tmp_path):
    video = write_recording(tmp_path / "a.mp4", 5, ())
    assert cli("calibrate", video, "--aspect", "2:1", "--alarms-per-hour", 3600, "--out", tmp_path / "door") == 0
    assert scan_video(video, "--calibration", tmp_path / "door")[1]["rule"]["aspect"] == 2
