"""Every second of every input is scored, or is listed with the reason."""

import struct
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

import zoo
from datamodules.errors import ZooError
from datamodules.video.probe import probe_recording
from tests.helpers import YARD, cli, rows, sound, write_video
from tests.support.scanning import (
    list_gaps,
    read_coverage,
    read_events,
    read_sources,
    remux_video,
    scan_video,
    write_recording,
)
from tests.support.streams import draw_scene


@pytest.mark.parametrize("threaded_from", [0, 10**6])
def test_truncated_and_unreadable_files_are_not_scored(threaded_from, stub_predictor, tmp_path, monkeypatch):
    monkeypatch.setattr("datamodules.video.decoder.MIN_THREADED_PIXELS", threaded_from)
    whole = write_recording(tmp_path / "in/cut.mkv", options={"g": "10"}).read_bytes()
    (tmp_path / "in/cut.mkv").write_bytes(whole[: len(whole) * 2 // 3])
    write_video(tmp_path / "in/gap.mkv", times=[n / 10 for n in [*range(50), *range(250, 300)]])
    (tmp_path / "in/text.mp4").write_text("hello")
    assert cli("scan", tmp_path / "in", "--out", tmp_path / "out") == 1
    cut, gap, text = read_coverage(tmp_path / "out")["sources"].values()
    assert (cut["status"], cut["seconds"], cut["gaps"][-1]["end"]) == ("partial", 30, 30)
    assert 5 < cut["undecodable"] < 15
    assert (gap["scored"], gap["missing"]) == pytest.approx((10, 20), abs=0.2)
    starts = [float(row["start"]) for row in rows(tmp_path / "out/windows.csv") if row["source"].endswith("gap.mkv")]
    assert [start for start in starts if 5 < start < 23] == []
    assert (text["status"], text["scored"]) == ("unreadable", 0)
    with pytest.raises(ZooError, match=r"(?s)text\.mp4: is not a video"):
        list(zoo.scan(tmp_path / "in"))


def test_month_long_gap_is_missing_and_keeps_later_times(stub_predictor, tmp_path):
    month = 30 * 86_400
    times = [n / 10 + month * (n >= 50) for n in range(200)]
    video = write_video(tmp_path / "a.mkv", times=times, images=[draw_scene(n / 10, [(10, 14)]) for n in range(200)])
    out = tmp_path / "out"
    assert cli("scan", video, "--annotate", "--out", out) == 0
    (event,) = read_events(out)
    assert (event["start"] - month, event["end"] - month) == pytest.approx((9, 15), abs=0.5)
    assert (read_coverage(out)["scored"], read_coverage(out)["missing"]) == pytest.approx((20, month), abs=0.2)
    assert probe_recording(next(out.glob("annotated/*"))).duration == pytest.approx(20, abs=0.2)


NO_B_FRAMES = {"bf": "0", "g": "10", "sc_threshold": "0"}


@pytest.mark.parametrize("stored_rate", [None, 30], ids=["native", "duplicated"])
@pytest.mark.parametrize("rate", [1, 2])
def test_low_frame_rate_is_not_scored(rate, stored_rate, stub_predictor, tmp_path):
    repeats = (stored_rate or rate) // rate
    images = [draw_scene(index // repeats / rate) for index in range(20 * rate * repeats)]
    video = write_video(tmp_path / "a.mp4", rate=stored_rate or rate, images=images)
    status, source, _ = scan_video(video)
    assert (status, source["status"]) == (1, "partial")
    assert "minimum of 3 frames a second" in source["cause"]
    assert source["low_frame_rate"] == pytest.approx(20, abs=0.2)
    (prediction,) = zoo.predict(video)
    assert (prediction.status, prediction.label) == ("partial", None)


def test_only_the_slow_part_of_a_video_is_not_scored(stub_predictor, tmp_path):
    times = [*np.arange(0, 10, 0.1), *np.arange(10, 20, 0.5), *np.arange(20, 30, 0.1)]
    video = write_video(tmp_path / "a.mkv", times=times, images=[draw_scene(time, [(24, 28)]) for time in times])
    _, source, ranges = scan_video(video)
    assert (source["scored"], source["seconds"]) == pytest.approx((20, 30), abs=0.6)
    assert ranges == [(23, 29)]


@pytest.mark.parametrize("rate", [3, 4])
def test_minimum_frame_rate_is_scored(rate, stub_predictor, tmp_path):
    status, source, ranges = scan_video(write_recording(tmp_path / "a.mkv", 20, rate=rate))
    assert (status, round(source["scored"]), ranges) == (0, 20, [(9, 15)])


@pytest.mark.parametrize(
    "get_seconds",
    [
        lambda index: min(index / 25, 6 + index / 90000),
        lambda index: index // 25 + index % 25 / 1000,
        lambda index: index // 10 * 0.4 + index % 10 * 0.008,
        lambda index: 6.96 + (index - 150) / 1000 if 150 <= index < 175 else index / 25,
        lambda index: index / 90000,
    ],
    ids=["stalled clock", "bursts", "slow bursts", "one stall", "no clock"],
)
def test_collapsed_timestamps_are_repaired(get_seconds, stub_predictor, tmp_path):
    original = write_recording(tmp_path / "a.mp4", 20, rate=25, options=NO_B_FRAMES)
    status, source, ranges = scan_video(remux_video(original, tmp_path / "b.mp4", get_seconds))
    assert (status, source["gaps"]) == (0, [])
    assert (source["scored"], *ranges[0]) == pytest.approx((20, 9, 15), abs=0.4)


@pytest.mark.parametrize("extension", ["mp4", "mkv", "ts", "avi", "h264"])
def test_leading_frames_without_keyframe_are_a_gap(extension, stub_predictor, tmp_path):
    options = NO_B_FRAMES | {"g": "70"}
    original = write_recording(tmp_path / f"a.{'mp4' if extension in ('mp4', 'mkv') else 'h264'}", 21, options=options)
    if extension == "h264":
        data = original.read_bytes()
        with av.open(original) as container:
            position = [packet.pos for packet in container.demux()][10]
        (path := tmp_path / "b.h264").write_bytes(data[position:])
    else:
        path = remux_video(original, tmp_path / f"b.{extension}", lambda index: (index - 10) / 10, lambda i: i >= 10)
    status, source, ranges = scan_video(path)
    assert (status, source["status"], list_gaps(source)) == (1, "partial", [("undecodable", 0, 6)])
    assert ranges == [(8, 14)]


@pytest.mark.parametrize(("name", "codec"), [("a.mkv", "libx264"), ("a.webm", "libvpx"), ("a.wmv", "wmv2")])
@pytest.mark.parametrize("first_index", [0, 20], ids=["start", "middle"])
def test_zeroed_packets_are_a_gap_and_shift_nothing(name, codec, first_index, stub_predictor, tmp_path):
    muxer = {"cluster_time_limit": "900"} if codec != "wmv2" else None
    rng = np.random.default_rng(0)
    images = [cv2.add(draw_scene(i / 10, [(10, 14)]), rng.integers(0, 30, YARD.shape, np.uint8)) for i in range(200)]
    path = write_video(
        tmp_path / name,
        rate=10,
        codec=codec,
        images=images,
        options={"g": "10", "qmax": "3" if codec == "wmv2" else "51"},
        muxer=muxer,
    )
    with av.open(path) as container:
        positions = [packet.pos for packet in container.demux()]
    data, start, end = path.read_bytes(), positions[first_index], positions[55]
    path.write_bytes(data[:start] + bytes(end - start) + data[end:])
    status, source, ranges = scan_video(path)
    assert (status, source["status"]) == (1, "partial")
    assert source["gaps"][0]["start"] == pytest.approx(first_index / 10, abs=0.4)
    assert source["gaps"][-1]["end"] == pytest.approx(6, abs=0.6)
    assert ranges[0] == pytest.approx((9, 15), abs=0.6)


def test_video_that_starts_after_its_audio_keeps_player_times(stub_predictor, tmp_path):
    video = write_recording(tmp_path / "a.mkv", 20, start=5, before=sound(25))
    _, source, ranges = scan_video(video)
    assert [gap["kind"] for gap in source["gaps"]] == ["missing"]
    assert ranges[0] == pytest.approx((14, 20), abs=0.3)


def add_noise(image, seed, sigma=4):
    return np.clip(image + np.random.default_rng(seed).normal(0, sigma, image.shape), 0, 255).astype(np.uint8)


def add_clock(image, index):
    return cv2.putText(image.copy(), f"12:00:{index // 10:02}", (2, 12), cv2.FONT_HERSHEY_SIMPLEX, 0.4, (200,) * 3)


GRADIENT = np.broadcast_to(np.linspace(10, 60, 160)[None, :, None], YARD.shape)


@pytest.mark.parametrize(
    ("draw_frame", "expected_seconds"),
    [
        (lambda index: draw_scene(4), 16),
        (lambda index: add_clock(draw_scene(4), index), 16),
        (lambda index: np.zeros_like(YARD), 16),
        (lambda index: add_clock(np.full_like(YARD, (0, 0, 200)), index), 16),
        (lambda index: add_noise(GRADIENT, index), 16),
        (lambda index: cv2.putText(add_noise(GRADIENT, index), "Camera 1", (90, 92), 0, 0.3, (200,) * 3), 16),
        (lambda index: add_noise(draw_scene(4), index), 0),
        (lambda index: add_noise(draw_scene(index / 10) // 6, index, 2), 0),
    ],
    ids=[
        "frozen",
        "frozen with clock",
        "black",
        "blue with clock",
        "covered lens",
        "covered with label",
        "static with noise",
        "night",
    ],
)
def test_no_signal_is_not_scored(draw_frame, expected_seconds, stub_predictor, tmp_path):
    images = [draw_frame(i) if 40 <= i < 200 else draw_scene(i / 10, [(22, 26)]) for i in range(280)]
    status, source, ranges = scan_video(
        write_video(tmp_path / "a.mp4", rate=10, images=images, options={"crf": "18", "preset": "veryfast"})
    )
    assert (source["no_signal"], source["scored"]) == pytest.approx((expected_seconds, 28 - expected_seconds), abs=1)
    assert (status, ranges) == (int(bool(expected_seconds)), [(21, 27)])


def test_video_without_signal_is_never_called_non_violent(stub_predictor, tmp_path, caplog):
    video = write_video(tmp_path / "a.mp4", rate=10, images=[np.zeros_like(YARD)] * 200)
    assert scan_video(video)[0] == 1
    assert "No video was scored" in caplog.text
    assert "No events" not in caplog.text
    assert [(prediction.status, prediction.label) for prediction in zoo.predict(video)] == [("partial", None)]


def test_second_video_stream_is_named(stub_predictor, tmp_path):
    original = write_recording(tmp_path / "a.mp4", 4, options=NO_B_FRAMES)
    with av.open(original) as first, av.open(original) as second, av.open(tmp_path / "b.mkv", "w") as target:
        streams = [target.add_stream_from_template(source.streams.video[0]) for source in (first, second)]
        for source, stream in zip((first, second), streams, strict=True):
            for packet in filter(lambda packet: packet.size, source.demux()):
                packet.stream = stream
                target.mux(packet)
    status, source, _ = scan_video(tmp_path / "b.mkv")
    assert (status, source["status"]) == (1, "partial")
    assert "stream 1 was not read" in source["cause"]


@pytest.mark.parametrize(
    ("extension", "codec"),
    [("mp4", "libx264"), ("avi", "mpeg4"), ("flv", "flv"), ("wmv", "wmv2"), ("mkv", "libx264"), ("ts", "libx264")],
)
def test_concatenated_files_are_read_or_named(extension, codec, stub_predictor, tmp_path):
    first, second = (
        write_recording(tmp_path / f"{index}.{extension}", 10, fights, codec=codec).read_bytes()
        for index, fights in enumerate([(), [(3, 7)]])
    )
    (path := tmp_path / f"joined.{extension}").write_bytes(first + second)
    status, source, ranges = scan_video(path)
    if extension in ("mkv", "ts", "avi"):  # FFmpeg reads on after a small AVI
        assert (status, ranges) == (0, [(12, 18)])
    else:
        assert (status, source["status"]) == (1, "partial")
        assert f"second video file from byte {len(first):,}" in source["cause"]


def test_videos_are_found_by_content_and_other_files_are_listed(stub_predictor, tmp_path, caplog):
    directory = tmp_path / "in"
    formats = {"a.data": "h264", "b.m2t": "mpegts", "c.nut": "nut", "d.mp4.tmp": "mp4", "e": "matroska", ".f": "mp4"}
    for name, container_format in (formats | {"g.jpg": "mp4", "sub/h.txt": "flv"}).items():
        write_recording(directory / name, 1, container_format=container_format)
    for index in range(12):
        cv2.imwrite(str(directory / f"{index}.png"), draw_scene(index / 25))
    cv2.imwrite(str(directory / "sub/poster.png"), YARD)
    (directory / "notes.txt").write_text("Nothing to report.\n" * 100)
    (directory / ".trash").mkdir()
    (directory / ".DS_Store").write_bytes(b"\0")
    assert cli("scan", directory, "--out", tmp_path / "out") == 0
    coverage = read_coverage(tmp_path / "out")
    assert {Path(name).name for name in coverage["sources"]} == {*formats, "g.jpg", "h.txt", "in"}
    assert {Path(name).name for name in coverage["ignored"]} == {"notes.txt", "poster.png", ".trash"}
    assert "Skipped 3 files" in caplog.text
    assert "notes.txt" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize("pattern", ["{index:05}-{series}.png", "cam{number}_{index}.png", "{index}_s{number}.png"])
def test_interleaved_image_series_are_reported(pattern, stub_predictor, tmp_path):
    (tmp_path / "in").mkdir()
    for number, series in enumerate(["capture", "analyse"]):
        for index in range(25):
            name = pattern.format(index=index, series=series, number=number)
            cv2.imwrite(str(tmp_path / "in" / name), draw_scene(index / 25))
    status, source, _ = scan_video(tmp_path / "in")
    assert (status, source["scored"]) == (1, 1)
    assert "2 series of images" in source["cause"]


def test_fragmented_hls_segments_name_the_cause(stub_predictor, tmp_path):
    (tmp_path / "hls").mkdir()
    muxer = {"hls_segment_type": "fmp4", "hls_time": "2"}
    write_recording(tmp_path / "hls/index.m3u8", 4, container_format="hls", muxer=muxer, options=NO_B_FRAMES)
    assert cli("scan", tmp_path / "hls", "--out", tmp_path / "out") == 1
    sources = read_sources(tmp_path / "out")
    assert len(sources) == 3
    assert all(source["status"] == "unreadable" and "HLS" in source["cause"] for source in sources)


def test_hxvs_recording_is_read(stub_predictor, tmp_path):
    raw = write_recording(tmp_path / "raw.h264", 20, options=NO_B_FRAMES)
    with av.open(raw) as source, (tmp_path / "a.264").open("wb") as target:
        target.write(b"HXVS" + struct.pack("<III", 160, 120, 0))
        for index, packet in enumerate(packet for packet in source.demux() if packet.size):
            target.write(
                b"HXVF" + struct.pack("<III", packet.size, index * 100, 2 - packet.is_keyframe) + bytes(packet)
            )
    status, source, ranges = scan_video(tmp_path / "a.264")
    assert (status, round(source["scored"]), ranges) == (0, 20, [(9, 15)])


def draw_numbered_frame(second, is_fight):
    """Its whole second is in the gray level of the top left corner, which survives scaling and compression."""
    image = draw_scene(second, [(0, 1e9)] if is_fight else ())
    image[:60, :60] = 20 + 8 * (int(second + 1e-6) % 24)
    return image


@pytest.mark.parametrize("seed", range(12))
def test_scored_seconds_are_those_that_reached_the_model(seed, stub_predictor, tmp_path):
    rng = np.random.default_rng(seed)
    rate, fight_start = int(rng.choice([5, 10, 15, 25, 30])), int(rng.integers(2, 17))
    present = np.ones(24, bool)
    for start in rng.integers(2, 19, rng.integers(0, 3)):
        present[start : start + rng.integers(1, 5)] = False
    times = [index / rate for index in range(24 * rate) if present[index // rate]]
    images = [draw_numbered_frame(time, fight_start <= time < fight_start + 5) for time in times]
    is_truncated, options = seed % 3 == 0, {"bf": str(rng.choice([0, 2])), "g": str(rate), "preset": "veryfast"}
    ranges_by_container = {}
    for extension in ("mp4", "mkv", "ts", "flv", "nut"):
        muxer = {"movflags": "faststart"} if extension == "mp4" else None
        path = write_video(tmp_path / f"a.{extension}", times=times, images=images, options=options, muxer=muxer)
        if is_truncated:
            path.write_bytes(path.read_bytes()[: int(path.stat().st_size * rng.uniform(0.5, 0.9))])
        stub_predictor.inputs.clear()
        _, source, ranges_by_container[extension] = scan_video(path)
        corner_levels = np.concatenate(stub_predictor.inputs)[:, 2:10, 2:10].mean((1, 2, 3))
        received_seconds = set(np.round((corner_levels - 20) / 8).astype(int).tolist())
        for second in range(24):
            unscored = sum(max(0, min(gap["end"], second + 1) - max(gap["start"], second)) for gap in source["gaps"])
            scored = min(1, source["seconds"] - second) - unscored
            assert scored < 0.25 or second in received_seconds, (extension, second)
            assert is_truncated or scored == pytest.approx(int(present[second]), abs=0.25), (extension, second)
    assert is_truncated or len(set(map(tuple, ranges_by_container.values()))) == 1, ranges_by_container


def test_predict_names_missing_frames(stub_predictor, tmp_path):
    times = [index / 10 + 7 * (index >= 50) for index in range(100)]
    (prediction,) = zoo.predict(write_video(tmp_path / "a.mkv", times=times, images=list(map(draw_scene, times))))
    assert (prediction.status, prediction.cause) == ("partial", "has no frames for 7.0 s")
