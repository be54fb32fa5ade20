"""Files that version 0.1.0 wrote open with the same scores and events. tests/saved/README.md describes them."""

import json
import os
import shutil
from operator import itemgetter
from pathlib import Path

import pytest
import torch

from tests.helpers import ROOT, cli, predict_json, record, rows
from zoo import from_pretrained

FIXTURES = ROOT / "tests/saved"
EXPECTED = json.loads((FIXTURES / "format-1-expected.json").read_text())
SCORE_TOLERANCE = 2e-3  # between backends and CPUs

# Relative to the working directory, which `_workspace` fills with copies.
CLIPS, RECORDINGS = Path("format-1-videos/clips"), Path("format-1-videos/recordings")
RUN, ONNX, SCAN = Path("format-1-run"), Path("format-1-onnx/model.onnx"), Path("format-1-scan")


@pytest.fixture(autouse=True)
def _workspace(tmp_path, monkeypatch):
    for directory in FIXTURES.glob("format-1-*/"):
        shutil.copytree(directory, tmp_path / directory.name)
    monkeypatch.chdir(tmp_path)
    config = RUN / "config.yaml"
    config.write_text(config.read_text().replace("/tmp/format-1/", f"{tmp_path.as_posix()}/"))
    for name, source in read_coverage(SCAN).items():  # Git does not store modification times
        os.utime(name, ns=(source["file"][1],) * 2)


def read_coverage(directory):
    return json.loads((directory / "coverage.json").read_text())["sources"]


def read_events(directory):
    events = map(json.loads, (directory / "events.jsonl").read_text().splitlines())
    return sorted(events, key=itemgetter("source", "start"))


def read_windows(directory):
    """The source, start, end and score of each window, sorted."""
    windows = rows(directory / "windows.csv")
    return sorted((row["source"], *(float(row[key]) for key in ("start", "end", "score"))) for row in windows)


def read_scores(directory):
    return {Path(row["path"]).name: float(row["score"]) for row in rows(directory / "predictions.csv")}


def assert_same_events(actual_events, expected_events, tolerance=SCORE_TOLERANCE):
    """Compares only the fields of `expected_events`."""
    for actual, expected in zip(actual_events, expected_events, strict=True):
        for field, value in expected.items():
            assert actual[field] == pytest.approx(value, abs=tolerance), field


def assert_same_windows(actual_windows, expected_windows):
    for actual, expected in zip(actual_windows, expected_windows, strict=True):
        assert actual == pytest.approx(expected, abs=SCORE_TOLERANCE)


def test_from_pretrained_reproduces_clip_scores():
    model = from_pretrained(RUN)
    scores = {path.name: model.predict(path).score for path in CLIPS.glob("*.mp4")}
    assert scores == pytest.approx(EXPECTED["clip_scores"], abs=1e-4)


@pytest.mark.parametrize("model", [RUN, RUN / "model", ONNX], ids=str)
def test_predict_reproduces_clip_scores(model, capsys):
    status, predictions = predict_json(capsys, *CLIPS.glob("*.mp4"), "--model", model)
    scores = {Path(prediction["path"]).name: prediction["score"] for prediction in predictions}
    assert status == 0
    assert scores == pytest.approx(EXPECTED["clip_scores"], abs=SCORE_TOLERANCE)


@pytest.mark.parametrize("model", [RUN, ONNX], ids=str)
def test_scan_reproduces_window_scores(model):
    video = RECORDINGS / "entrance.mp4"
    assert cli("scan", video, "--model", model, "--out", "scan") == 0
    assert_same_windows(read_windows(Path("scan")), [(str(video), *window) for window in EXPECTED["entrance_windows"]])


def test_checkpoint_reproduces_test_scores():
    assert cli("test", "--ckpt_path", RUN / "checkpoints/best.ckpt", "--out", "test") == 0
    assert read_scores(Path("test")) == pytest.approx(read_scores(RUN), abs=1e-4)
    assert record(Path("test"))["protocol"]["split_hash"] == record(RUN)["protocol"]["split_hash"]


def test_resume_restores_callback_states():
    checkpoint = RUN / "checkpoints/last.ckpt"
    stored_history = record(RUN)["training"]["history"]
    stored_callbacks = torch.load(checkpoint, weights_only=True)["callbacks"]
    assert cli("fit", "--ckpt_path", checkpoint, "--trainer.max_epochs", 4) == 0
    training = record(RUN)["training"]
    assert (training["epochs"], training["resumed"]) == (4, True)
    assert {name: training["history"][name][:3] for name in stored_history} == stored_history
    assert stored_callbacks.keys() <= torch.load(checkpoint, weights_only=True)["callbacks"].keys()


