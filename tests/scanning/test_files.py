"""Scanning files and directories."""

import json
import subprocess
import sys
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest

import zoo
from datamodules.video import VideoReader
from datamodules.video.probe import probe_recording
from tests.helpers import ROOT, cli, predict_json, rows, write_video
from tests.support.scanning import (
    read_coverage,
    read_events,
    scan_video,
    write_recording,
)
from tests.support.streams import draw_scene
from zoo.inference.compiled import compiled_predictor
from zoo.saved import SavedModel
from zoo.scanning.config import EventConfig
from zoo.scanning.planning import plan_scan
from zoo.scanning.publisher import Throttle
from zoo.scanning.records import WindowScore
from zoo.scanning.scanner import Scanner


def test_scan_writes_events_windows_coverage_and_videos(stub_predictor, tmp_path, capsys):
    video, out = write_recording(tmp_path / "=cam-10:30.mp4", fights=((10, 14), (27, 30))), tmp_path / "out"
    assert cli("scan", video, "--out", out, "--clips", "--annotate", "--json") == 0
    assert [(e["source"], e["start"], e["end"], e["score"]) for e in read_events(out)] == [
        (str(video), 9, 15, 0.9),
        (str(video), 26, 30, 0.9),
    ]
    assert [json.loads(line) for line in capsys.readouterr().out.splitlines()] == [
        {"type": "event", **event} for event in read_events(out)
    ]
    assert [float(row["start"]) for row in rows(out / "windows.csv")] == list(range(29))
    assert (read_coverage(out)["seconds"], read_coverage(out)["scored"]) == (30, 30)
    lengths = [av.open(path).duration / 1e6 for path in sorted(out.glob("*/*.mp4"))]
    assert lengths == pytest.approx([30, 12, 7], abs=0.1)
    clip = [frame.image for frame in VideoReader(min((out / "clips").iterdir())).frames(2)]
    assert [n / 2 for n, image in enumerate(clip) if image[40, 120].min() > 220] == [4 + n / 2 for n in range(8)]
    assert [event.as_json() for event in zoo.scan(video)] == read_events(out)


def test_region_crops_input_and_boxes_use_frame_coordinates(stub_predictor, tmp_path):
    left, right = (write_recording(tmp_path / f"{name}.mp4") for name in ("left", "right"))
    assert cli("scan", left, right, "--region", "0,0,0.5,1", "--region", "0.5,0,1,0.6", "--out", tmp_path / "out") == 0
    assert [(event["source"], event["box"]) for event in read_events(tmp_path / "out")] == [
        (str(right), [0.5, 0, 1, 0.6])
    ]


def test_interpreter_exits_with_unfinished_generator(tmp_path):
    write_recording(tmp_path / "a.mp4", 4), write_recording(tmp_path / "b.mp4", 150)
    script = "import sys, zoo; found = zoo.scan(sys.argv[1], threshold=1e-6); print(next(found).start)"
    done = subprocess.run([sys.executable, "-c", script, tmp_path], cwd=ROOT, capture_output=True, timeout=120)
    assert (done.returncode, done.stdout.strip()) == (0, b"0.0")


@pytest.mark.parametrize(
    "flags",
    [
        ["--region", "0,0,640,360"],
        ["--region", "1,0,0,1"],
        ["--region", "nan,0,1,1"],
        ["--threshold", 50],
        ["--aspect", "wide"],
        ["--aspect", "4:0"],
        ["--fps", 0],
        ["rtsp://127.0.0.1/${UNSET_VARIABLE}"],
        ["--threshold", 0.5, "--threshold", 0.6],
        ["--webhook", "nowhere"],
        ["--calibration", "nowhere"],
        *([f"{start}guard:s3cret@127.0.0.1/a"] for start in ("rtmp://", "rtsp:/", "rtsp//", "")),
        ["127.0.0.1/video.cgi?pwd=s3cret"],
    ],
)
def test_usage_errors_write_nothing(flags, stub_predictor, tmp_path, capsys):
    assert cli("scan", write_recording(tmp_path / "a.mp4", 1), *flags, "--out", tmp_path / "out") == 2
    assert not (tmp_path / "out").exists()
    assert "s3cret" not in capsys.readouterr().err


