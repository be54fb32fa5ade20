"""`predict`, and loading a saved model."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from datamodules.errors import ZooError
from datamodules.sources.demo import NOTICE
from datamodules.video import VideoReader
from datamodules.views.frames import EVERY_SECOND_FRAME
from tests.helpers import ROOT, cli, people, predict_json, python, rows, write_video
from tests.video.test_errors import draw_noisy_frames
from zoo import from_pretrained
from zoo.inference.compiled import compiled_predictor
from zoo.inference.conversion import probe
from zoo.saved import SavedModel


def test_bad_videos_are_named_and_the_rest_go_on(demo_run, blind_detector, tmp_path, capsys):
    whole = write_video(tmp_path / "whole.mkv", images=draw_noisy_frames(100))
    (tmp_path / "cut.mkv").write_bytes(whole.read_bytes()[: whole.stat().st_size // 2])
    (tmp_path / "empty.mp4").touch()
    write_video(tmp_path / "one frame.mp4", 0.04)
    model = ["--model", demo_run, "--data.detector", blind_detector]
    status, (cut, empty, short, whole, missing) = predict_json(capsys, tmp_path, *model, "gone.mp4")
    assert status == 1
    assert [p["status"] for p in (cut, empty, short, whole, missing)] == [
        "partial",
        "unreadable",
        "ok",
        "ok",
        "unreadable",
    ]
    assert 1 < cut["seconds"] < 3
    assert 0 <= cut["score"] <= 1
    assert (empty["label"], empty["score"], empty["notice"]) == (None, None, NOTICE)
    assert cli("predict", *model, "--", "-a\nb.mp4") == 1
    assert capsys.readouterr().out.splitlines()[1].endswith(r"unreadable  -a\nb.mp4: no such file; check the path")


def test_no_state_crosses_videos(demo_run, capsys):
    a, b = (row["path"] for row in rows(demo_run / "predictions.csv")[:2])
    status, alone = predict_json(capsys, b, "--model", demo_run)
    assert status == 0
    assert predict_json(capsys, a, a, b, "--model", demo_run)[1][2:] == alone


def test_once_compiled_it_needs_no_torch_and_no_network(demo_run, blind_detector, tmp_path):
    arguments = [
        "predict",
        write_video(tmp_path / "a.mp4"),
        "--model",
        demo_run,
        "--data.detector",
        blind_detector,
    ]
    assert cli(*arguments) == 0
    script = """
import os, sys
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and os._exit(9))
import cli
sys.exit(cli.main(sys.argv[1:]) or "torch" in sys.modules)
"""
    process = python("-c", script, *arguments)
    assert process.returncode == 0, process.stderr


def test_ctrl_c_still_works_after_models_have_been_dropped(tmp_path):
    script = """
import gc, signal, sys
from zoo.inference.compiled import compiled_predictor
from zoo.saved import SavedModel
models = [compiled_predictor(SavedModel.open("motion")) for _ in range(2)]
print(*[model(sys.argv[1]).status for model in models])
while models:
    del models[0]
    gc.collect()
signal.signal(signal.SIGINT, lambda *_: print("heard"))
signal.raise_signal(signal.SIGINT)
"""
    process = python("-c", script, write_video(tmp_path / "a.mp4"))
    assert (process.returncode, process.stdout.split()) == (0, ["ok", "ok", "heard"]), process.stderr


def test_a_fork_scores_or_says_why_it_cannot(tmp_path):
    script = """
