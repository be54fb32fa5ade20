import json
import shutil

import numpy as np
import pytest

from datamodules.errors import ZooError
from datamodules.people import weights
from datamodules.people.yolo import Yolo
from tests.helpers import cli, people, python, serve, write_video
from zoo import from_pretrained
from zoo.adaptation.training import start_weights

NO_NETWORK = """
import os, sys
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and os._exit(9))
import cli
cli.run()
"""


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    write_video(folder / "cam.mp4", 10, rate=10)
    lines = [f"{n + 1},1,{round((0.05 + n / 10 % 4 / 5) * 160) + 1},49,16,48,1,-1,-1,-1" for n in range(100)]
    (folder / "gt.txt").write_text("\n".join([*lines, "1,2,5,5,20,20,0,-1,-1,-1"]))
    assert (
        cli("adapt-detector", "label", folder / "cam.mp4", "--boxes", folder / "gt.txt", "--out", folder / "set") == 0
    )
    return folder / "set"


def test_frames_are_half_a_second_apart_and_split_by_time(dataset):
    taken = {s: sorted(int(p.stem[-7:]) for p in (dataset / "images" / s).iterdir()) for s in ("train", "val", "test")}
    assert taken == {"train": list(range(0, 70, 5)), "val": [70, 75, 80], "test": [85, 90, 95]}
    np.testing.assert_allclose(np.loadtxt(dataset / "labels/train/000-cam-0000000.txt"), [0, 0.1, 0.75, 0.1, 0.5])


def test_a_model_labels_and_corrections_are_never_overwritten(dataset, tmp_path, monkeypatch, caplog):
    found = people([0.2, 0.2, 0.4, 0.8], [0.5, 0.2, 0.6, 0.8], scores=[0.9, 0.15])
    monkeypatch.setattr(Yolo, "__call__", lambda _, frames: [found] * len(frames))
    video = dataset.with_name("cam.mp4")
    assert cli("adapt-detector", "label", video, tmp_path / "gone.mp4", "--out", tmp_path / "set") == 1
    assert list(tmp_path.iterdir()) == []
    assert cli("adapt-detector", "label", video, "--out", tmp_path / "set") == 0
    np.testing.assert_allclose(np.loadtxt(tmp_path / "set/labels/val/000-cam-0000070.txt"), [0, 0.3, 0.5, 0.2, 0.6])
    assert "model-labelled" in caplog.text
    assert cli("adapt-detector", "label", video, "--out", tmp_path / "set") == 2


@pytest.mark.parametrize("line", ["1 0.5 0.5 0.1 0.1", "0 50 50 10 10", "0 0,5 0,5 0,1 0,1"])
def test_a_bad_correction_is_named(dataset, tmp_path, capsys, line):
    copy = shutil.copytree(dataset, tmp_path / "set")
    (copy / "labels/val/000-cam-0000075.txt").write_text(f"0 0.5 0.5 1 0.1\n{line}\n")
    assert cli("adapt-detector", "train", copy, "--out", tmp_path / "out") == 1
    assert "000-cam-0000075.txt, line 2" in capsys.readouterr().err


def test_short_videos_go_whole_to_one_split(tmp_path, monkeypatch):
    monkeypatch.setattr(Yolo, "__call__", lambda _, frames: [people()] * len(frames))
    for number in range(10):
        write_video(tmp_path / f"in/{number}.mp4", rate=4)
    assert cli("adapt-detector", "label", tmp_path / "in", "--out", tmp_path / "set") == 0
    homes = {(image.name[:3], image.parent.name) for image in tmp_path.glob("set/images/*/*.jpg")}
    assert sorted(split for _, split in homes) == ["test"] * 2 + ["train"] * 6 + ["val"] * 2


@pytest.mark.parametrize("name", ["data.yaml", "images/test/000-cam-0000085.jpg"])
def test_a_broken_data_set_is_refused_before_training(dataset, tmp_path, capsys, name):
    (shutil.copytree(dataset, tmp_path / "set") / name).write_text("train: images/train")
    assert cli("adapt-detector", "train", tmp_path / "set", "--out", tmp_path / "out") == 1
    assert name in capsys.readouterr().err


def test_the_pose_model_stands_in_for_detection_weights(tmp_path, empty_cache, monkeypatch):
    (tmp_path / "mine.pt").write_bytes(b"pose")
    monkeypatch.setitem(
        weights.OFFICIAL, "yolo11n-pose.pt", weights.checksum_of(weights.pin(str(tmp_path / "mine.pt")))
    )
    with serve(tmp_path) as (url, _):
        monkeypatch.setattr(weights, "RELEASE", url)
        assert start_weights("n")[0] == "yolo11n-pose.pt"
        with pytest.raises(ZooError, match="--sizes"):
            start_weights("s")


def test_training_is_offline_and_its_weights_are_a_detector(dataset, blind_detector, few_clips, tmp_path):
    flags = ["--sizes", blind_detector, "--rates", 0.01, 0.0001, "--epochs", 1, "--image-size", 64, "--batch-size", 2]
    process = python("-c", NO_NETWORK, "adapt-detector", "train", dataset, "--out", tmp_path / "out", *flags)
    assert process.returncode == 0, process.stderr
    assert [line.split()[3] for line in process.stdout.splitlines()] == ["frames", "val", "val", "test"]
    record = json.loads((tmp_path / "out/metrics.json").read_text())
    assert {"precision", "recall", "map50", "map50_95"} <= record.keys()
    used = [np.genfromtxt(tmp_path / f"out/trials/{n}/results.csv", delimiter=",", names=True)["lrpg0"] for n in "12"]
    assert used[0] == pytest.approx(100 * used[1], rel=0.01)

    user_files = [tmp_path / "out/trials/2/weights/copy.pt", dataset / "labels/mine.cache"]
    for path in user_files:
        path.write_text("mine")
    command = ["adapt-detector", "train", dataset, "--out", tmp_path / "out", *flags, "--rates", 0.01, "--overwrite"]
    assert python("-c", NO_NETWORK, *command).returncode == 0
    assert [path.read_text() for path in user_files] == ["mine", "mine"]
    assert [path.name for path in tmp_path.glob("out/trials/2/**/*.*")] == ["copy.pt"]

    stages = ["--data.detector", tmp_path / "out/best.pt", "--data.pose", blind_detector]
    assert cli("fit", "--config", "push", "--data.source", few_clips, *stages, "--out", tmp_path / "push") == 0
    shutil.rmtree(tmp_path / "out")
    prediction = from_pretrained(tmp_path / "push").predict(write_video(tmp_path / "a.mp4", 0.5))
    assert (prediction.status, prediction.score, prediction.tracks) == ("ok", 0, None)
