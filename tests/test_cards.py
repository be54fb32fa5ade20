"""Model cards, and fine-tuning with `--from`."""

import json
import re
import shutil
from pathlib import Path

import pytest
import torch
import yaml
from huggingface_hub import ModelCard
from safetensors.torch import load_file

from benchmarks import reproduce
from cards import results
from cards.licences import Conflict, licence_of
from cards.papers import departures
from datamodules.sources.recognition import recognize_dataset
from datamodules.video.discovery import find_videos
from tests.helpers import cli, record, rows
from zoo import from_pretrained
from zoo.catalogue import entries
from zoo.hub.bundle import write_bundle
from zoo.models.frame_cnn import FrameCNN
from zoo.recipes import packaged_recipes


@pytest.mark.parametrize(
    ("bases", "detector", "chosen", "licence"),
    [
        ([], False, None, "unknown"),
        ([], False, "mit", "mit"),
        (["apache-2.0", "apache-2.0"], False, None, "apache-2.0"),
        (["apache-2.0", "mit"], False, None, "other"),
        (["apache-2.0", "cc-by-nc-4.0"], False, None, "cc-by-nc-4.0"),
        (["gpl-3.0"], False, "gpl-3.0", "gpl-3.0"),
        (["dinov3-license"], False, None, "other"),
        (["apache-2.0"], True, None, "agpl-3.0"),
        (["unknown"], True, None, "unknown"),
        (["cc-by-nc-4.0"], True, None, "other"),
    ],
)
def test_a_licence_follows_from_the_weights(bases, detector, chosen, licence):
    assert licence_of(dict(enumerate(bases)), detector, chosen) == licence


def test_a_strict_licence_cannot_be_loosened(demo_run, tmp_path, capsys):
    with pytest.raises(Conflict, match="cc-by-nc"):
        licence_of({"a": "cc-by-nc-4.0"}, False, "mit")
    assert cli("push", demo_run, "--repo", "a/b", "--license", "mit", "--dry-run", "--out", tmp_path / "out") == 2
    assert "agpl-3.0, so it can't be mit" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_card_names_its_backbone_and_that_backbones_licence(tmp_path, monkeypatch):
    monkeypatch.setattr(FrameCNN, "load_start_weights", lambda _: "imagenet")
    model = FrameCNN("convnextv2_atto.fcmae_ft_in1k")
    model.start()
    write_bundle(model, tmp_path)
    card = ModelCard.load(tmp_path / "README.md")
    assert (card.data.license, card.data.base_model) == ("cc-by-nc-4.0", ["timm/convnextv2_atto.fcmae_ft_in1k"])
    assert "`backbone` is `convnextv2_atto.fcmae_ft_in1k`, not `mobilenetv1" in card.text


def test_the_recipes_are_the_papers():
    starts = {"idg": "kinetics400", "int2d3d": "imagenet", "frame_cnn": "imagenet", "c3d": "random"}
    for entry in entries():
        if (name := entry.model_class.architecture) in starts:
            with torch.device("meta"):
                settings = entry.build().settings
            start = "random" if entry.variant == "gnn_only" else starts[name]
            model = {"architecture": name, "settings": settings, "started_from": start, "detector": "yolo11x.pt"}
            assert [found for found in departures(model, {}) if "stops early" not in found] == []


def test_a_folders_own_card(demo_run, tmp_path, monkeypatch):
    folder, tested = shutil.copytree(demo_run / "model", tmp_path / "model"), rows(demo_run / "predictions.csv")[0]
    text = (folder / "README.md").read_text()
    assert "Detector `yolo11n-pose.pt`, not `yolo11x.pt`" in text
    assert not re.search(r"More Information Needed|\{\{|path/to|`None`", text)
    shutil.copy(tested["path"], folder / "clip.mp4")
    monkeypatch.chdir(folder)
    exec(re.search(r"```python\n(.+?)```", text, re.DOTALL)[1], snippet := {})
    assert snippet["prediction"].score == pytest.approx(float(tested["score"]), abs=1e-5)


def test_public_data_is_credited_and_a_records_text_stays_text(demo_run, tmp_path):
    model = from_pretrained(demo_run)
    model.record = model.saved.record()
    model.record["protocol"] |= {"sources": {"my folder": 160}, "sets": {"my folder": "hockey-fight"}}
    model.record["hardware"]["device"] = "<b>[x](y)</b>"
    write_bundle(model, tmp_path)
    card = ModelCard.load(tmp_path / "README.md")
    assert "by Nievas et al. (2011): 160 clips. No licence is stated" in card.text
    assert {result.dataset_name for result in card.data.eval_results} == {"Hockey Fight"}
    assert not re.search(r"<b>|\[x\]|my folder", card.content)


def test_public_sets_are_known_by_their_names(assets):
    found = [
        recognize_dataset(list(find_videos(assets / "data" / name)))
        for name in ("surveillance-fight", "ut-interaction")
    ]
    assert found == ["surveillance-fight", "ut-interaction"]
    assert recognize_dataset([Path(f"Fight/lobby_{n}.avi") for n in range(50)]) is None


