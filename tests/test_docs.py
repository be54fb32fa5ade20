"""The docs' commands and programs, run on small drawn files that have the names that the docs use."""

import re
import shlex
import shutil

import pytest
import yaml

from datamodules.sources.demo import render
from tests.helpers import ROOT, cli, serve, write_video
from tests.support.streams import draw_scene
from zoo.recipes import Recipe, as_flags

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NEEDS_DOWNLOADS = re.compile(r"adapt-detector|site-detector|surveillance-fight")  # so only their flags are checked
SHORT = ["--trainer.max_epochs=1", "--trainer.check_val_every_n_epoch=1", "--trainer.devices=1", "--overwrite"]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)


def commands(page):
    """Without what installs or launches them."""
    return [line for block in blocks(page, "bash") for line in re.findall(r"cli\.py (.*)", block)]


def made_small(words):
    if words[0] == "calibrate":
        return [*words, "--alarms-per-hour=3600"]
    if words[0] not in ("fit", "crossval", "ablate", "prepare") or "--ckpt_path" in words:
        return words
    words = [*words, *["--data.source", "path/to/clips"] * ("--data.source" not in words)]
    if "--from" in words:
        return [*words, *SHORT, "--data.takes=0", "--data.draws=16"]
    recipe = Recipe.find(words[words.index("--config") + 1])
    has_init = "init" in yaml.safe_load(recipe.path.read_text())["model"]["init_args"]
    study = {"crossval": ["--folds=3", "--seeds=1"], "ablate": ["--folds=1"]}.get(words[0], [])
    quick = ["--model.variant=gnn_only"] * (recipe.path.stem == "idg" and words[0] != "ablate")
    quick += ["--vary", "model.variant=gnn_only"] * (words[0] == "ablate")
    return [*words, *as_flags(recipe.demo), *["--model.init=random"] * has_init, *SHORT, *study, *quick]


@pytest.fixture(scope="module")
def desk(tmp_path_factory, private_cache):
    """With the run that the first pages leave for the others."""
    folder = tmp_path_factory.mktemp("desk")
    for number in range(8):
        for action, label in {"walk": "non-violent", "fight": "violent"}.items():
            name = "clips" if number < 7 else "other-clips"
            render(folder / f"path/to/{name}/{label}/{number}.mp4", number, action)
    clip = shutil.copy(folder / "path/to/clips/violent/0.mp4", folder / "clip.mp4")
    night = write_video(folder / "night.mp4", rate=10, images=[draw_scene(n / 10) for n in range(50)])
    for name, video in {"more-clips": clip, "recordings": night, "calm-week": night}.items():
        (folder / name).mkdir()
        shutil.copy(video, folder / name)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert cli(*made_small("fit --config idg --out runs/first".split())) == 0
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
def test_a_pages_commands_and_programs_run(page, desk, hub, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(desk, tmp_path / "desk"))
    if page.name == "training.md":
        assert cli("push", "runs/first", "--repo", "owner/name") == 0
    with serve(desk) as (address, _):
        for line in commands(page):
            if line == "cache clear":  # the other tests' demo clips are known by it
                monkeypatch.setenv("VIOLENCE_ZOO_CACHE", str(tmp_path / "cache"))
            words = shlex.split(re.sub(r"rtsp://\S+", "night.mp4", line).replace("https://example.org", address))
            capsys.readouterr()
            if NEEDS_DOWNLOADS.search(line):
                assert cli(*words[: 1 + (words[0] == "adapt-detector")], "--help") == 0
                known = capsys.readouterr().out
                assert all(re.match(r"--\w+(\.\w+)?", flag)[0] in known for flag in words if flag.startswith("--"))
            else:
                assert cli(*made_small(words)) == 0, line + capsys.readouterr().err
    for program in blocks(page, "python"):
        exec(program.replace("max_epochs=5", "max_epochs=1"), {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / name if name else page).read_text()
        headings = [
            re.sub(r"[^\w -]", "", line).lower().replace(" ", "-") for line in re.findall(r"(?m)^#+ (.*)", text)
        ]
        assert not anchor or anchor in headings, f"{name}#{anchor}"
