"""A model never loads as another class, with damaged weights, or with another class's cache entries."""

import json
import shutil
import subprocess
import sys
import warnings

import numpy as np
import onnx
import pytest
import torch
from safetensors.torch import load_file

import zoo
from datamodules import cache
from datamodules.code_hash import hash_class
from datamodules.errors import UsageError, ZooError
from datamodules.finder import Finder
from datamodules.people.yolo import Yolo
from datamodules.prepare import prepare
from datamodules.preprocessing import Preprocessing
from datamodules.sources.catalogue import list_clips
from datamodules.sources.survey import survey
from datamodules.views.crop import Crop
from datamodules.views.frames import Frames
from datamodules.windows import Sampling
from tests.helpers import ROOT, cli, people, predict_json, rows, write_video
from zoo.inference.conversion import probe
from zoo.inference.shipped_graph import load_shipped_graph
from zoo.loading import config_of, save_model
from zoo.models.frame_cnn import FrameCNN
from zoo.models.idg import IDG
from zoo.models.motion import Motion
from zoo.saved import SavedModel, shipped
from zoo.task import Task

FIXTURES = ROOT / "tests/saved"
VIDEO = FIXTURES / "format-1-videos/clips/bar-fight.mp4"


class InheritedName(IDG):
    def forward(self, batch):
        return -super().forward(batch)


class RedeclaredName(InheritedName):
    architecture = "idg"


class OwnName(InheritedName):
    architecture = "negated_idg"


class InvertedFrames(Frames):
    offset: int = 255

    def __call__(self, window):
        return {"pixels": self.offset - super().__call__(window)["pixels"]}


class InvertedCrop(Crop):
    pass


class MeanColor(Task):
    architecture = "mean_color"

    def __init__(self, inverted: bool = True):
        super().__init__(Preprocessing(sampling=Sampling(), frames=(InvertedFrames if inverted else Frames)(size=32)))
        self.head = torch.nn.Linear(3, 2)

    def forward(self, batch):
        return self.head(batch["frames"].float().mean((1, 2, 3)) / 100)


def fit_subclass(name, few_clips, out):
    flags = ["--model.variant", "gnn_only", "--trainer.max_epochs", 1, "--data.source", few_clips, "--out", out]
    return cli("fit", "--model", f"{__name__}.{name}", *flags)


def save(model, directory):
    save_model(model, directory, config_of(model))
    return directory


@pytest.mark.parametrize("name", ["InheritedName", "RedeclaredName"])
def test_subclass_without_own_architecture_is_refused_before_training(name, few_clips, tmp_path, capsys):
    assert fit_subclass(name, few_clips, tmp_path / "run") == 2
    assert "it would load as zoo.models.idg.IDG" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
    with pytest.raises(UsageError, match="architecture"):
        globals()[name]("gnn_only").push_to_hub("owner/name")


def test_subclass_with_own_architecture_loads_only_as_itself(few_clips, tmp_path, monkeypatch):
    assert fit_subclass("OwnName", few_clips, tmp_path) == 0
    row = rows(tmp_path / "predictions.csv")[0]
    assert type(zoo.from_pretrained(tmp_path)) is OwnName
    assert zoo.predict(row["path"], model=tmp_path)[0].score == pytest.approx(float(row["score"]), abs=1e-4)
    with pytest.raises(UsageError, match="model_class='negated_idg'"):
        IDG.load_from_checkpoint(tmp_path / "checkpoints/best.ckpt")
    monkeypatch.delitem(zoo.task.ARCHITECTURES, "negated_idg")
    with pytest.raises(ZooError, match="import the module"):  # although its graph is cached
        zoo.predict(row["path"], model=tmp_path)


def test_format_1_run_of_subclass_is_refused(tmp_path):
    config = shutil.copytree(FIXTURES / "format-1-run", tmp_path / "run") / "config.yaml"
    config.write_text(config.read_text().replace("zoo.models.motion.Motion", "mine.MyMotion"))
    with pytest.raises(ZooError, match=r"trained as mine\.MyMotion"):
        zoo.from_pretrained(tmp_path / "run")


def test_view_subclass_is_used_after_loading_or_refused(tmp_path):
    model = MeanColor()
    expected = zoo.from_pretrained(save(model, tmp_path / "model")).predict(VIDEO).score
    assert zoo.predict(VIDEO, model=tmp_path / "model")[0].score == pytest.approx(expected, abs=1e-5)
    plain = MeanColor(inverted=False)
    plain.load_state_dict(model.state_dict())
    assert abs(plain.predict(VIDEO).score - expected) > 1e-3
    assert cli("export", "--model", tmp_path / "model", "--out", tmp_path / "onnx") == 2
    with pytest.raises(UsageError, match="InvertedCrop cannot be saved"):
        config_of(IDG("cnn_only", crop=InvertedCrop()))


