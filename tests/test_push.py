import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from sklearn.ensemble import RandomForestClassifier

from datamodules.errors import ZooError
from datamodules.files import sha256
from datamodules.people.angles import body_angles, joints
from datamodules.people.detections import People, box_iou
from datamodules.people.top_down import CLOSE_UP, TopDown
from datamodules.people.tracker import track
from datamodules.people.yolo import Yolo
from datamodules.sources.demo.motion import ASPECT, RATE, play
from datamodules.video import VideoReader
from datamodules.views.base import Window
from datamodules.views.pairs import ANGLE_FEATURES, FEATURES, Pairs
from tests.helpers import cli, people, predict_json, rows
from zoo import from_pretrained
from zoo.inference.compiled import compiled_predictor
from zoo.models import forest
from zoo.models.push import BYTETRACK, Push
from zoo.saved import SavedModel
from zoo.training.cli import TrainingCLI

BLANK = np.zeros((90, 160, 3), np.uint8)


@pytest.fixture(scope="module")
def push_run(tmp_path_factory):
    out = tmp_path_factory.mktemp("push")
    assert cli("fit", "--config", "zoo/push.yaml", "--out", out) == 0
    return out


def acted(action, change=lambda points: points, scene=0):
    """A window of the demo's first two figures. `change` gets their keypoints [T, 2, 17, 3]."""
    points = np.stack([figure.keypoints() for figure in play(scene, action)[:2]], 1) / [ASPECT, 1]
    points = change(np.concatenate([points, np.ones_like(points[..., :1])], -1))
    boxes = np.concatenate([points[..., :2].min(2) - 0.02, points[..., :2].max(2) + 0.02], -1)
    count = points.shape[1]
    seen = [
        replace(People.seen(t, boxes[t], np.ones(count), points[t]), ids=np.arange(count)) for t in range(len(points))
    ]
    return Window([BLANK] * len(points), People.join(seen), RATE)


def test_angles_of_a_known_pose():
    keypoints = np.zeros((17, 3))
    for joint, place in {5: (2, 1), 6: (2, 1), 7: (3, 2), 8: (1, 2), 11: (1, 2), 12: (1, 2), 13: (1, 3)}.items():
        keypoints[joint] = place[0] / 2, place[1], 0.9  # in a frame twice as wide as it is high
    keypoints[14] = 0.5, 3, 0.2
    np.testing.assert_allclose(body_angles(joints(keypoints, 2, 0.5)), [90, 0, 135, np.nan, 45], atol=1e-5)


def test_pair_features_ignore_order_mirrors_and_faces():
    swap_sides = [0, 2, 1, 4, 3, 6, 5, 8, 7, 10, 9, 12, 11, 14, 13, 16, 15]
    plain = Pairs()(acted("push"))["pairs"]
    assert plain.shape[0] == 1
    assert not np.isnan(plain).any()
    for change in (
        lambda points: points[:, ::-1],
        lambda points: points[:, :, swap_sides] * [-1, 1, 1] + [1, 0, 0],
        lambda points: points * np.where(np.arange(17) < 5, [[1], [1], [0]], 1).T,
    ):
        np.testing.assert_allclose(Pairs()(acted("push", change))["pairs"], plain, atol=0.02)


def unsure(*joints):
    return lambda points: points * np.where(np.isin(np.arange(17), joints)[:, None], [1, 1, 0.4], 1)


def test_unsure_keypoints_are_missing():
    (features,) = Pairs()(acted("push", unsure(7, 8)))["pairs"]
    assert np.isnan(features[:ANGLE_FEATURES]).tolist() == [True] * 16 + [False] * 24  # the arms' angles


def only_in_one_frame(points):
    points[1:, 1, :, 2] = 0
    return points


@pytest.mark.parametrize(
    "change",
    [
        unsure(5, 6),
        lambda points: points[:, [0, 0]] + np.array([[0, 0, 0], [0.005, 0.01, 0]])[:, None],
        lambda points: (
            points * np.array([[1, 1, 1], [1, 0.45, 1]])[:, None] + np.array([[0, 0, 0], [0, 0.35, 0]])[:, None]
        ),
        only_in_one_frame,
    ],
    ids=["legs alone", "one person in two boxes", "far behind", "one frame"],
)
def test_what_is_not_a_pair(change):
    assert len(Pairs()(acted("push", change))["pairs"]) == 0


def test_the_papers_variant_sees_only_angles_and_bystanders_are_not_learnt():
    rng = np.random.default_rng(0)
    calm, pushes = rng.random((40, 3, FEATURES)), rng.random((20, 4, FEATURES))
    pushes[:, 0] += 1  # the other three pairs of each push clip stand by
    for variant, width in (("angles", ANGLE_FEATURES), ("motion", FEATURES)):
        model = Push(variant)
        model._gathered = [(int(n >= 40), n, pairs) for n, pairs in enumerate([*calm, *pushes])]
        grown = model._grow()
        assert grown.n_features_in_ == width
        assert grown.predict_proba(pushes[:, 1, :width])[:, 1].max() < 0.1


def test_every_window_of_a_long_clip_trains_the_forest(few_clips, tmp_path, monkeypatch):
    grow, seen = Push._grow, []
    monkeypatch.setattr(Push, "_grow", lambda model: seen.extend(model._gathered) or grow(model))
    windows = ["--model.sampling.whole", 1, "--model.sampling.window", 1, "--model.sampling.stride", 0.5]
    assert cli("fit", "--config", "push", *windows, "--data.source", few_clips, "--out", tmp_path) == 0
    assert len(seen) == 3 * sum(row["split"] == "train" for row in rows(tmp_path / "split.csv"))


