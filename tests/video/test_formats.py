"""Footage as people really save it gives the same frames at the same times."""

import os
import struct
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from datamodules.video import VideoReader
from datamodules.video.discovery import find_videos
from tests.helpers import YARD, picture, sound, time_shown, write_video

EIGHTHS = np.arange(16) / 8


def assert_two_true_seconds(path, rate=25, expected=EIGHTHS):
    video = VideoReader(path)
    shown = [time_shown(frame.image) for frame in video.frames(8)]
    assert video.decode_error is None
    assert video.seconds == pytest.approx(2, abs=0.03)
    np.testing.assert_allclose(shown, np.floor(expected * rate + 0.01) / rate, atol=0.025)


def first_image(path):
    return next(VideoReader(path).frames()).image


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.avi", "mpeg4"), ("A.MP4", "libx264"), ("a.mov", "libx264"), ("a.mkv", "libx265"), ("a.webm", "libvpx"),
        ("a.mpg", "mpeg2video"), ("a.ts", "libx264"), ("a.flv", "flv"), ("h264.flv", "libx264"), ("a.wmv", "wmv2"),
        ("h264.wmv", "libx264"),
    ],
)  # fmt: skip
def test_containers(tmp_path, name, codec):
    assert_two_true_seconds(write_video(tmp_path / name, codec=codec))
    assert list(find_videos(tmp_path)) == [tmp_path / name]


def test_slow_flv_is_whole(tmp_path):
    assert_two_true_seconds(write_video(tmp_path / "a.flv", rate=2), 2)


def test_gif(tmp_path):
    assert_two_true_seconds(write_video(tmp_path / "a.gif", codec="gif", pix_fmt="rgb8"))


@pytest.mark.parametrize("ending", ["png", "JPG"])
def test_numbered_images(tmp_path, ending):
    for number in range(50):
        cv2.imwrite(str(tmp_path / f"100%d {number}.{ending}"), picture(number / 25)[..., ::-1])
    (tmp_path / "._100%d 3.png").write_text("litter")
    assert_two_true_seconds(tmp_path)
    assert list(find_videos(tmp_path)) == [tmp_path]


@pytest.mark.parametrize("count", [0, 7, 500, 5_000_000])
def test_wrong_frame_count_in_header(tmp_path, count):
    path = write_video(tmp_path / "a.avi", codec="mpeg4")
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, data.index(b"avih") + 24, count)
    struct.pack_into("<I", data, data.index(b"strh") + 40, count)
    path.write_bytes(data)
    assert_two_true_seconds(path)


def test_timestamps_beat_the_declared_rate(tmp_path):
    path = write_video(tmp_path / "a.mkv", rate=60, times=[n / 25 for n in range(50)])
    assert_two_true_seconds(path)


def test_variable_rate(tmp_path):
    times = [n / 50 for n in range(25)] + [0.5, 1.0] + [1.5 + n / 25 for n in range(13)]
    shown = [time_shown(frame.image) for frame in VideoReader(write_video(tmp_path / "a.mp4", times=times)).frames(4)]
    np.testing.assert_allclose(shown[:8], [0, 0.24, 0.5, 0.5, 1, 1, 1.5, 1.74], atol=0.025)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.flv"])
@pytest.mark.parametrize("start", [1, 5000])
def test_late_first_timestamp(tmp_path, name, start):
    assert_two_true_seconds(write_video(tmp_path / name, start=start))


@pytest.mark.parametrize("codec", ["mpeg4", "libx264"])
def test_avi_with_b_frames(tmp_path, codec):
    path = write_video(tmp_path / "a.avi", codec=codec, options={"bf": "2"})
    assert_two_true_seconds(path)
    np.testing.assert_allclose([frame.time for frame in VideoReader(path).frames()], np.arange(50) / 25, atol=1e-6)


@pytest.mark.parametrize(("second_start", "expected_start"), [(0, 2), (3000, 3000)], ids=["reset", "gap"])
def test_concatenated_transport_streams_go_forward(tmp_path, second_start, expected_start):
    parts = [write_video(tmp_path / f"{n}.ts", start=start).read_bytes() for n, start in enumerate([0, second_start])]
    (tmp_path / "joined.ts").write_bytes(b"".join(parts))
    video = VideoReader(tmp_path / "joined.ts")
    expected_times = np.concatenate([np.arange(50) / 25, expected_start + np.arange(50) / 25])
    np.testing.assert_allclose(
        [frame.time for frame in video.frames()], expected_times, atol=0.1 * bool(second_start) + 1e-6
    )
    assert video.decode_error is None


@pytest.mark.parametrize(("name", "codec"), [("a.h264", "libx264"), ("a.hevc", "libx265")])
@pytest.mark.parametrize("rate", [10, 30])
def test_raw_streams_use_their_stated_rate(tmp_path, name, codec, rate):
    assert_two_true_seconds(write_video(tmp_path / name, rate=rate, codec=codec), rate)


@pytest.mark.parametrize("rate", [5, 10, 60])
def test_any_rate_is_sampled_by_time(tmp_path, rate):
    assert_two_true_seconds(write_video(tmp_path / "a.mp4", rate=rate), rate)