def test_view_subclass_and_its_fields_have_own_cache_entries(tmp_path):
    write_video(tmp_path / "fight/a.mp4")
    clips = survey(list_clips([str(tmp_path)])).clips

    def load_pixels(view):
        preprocessing = Preprocessing(sampling=Sampling(), frames=view)
        prepared, _ = prepare(clips, preprocessing, Finder(preprocessing))
        return cache.load(prepared[clips[0].content].windows[0]["frames"])["pixels"]

    plain = load_pixels(Frames(size=32))
    np.testing.assert_array_equal(load_pixels(InvertedFrames(size=32)), 255 - plain)
    np.testing.assert_array_equal(load_pixels(InvertedFrames(size=32, offset=100)), 100 - plain)


SOURCE = """
import torch
from datamodules.views.frames import Frames
MEAN = torch.tensor([0.5])
def scale(x, factor=2):
    return x * factor - MEAN
class Mine(Frames):
    def forward(self, x):
        return scale(x) + 1 if x in {"a", "b", "c"} else None
"""


def define_class(source):
    namespace = {"__name__": "notebook"}
    exec(source, namespace)
    return namespace["Mine"]


@pytest.mark.parametrize("edit", [("+ 1", "- 1"), ("+ 1", "+ 2"), ("=2", "=3"), ("0.5", "0.6"), ("x * f", "x / f")])
def test_class_hash_covers_methods_helpers_and_constants(edit):
    original = hash_class(define_class(SOURCE))
    assert hash_class(define_class("# comment\n" + SOURCE)) == original
    assert hash_class(define_class(SOURCE.replace(*edit))) != original


def test_class_hash_is_equal_across_processes():
    script = f"__name__ = 'notebook'\n{SOURCE}\nfrom datamodules.code_hash import hash_class\nprint(hash_class(Mine))"
    output = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
    assert output.strip() == hash_class(define_class(SOURCE))


def test_feature_cache_key_covers_model_class():
    class Flipped(FrameCNN):
        def features(self, pixels):
            return super().features(pixels.flip(2))

    models = [cls("resnet10t", freeze=True) for cls in (FrameCNN, FrameCNN, Flipped)]
    for model in models[1:]:
        model.load_state_dict(models[0].state_dict())
    first, same, other = (model.frozen().weights_hash for model in models)
    assert first == same != other


def test_edited_forward_invalidates_compiled_graph_and_scores(few_clips, tmp_path, monkeypatch):
    model = save(MeanColor(inverted=False), tmp_path / "model")

    def evaluate(out):
        assert cli("evaluate", few_clips, "--model", model, "--out", out) == 0
        return np.array([float(row["score"]) for row in rows(out / "predictions.csv")])

    before, forward = evaluate(tmp_path / "before"), MeanColor.forward
    monkeypatch.setattr(MeanColor, "forward", lambda self, batch: -forward(self, batch))
    np.testing.assert_allclose(evaluate(tmp_path / "after"), 1 - before, atol=1e-5)


def test_edited_project_source_invalidates_compiled_and_shipped_graphs(tmp_path):
    for package in ("cards", "datamodules", "zoo"):
        shutil.copytree(ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("records"))
    script = "import sys, zoo; print(*(zoo.predict(sys.argv[1], model=name)[0].score for name in sys.argv[2:]))"
    models = ["motion", FIXTURES / "format-1-run"]
    assert all(load_shipped_graph(SavedModel.open(name)) for name in shipped()), "run python -m zoo.inference.export"
    before = np.array([zoo.predict(VIDEO, model=name)[0].score for name in models])
    source = tmp_path / "zoo/models/motion.py"
    source.write_text(source.read_text().replace(".sigmoid()[0]", ".sigmoid()[0] / 2"))
    output = subprocess.check_output([sys.executable, "-c", script, VIDEO, *models], cwd=tmp_path, text=True)
    np.testing.assert_allclose(np.array(output.split(), float), before / 2, rtol=1e-2)


def test_cpu_and_gpu_do_not_share_detections(tmp_path, empty_cache, monkeypatch):
    write_video(tmp_path / "set/fight/a.mp4")
    clips, devices = survey(list_clips([str(tmp_path / "set")])).clips, []
    preprocessing = IDG("gnn_only").preprocessing
    monkeypatch.setattr(Yolo, "__call__", lambda yolo, frames: devices.append(yolo.device) or [people()] * len(frames))
    for device in ("cpu", "cuda:0", "cuda:1"):
        prepare(clips, preprocessing, Finder(preprocessing, device=device))
    assert set(devices) == {"cpu", "cuda:0"}


