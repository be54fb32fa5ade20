"""Motion: frame differences, looks, takes, balanced draws and the shipped weights."""

import json
from collections import Counter

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lightning import Trainer

from datamodules.module import VideoDataModule
from datamodules.motion.takes import take
from datamodules.preprocessing import Preprocessing
from datamodules.sources.demo import render
from datamodules.views.looks import GREY, Looks
from tests.helpers import ROOT, cli, predict_json, python, record, rows, write_video
from zoo import from_pretrained
from zoo.models.motion import TEN_A_SECOND, Motion
from zoo.saved import SHIPPED

STREET = cv2.GaussianBlur(np.random.default_rng(0).integers(0, 256, (400, 700), np.uint8), (0, 0), 3)
STREET = cv2.normalize(STREET, None, 20, 200, cv2.NORM_MINMAX)
SMALL = ["--config", "motion", "--model.init", "random", "--model.looks.size", 32, "--model.looks.steps", 1]
SMALL += ["--data.draws", 64, "--data.takes", 2, "--trainer.max_epochs", 1, "--trainer.check_val_every_n_epoch", 1]


def street(*movers, camera=lambda n: (0, 0), frames=20):
    """Grey 640 x 360 frames. A mover is the centre and the radius of a disc that jumps about."""
    rng, images = np.random.default_rng(1), []
    for number in range(frames):
        x, y = camera(number)
        images.append(STREET[20 + y : 380 + y, 30 + x : 670 + x].copy())
        for centre, radius in movers:
            cv2.circle(images[-1], (centre + rng.integers(-radius, radius, 2)).tolist(), radius, 255, cv2.FILLED)
    return images


def looks(images, **settings):
    views = Preprocessing(sampling=TEN_A_SECOND, looks=Looks(**settings))
    return views.of(views.window(images, []))["looks"]


def holds(boxes, x, y):
    return (boxes[:, 0] < x / 640) & (x / 640 < boxes[:, 2]) & (boxes[:, 1] < y / 360) & (y / 360 < boxes[:, 3])


def change(arrays):
    return np.abs(arrays["pixels"].astype(int) - GREY).mean()


def in_colour(images):
    return [cv2.cvtColor(image, cv2.COLOR_GRAY2RGB) for image in images]


def test_looks_are_square_and_go_to_the_motion():
    boxes = looks(street(((500, 100), 12)))["boxes"]
    assert holds(boxes[:4], 500, 100).all()
    sides = (boxes[:, 2:] - boxes[:, :2]) * (640, 360)
    np.testing.assert_allclose(sides[:, 0], np.array([0.12, 0.21, 0.36, 0.56, 0.16, 0.1]) * 480, rtol=0.01)
    np.testing.assert_allclose(sides[:, 0], sides[:, 1], rtol=0.01)


def test_small_motion_is_seen_behind_large():
    boxes = looks(street(((150, 200), 35), ((560, 60), 6)))["boxes"]
    assert holds(boxes[1:4], 150, 200).all()
    assert not holds(boxes[:4], 560, 60).any()
    assert holds(boxes[4:], 560, 60).any()


@pytest.mark.parametrize("camera", [lambda n: (3 * n - 30, 0), lambda n: (n * 7 % 9, n * 5 % 7)], ids=["pan", "shake"])
def test_the_cameras_own_movement_is_taken_out(camera):
    images = street(camera=camera)
    assert change(looks(images)) < change(looks(images, steady=False)) / 8
    assert holds(looks(street(((500, 100), 12), camera=camera))["boxes"][:4], 500, 100).all()


def test_a_shaken_camera_gives_nearly_the_looks_of_a_still_one():
    still = street(((320, 180), 12))
    shaken = [np.roll(image, (n % 3 - 1) * 6, (1, 0)) for n, image in enumerate(still)]
    one, other = (looks(images)["pixels"][1, 0].transpose(1, 2, 0).copy() for images in (still, shaken))
    assert cv2.matchTemplate(one, other[8:-8, 8:-8], cv2.TM_CCOEFF_NORMED).max() > 0.95  # a look may lie a little aside


