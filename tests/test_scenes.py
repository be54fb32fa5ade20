"""Inferred scene groups, and the splits, records and cards that depend on them."""

import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.scene_groups import measure_leaks
from datamodules.sources.catalogue import list_clips
from datamodules.sources.clip import LABELS, Clip
from datamodules.sources.scenes import link_descriptors
from datamodules.sources.splits import SCENE_LEAK_NOTICE, UNGROUPED_NOTICE, Splitter, leaked, split_hash
from datamodules.sources.survey import survey
from tests.helpers import cli, record, rows, write_video

TINY_MODEL = ["--model.init=random", "--model.frames.size=32", "--model.frames.frames=2"]
TRAINING_FLAGS = ["--config=frame_cnn", *TINY_MODEL, "--trainer.max_epochs=1"]


def write_camera_clips(directory, camera, indices=range(4), size=(160, 120), gain=1.0, occluded_width=0):
    """Write `<label>/<camera>-<index>.mp4`: figures that cross the camera's own background."""
    background = np.random.default_rng(camera).integers(30, 220, (9, 12, 3), np.uint8)
    background[:, :occluded_width] = np.random.default_rng([camera, 99]).integers(30, 220, (9, occluded_width, 3))
    for index in indices:
        rng = np.random.default_rng([camera, index])
        positions, velocities = rng.uniform(30, 100, (3, 2)), rng.uniform(-3, 3, (3, 2))
        images = []
        for frame_index in range(10):
            image = cv2.resize(background, (160, 120))
            for x, y in (positions + velocities * frame_index).astype(int).tolist():
                cv2.rectangle(image, (x, y), (x + 7, y + 18), (250, 240, 230), cv2.FILLED)
            images.append((cv2.resize(image, size) * gain).astype(np.uint8))
        write_video(directory / LABELS[index % 2] / f"{camera}-{index}.mp4", rate=10, images=images)
    return directory


def get_camera(path):
    return Path(path).name.partition("-")[0]


def survey_clips(*sources):
    return survey(list_clips(list(map(str, sources)))).clips


def get_cameras_by_group(clips):
    groups = {clip.group for clip in clips}
    return sorted(sorted({get_camera(clip.path) for clip in clips if clip.group == group}) for group in groups)


def make_clips(scene_sizes):
    """`scene_sizes` has each scene's numbers of non-violent and violent clips."""
    specs = [
        (str(scene), label) for scene, sizes in enumerate(scene_sizes) for label in (0, 1) for _ in range(sizes[label])
    ]
    return [
        Clip(Path(str(index)), label, scene, content=f"{index:04}", grouping="inferred", base_group=f"clip{index}")
        for index, (scene, label) in enumerate(specs)
    ]


def remove_inference_keys(directory):
    """Make the runs below `directory` look like those of a release without scene inference."""
    for path in directory.rglob("config.yaml"):
        config = yaml.safe_load(path.read_text())
        del config["data"]["infer_groups"]
        path.write_text(yaml.safe_dump(config))