def test_resume_restores_early_stopping_count():
    """The stored run's last epoch did not improve the validation loss, so patience=1 permits no further epoch."""
    flags = ["--trainer.max_epochs", 9, "--early_stopping.patience", 1]
    assert cli("fit", "--ckpt_path", RUN / "checkpoints/last.ckpt", *flags) == 0
    assert itemgetter("epochs", "best_epoch")(record(RUN)["training"]) == (3, 2)
    assert read_scores(RUN) == pytest.approx(read_scores(FIXTURES / RUN), abs=1e-4)


def test_fine_tuning_starts_from_stored_weights():
    data_flags = ["--data.source", CLIPS / "clips.csv", "--data.val_share", 0.2, "--data.takes", 0, "--data.draws", 8]
    flags = ["--model.lr", 1e-9, "--trainer.max_epochs", 1, "--trainer.check_val_every_n_epoch", 1]
    assert cli("fit", "--from", RUN, *data_flags, *flags, "--out", "tuned") == 0
    stored, tuned = (dict(from_pretrained(model).named_parameters()) for model in (RUN, "tuned"))
    torch.testing.assert_close(tuned, stored)


def test_push_keeps_results_and_scores():
    assert cli("push", RUN, "--repo", "owner/name", "--dry-run", "--out", "push") == 0
    upload = Path("push/upload/name")
    assert record(upload)["confusion_matrix"] == record(RUN)["confusion_matrix"]
    assert "model-index" in (upload / "README.md").read_text()
    score = from_pretrained(upload).predict(CLIPS / "bar-walk.mp4").score
    assert score == pytest.approx(EXPECTED["clip_scores"]["bar-walk.mp4"], abs=1e-4)


def test_calibration_reproduces_events():
    videos = [RECORDINGS / "entrance.mp4", RECORDINGS / "yard.mkv"]
    assert cli("scan", *videos, "--calibration", "format-1-calibration", "--out", "scan") == 0
    assert_same_events(read_events(Path("scan")), EXPECTED["calibrated_events"])


def test_new_scan_reproduces_events_and_windows():
    assert cli("scan", RECORDINGS, "--out", "scan") == 1  # one file is truncated and one unreadable
    assert_same_events(read_events(Path("scan")), read_events(SCAN))
    assert_same_windows(read_windows(Path("scan")), read_windows(SCAN))


def test_resumed_scan_keeps_results_and_scans_only_new_file(capsys):
    stored_scan = FIXTURES / SCAN
    new_video = str(shutil.copy(CLIPS / "bar-fight.mp4", RECORDINGS))
    assert cli("scan", RECORDINGS, "--clips", "--json", "--out", SCAN) == 1
    assert [json.loads(line)["source"] for line in capsys.readouterr().out.splitlines()] == [new_video]

    new_event, *events = read_events(SCAN)
    assert new_event["source"] == new_video
    assert_same_events(events, read_events(stored_scan), tolerance=0)
    assert [window for window in read_windows(SCAN) if window[0] != new_video] == read_windows(stored_scan)
    get_coverage = itemgetter("status", "seconds", "scored", "undecodable", "skipped", "down", "gaps")
    for name, source in read_coverage(stored_scan).items():
        assert get_coverage(read_coverage(SCAN)[name]) == get_coverage(source)
    for path in [*stored_scan.glob("clips/*"), *stored_scan.glob("thumbnails/*")]:
        assert (SCAN / path.relative_to(stored_scan)).read_bytes() == path.read_bytes()


@pytest.mark.parametrize("damage", ["empty coverage", "half a line", "killed rank"])
def test_scan_directory_recovers_from_interrupted_write(damage):
    expected_events, lines = read_events(SCAN), (SCAN / "events.jsonl").read_text().splitlines(True)
    if damage == "empty coverage":
        (SCAN / "coverage.json").write_text("")
    elif damage == "half a line":  # to which version 0.1.0 appended the next event
        (SCAN / "events.jsonl").write_text("".join([lines[0][:40], *lines, lines[0][:40]]))
    else:
        (part := SCAN / ".ranks/rank-00000000").mkdir(parents=True)
        for name in ("events.jsonl", "windows.csv", "coverage.json"):
            (SCAN / name).rename(part / name)
    assert cli("scan", RECORDINGS, "--clips", "--out", SCAN) == 1
    assert_same_events(read_events(SCAN), expected_events)
    assert_same_windows(read_windows(SCAN), read_windows(FIXTURES / SCAN))
    assert len(list(SCAN.glob("clips/*"))) == len(expected_events)


def test_overwrite_deletes_stored_clips_and_keeps_user_files():
    (own_file := SCAN / "clips/mine.txt").write_text("mine")
    assert cli("scan", RECORDINGS / "corridor.mp4", "--out", SCAN, "--overwrite") == 0
    assert (read_events(SCAN), list(SCAN.glob("*/*"))) == ([], [own_file])