def test_fine_tuning_starts_from_the_weights_and_settings(demo_run, few_clips, tmp_path, capsys):
    flags = ["--from", demo_run, "--config", "zoo/idg.yaml", "--trainer.max_epochs", 1, "--model.lr", 1e-9]
    assert cli("fit", *flags, "--out", tmp_path / "a") == 0
    before, after = (load_file(run / "model/model.safetensors") for run in (demo_run, tmp_path / "a"))
    torch.testing.assert_close(after["head.0.weight"], before["head.0.weight"], atol=1e-6, rtol=0)
    model = record(tmp_path / "a")["model"]
    assert model["settings"] == record(demo_run)["model"]["settings"] | {"lr": 1e-9}
    assert model["started_from"] == f"sha256:{record(demo_run)['model']['weights_sha256']}"
    assert model["bases"] == {}
    assert cli("fit", "--config", tmp_path / "a/config.yaml", "--out", tmp_path / "b") == 0
    assert record(tmp_path / "b")["model"] == model
    for wrong in (["--model.gnn_layers", 3], ["--model.variant", "concat"]):
        assert cli("fit", *flags, *wrong, "--out", tmp_path / "c") == 2
        assert "don't fit these settings" in capsys.readouterr().err


def test_clips_that_the_first_model_knows_never_test(demo_run, tmp_path):
    parent, run = shutil.copytree(demo_run, tmp_path / "parent"), tmp_path / "run"
    assert cli("fit", "--from", parent, "--data.split_seed", 1, "--trainer.max_epochs", 1, "--out", run) == 0
    tested, new = ({row["path"] for row in rows(folder / "predictions.csv")} for folder in (run, parent))
    assert tested < new
    assert len(tested) + len(rows(run / "left_out.csv")) == 32
    shutil.rmtree(parent)
    assert cli("fit", "--ckpt_path", run / "checkpoints/last.ckpt", "--trainer.max_epochs", 2) == 0
    assert cli("evaluate", "demo", "--model", run, "--out", tmp_path / "all") == 0
    assert record(tmp_path / "all")["unseen"]["clips"] == len(tested)


def test_a_fine_tuned_forest_keeps_its_trees(few_clips, tmp_path):
    assert cli("fit", "--config", "push", "--data.source", few_clips, "--out", tmp_path / "a") == 0
    flags = ["--data.source", few_clips, "--model.trees", 10, "--out", tmp_path / "b"]
    assert cli("fit", "--from", tmp_path / "a", *flags) == 0
    before, after = (from_pretrained(tmp_path / name).forest for name in "ab")
    assert len(after.roots) == 110
    assert torch.equal(after.left[: len(before.left)], before.left)
    assert json.loads((tmp_path / "b/model/config.json").read_text())["settings"]["tracking"]["tracker"] == "bytetrack"


def test_a_source_that_only_trained_gets_no_result_and_a_licence_outlasts_a_download(few_clips, tmp_path, capsys):
    header, *lines = few_clips.read_text().splitlines()
    for name, part in {"train": lines[:16], "test": lines[16:]}.items():
        (tmp_path / f"{name}.csv").write_text("\n".join([header, *(f"{few_clips.parent}/{line}" for line in part)]))
    small = ["--model.init=random", "--model.frames.size=32", "--model.frames.frames=2", "--trainer.max_epochs=1"]
    sources = [f"--data.source={tmp_path / name}.csv" for name in ("train", "test")]
    assert cli("fit", "--config", "frame_cnn", *small, *sources, "--out", tmp_path / "run") == 0
    push, copy = ["--repo", "a/b", "--dry-run", "--license"], tmp_path / "out/upload/b"
    assert cli("push", tmp_path / "run", *push, "cc-by-nc-sa-4.0", "--out", tmp_path / "out") == 0
    assert {result.dataset_name for result in ModelCard.load(copy / "README.md").data.eval_results} == {"private set 2"}
    assert cli("push", copy, *push, "mit", "--out", tmp_path / "again") == 2
    assert cli("fit", "--from", copy, *small, *sources, "--out", copy) == 2
    assert "is a saved model" in capsys.readouterr().err
    assert cli("fit", "--from", copy, *small, *sources, "--out", tmp_path / "tuned") == 0
    assert ModelCard.load(tmp_path / "tuned/model/README.md").data.license == "cc-by-nc-sa-4.0"


def test_a_study_that_fine_tunes_resumes(demo_run, tmp_path, monkeypatch):
    command = ["crossval", "--from", demo_run, "--folds", 1, "--trainer.max_epochs", 1, "--out", tmp_path]
    with monkeypatch.context() as patch:
        patch.setattr("zoo.training.runs.score", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            cli(*command)
    assert cli(*command) == 0
    assert record(tmp_path)["runs"][0]["training"]["resumed"]


def test_readme_table_is_generated_from_records():
    assert results.README.read_text(encoding="utf-8") == results.render_readme(), "run `python -m cards.results`"


def test_readme_reports_the_variant_that_the_idg_recipe_trains():
    variant = yaml.safe_load(packaged_recipes()["idg"].read_text())["model"]["init_args"]["variant"]
    expected = json.loads((results.RECORDS / "idg-surveillance-fight.json").read_text())["variants"][variant]
    row = re.search(r"\| `zoo/idg.yaml` .*", results.README.read_text(encoding="utf-8"))[0]
    assert row.endswith(f"| {100 * expected['accuracy']:.1f} | {expected['auroc']:.3f} |")


def test_the_docs_tables_are_the_records():
    assert results.PAGE.read_text(encoding="utf-8") == results.page(), "run `python -m cards.results`"
    assert {path.stem for path in results.RECORDS.iterdir()} == {*reproduce.STUDIES, *reproduce.TRANSFERS}