import multiprocessing, sys, zoo
def in_a_fork():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(zoo.predict, sys.argv[1:]).get(100)
assert in_a_fork()[0].status == zoo.predict(sys.argv[1])[0].status == "ok"
print("scored")
in_a_fork()
"""
    process = python("-c", script, write_video(tmp_path / "a.mp4"))
    assert process.stdout == "scored\n"
    assert "spawn" in process.stderr.splitlines()[-1]


def test_a_tilde_is_the_home_folder_or_else_part_of_the_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    shutil.copytree(SavedModel.open("motion").folder, tmp_path / "home/model")
    video = write_video(tmp_path / "a.mp4")
    assert cli("scan", video, "--out=~/night") == cli("scan", video, "--out=~night") == 0
    assert (tmp_path / "home/night/report.html").is_file()
    assert (tmp_path / "~night/report.html").is_file()
    assert SavedModel.open("~/model").folder == tmp_path / "home/model"
    with pytest.raises(ZooError, match="~model"):
        SavedModel.open("~model")


@pytest.mark.parametrize("count", [0, 1, 60])
def test_compiled_scores_match_for_any_crowd(demo_run, count):
    model, compiled = from_pretrained(demo_run), compiled_predictor(SavedModel.open(demo_run))
    corners = [(n % 12 / 12, n // 12 / 5) for n in range(count)]
    crowd = people(*([x, y, x + 0.05, y + 0.18] for x, y in corners))
    views = model.preprocessing
    sample = views.of(views.window([np.zeros((90, 160, 3), np.uint8)] * 16, [people()] + [crowd] * 15))
    assert len(sample["graph"]["x"]) == max(1, 15 * count)
    assert compiled.score(sample) == pytest.approx(model.score(sample), rel=1e-3, abs=1e-6)


def test_the_same_footage_in_other_files(assets, real_detector, demo_run, tmp_path):
    clip = assets / "data/surveillance-fight/fight/fi001.mp4"
    images = [frame.image for frame in VideoReader(clip).frames(25, 640)]
    lossless = {"options": {"qp": "0"}, "images": images}
    paths = [write_video(tmp_path / f"a.{ending}", **lossless) for ending in ("mp4", "mkv", "avi", "ts", "flv", "h264")]
    paths.append(write_video(tmp_path / "b.mp4", rate=50, **lossless | {"images": [i for i in images for _ in "12"]}))
    predictor = compiled_predictor(SavedModel.open(demo_run), real_detector)
    assert len({predictor(path).score for path in paths}) == 1


def edit_config(**changes):
    def edit(folder):
        (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))

    return edit


def drop_a_tensor(folder):
    save_file(dict(list(load_file(folder / "model.safetensors").items())[1:]), folder / "model.safetensors")


def change_a_tensor(change):
    def edit(folder):
        state = load_file(folder / "model.safetensors")
        save_file(state | {"head.0.weight": change(state["head.0.weight"])}, folder / "model.safetensors")

    return edit


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "config.json").unlink(), "no config.json"),
        (lambda folder: (folder / "config.json").write_text("{"), "config.json is damaged"),
        (lambda folder: (folder / "model.safetensors").write_text("cut"), "model.safetensors is damaged"),
        (drop_a_tensor, "missing or extra"),
        (change_a_tensor(lambda tensor: tensor[:1]), "wrong shape"),
        (change_a_tensor(lambda tensor: tensor * float("inf")), "not numbers"),
        (lambda folder: (folder / "config.json").write_text("[" * 50_000), "config.json is damaged"),
        (lambda folder: (folder / "config.json").write_text('{"model_type": "bert"}'), "not a violence-zoo model"),
        (edit_config(notes="x" * 200_000), "past the limit"),
        (edit_config(labels=["violent", "non-violent"]), "labels"),
        (edit_config(origin={"started_from": "![](http://example.invalid)"}), "started_from"),
        (edit_config(settings={"variant": "gnn_only", "graph": {"class_path": "os.system"}}), "class_path"),
        (edit_config(settings={"sampling": {"rate": 60, "whole": 30, "max_side": 4096}}), "over 6 GB"),
        (edit_config(format=3), "upgrade"),
        (edit_config(architecture="unheard_of"), "unknown"),
        (edit_config(architecture="os.system"), "architecture"),
        (edit_config(origin={"detector": "/tmp/theirs.pt"}), "official name"),
        (edit_config(settings={"variant": "gnn_only", "gnn_layers": 10**6}), "gnn_layers"),
        (edit_config(settings={"variant": "gnn_only", "graph": {"radius": 0.1}}), "disagrees"),
    ],
)
def test_a_damaged_model_never_loads(demo_run, tmp_path, damage, message):
    folder = shutil.copytree(demo_run / "model", tmp_path / "model")
    damage(folder)
    with pytest.raises(ZooError, match=message):
        from_pretrained(folder)
    with pytest.raises(ZooError, match=message):
        compiled_predictor(SavedModel.open(folder))


def test_a_small_file_cannot_build_a_huge_network(demo_run, tmp_path, monkeypatch):
    folder, devices = shutil.copytree(demo_run / "model", tmp_path / "model"), set()
    monkeypatch.setattr(torch.nn.Linear, "reset_parameters", lambda layer: devices.add(layer.weight.device.type))
    frames = {"frames": 64, "size": 448}
    views = {"sampling": EVERY_SECOND_FRAME.model_dump(), "frames": frames}
    edit_config(architecture="c3d", settings={"frames": frames}, preprocessing=views)(folder)
    with pytest.raises(ZooError, match="missing or extra"):
        from_pretrained(folder)
    assert devices == {"meta"}


def test_a_model_of_format_1_scores_as_it_did(few_clips, capsys):
    folder, video = ROOT / "tests/saved/format-1", few_clips.with_name("fight0.mp4")
    expected = json.loads((folder / "expected.json").read_text())
    model = from_pretrained(folder)
    assert model.score(probe(model.preprocessing, 3, 8)) == pytest.approx([expected["probe"]], abs=1e-5)
    assert model.predict(video).score == pytest.approx(expected["fight0"], abs=1e-4)
    assert predict_json(capsys, video, "--model", folder)[1][0]["score"] == pytest.approx(expected["fight0"], abs=1e-3)


def test_a_shipped_name(monkeypatch, tmp_path):
    monkeypatch.setattr("zoo.saved.SHIPPED", ROOT / "tests/saved")
    monkeypatch.chdir(tmp_path)
    assert SavedModel.open("format-1").name == "format-1"
    with pytest.raises(ZooError, match=r"no such folder.*Hub id.*format-1"):
        from_pretrained("format-9")