@pytest.fixture(scope="module")
def five_cameras(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cameras")
    for camera in range(5):
        write_camera_clips(directory, camera)
    return directory


def test_clips_of_one_camera_form_one_group_at_any_size_or_brightness(five_cameras, tmp_path):
    write_camera_clips(tmp_path, 0, range(4, 6), size=(96, 54), gain=0.5)
    clips = survey_clips(five_cameras / "violent", five_cameras / "non-violent", tmp_path)
    assert get_cameras_by_group(clips) == [[str(camera)] for camera in range(5)]


def test_partly_occluded_clips_join_their_camera_when_cameras_are_few(tmp_path):
    for camera in range(3):
        write_camera_clips(tmp_path, camera)
        write_camera_clips(tmp_path, camera, range(4, 6), occluded_width=5)
    assert get_cameras_by_group(survey_clips(tmp_path)) == [["0"], ["1"], ["2"]]


def test_rare_video_format_joins_cameras_and_common_format_does_not(five_cameras, tmp_path):
    for camera in (5, 6):
        write_camera_clips(tmp_path, camera, range(2), size=(144, 100))
    assert get_cameras_by_group(survey_clips(five_cameras, tmp_path)) == [["0"], ["1"], ["2"], ["3"], ["4"], ["5", "6"]]


def test_split_does_not_depend_on_file_names(five_cameras, tmp_path):
    for index, path in enumerate(sorted(five_cameras.glob("*/*.mp4"), reverse=True)):
        (tmp_path / path.parent.name).mkdir(exist_ok=True)
        shutil.copy(path, tmp_path / path.parent.name / f"{index}.mp4")
    assert split_hash(Splitter()(survey_clips(tmp_path))) == split_hash(Splitter()(survey_clips(five_cameras)))


def test_declared_groups_are_not_joined(five_cameras, tmp_path):
    lines = [f"{path},{path.parent.name},{path.stem}" for path in five_cameras.glob("*/*.mp4")]
    (tmp_path / "clips.csv").write_text("\n".join(["path,label,group", *lines]))
    assert len({clip.group for clip in survey_clips(tmp_path / "clips.csv")}) == 20


def test_link_count_is_linear_for_one_large_scene():
    vectors = np.tile(np.eye(2, dtype=np.float32), (500, 1))
    same, similar = link_descriptors(vectors, np.full((1000, 4), 0.5, np.float32))
    assert len(same) == 998
    assert not (same.sum(1) % 2).any()
    assert len(similar) <= 3000


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30)), max_size=8), st.integers(0, 9))
def test_any_scene_sizes_can_be_split(scene_sizes, seed):
    clips = make_clips([(5, 5), *scene_sizes])
    folds = [Splitter(seed=seed, fold=fold)(clips) for fold in range(1, 6)]
    assert Counter(clip for splits in folds for clip in splits["test"]) == Counter(clips)
    for splits in (Splitter(seed=seed)(clips), *folds):
        assert Counter(clip for part in splits.values() for clip in part) == Counter(clips)


@pytest.mark.parametrize("seed", range(5))
def test_only_the_scenes_that_must_leak_are_divided(seed):
    splitter = Splitter(seed=seed)
    assert leaked(splitter(make_clips([(10, 10)] * 2))) == 0
    splits = splitter(make_clips([(0, 20), *[(4, 0)] * 5]))
    assert leaked(splits) == sum(clip.label for clip in splits["test"]) > 0
    splits = splitter(make_clips([(40, 40), *[(5, 5)] * 3]))
    assert (leaked(splits), Counter(clip.group for clip in splits["train"])["0"]) == (0, 80)


@pytest.mark.parametrize("seed", range(5))
def test_sources_that_share_scenes_are_split_as_one(seed):
    clips = make_clips([(2, 2)] * 6)
    two_sources = [replace(clip, source="ab"[(int(clip.content) + int(clip.group)) % 2]) for clip in clips]
    assert split_hash(Splitter(seed=seed)(two_sources)) == split_hash(Splitter(seed=seed)(clips))


def test_given_split_is_kept_when_it_shares_scenes():
    clips = [replace(c, split="train" if index % 5 else "test") for index, c in enumerate(make_clips([(5, 5)] * 4))]
    splits = Splitter()(clips)
    assert splits["test"] == sorted(clips[::5], key=lambda clip: clip.path)
    assert (sum(map(len, splits.values())), leaked(splits)) == (40, 8)


def test_fit_keeps_cameras_apart_and_reports_inference(five_cameras, tmp_path):
    run = tmp_path / "run"
    assert cli("fit", *TRAINING_FLAGS, "--data.source", five_cameras, "--out", run) == 0
    assert len({(get_camera(row["path"]), row["split"]) for row in rows(run / "split.csv")}) == 5
    assert (record(run)["protocol"]["grouping"], record(run)["protocol"]["leaked"]) == ("inferred", 0)
    assert "really share a camera with the others is unknown" in (run / "model/README.md").read_text()

    trained_camera = next(int(get_camera(row["path"])) for row in rows(run / "split.csv") if row["split"] == "train")
    for camera in (trained_camera, 9):
        write_camera_clips(tmp_path / "later", camera, range(4, 6))
    assert cli("evaluate", tmp_path / "later", "--model", run, "--out", tmp_path / "scores") == 0
    assert (record(tmp_path / "scores")["protocol"]["leaked"], record(tmp_path / "scores")["unseen"]["clips"]) == (2, 2)


