"""Copies, spans and `audit`."""

import json
import os
import shutil
import zipfile

import cv2
import numpy as np
import pytest

from datamodules import cache
from datamodules.errors import UnreadableVideo, ZooError
from datamodules.sources import copies, public
from datamodules.sources import survey as surveying
from datamodules.sources.catalogue import list_clips
from datamodules.sources.seen import Seen
from datamodules.sources.survey import survey
from datamodules.video import VideoReader
from datamodules.video.decoder import VideoDecoder
from datamodules.video.time_range import TimeRange
from tests.helpers import YARD, cli, moment, serve, write_video


def surveyed(*sources):
    return survey(list_clips(list(map(str, sources))))


def test_re_encodes_are_copies_and_other_moments_are_not(tmp_path):
    for seed in range(20):
        write_video(tmp_path / f"a/fight/{seed}.mp4", images=moment(seed))
    other = tmp_path / "b/fight"
    write_video(other / "0.avi", codec="mpeg4", images=[cv2.resize(image, (96, 72)) for image in moment(0)])
    write_video(other / "1.mp4", rate=10, images=moment(1, 10), options={"crf": "32"})
    write_video(other / "2.mp4", images=[image[:, ::-1].copy() for image in moment(2)])
    write_video(other / "3.mp4", images=[np.pad(image, ((30, 30), (0, 0), (0, 0))) for image in moment(3)])
    write_video(other / "4.mp4", images=moment(4, start=0.85))
    write_video(other / "5.mp4", images=[image // 2 for image in moment(5)])
    shutil.copy(tmp_path / "a/fight/6.mp4", other)
    write_video(other / "7.mp4", images=[image * (n > 12) for n, image in enumerate(moment(7))])
    write_video(
        other / "8.mp4", images=[(image * min(1, n / 10)).astype(np.uint8) for n, image in enumerate(moment(8))]
    )
    write_video(other / "9.mp4", images=[np.pad(i, ((0, 0), (30, 30), (0, 0)), constant_values=16) for i in moment(9)])
    write_video(other / "empty.mp4", images=[YARD] * 50)
    write_video(other / "empty later.mp4", images=[YARD] * 40)
    found = surveyed(tmp_path / "a", tmp_path / "b")
    assert [[clip.path.stem for clip in clips] for clips in found.copies] == [[str(n)] * 2 for n in range(10)]
    assert len({clip.strict_group for clip in found.clips}) == 22


def test_one_figure_in_other_places_of_a_dark_picture_is_no_copy(tmp_path):
    for top in range(5, 90, 14):
        images = [cv2.rectangle(YARD * 0, (10 + 2 * n, top), (22 + 2 * n, top + 12), [255] * 3, -1) for n in range(40)]
        write_video(tmp_path / f"fight/{top}.mp4", images=images)
    assert surveyed(tmp_path).copies == []


def test_what_a_model_has_seen_is_known_after_moves_and_joins(tmp_path):
    for name, seed in {"a": 0, "b": 0, "c": 1, "d": 2, "e": 3, "f": 4}.items():
        write_video(tmp_path / f"{name}.mp4", images=moment(seed))
    (tmp_path / "old.csv").write_text("path,label,group\na.mp4,1,-first\nb.mp4,1,second\nc.mp4,1,third")
    Seen().plus(surveyed(tmp_path / "old.csv").clips).write(tmp_path / "seen.json")
    write_video(tmp_path / "c.mp4", images=moment(9))
    write_video(tmp_path / "c again.mp4", images=moment(1), options={"crf": "30"})
    lines = ["c again.mp4,1,x", "c.mp4,1,z", "d.mp4,1,-first", "e.mp4,1,Second", "f.mp4,1,y"]
    (tmp_path / "new.csv").write_text("\n".join(["path,label,group", *lines]))
    seen, doubt = Seen.read(tmp_path / "seen.json").among(surveyed(tmp_path / "new.csv").clips)
    assert (sorted(clip.path.stem for clip in seen), doubt) == (["c again", "d", "e"], None)


def test_few_pairs_are_compared():
    rng, asked = np.random.default_rng(0), []
    hashed = [(rng.integers(0, 256, (12, 32), np.uint8), np.arange(12)) for _ in range(2000)]
    frames = rng.integers(0, 256, (16, 32, 32), np.uint8)
    links = list(copies.find_copies([*hashed, *[hashed[0]] * 500], lambda clip: asked.append(clip) or frames))
    assert len(links) == 500
    assert len(asked) == 1000


def test_real_moments_on_one_camera(assets, tmp_path):
    video = assets / "data/pets09/s2l1.mp4"
    lines = [f"{video},0,{start},{start},{start + 2}" for start in range(0, 70, 2)]
    write_video(
        tmp_path / "again.mp4",
        rate=7,
        images=[f.image for f in VideoReader(video, time_range=TimeRange(8, 10)).frames(7, 384)],
    )
    (tmp_path / "m.csv").write_text("\n".join(["path,label,group,start,end", *lines, "again.mp4,0,x,,"]))
    assert [[clip.span.start for clip in clips] for clips in surveyed(tmp_path / "m.csv").copies] == [[8, 0]]


@pytest.mark.parametrize(
    ("name", "codec", "start"),
    [
        ("a.mp4", "libx264", 0), ("a.mkv", "libx264", 3), ("a.ts", "libx264", 1.4), ("a.avi", "mpeg4", 0),
        ("a.mpg", "mpeg2video", 0), ("a.h264", "libx264", 0), ("a.wmv", "wmv2", 0),
    ],
)  # fmt: skip
def test_a_span_has_the_frames_of_the_whole_and_skips_the_rest(tmp_path, monkeypatch, name, codec, start):
    options = {"g": "20", **({} if codec == "wmv2" else {"bf": "2"})}
    path = write_video(tmp_path / name, 12, codec=codec, start=start, options=options)
    whole, decode, decoded = list(VideoReader(path).frames()), VideoDecoder._decode_packet, []
    monkeypatch.setattr(VideoDecoder, "_decode_packet", lambda *call: decoded.append(1) or decode(*call))
    for span in (TimeRange(9, 10), TimeRange(0.4, 1.4), TimeRange(11)):
        decoded.clear()
        video = VideoReader(path, time_range=span)
        frames, expected = list(video.frames(25)), whole[round(span.start * 25) :][:25]
        np.testing.assert_array_equal([frame.image for frame in frames], [frame.image for frame in expected])
        assert [frame.time for frame in frames] == pytest.approx(np.arange(25) / 25, abs=0.002)
        assert video.decode_error is None
        assert len(decoded) < 90


def test_spans_of_a_long_video(tmp_path):
    write_video(tmp_path / "night.mkv", 700, 1, size=(32, 32))
    assert len(list(VideoReader(tmp_path / "night.mkv", time_range=TimeRange(697, 700.9)).frames())) == 3
    for span, cause in [(TimeRange(10, 690), "limit"), (TimeRange(698, 705), "too soon"), (TimeRange(700), "too soon")]:
        with pytest.raises(UnreadableVideo, match=cause):
            list(VideoReader(tmp_path / "night.mkv", time_range=span).frames())


def test_overlapping_spans_are_joined_however_still(tmp_path):
    write_video(tmp_path / "a.mp4", images=[YARD] * 200)
    rows = ["a.mp4,1,a,0,3", "a.mp4,1,b,1,2", "a.mp4,1,c,2.5,4", "a.mp4,0,d,4,6"]
    (tmp_path / "m.csv").write_text("\n".join(["path,label,group,start,end", *rows]))
    clips = surveyed(tmp_path / "m.csv").clips
    assert [clip.group for clip in clips] == ["a", "a", "a", "d"]
    assert len({clip.content for clip in clips}) == 4


def test_a_remembered_hash_is_never_stale(tmp_path, monkeypatch):
    monkeypatch.setattr(surveying, "REMEMBERED_BYTES", 0)
    monkeypatch.setattr(surveying, "SETTLED_SECONDS", 0)
    path = write_video(tmp_path / "fight/a.mp4")
    before, status = surveyed(tmp_path).clips, path.stat()
    with monkeypatch.context() as patch:
        patch.setattr(VideoReader, "compute_content_hash", lambda _: pytest.fail("read it again"))
        assert surveyed(tmp_path).clips == before
    path.write_bytes(path.read_bytes().replace(b"x264 - core", b"x264 + core"))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert surveyed(tmp_path).clips[0].content != before[0].content


def test_audit(tmp_path, capsys):
    for n in range(16):
        write_video(
            tmp_path / f"{'val' if n < 4 else 'train'}/{'Fight' if n % 2 else 'NonFight'}/{n}.mp4", images=moment(n)
        )
    write_video(tmp_path / "train/Fight/leak.mp4", images=moment(0), options={"crf": "30"})
    assert cli("audit", tmp_path) == 0
    printed = capsys.readouterr().out
    assert "17 clips in 1 group" in printed
    assert "LEAK: 4 of 4 test clips share a scene" in printed
    assert "re-encoded or overlapping, OPPOSITE LABELS" in printed
    assert "leak.mp4: shares a source or footage with a test clip" in printed
    (tmp_path / "val/Fight/bad.mp4").touch()
    assert cli("audit", "--json", "--data.source", tmp_path, "--out", tmp_path / "out") == 1
    report = json.loads(capsys.readouterr().out)
    assert report == json.loads((tmp_path / "out/audit.json").read_text())
    assert [fault["cause"] for fault in report["unreadable"]] == ["the file is empty; copy it again"]
    assert report["split"]["test"]["clips"] == 4
    assert cli("audit", tmp_path / "train/Fight") == 0
    assert "has no non-violent clips" in capsys.readouterr().out


def test_downloading_surveillance_fight(tmp_path, empty_cache, monkeypatch):
    files = {"fight/fi001.mp4": "a", "noFight/nofi001.mp4": "b", "videos.txt": "https://a\nfi001: 0\nnofi001: 1"}
    for name, text in files.items():
        (tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "set" / name).write_text(text)
    (tmp_path / "archive").mkdir()
    archive = tmp_path / f"archive/{public.COMMIT}.zip"

    def publish(files):
        with zipfile.ZipFile(archive, "w") as packed:
            for name, text in {**files, "README.md": "", "../outside.mp4": ""}.items():
                packed.writestr(f"fight-detection-surv-dataset-{public.COMMIT}/{name}", text)

    monkeypatch.setattr(public, "CHECKSUM", public._checksum(tmp_path / "set"))
    with serve(tmp_path) as (address, asked):
        monkeypatch.setattr(public, "REPOSITORY", address)
        for spoil, cause in [
            (lambda: None, "404"),
            (lambda: publish(files | {"fight/fi001.mp4": "c"}), "wrong SHA-256"),
            (lambda: archive.write_bytes(archive.read_bytes()[:200]), "not a zip"),
        ]:
            spoil()
            with pytest.raises(ZooError, match=f"{cause}.*clone"):
                list_clips(["surveillance-fight"])
        assert not list(cache.root().rglob("*.mp4"))
        publish(files)
        asked.clear()
        clips = list_clips(["surveillance-fight"])
        assert [(clip.label, clip.group) for clip in clips] == [(1, "https://a"), (0, "https://a")]
        assert list_clips(["surveillance-fight"]) == clips
        assert len(asked) == 1
        clips[0].path.unlink()
        assert list_clips(["surveillance-fight"]) == clips
        user_file = clips[0].path.with_name("notes.txt")
        user_file.write_text("mine")
        with pytest.raises(ZooError, match="not part of Surveillance Fight"):
            list_clips(["surveillance-fight"])
        assert user_file.read_text() == "mine"
    assert len(list(cache.root().rglob("*.mp4"))) == 2


def test_the_pinned_checksum_is_the_real_sets(assets):
    assert public._checksum(assets / "data/surveillance-fight") == public.CHECKSUM