def test_one_person_or_two_far_apart_are_never_a_push(push_run):
    model, compiled = from_pretrained(push_run), compiled_predictor(SavedModel.open(push_run))
    assert model.score({"pairs": Pairs()(acted("push"))}).max() > 0.5
    apart = np.array([[0, 0, 0], [3, 0, 0]])[:, None]
    for change in (lambda points: points[:, :1], lambda points: points[:, 1:], lambda points: points + apart):
        sample = {"pairs": Pairs()(acted("push", change))}
        assert model.probabilities({"pairs": [sample["pairs"]["pairs"]]}).tolist() == [0]
        assert compiled.judge_window(sample) == (0, {})


def test_it_learns_the_demo_and_says_who_and_when(push_run, capsys):
    assert json.loads((push_run / "metrics.json").read_text())["accuracy"] >= 0.8
    paths = [row["path"] for row in rows(push_run / "predictions.csv") if "push-" in row["path"]]
    assert paths
    for path, found in zip(paths, predict_json(capsys, *paths, "--model", push_run)[1], strict=True):
        assert len(set(found["tracks"])) == 2
        arms, frame = play(int(path[-6:-4]), "push")[0].shoulders.min(1), round(found["time"] * RATE)
        assert arms[frame - 2 : frame + 3].max() > 1.4  # both are right out, to within one analysed frame
        assert all(bottom - top > 0.35 for _, top, _, bottom in found["boxes"])  # not the small passer-by


def test_a_long_clip_gives_the_time_in_the_clip(push_run):
    views = from_pretrained(push_run).preprocessing
    window = acted("push")
    frames = [window.people[window.people.frames == frame] for frame in range(0, 32, 2)]
    early, late = (views.of(views.window([BLANK] * 16, frames, start))["pairs"]["time"] for start in (0, 60))
    assert set(late - early) == {60}


def test_the_stored_forest_gives_scikit_learns_probabilities(tmp_path):
    rng = np.random.default_rng(0)
    samples = rng.normal(size=(600, 6))
    labels = samples[:, 0] + samples[:, 1] * samples[:, 2] > 0
    samples[:, :4][rng.random((600, 4)) < 0.2] = np.nan
    samples[300:, 4:][rng.random((300, 2)) < 0.2] = np.nan  # in columns that training never saw missing
    classifier = RandomForestClassifier(30, min_samples_leaf=3, random_state=0).fit(samples[:300], labels[:300])
    save_file(forest.flatten(classifier), tmp_path / "forest.safetensors")
    stored = load_file(tmp_path / "forest.safetensors")
    forest.check(stored, 6)
    on_thresholds = np.tile(stored["threshold"][np.isfinite(stored["threshold"])][:200, None], 6)
    for x in (samples, on_thresholds):
        np.testing.assert_allclose(forest.probabilities(stored, x), classifier.predict_proba(x)[:, 1], atol=1e-12)


@pytest.mark.parametrize(
    ("name", "value"), [("left", 0), ("right", 10**6), ("feature", 999), ("roots", -2), ("value", 7)]
)
def test_a_forest_with_a_bad_index_never_loads(push_run, tmp_path, name, value):
    folder = shutil.copytree(push_run / "model", tmp_path / "model")
    tensors = load_file(folder / "model.safetensors")
    tensors[f"forest.{name}"][0] = value
    save_file(tensors, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text()) | {"weights_sha256": sha256(folder / "model.safetensors")}
    (folder / "config.json").write_text(json.dumps(config))
    for load in (from_pretrained, lambda path: compiled_predictor(SavedModel.open(path))):
        with pytest.raises(ZooError, match="out of range"):
            load(folder)


def test_bytetrack_follows_a_runner_whom_the_iou_tracker_loses():
    frames = [people([0.1 + n / 20, 0.2, 0.2 + n / 20, 0.8], [0.8, 0.1, 0.9, 0.5]) for n in range(8)]
    frames[4] = replace(frames[4], scores=np.array([0.9, 0.15], np.float32))
    tracks = track(frames, 1, BYTETRACK)
    assert sorted(tracks.ids.tolist()) == [0] * 8 + [1] * 8
    assert track(frames, 1, BYTETRACK).ids.tolist() == tracks.ids.tolist()
    assert len(set(track(frames, 1, BYTETRACK.model_copy(update={"tracker": "iou"})).ids)) == 9
    assert len(track([people()] * 2, 1, BYTETRACK)) == 0


def test_one_tracking_flag_leaves_the_models_other_defaults():
    model = TrainingCLI("fit", ["--config", "push", "--model.tracking.max_lost", "3"]).model
    assert model.preprocessing.tracking == BYTETRACK.model_copy(update={"max_lost": 3})


def test_the_second_stage_finds_the_pose_models_own_keypoints(assets, real_detector):
    frames = list(VideoReader(assets / "data/ut-interaction/segmented_set1/16_3_5.avi").frames(1))
    direct = [found[found.scores > 0.6] for found in Yolo(real_detector)(frames)]
    boxes_only = [replace(found, keypoints=found.keypoints[:, :0]) for found in direct]
    staged = People.join(TopDown(lambda _: boxes_only, Yolo(real_detector, CLOSE_UP))(frames))
    direct = People.join(direct)
    assert np.diag(box_iou(staged.boxes, direct.boxes)) == pytest.approx(1)
    sure = (direct.keypoints[..., 2] > 0.8) & (staged.keypoints[..., 2] > 0.8)
    assert sure.sum() > 40
    assert np.median(np.abs(staged.keypoints - direct.keypoints)[sure][:, :2]) < 0.01