def test_single_scene_trains_and_reports_its_leak(tmp_path):
    source, run = write_camera_clips(tmp_path / "clips", 0, range(10)), tmp_path / "run"
    assert cli("fit", *TRAINING_FLAGS, "--data.source", source, "--out", run) == 0
    assert cli("test", "--ckpt_path", run / "checkpoints/best.ckpt", "--out", tmp_path / "test") == 0
    assert cli("fit", *TRAINING_FLAGS, "--data.source", run / "split.csv", "--out", tmp_path / "repeat") == 0
    later = write_camera_clips(tmp_path / "later", 0, range(10, 20))
    assert cli("fit", "--from", run, "--trainer.max_epochs=1", "--data.source", later, "--out", tmp_path / "tuned") == 0
    for name in ("run", "test", "repeat", "tuned"):
        result = record(tmp_path / name)
        assert (result["notice"], result["protocol"]["leaked"], result["clips"]) == (SCENE_LEAK_NOTICE, 2, 2)
    assert record(tmp_path / "repeat")["protocol"]["split_hash"] == record(run)["protocol"]["split_hash"]
    card = (run / "model/README.md").read_text()
    assert SCENE_LEAK_NOTICE in card
    assert "2 of the test clips share an inferred group" in card


def test_crossval_makes_one_fold_per_scene_when_scenes_are_few(tmp_path):
    for camera in range(3):
        write_camera_clips(tmp_path / "clips", camera)
    assert cli("crossval", *TRAINING_FLAGS, "--data.source", tmp_path / "clips", "--out", tmp_path / "study") == 0
    protocol = record(tmp_path / "study")["protocol"]
    assert (protocol["folds"], protocol["leaked"], protocol["grouping"]) == (3, 0, "inferred")


def test_run_without_inferred_groups_keeps_its_split(five_cameras, tmp_path):
    run, source = tmp_path / "run", f"--data.source={five_cameras}"
    assert cli("fit", *TRAINING_FLAGS, source, "--data.infer_groups=false", "--out", run) == 0
    remove_inference_keys(run)
    expected_hash = record(run)["protocol"]["split_hash"]
    assert expected_hash != split_hash(Splitter()(survey_clips(five_cameras)))
    checkpoint = shutil.copy(run / "checkpoints/best.ckpt", tmp_path)
    assert cli("test", *TRAINING_FLAGS, source, "--ckpt_path", checkpoint, "--out", tmp_path / "test") == 0
    assert cli("fit", "--config", run / "config.yaml", "--out", tmp_path / "repeat") == 0
    assert cli("fit", "--ckpt_path", run / "checkpoints/last.ckpt", "--trainer.max_epochs=2") == 0
    for name in ("test", "repeat", "run"):
        result = record(tmp_path / name)
        assert (result["protocol"]["split_hash"], result["notice"]) == (expected_hash, UNGROUPED_NOTICE)
    stored_state = torch.load(run / "checkpoints/last.ckpt", weights_only=True)["VideoDataModule"]
    assert stored_state["split_hash"] == expected_hash
    assert yaml.safe_load((run / "config.yaml").read_text())["data"]["infer_groups"] is False


def test_study_without_inferred_groups_keeps_its_folds(five_cameras, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = ["crossval", *TRAINING_FLAGS, "--folds=2", "--data.source", five_cameras]
    assert cli(*command, "--data.infer_groups=false") == 0
    (study,) = Path("runs").glob("*-crossval-*/")
    remove_inference_keys(study)
    expected_hash = record(study)["protocol"]["split_hash"]
    (study / "metrics.json").unlink()
    shutil.rmtree(study / "runs/fold2-seed42")
    assert cli(*command) == 0
    assert record(study)["protocol"]["split_hash"] == expected_hash


def test_surveillance_fight_without_its_index_rarely_leaks(assets, tmp_path):
    declared = list_clips([str(assets / "data/surveillance-fight")])
    for name in ("fight", "noFight"):
        shutil.copytree(assets / "data/surveillance-fight" / name, tmp_path / name)
    clips = survey_clips(tmp_path)
    true_groups = {str(clip): original.group for clip, original in zip(clips, declared, strict=True)}
    assert {clip.grouping for clip in clips} == {"inferred"}
    assert max(Counter(clip.group for clip in clips).values()) <= 75
    assert max(measure_leaks(clips, true_groups, seed)[0] for seed in range(10)) < 0.25