def test_a_light_switching_on_does_not_draw_the_looks():
    images = street(((500, 100), 12))
    assert holds(looks([image // 4 for image in images[:9]] + images[9:])["boxes"][:4], 500, 100).all()


def test_repeated_frames_are_left_out():
    images = street(((300, 200), 20), frames=10)
    slow = looks([image for image in images for _ in range(2)])
    np.testing.assert_array_equal(slow["pixels"], looks(images)["pixels"])


def test_contrast_counts_little():
    images = street(((300, 200), 20))
    assert change(looks([image // 2 for image in images])) == pytest.approx(change(looks(images)), rel=0.25)


def test_mirrored_looks_are_the_looks_of_mirrored_footage():
    images, view = street(((500, 100), 12)), Looks(elsewhere=())
    mirrored, expected = (
        view.mirror(looks(images, elsewhere=())),
        looks([x[:, ::-1].copy() for x in images], elsewhere=()),
    )
    np.testing.assert_allclose(mirrored["boxes"], expected["boxes"], atol=0.015)
    assert np.corrcoef(mirrored["pixels"][-1].ravel(), expected["pixels"][-1].ravel())[0, 1] > 0.8


@given(st.integers(1, 300), st.integers(1, 300), st.integers(1, 40), st.booleans(), st.integers(0, 1000))
def test_any_size_and_length_gives_takes_and_looks(height, width, frames, violent, seed):
    rng = np.random.default_rng(seed)
    stretch = list(rng.integers(0, 256, (frames, height, width), np.uint8))
    original = np.stack(stretch)
    images = take(stretch, violent, TEN_A_SECOND, rng)
    np.testing.assert_array_equal(stretch, original)
    assert {(image.shape, image.dtype.name) for image in images} == {((height, width), "uint8")}
    arrays = looks(images, size=32)
    assert arrays["pixels"].shape == (6, 5, 3, 32, 32)
    assert ((arrays["boxes"] >= 0) & (arrays["boxes"] <= 1.0001)).all()


def test_takes_are_made_of_training_clips_only_and_once(few_clips, tmp_path, empty_cache, monkeypatch):
    assert cli("fit", *SMALL, "--data.source", few_clips, "--out", tmp_path / "first") == 0
    training = [row for row in rows(tmp_path / "first/split.csv") if row["split"] == "train"]
    assert len(list(empty_cache.glob("takes/*/*"))) == len(training)
    monkeypatch.setattr("datamodules.features.take", None)
    assert cli("fit", *SMALL, "--data.source", few_clips, "--out", tmp_path / "again") == 0
    assert record(tmp_path / "again")["model"] == record(tmp_path / "first")["model"]  # with the weights' hash
    assert record(tmp_path / "first")["model"]["started_from"] == "random"


def test_draws_balance_the_classes_and_give_each_source_its_share(few_clips, tmp_path):
    (tmp_path / "lopsided.csv").write_text(
        "path,label,split\n" + "".join(f"{n}.mp4,{int(n < 1)},train\n" for n in range(4))
    )
    for n in range(4):
        render(tmp_path / f"{n}.mp4", 20 + n, "walk" if n else "fight")
    data = VideoDataModule([str(few_clips), str(tmp_path / "lopsided.csv")], draws=8000, shares={"lopsided": 3})
    model, trainer = Motion(init="random", looks=Looks(size=32, steps=1)), Trainer(logger=False, accelerator="cpu")
    trainer.strategy.connect(model)
    trainer.state.fn, data.trainer = "fit", trainer
    data.setup("fit")
    drawn = Counter(
        (clip.source, clip.label) for clip in (data.splits["train"][n] for n in data.train_dataloader().sampler)
    )
    expected = {("clips", 0): 1000, ("clips", 1): 1000, ("lopsided", 0): 3000, ("lopsided", 1): 3000}
    assert drawn == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--config", "frame_cnn", "--model.init", "random", "--data.takes", 2], "--data.takes is for"),
        (["--config", "frame_cnn", "--data.shares.clips", 2], "needs --data.draws"),
        ([*SMALL, "--data.shares.clip", 2], "names clip, and the sources are clips"),
        ([*SMALL, "--model.stages", "[7]"], "has no stages"),
    ],
)
def test_wrong_settings_are_named(flags, message, few_clips, tmp_path, capsys):
    assert cli("fit", *flags, "--data.source", few_clips, "--out", tmp_path) == 2
    assert message in capsys.readouterr().err


def test_the_shipped_model_needs_no_flag_no_download_and_no_ultralytics(tmp_path, empty_cache, monkeypatch):
    video = write_video(tmp_path / "still.mp4", rate=10, images=in_colour(street()))
    for name, value in {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": tmp_path / "no-hub"}.items():
        monkeypatch.setenv(name, str(value))
    script = "import sys, cli; cli.main(sys.argv[1:]); print(*(m in sys.modules for m in ('ultralytics', 'torch')))"
    line, imported = python("-c", script, "predict", "--json", video).stdout.splitlines()
    assert (imported, empty_cache.exists()) == ("False False", False)
    assert json.loads(line)["score"] == pytest.approx(from_pretrained().predict(video).score, abs=1e-4)
    assert json.loads(line)["score"] < 0.1


def test_the_shipped_files_are_small_and_the_card_is_theirs(tmp_path):
    folder = SHIPPED / "motion"
    assert sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) < 15e6
    assert cli("push", "motion", "--repo", "owner/motion", "--dry-run", "--out", tmp_path) == 0
    card = (folder / "README.md").read_text(encoding="utf-8")
    results = card[card.index("## Results") :]
    assert results in (tmp_path / "upload/motion/README.md").read_text(encoding="utf-8")
    assert all(name in results for name in ("Surveillance Fight", "Hockey Fight", "Violent Flows", "UT-Interaction"))
    assert (record(folder)["scored_on"], record(folder)["protocol"]["leaked"]) == ("test", 0)


def test_the_shipped_weights_see_what_they_were_trained_to_see():
    """If this changes, so has the view or the network, and every saved Motion model with it."""
    model = from_pretrained()
    scores = model.score({"looks": looks(street(((300, 200), 30), ((560, 60), 6), camera=lambda n: (n, 0)))})
    expected = json.loads((ROOT / "tests/saved/motion.json").read_text())
    np.testing.assert_allclose(np.log(scores / (1 - scores)), expected, atol=0.05)


@pytest.mark.parametrize("event", ["pan", "shake", "light", "cut", "one frame"])
def test_the_shipped_model_is_calm_when_only_the_camera_or_the_light_changes(event, tmp_path, capsys):
    still = street()
    images = {
        "pan": street(camera=lambda n: (3 * n - 30, 0)),
        "shake": street(camera=lambda n: (n * 7 % 9, n * 5 % 7)),
        "light": [image // 5 for image in still[:9]] + still[9:],
        "cut": still[:9] + [cv2.flip(image, -1) for image in still[9:]],
        "one frame": still[:1],
    }[event]
    (line,) = predict_json(capsys, write_video(tmp_path / "clip.mp4", rate=10, images=in_colour(images)))[1]
    assert (line["status"], line["label"]) == ("ok", "non-violent")


def test_explain_shows_each_look(tmp_path, capsys):
    video = write_video(tmp_path / "clip.mp4", rate=10, images=in_colour(street(((500, 100), 12))))
    (line,) = predict_json(capsys, video)[1]
    assert cli("explain", video, "--json", "--out", tmp_path / "why") == 0
    found = json.loads(capsys.readouterr().out)["looks"]
    assert len(found) == 6
    assert ([found[0]["box"]], found[0]["score"]) == (line["boxes"], pytest.approx(line["score"], abs=1e-4))
    assert {path.name for path in (tmp_path / "why/pictures").iterdir()} == {"places.png", "looks.png"}


def test_the_shipped_model_on_real_footage(assets, capsys):
    """It has trained on most of these, so this shows only that real files reach it as they did in training."""
    clips = assets / "data/surveillance-fight"
    for folder, label in (("fight", "violent"), ("noFight", "non-violent")):
        lines = predict_json(capsys, *sorted((clips / folder).glob("*.mp4"))[::10])[1]
        assert sum(line["label"] == label for line in lines) >= 12