def test_track_ids_persist_between_windows(demo_run, few_clips):
    predictor = compiled_predictor(SavedModel.open(demo_run))
    short = predictor.preprocessing.sampling.model_copy(update={"window": 1.0, "stride": 0.25})
    object.__setattr__(predictor, "preprocessing", predictor.preprocessing.model_copy(update={"sampling": short}))
    scanner = Scanner(plan_scan([(str(few_clips.with_name("greet0.mp4")), EventConfig(threshold=0.5))]), predictor)
    windows = [message for message in scanner.iter_messages() if isinstance(message, WindowScore)]
    assert len(windows) > 3
    tracks = np.concatenate([window.tracks for window in windows])
    early = tracks[tracks[:, 0] < 0.6]  # before the two meet
    assert {(track, left > 0.4) for _, track, left, *_ in early.tolist()} == {(1, True), (2, False)}
    assert len(set(tracks[:, 1])) < len(windows)


def test_thumbnail_of_color_video_is_in_color_with_gray_model(tmp_path):
    video = write_video(tmp_path / "a.mp4", 3)
    assert cli("scan", video, "--threshold", 1e-6, "--out", tmp_path / "out") == 0
    (thumbnail,) = (tmp_path / "out/thumbnails").iterdir()
    blue, green, red = cv2.imread(str(thumbnail))[20, 30].tolist()
    assert red > 150 > max(blue, green)


def test_fps_times_numbered_images_and_raw_streams(stub_predictor, tmp_path, caplog):
    (tmp_path / "images").mkdir()
    for index in range(100):
        cv2.imwrite(str(tmp_path / f"images/{index:05}-capture.png"), draw_scene(index / 5, [(10, 14)]))
    raw = write_video(tmp_path / "a.h264", images=[draw_scene(index / 5, [(10, 14)]) for index in range(100)])
    for path in (tmp_path / "images", raw):
        caplog.clear()
        assert scan_video(path)[1]["seconds"] == 4
        assert "read at 25 fps; --fps" in caplog.text
        _, source, ranges = scan_video(path, "--fps", 5)
        assert (source["scored"], ranges) == (20, [(9, 15)])
        assert zoo.predict(path, fps=5)[0].seconds == 20


@pytest.mark.parametrize("stored_width", [80, 214])
def test_aspect_restores_scores_of_stretched_video(stored_width, tmp_path, capsys):
    images = [draw_scene(index / 10) for index in range(20)]
    lossless = {"rate": 10, "options": {"crf": "1"}}
    original = write_video(tmp_path / "a.mp4", images=images, **lossless)
    stretched = write_video(tmp_path / "b.mp4", images=[cv2.resize(i, (stored_width, 120)) for i in images], **lossless)
    (expected,), (wrong,) = (predict_json(capsys, path)[1] for path in (original, stretched))
    (corrected,) = predict_json(capsys, stretched, "--aspect", "4:3")[1]
    assert corrected["score"] == pytest.approx(expected["score"], abs=0.03)

    def get_box_aspect(prediction):
        left, top, right, bottom = prediction["boxes"][0]
        return (right - left) / (bottom - top)

    assert get_box_aspect(corrected) == pytest.approx(3 / 4, abs=0.02) != get_box_aspect(wrong)
    assert cli("explain", stretched, "--aspect", "4:3", "--json", "--out", tmp_path / "why") == 0
    assert json.loads(capsys.readouterr().out)["score"] == pytest.approx(corrected["score"], abs=1e-3)
    assert cli("scan", stretched, "--aspect", "4:3", "--threshold", 1e-6, "--clips", "--out", tmp_path / "out") == 0
    assert read_events(tmp_path / "out")[0]["score"] == pytest.approx(corrected["score"], abs=1e-3)
    assert probe_recording(next(tmp_path.glob("out/clips/*"))).stream_format == ("h264", 160, 120)


def test_throttle_interval_grows_with_cost(monkeypatch):
    clock = {"wall": 0.0, "cpu": 0.0}
    monkeypatch.setattr(
        "zoo.scanning.publisher.time",
        SimpleNamespace(monotonic=lambda: clock["wall"], thread_time=lambda: clock["cpu"]),
    )
    throttle, run_times = Throttle(1), []

    def run_action():
        run_times.append(clock["wall"])
        clock["cpu"] += 0.25

    for clock["wall"] in range(30):
        throttle.run_if_due(run_action)
    assert run_times == [0, 13, 26]
