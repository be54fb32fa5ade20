import hashlib
import shutil
from itertools import islice

import numpy as np
import pytest
import torch

from benchmarks.tracking import pets09_truth, score_tracks, track_frames
from datamodules.errors import UsageError, ZooError
from datamodules.people import weights
from datamodules.people.detections import LOOSE_CONFIDENCE, LOOSE_NMS
from datamodules.people.ultralytics_scope import contained_ultralytics
from datamodules.people.yolo import Yolo
from datamodules.people.yolo_network import PersonNetwork
from datamodules.video import VideoReader
from tests.helpers import python, serve

CUDA = pytest.param(
    "cuda", marks=[pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]
)
FOOTAGE = ["pets09/s2l1.mp4", "surveillance-fight/fight/fi056.mp4", "ut-interaction/segmented_set1/0_1_4.avi"]


@pytest.mark.parametrize("device", ["cpu", "cpu:0", CUDA])  # `cpu:0` takes the PyTorch path that CUDA takes
def test_matches_ultralytics_on_real_frames(assets, real_detector, device):
    ours, compared = Yolo(real_detector, device=device), 0
    tolerance = 0.02 if device == "cuda" else 1e-4
    for name in FOOTAGE:
        frames = list(islice(VideoReader(assets / "data" / name).frames(2), 6))
        with contained_ultralytics():
            from ultralytics import YOLO

            model = YOLO(real_detector)
            results = [model(f.image[..., ::-1], conf=LOOSE_CONFIDENCE, iou=LOOSE_NMS, device="cpu")[0] for f in frames]
        for found, result in zip(ours(frames), results, strict=True):
            sure = result[result.boxes.conf > (0.5 if device == "cuda" else 0)]
            assert device == "cuda" or len(found) == len(sure)
            # By place, as half precision can swap two people who score alike.
            same = [np.abs(found.boxes - box).sum(1).argmin() for box in sure.boxes.xyxyn.numpy()]
            # Ultralytics divides by the scale before rounding, which is up to half a pixel off.
            np.testing.assert_allclose(found.boxes[same], sure.boxes.xyxyn, atol=tolerance + 0.001)
            np.testing.assert_allclose(found.scores[same], sure.boxes.conf, atol=tolerance)
            np.testing.assert_allclose(found.keypoints[same, :, :2], sure.keypoints.xyn, atol=tolerance + 0.001)
            np.testing.assert_allclose(found.keypoints[same, :, 2], sure.keypoints.conf, atol=tolerance)
            compared += len(sure)
    assert compared > 15


def test_tracks_pets09s_true_boxes(assets):
    truth = pets09_truth(assets / "data" / "pets09")
    assert score_tracks(truth, track_frames(truth, list(truth), 4 / 3))["idf1"] > 0.5


def test_a_detection_model_reports_only_people(tmp_path):
    with contained_ultralytics():
        from ultralytics.nn.tasks import DetectionModel

        model = DetectionModel("yolo11n.yaml", nc=2, verbose=False)
    model.names = {0: "dog", 1: "person"}
    for winner, expected in ((1, 0.88), (0, 0)):
        for branch in model.model[-1].cv3:
            branch[-1].weight.data[:] = 0
            branch[-1].bias.data = 1.0 + torch.eye(2)[winner]
        torch.save({"model": model}, tmp_path / "two.pt")
        output = PersonNetwork(tmp_path / "two.pt")(torch.zeros(1, 64, 64, 3, dtype=torch.uint8))
        assert output.shape[1] == 6
        np.testing.assert_allclose(output[:, 1], expected, atol=0.01)


def test_the_process_is_left_as_it_was(blind_detector, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    script = """
import os, sys, cv2, numpy as np, torch
from datamodules.people.yolo import Yolo
from datamodules.video import Frame
def state():
    return dict(os.environ), torch.get_num_threads(), cv2.getNumThreads(), repr(np.ones(1) / 3), repr(torch.ones(40))
before = state()
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and os._exit(9))
frames = [Frame(0, 0, np.zeros((64, 96, 3), np.uint8))]
assert len(Yolo(sys.argv[1])(frames)[0]) == 0 and "ultralytics" not in sys.modules
assert len(Yolo(sys.argv[1], device="cpu:0")(frames)[0]) == 0
assert state() == before
assert sys.platform != "linux" or "libGL.so" not in open("/proc/self/maps").read()  # servers have none
"""
    process = python("-c", script, blind_detector)
    assert (process.returncode, process.stdout) == (0, ""), process.stderr
    assert list(tmp_path.iterdir()) == []


def test_a_file_that_is_not_weights(tmp_path):
    (tmp_path / "notes.pt").write_text("hello")
    with pytest.raises(ZooError, match=r"notes.pt can't be used.*not an Ultralytics checkpoint.*--data.detector"):
        Yolo(str(tmp_path / "notes.pt"))._loaded()
    with pytest.raises(UsageError, match="no such file"):
        Yolo("yolo99.pt")


def test_a_supplied_file_is_found_again_by_hash(tmp_path, empty_cache):
    (tmp_path / "mine.pt").write_bytes(b"weights")
    pinned = weights.pin(str(tmp_path / "mine.pt"))
    (tmp_path / "mine.pt").unlink()
    assert weights.locate(pinned).read_bytes() == b"weights"
    shutil.rmtree(empty_cache)
    with pytest.raises(ZooError, match=r"--data\.detector FILE"):
        weights.locate(pinned)


def test_official_weights_download_once_and_are_checked(tmp_path, empty_cache, monkeypatch):
    monkeypatch.setitem(weights.OFFICIAL, "yolo11n.pt", hashlib.sha256(b"right").hexdigest())
    with serve(tmp_path) as (url, asked):
        monkeypatch.setattr(weights, "RELEASE", url)
        with pytest.raises(ZooError, match=r"404.*--data.detector path/to/yolo11n.pt"):
            weights.locate("yolo11n.pt")
        (tmp_path / "yolo11n.pt").write_bytes(b"wrong")
        with pytest.raises(ZooError, match="SHA-256"):
            weights.locate("yolo11n.pt")
        assert [path for path in empty_cache.rglob("*") if path.is_file()] == []
        (tmp_path / "yolo11n.pt").write_bytes(b"right")
        asked.clear()
        assert weights.locate("yolo11n.pt").read_bytes() == weights.locate("yolo11n.pt").read_bytes() == b"right"
        assert asked == ["/yolo11n.pt"]
