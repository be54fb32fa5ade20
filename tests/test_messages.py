"""Terminal output: errors, help and logs."""

import logging
import os
import re
import sys

import pytest
import yaml

import zoo
from datamodules.errors import ZooError, format_count
from datamodules.terminal import LogHandler, ProgressBar
from tests.helpers import ROOT, cli, python, record
from zoo.commands.tracebacks import redact_credentials
from zoo.evaluation.tables import describe, title
from zoo.hub.bundle import write_bundle
from zoo.models.motion import Motion
from zoo.recipes import as_flags, packaged_recipes
from zoo.training.parser import Parser

TIMESTAMP = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d[+-]\d\d:\d\d "
CLIPS = ROOT / "tests/saved/format-1-videos/clips"
RUN = ROOT / "tests/saved/format-1-run"


class FailingModel(Motion):
    def __init__(self, error_name: str = "ValueError") -> None:
        raise {"ValueError": ValueError, "TypeError": TypeError, "KeyError": KeyError}[error_name]("in constructor")


def test_format_count_inflects_noun():
    assert [format_count(count, "alert") for count in (0, 1, 1200)] == ["0 alerts", "1 alert", "1,200 alerts"]
    assert [format_count(count, "copy", "copies") for count in (1, 2)] == ["1 copy", "2 copies"]


def test_result_and_card_inflect_counts_of_one(tmp_path):
    result = record(RUN) | {"confusion_matrix": [[0, 1], [0, 1]]}
    assert "found 1 of 1 violent clip; 1 false alarm in 1" in describe(result)
    assert title(result | {"clips": 1}) == "motion on 1 test clip from 1 group"
    result["hardware"]["cores"] = result["protocol"]["sources"]["clips"] = 1
    model = zoo.from_pretrained(RUN)
    model.record = result
    write_bundle(model, tmp_path)
    assert re.findall(r"\b1 (?:clip|core)s?", (tmp_path / "README.md").read_text()) == ["1 clip", "1 core"]


def test_version(capsys):
    assert cli("--version") == 0
    assert capsys.readouterr().out == f"violence-zoo {zoo.__version__}\n"


@pytest.mark.parametrize(
    ("arguments", "has_traceback"),
    [
        ("audit missing", False),
        ("audit missing --debug", True),
        ("--debug audit missing", True),
        ("audit -- --debug", False),
        ("fit --debug --config missing.yaml", True),
    ],
)
def test_debug_flag_adds_traceback(arguments, has_traceback, capsys):
    assert cli(*arguments.split()) == 2
    output = capsys.readouterr().err
    assert ("Traceback" in output) == has_traceback
    assert output.splitlines()[-1].startswith("error: ")


@pytest.mark.parametrize(
    "url",
    [
        "rtsp://admin:hunter2@127.0.0.1/stream",
        "rtsp://admin:hunter2/a#b@c &d'e@127.0.0.1:554/stream",
        "http://admin:%68unter2@[::1]:80/stream",
        "RTSP://127.0.0.1/stream?user=admin&p=hunter2",
        "rtsp://127.0.0.1/user=admin_password=hunter2_channel=1",
        "https://127.0.0.1/hooks/hunter2-abcdefgh",
        "rtsp://admin:${CAMERA_PASSWORD}@127.0.0.1/stream",
        "--webhook=https://admin:hunter2@127.0.0.1",
        "rtsp:/admin:hunter2@127.0.0.1",
        "admin:hunter2@127.0.0.1/stream",
    ],
)
def test_debug_traceback_masks_credentials(url, monkeypatch, capsys):
    def fail(_arguments):
        cause = OSError(5, "Input/output error", os.path.expandvars(url))
        cause.add_note("Invalid port: 'hunter2'")
        raise ZooError("The camera failed.") from cause

    monkeypatch.setenv("CAMERA_PASSWORD", "hunter2")
    monkeypatch.setattr("zoo.commands.cache.main", fail)
    assert cli("cache", url, "--debug") == 1
    output = capsys.readouterr().err
    assert "Input/output error" in output
    assert "unter2" not in output


def test_url_that_is_not_an_argument_is_reduced_to_host():
    text = "Connection refused: 'rtsp://admin:hunter 2@127.0.0.1:554/key?p=1'"
    assert redact_credentials(text, []) == "Connection refused: 'rtsp://127.0.0.1:554/***'"


def test_url_given_as_command_is_masked(capsys):
    assert cli("rtsp://admin:hunter2@127.0.0.1/stream") == 2
    assert "hunter2" not in capsys.readouterr().err


def test_uncaught_exceptions_mask_credentials_in_every_thread():
    script = """
import cli, threading, zoo.commands.cache as command
def main(arguments):
    thread = threading.Thread(target=int, args=arguments)
    thread.start()
    thread.join()
    int(*arguments)
command.main = main
cli.run()
"""
    process = python("-c", script, "cache", "rtsp://admin:hunter2@127.0.0.1/stream")
    assert (process.returncode, process.stderr.count("ValueError: invalid literal")) == (1, 2)
    assert "hunter2" not in process.stderr


