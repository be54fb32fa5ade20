"""The cache and the data module: never stale, never twice."""

import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
import torch

from datamodules import cache
from datamodules.batches import Item, Windows
from datamodules.errors import ZooError
from datamodules.features import Frozen, cache_features
from datamodules.files import atomic
from datamodules.finder import Finder
from datamodules.module import VideoDataModule
from datamodules.people.tracker import Tracking
from datamodules.people.yolo import Yolo
from datamodules.prepare import prepare
from datamodules.sources.catalogue import list_clips
from datamodules.sources.demo import render
from datamodules.sources.survey import survey
from datamodules.video import VideoReader
from datamodules.views.crop import Crop
from tests.helpers import ROOT, cli, people, small_demo, write_video
from zoo.models.idg import IDG

VIEWS = IDG("gnn_only").preprocessing.model_copy(update={"crop": Crop(size=32)})


@pytest.fixture
def work(tmp_path, empty_cache, monkeypatch):
    """Prepares one clip with a stand-in detector. Gives the videos decoded, the frames detected, and the entries."""
    write_video(tmp_path / "set/fight/a.mp4")
    done, frames = [0, 0], VideoReader.frames

    def decode(*arguments):
        done[0] += 1
        return frames(*arguments)

    def detect(_, batch):
        done[1] += len(batch)
        return [people([0.1, 0.1, 0.3, 0.9], frame=frame.index) for frame in batch]

    monkeypatch.setattr(VideoReader, "frames", decode)
    monkeypatch.setattr(Yolo, "__call__", detect)

    def run(detector="yolo11n-pose.pt", **changes):
        clips = survey(list_clips([str(tmp_path / "set")])).clips
        done[:] = 0, 0
        views = VIEWS.model_copy(update=changes)
        prepared, _ = prepare(clips, views, Finder(views, detector))
        return *done, prepared[clips[0].content].windows[0]

    return run


def test_only_what_changed_is_done_again(work, tmp_path):
    *first, entries = work()
    assert first == [1, 16]
    assert work() == (0, 0, entries)
    assert work(crop=None)[:2] == (0, 0)
    assert work(tracking=Tracking(iou=0.4))[:2] == (1, 0)
    assert work(crop=Crop(size=48))[:2] == (1, 0)
    assert work("yolo11x.pt")[:2] == (1, 16)
    (tmp_path / "set/fight/a.mp4").rename(tmp_path / "set/fight/b.mp4")
    assert work() == (0, 0, entries)
    write_video(tmp_path / "set/fight/b.mp4", 1)
    assert work()[:2] == (1, 8)


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:200] + b"!!" + b[202:]])
def test_damaged_entries_are_rebuilt(work, empty_cache, damage):
    entry = work()[2]["crop"]
    pixels = cache.load(entry)["pixels"]
    for path in empty_cache.glob("*/*/*"):
        path.write_bytes(damage(path.read_bytes()))
    assert work()[:2] == (1, 16)
    np.testing.assert_array_equal(cache.load(entry)["pixels"], pixels)


def test_no_flipped_byte_gives_other_arrays(tmp_path):
    path = tmp_path / "entry"
    cache.store(path, {"a": np.arange(4), "b": np.ones(2)})
    whole = path.read_bytes()
    for place in range(len(whole)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x41]) + whole[place + 1 :])
        loaded = cache.load(path)
        assert loaded is None or {k: v.tolist() for k, v in loaded.items()} == {
            "a": [0, 1, 2, 3],
            "b": [1, 1],
        }


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "a").write_text("old")

    def write():
        with atomic(tmp_path / "a") as scratch:
            scratch.write_text("half")
            raise OSError(28, "No space left on device")

    with pytest.raises(OSError, match=f"No space.*{tmp_path}"):
        write()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_augmentation_mirrors_all_views_or_none(work):
    entries = work()[2]
    plain = cache.load(entries["crop"])["pixels"]
    torch.manual_seed(0)
    samples = [Windows([Item(0, 1, [entries])], VIEWS.views, augment=True)[0] for _ in range(20)]
    seen = {(np.array_equal(s["crop"]["pixels"], plain), round(float(s["graph"]["x"][0, 0]), 3)) for s in samples}
    assert seen == {(True, 0.2), (False, 0.8)}


def test_frozen_features_are_mirrored_with_the_graph(work):
    entries, frozen = work()[2], Frozen("crop", lambda _: lambda arrays: arrays["pixels"][0, 0, :, 0], "first row")
    cache_features(frozen, VIEWS.crop, [entries], [entries])
    row = cache.load(entries["crop"])["pixels"][0, 0, :, 0].tolist()
    assert row != row[::-1]
    windows = Windows([Item(0, 1, [frozen.substitute(entries)])], VIEWS.views, augment=True)
    for sample in (windows[0] for _ in range(20)):
        assert sample["features"]["features"].tolist() == (row if sample["graph"]["x"][0, 0] < 0.5 else row[::-1])


def test_prepare_goes_on_after_a_kill(empty_cache, caplog):
    command = ["prepare", "--config", "zoo/idg.yaml"]
    with subprocess.Popen([sys.executable, ROOT / "cli.py", *command], stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and len(list(empty_cache.glob("clips/*/[!.]*"))) < 5:
            time.sleep(0.005)
        process.kill()
    finished = len(list(empty_cache.glob("clips/*/[!.]*")))
    assert 5 <= finished < 160
    assert cli(*command) == 0
    assert f"{160 - finished} decoded, {finished} from the cache" in caplog.text


def test_unreadable_clips_stop_the_run_or_are_listed(tmp_path, blind_detector, caplog):
    manifest = small_demo(tmp_path)
    (tmp_path / "push0.mp4").write_bytes(b"")
    with pytest.raises(ZooError, match=r"push0.mp4: the file is empty(.|\n)*--data.skip_unreadable"):
        VideoDataModule(str(manifest)).prepare(VIEWS)
    assert "Prepared" not in caplog.text  # it was refused before the slow part
    cut = write_video(tmp_path / "cut.mkv", 8).read_bytes()
    (tmp_path / "greet2.mp4").write_bytes(cut[: len(cut) // 2])
    (tmp_path / "walk1.mp4").unlink()
    data = VideoDataModule(str(manifest), blind_detector, skip_unreadable=True)
    data.prepare(VIEWS)
    assert sum(map(len, data.splits.values())) == 17
    assert "greet2.mp4: ends at" in caplog.text
    assert "push0.mp4: the file is empty" in caplog.text
    assert "walk1.mp4: no such file" in caplog.text


def test_demo_scenes_are_seeded_and_differ_only_in_motion(tmp_path):
    for action in ("greet", "fight"):
        render(tmp_path / f"{action}.mp4", 3, action)
    shutil.move(tmp_path / "fight.mp4", tmp_path / "again.mp4")
    render(tmp_path / "fight.mp4", 3, "fight")
    assert (tmp_path / "fight.mp4").read_bytes() == (tmp_path / "again.mp4").read_bytes()
    greet, fight = (
        np.stack([f.image for f in VideoReader(tmp_path / f"{n}.mp4").frames()]) for n in ("greet", "fight")
    )
    changed = (np.abs(greet.astype(int) - fight).max(-1) > 50).mean((1, 2))
    assert changed[0] < 0.002 < 0.01 < changed[-8:].mean()