def test_doubled_frames(tmp_path):
    assert_two_true_seconds(write_video(tmp_path / "a.mp4", rate=50, images=[picture(n // 2 / 25) for n in range(100)]))


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_display_matrix(tmp_path, degrees, mirrored):
    path = write_video(tmp_path / "a.mp4", 0.2, adjust=lambda s: s.set_display_rotation(degrees, hflip=mirrored))
    expected = np.rot90(picture(0), degrees // 90)
    assert np.abs(first_image(path) - (expected[:, ::-1] if mirrored else expected).astype(int)).mean() < 3


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_non_square_pixels(tmp_path, name):
    def widen(stream):
        stream.cctx.sample_aspect_ratio = Fraction(2)

    assert first_image(write_video(tmp_path / name, 0.2, size=(80, 96), adjust=widen)).shape == (96, 160, 3)


@pytest.mark.parametrize(
    ("codec", "settings"),
    [
        ("libx264", {"pix_fmt": "yuv420p10le"}),
        ("libx264", {"pix_fmt": "yuvj420p"}),
        ("mjpeg", {"pix_fmt": "yuvj422p"}),
        ("libx264", {"options": {"flags": "+ildct+ilme"}}),
        ("libx264", {"pix_fmt": "yuv444p", "size": (161, 97)}),
        ("libvpx", {"size": (161, 97)}),
    ],
)
def test_pixel_formats_keep_their_colours(tmp_path, codec, settings):
    path = write_video(tmp_path / "a.mkv", codec=codec, **settings)
    assert_two_true_seconds(path)
    image = first_image(path)
    np.testing.assert_allclose([image[8, 8], image[8, 120]], [[220, 30, 30], [60, 60, 60]], atol=5)


def test_grey(tmp_path):
    assert_two_true_seconds(write_video(tmp_path / "a.mkv", codec="ffv1", pix_fmt="gray"))


def test_4k_is_scaled_as_it_is_read(tmp_path):
    path = write_video(tmp_path / "a.mp4", 0.08, size=(3840, 2160), options={"preset": "ultrafast"})
    assert [frame.image.shape for frame in VideoReader(path).frames(max_side=1280)] == [(720, 1280, 3)] * 2


def test_size_change_mid_file(tmp_path):
    halves = [
        [picture(n / 25, size) for n in span] for size, span in (((160, 96), range(25)), ((320, 192), range(25, 50)))
    ]
    parts = [write_video(tmp_path / f"{n}.h264", images=images).read_bytes() for n, images in enumerate(halves)]
    (tmp_path / "joined.h264").write_bytes(b"".join(parts))
    assert_two_true_seconds(tmp_path / "joined.h264")
    assert {frame.image.shape for frame in VideoReader(tmp_path / "joined.h264").frames()} == {(96, 160, 3)}


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.flv"])
def test_sound_comes_first_and_lasts_longer(tmp_path, name):
    assert_two_true_seconds(write_video(tmp_path / name, before=sound(5)))


def cover_art(container):
    stream = container.add_stream("mjpeg", 1)
    stream.cctx.width, stream.cctx.height, stream.cctx.pix_fmt = 640, 640, "yuvj420p"
    stream.disposition = av.stream.Disposition.attached_pic
    image = av.VideoFrame.from_ndarray(np.zeros((640, 640, 3), np.uint8), "rgb24")
    return lambda: container.mux([*stream.encode(image), *stream.encode()])


def test_cover_art_is_passed_over(tmp_path):
    path = write_video(tmp_path / "a.mp4", before=cover_art)
    with av.open(path) as container:
        assert len(container.streams.video) == 2
    assert_two_true_seconds(path)


def test_metadata_that_is_not_utf8(tmp_path):
    path = write_video(tmp_path / "a.avi", codec="mpeg4", before=lambda c: c.metadata.update(title="cafXXX"))
    path.write_bytes(path.read_bytes().replace(b"cafXXX", b"caf\xe9\xff\xfe"))
    assert_two_true_seconds(path)


@pytest.mark.parametrize(
    "name",
    ["a b é", "cam-10:30", "-dash", "x" * 240, "<b>", "=1+1", "50%d", os.fsdecode(b"caf\xe9")],
    ids=ascii,
)
def test_awkward_names(tmp_path, monkeypatch, name):
    write_video(tmp_path / "a.mp4").rename(tmp_path / f"{name}.mp4")
    monkeypatch.chdir(tmp_path)
    assert_two_true_seconds(Path(f"{name}.mp4"))


def test_a_single_frame(tmp_path):
    assert len(list(VideoReader(write_video(tmp_path / "a.mp4", 0.04)).frames(8))) == 1


def test_a_clip_is_opened_once(tmp_path, monkeypatch):
    path, opened, real = write_video(tmp_path / "a.mp4"), [], av.open
    monkeypatch.setattr(av, "open", lambda name, **options: opened.append(name) or real(name, **options))
    assert_two_true_seconds(path)
    assert len(opened) == 1


@pytest.mark.filterwarnings("error")
def test_reading_gives_no_warning(tmp_path):
    for number in range(2):
        cv2.imwrite(str(tmp_path / f"{number}.png"), picture(number / 25))
    assert len(list(VideoReader(tmp_path).frames())) == 2
    assert list(VideoReader(write_video(tmp_path / "a.mp4")).frames())


@pytest.mark.parametrize(("name", "rate"), [("a.mp4", 25), ("a.mkv", 30), ("a.mp4", 60), ("a.ts", 25)])
def test_skipping_nonreference_frames_changes_no_image(name, rate, tmp_path, monkeypatch):
    monkeypatch.setattr("datamodules.video.decoder.MIN_THREADED_PIXELS", 0)
    images = [np.roll(YARD, n, 1) for n in range(3 * rate)]
    path = write_video(tmp_path / name, rate=rate, images=images, options={"bf": "3", "b_strategy": "0"})
    every, some = (
        list(VideoReader(path, skip_nonreference_frames=skip, threads=True).frames(10)) for skip in (False, True)
    )
    np.testing.assert_array_equal([frame.image for frame in some], [frame.image for frame in every])
    assert some[-1].index < every[-1].index - rate / 2


def test_raw_mjpeg(tmp_path):
    assert_two_true_seconds(write_video(tmp_path / "a.mjpeg", codec="mjpeg", pix_fmt="yuvj420p"))
