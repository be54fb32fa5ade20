"""Video that is cut off, damaged, too large, or not video at all."""

import os

import av
import cv2
import numpy as np
import pytest

from datamodules.errors import UnreadableVideo
from datamodules.video import VideoReader
from datamodules.video.decoder import VideoDecoder
from datamodules.video.gaps import resolve_gaps
from tests.helpers import picture, serve, sound, write_video
from tests.video.test_formats import cover_art


def draw_noisy_frames(count):
    rng = np.random.default_rng(0)
    return [cv2.add(picture(n / 25), rng.integers(0, 40, (96, 160, 3), np.uint8)) for n in range(count)]


def get_error_cause(path):
    with pytest.raises(UnreadableVideo) as refusal:
        list(VideoReader(path).frames(8))
    assert refusal.value.path == path
    return refusal.value.cause


@pytest.mark.parametrize(
    ("name", "codec", "muxer"),
    [
        ("a.mkv", "libx264", None), ("a.mp4", "libx264", {"movflags": "faststart"}), ("a.avi", "mpeg4", None),
        ("a.flv", "flv", None), ("a.webm", "libvpx", None), ("a.wmv", "wmv2", None),
    ],
)  # fmt: skip
@pytest.mark.parametrize("at_a_packet", [False, True])
def test_cut_off_is_partial(tmp_path, name, codec, muxer, at_a_packet):
    path = write_video(tmp_path / name, codec=codec, images=draw_noisy_frames(100), muxer=muxer)
    with av.open(path) as container:
        position = [packet.pos for packet in container.demux()][50]
    path.write_bytes(path.read_bytes()[: position - 8 * (name == "a.avi") if at_a_packet else position + 30])
    video = VideoReader(path)
    assert list(video.frames(8))
    assert video.decode_error
    assert 1 < video.seconds < 2.2


def test_damage_in_the_middle_is_partial_and_reading_goes_on(tmp_path):
    path = write_video(tmp_path / "a.mp4", images=draw_noisy_frames(100), options={"g": "10"})
    data = bytearray(path.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 3000] = bytes(3000)
    path.write_bytes(data)
    video = VideoReader(path)
    assert len(list(video.frames(8))) == 32
    assert "damaged at" in video.decode_error


def test_packets_lost_from_a_transport_stream(tmp_path):
    path = write_video(tmp_path / "a.ts", images=draw_noisy_frames(100))
    data = path.read_bytes()
    path.write_bytes(data[: 188 * 100] + data[188 * 103 :])
    video = VideoReader(path)
    assert len(list(video.frames(8))) == 32
    assert "damaged at" in video.decode_error


def test_a_hole_in_a_transport_stream(tmp_path):
    path = write_video(tmp_path / "a.ts", 4, options={"g": "1"})
    with av.open(path) as container:
        starts = [packet.pos for packet in container.demux()]
    data = path.read_bytes()
    path.write_bytes(data[: starts[30]] + bytes(starts[71] - starts[30]) + data[starts[71] :])
    video = VideoReader(path)
    assert len(list(video.frames())) < 60
    assert "damaged from" in video.decode_error


def test_colours_that_cannot_be_converted(tmp_path):
    path = write_video(tmp_path / "a.mp4", 0.2, options={"x264-params": "colormatrix=YCgCo"})
    assert "colors" in get_error_cause(path)


def test_a_bad_image_among_good_ones_is_partial(tmp_path):
    for number in range(5):
        cv2.imwrite(str(tmp_path / f"{number}.png"), picture(0))
    (tmp_path / "2.png").write_text("not a picture")
    video = VideoReader(tmp_path)
    assert len(list(video.frames())) == 4
    assert "2.png" in video.decode_error


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"", "empty"),
        (b"Dear diary\n" * 500, "not a video"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS"),
    ],
    ids=["empty", "text", "lfs"],
)
@pytest.mark.parametrize("name", ["a.mp4", "a.txt", "a.avi", "a.h264"])
def test_not_video(tmp_path, name, content, expected):
    (tmp_path / name).write_bytes(content)
    assert expected in get_error_cause(tmp_path / name)