@pytest.mark.parametrize("error_type", [ValueError, TypeError, KeyError])
def test_constructor_exception_is_not_reported_as_setting(error_type):
    with pytest.raises(error_type, match="in constructor") as raised:
        cli("fit", "--model", f"{__name__}.FailingModel", "--model.error_name", error_type.__name__)
    assert raised.traceback[-1].name == "__init__"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--trainer.devices abc", "A setting is wrong. `devices`"),
        ("--model.sampling.stride 9", "A setting is wrong. .*stride"),
        ("--model.stages [9]", "mobilenetv2_100.ra_in1k has no stages"),
        (
            "--trainer.callbacks EarlyStopping --trainer.callbacks.monitor a --trainer.callbacks.mode b",
            "A setting is wrong. `mode`",
        ),
    ],
)
def test_invalid_setting_is_one_line(flags, message, capsys):
    assert cli("fit", "--config", "motion", "--data.source", CLIPS, *flags.split()) == 2
    assert re.fullmatch(f"error: {message}.*\n", capsys.readouterr().err)


@pytest.mark.parametrize("flag", ["--help", *(f"--model.help={name}" for name in packaged_recipes())])
def test_help_shows_bounds_without_pydantic_internals(flag, capsys):
    assert cli("fit", flag) == 0
    output = " ".join(capsys.readouterr().out.split())
    assert re.search(r"type: int >= \d+ and <= \d+", output)
    assert not re.search(r"FieldInfo|Annotated|\b[GL][et]\(|at 0x", output)


@pytest.mark.parametrize("flags", ["--model.help zoo.models.idg.IDG", "--config idg --model.help"])
def test_model_help_finds_class(flags, capsys):
    assert cli("fit", *flags.split()) == 0
    assert "--model.gnn_layers" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("zoo/idg.yaml", "is a recipe"),
        (ROOT / "zoo/idg.yaml", "is a recipe"),
        ("zoo/idg", "is a recipe"),
        ("idg", "is a recipe"),
        ("configs/mine.yml", "is a recipe"),
        ("checkpoints/best.ckpt", "is a checkpoint"),
        ("export/model.onnx", "no such file"),
        (RUN / "model/model.safetensors", "it is a file"),
    ],
)
def test_recipe_or_file_given_as_model_is_not_sent_to_hub(hub, name, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for command in (["predict", CLIPS / "bar-walk.mp4", "--model"], ["fit", "--from"], ["push", "--repo=owner/name"]):
        assert cli(*command, name) == 2
        assert message in capsys.readouterr().err
    assert hub.asked == []


@pytest.mark.parametrize("flags", ["--model zoo/idg.yaml", "--model=idg"])
def test_recipe_given_as_model_class_names_config_flag(flags, capsys):
    assert cli("fit", *flags.split()) == 2
    assert "Use --config" in capsys.readouterr().err


@pytest.mark.parametrize("text", ["modèle.pt", "監視 😀.pt", r"C:\weights\new.pt", 'a "b", c: d', "007"])
def test_as_flags_round_trips(text):
    settings = {"text": text, "items": [text, "b"], "shares": {text: 1e-5}, "count": None}
    parser = Parser()
    for name, annotation in {"text": str, "items": list[str], "shares": dict[str, float], "count": int | None}.items():
        parser.add_argument(f"--{name}_value", type=annotation)
    parsed = parser.parse_args(as_flags({f"{name}_value": value for name, value in settings.items()}))
    assert {name: parsed[f"{name}_value"] for name in settings} == settings


def test_demo_section_keeps_non_ascii_path(tmp_path, capsys):
    recipe = tmp_path / "recipe.yaml"
    recipe.write_text("demo:\n  model.init: modèle.pth\n", encoding="utf-8")
    assert cli("fit", "--config", "idg", "--config", recipe, "--print_config") == 0
    assert yaml.safe_load(capsys.readouterr().out)["model"]["init_args"]["init"] == "modèle.pth"


def log_during_progress():
    with ProgressBar(desc="Decoding", total=2, mininterval=0) as bar:
        bar.update()
        LogHandler().handle(logging.makeLogRecord({"msg": "A clip is damaged."}))
        bar.update()


def test_redirected_progress_and_log_are_timestamped_lines(monkeypatch, capsys):
    log_during_progress()
    assert re.fullmatch(f"{TIMESTAMP}A clip is damaged.\n", capsys.readouterr().err)
    monkeypatch.setattr("datamodules.terminal.PROGRESS_LOG_INTERVAL_SECONDS", 0)
    log_during_progress()
    output = capsys.readouterr().err
    assert re.fullmatch(f"({TIMESTAMP}[^\r\n]+\n)+", output)
    assert re.search(r"1/2.*\n.*damaged.\n.*2/2", output)


def test_terminal_log_clears_progress_bar(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    log_during_progress()
    assert re.search(r"1/2[^\r]*\r +\rA clip is damaged.\n\rDecoding", capsys.readouterr().err)


@pytest.mark.parametrize(
    "arguments",
    [
        ["scan", CLIPS / "bar-fight.mp4"],
        ["fit", "--from", RUN, "--data.source", CLIPS / "clips.csv", "--data.takes=0", "--trainer.max_epochs=1"],
    ],
    ids=["scan", "fit"],
)
def test_redirected_command_log_has_timestamps(arguments, tmp_path):
    process = python("cli.py", *arguments, "--out", tmp_path)
    assert process.returncode == 0, process.stderr
    assert re.fullmatch(f"({TIMESTAMP}.+\n(  .*\n)*)+", process.stderr), process.stderr