def zero_second_half(path):
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))


@pytest.mark.parametrize(
    ("stored", "message"), [("config", "in config.json"), ("record", "in metrics.json"), ("nowhere", "all zeros")]
)
def test_zeroed_weights_are_refused_wherever_hash_is_stored(stored, message, tmp_path, capsys):
    directory = shutil.copytree(FIXTURES / "format-1-run/model", tmp_path / "model")
    if stored == "config":
        save(zoo.from_pretrained(directory), directory)
    if stored != "record":
        (directory / "metrics.json").unlink()
    assert predict_json(capsys, VIDEO, "--model", directory)[0] == 0
    zero_second_half(directory / "model.safetensors")
    assert cli("predict", VIDEO, "--model", directory) == 1
    assert message in capsys.readouterr().err
    with pytest.raises(ZooError, match=message):
        zoo.from_pretrained(directory)


def test_zeroed_shipped_weights_are_refused(tmp_path, monkeypatch):
    weights = shutil.copytree(ROOT / "zoo/weights", tmp_path / "weights")
    for module in ("saved", "inference.shipped_graph"):
        monkeypatch.setattr(f"zoo.{module}.SHIPPED", weights)
    zero_second_half(weights / "motion/model.safetensors")
    with pytest.raises(ZooError, match="SHA-256"):
        zoo.predict(VIDEO)


def test_zeroed_checkpoint_is_refused(demo_run, tmp_path, capsys):
    checkpoint = shutil.copytree(demo_run, tmp_path / "run") / "checkpoints/best.ckpt"
    weights = torch.load(checkpoint, weights_only=True)["state_dict"]["head.0.weight"].numpy().tobytes()
    checkpoint.write_bytes(checkpoint.read_bytes().replace(weights, bytes(len(weights))))
    assert cli("test", "--ckpt_path", checkpoint) == 1
    assert "best.ckpt is damaged" in capsys.readouterr().err


@pytest.mark.parametrize(("version", "value", "message"), [(1, np.nan, "not finite"), (2, 0.0, "SHA-256")])
def test_altered_onnx_weight_is_refused(version, value, message, tmp_path, capsys):
    path = FIXTURES / "format-1-onnx/model.onnx"
    if version == 2:
        assert cli("export", "--model", FIXTURES / "format-1-run", "--out", tmp_path) == 0
        path = tmp_path / "model.onnx"
    assert cli("predict", VIDEO, "--model", path) == 0
    model = onnx.load(path)
    tensor = max(model.graph.initializer, key=lambda tensor: len(tensor.raw_data))
    tensor.raw_data = np.float32(value).tobytes() + tensor.raw_data[4:]
    onnx.save(model, tmp_path / "altered.onnx")
    assert cli("predict", VIDEO, "--model", tmp_path / "altered.onnx") == 1
    assert message in capsys.readouterr().err


def test_non_finite_score_is_an_error(monkeypatch, capsys):
    model = zoo.from_pretrained(FIXTURES / "format-1-run")
    model.head[-1].bias.data[:] = torch.nan
    with pytest.raises(ZooError, match="not finite"):
        model.predict(VIDEO)
    monkeypatch.setattr("zoo.inference.compiled.network_of", lambda *_: lambda _: np.array([0.2, np.nan]))
    assert predict_json(capsys, VIDEO) == (1, [])


def test_format_1_model_is_saved_as_format_2_with_identical_weights(tmp_path):
    source = FIXTURES / "format-1-run/model"
    original = zoo.from_pretrained(source)
    config = json.loads((save(original, tmp_path) / "config.json").read_text())
    assert (config["format"], config["weights_sha256"]) == (2, SavedModel.open(source).weights_sha256)
    sample = probe(original.preprocessing, 2, 8)
    np.testing.assert_array_equal(zoo.from_pretrained(tmp_path).score(sample), original.score(sample))


def test_untrained_predict_warns_until_weights_are_loaded():
    saved = SavedModel.open(FIXTURES / "format-1-run")
    model = Motion(init="random", **saved.config.settings)
    with pytest.warns(UserWarning, match="not been trained.*from_pretrained"):
        model.predict(VIDEO)
    model.load_state_dict(load_file(saved.weights))
    with warnings.catch_warnings(action="error", category=UserWarning):
        model.predict(VIDEO)