def test_mp4_without_its_index(tmp_path):
    path = write_video(tmp_path / "a.mp4")
    path.write_bytes(path.read_bytes()[:1500])
    assert "cut off" in get_error_cause(path)


def test_missing_file_empty_folder_and_pipe(tmp_path):
    assert "no such file" in get_error_cause(tmp_path / "a.mp4")
    assert "no such file" in get_error_cause(tmp_path / ("x" * 300))
    assert "no video or numbered images" in get_error_cause(tmp_path)
    os.mkfifo(tmp_path / "pipe.mp4")
    assert "pipe" in get_error_cause(tmp_path / "pipe.mp4")


@pytest.mark.parametrize("with_cover", [False, True])
def test_audio_only(tmp_path, with_cover):
    with av.open(tmp_path / "a.mp4", "w") as container:
        for write in [add(container) for add in [sound(1), cover_art][: 1 + with_cover]]:
            write()
    assert "audio only" in get_error_cause(tmp_path / "a.mp4")


@pytest.mark.parametrize("name", ["list.mp4", "list.m3u8", "list.ffconcat"])
def test_a_playlist_opens_nothing(tmp_path, name):
    write_video(tmp_path / "a.ts")
    with serve(tmp_path) as (url, asked):
        hls = "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{}\n#EXT-X-ENDLIST\n"
        for text in (hls, "ffconcat version 1.0\nfile {}\n"):
            for target in (f"{url}/a.ts", "a.ts"):
                (tmp_path / name).write_text(text.format(target))
                assert "playlist" in get_error_cause(tmp_path / name)
    assert asked == []


def test_too_large(tmp_path):
    assert "8192 x 8192" in get_error_cause(write_video(tmp_path / "a.mp4", 0.04, size=(8200, 16)))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.ts", "a.h264"])
def test_too_long_is_refused_before_decoding(tmp_path, monkeypatch, name):
    path = write_video(tmp_path / name, 700, rate=1, size=(32, 32))
    monkeypatch.setattr(VideoDecoder, "_decode_packet", lambda *_: pytest.fail("decoded"))
    assert "10 minutes" in get_error_cause(path)
    assert "`scan`" in get_error_cause(path)


def test_leaving_early_closes_the_file(tmp_path):
    path = write_video(tmp_path / "a.mp4")
    before = len(os.listdir("/dev/fd"))  # noqa: PTH208
    for _ in range(20):
        next(VideoReader(path).frames())
    assert len(os.listdir("/dev/fd")) <= before  # noqa: PTH208


@pytest.mark.parametrize(("name", "codec"), [("a.ts", "libx264"), ("a.avi", "mjpeg")])
def test_reading_continues_at_the_right_time_after_a_long_hole(tmp_path, name, codec):
    options = {"g": "1", "qmax": "2"} if codec == "mjpeg" else {"g": "1", "crf": "5"}
    pixel_format = "yuvj420p" if codec == "mjpeg" else "yuv420p"
    path = write_video(
        tmp_path / name, codec=codec, pix_fmt=pixel_format, images=draw_noisy_frames(100), options=options
    )
    with av.open(path) as container:
        positions = [packet.pos - 8 * (name == "a.avi") for packet in container.demux() if packet.size]
    data, start, end = path.read_bytes(), positions[25], positions[75]
    assert end - start > 200_000
    path.write_bytes(data[:start] + bytes(end - start) + data[end:])
    video = VideoReader(path)
    assert list(video.frames())[-1].time == pytest.approx(3.96)
    assert [gap.kind for gap in resolve_gaps(video.gaps)] == ["undecodable"]
    assert resolve_gaps(video.gaps)[0][1:] == pytest.approx((1, 3), abs=0.1)
