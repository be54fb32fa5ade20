"""Events, clips and alerts survive restarts, kills, reused names and failing disks."""

import json
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import av
import pytest

from datamodules.video import VideoReader
from tests.helpers import ROOT, cli, rows
from tests.support.scanning import (
    list_event_ranges,
    list_gaps,
    read_coverage,
    read_events,
    read_sources,
    run_live_scan,
    wait_until,
    write_recording,
)
from tests.support.streams import serve_camera, serve_handlers


def test_resume_scans_only_changed_files_and_keeps_every_event(stub_predictor, tmp_path, capsys):
    for name in "abc":
        write_recording(tmp_path / f"in/{name}.mp4", 20)
    command = "scan", tmp_path / "in", "--out", tmp_path / "out"
    assert cli(*command) == 0
    (tmp_path / "in/a.mp4").unlink()
    write_recording(tmp_path / "in/b.mp4", 10, ((2, 6),))
    stub_predictor.windows = 0
    assert cli(*command) == 0
    assert stub_predictor.windows == 9
    assert sorted((e["source"][-5], e["start"]) for e in read_events(tmp_path / "out")) == [
        ("a", 9),
        ("b", 1),
        ("b", 9),
        ("c", 9),
    ]
    assert len(rows(tmp_path / "out/windows.csv")) == 3 * 19 + 9
    assert cli(*command, "--threshold", 0.95) == 2
    assert "other settings" in capsys.readouterr().err
    assert cli(*command, "--threshold", 0.95, "--overwrite") == 0
    assert read_events(tmp_path / "out") == []


def test_resume_under_another_path_counts_nothing_twice(stub_predictor, tmp_path, monkeypatch):
    write_recording(tmp_path / "a.mp4", fights=((3, 7), (20, 24)))
    monkeypatch.chdir(tmp_path)
    out = tmp_path / "out"
    assert cli("scan", ".", "typo.mp4", "--clips", "--out", out) == 1
    for directory in (".", tmp_path):  # which now holds clips and thumbnails too
        assert cli("scan", directory, "--clips", "--out", out) == 0
        assert (len(read_events(out)), len(read_coverage(out)["sources"]), read_coverage(out)["scored"]) == (2, 1, 30)
    assert cli("scan", "typo.mp4", "--out", out, "--overwrite") == 1
    assert (len(read_events(out)), len(list((out / "clips").iterdir()))) == (2, 2)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_killed_scan_resumes_to_the_uninterrupted_result(how, tmp_path):
    first = write_recording(tmp_path / "in/0.mp4", 12)
    for number in range(1, 8):
        shutil.copy(first, first.with_stem(str(number)))
    flags, out = ["scan", tmp_path / "in", "--threshold", 1e-6], tmp_path / "out"
    assert cli(*flags, "--out", tmp_path / "whole") == 0
    command = [sys.executable, "cli.py", *map(str, flags), "--out", out]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout.readline().startswith(b"event")
        process.send_signal(how)
        process.communicate()
    assert process.returncode == (130 if how == signal.SIGINT else -9)
    assert 1 <= len(read_events(out)) < 8
    assert cli(*flags, "--out", out) == 0
    assert sorted(map(str, read_events(out))) == sorted(map(str, read_events(tmp_path / "whole")))
    assert sorted(map(str, rows(out / "windows.csv"))) == sorted(map(str, rows(tmp_path / "whole/windows.csv")))


def read_files(directory):
    return {path: path.read_bytes() for path in directory.glob("*/*") if path.is_file()}


def query_store(directory, statement):
    with closing(sqlite3.connect(directory / "events.sqlite")) as connection:
        return connection.execute(statement).fetchall()


@pytest.mark.parametrize("replacement", ["other video", "empty", "deleted"])
def test_reused_file_name_keeps_events_and_clips(replacement, stub_predictor, tmp_path):
    video, out = write_recording(tmp_path / "in/loop.mp4", 20), tmp_path / "out"
    write_recording(tmp_path / "in/other.mp4", 2)
    assert cli("scan", video.parent, "--clips", "--out", out) == 0
    (event,), files = read_events(out), read_files(out)
    if replacement == "other video":  # with an event at the same second
        write_recording(video, 25, [(0, 0.5), (10, 14)])
    else:
        video.write_bytes(b"") if replacement == "empty" else video.unlink()
    for _ in range(2):
        assert cli("scan", video.parent, "--clips", "--out", out) == int(replacement == "empty")
        assert read_events(out)[0] == event
        assert len({event["id"] for event in read_events(out)}) == 1 + (replacement == "other video")
        assert read_files(out).items() >= files.items()


@pytest.mark.parametrize("final_name", ["a.ts.tmp", "a.ts"])
def test_growing_file_alerts_once(final_name, stub_predictor, tmp_path):
    data = write_recording(tmp_path / "full.ts", 30, [(10, 20), (24, 28)], options={"bf": "0"}).read_bytes()
    with av.open(tmp_path / "full.ts") as container:
        position = [packet.pos for packet in container.demux()][150]
    (tmp_path / "in").mkdir()
    growing, alerts, out = tmp_path / "in/a.ts.tmp", [], tmp_path / "out"
    with serve_handlers(post=lambda body, _: alerts.append(body) or 200) as url:
        growing.write_bytes(data[:position])
        assert cli("scan", growing.parent, "--webhook", url, "--out", out) == 0
        assert list_event_ranges(out) == [(9, 15)]
        growing.rename(growing.with_name(final_name)).write_bytes(data)
        assert cli("scan", growing.parent, "--webhook", url, "--out", out) == 0
    assert list_event_ranges(out) == [(9, 21), (23, 29)]
    assert [alert["id"] for alert in alerts] == [event["id"] for event in read_events(out)]
    assert (len(read_sources(out)), len(rows(out / "windows.csv"))) == (1, 29)


def test_user_files_in_output_directory_are_scanned_and_kept(stub_predictor, tmp_path):
    write_recording(tmp_path / "a.mp4", 20)
    earlier = write_recording(tmp_path / "clips/earlier.mp4", 3)
    command = "scan", tmp_path, "--clips", "--annotate", "--out", tmp_path
    assert cli(*command) == 0
    later = write_recording(tmp_path / "clips/later.mp4", 20)
    (tmp_path / "thumbnails/mine.txt").write_text("mine")
    for flags in ([], ["--overwrite"], ["--overwrite", "--threshold", 0.95]):
        assert cli(*command, *flags) == 0
        assert sorted(Path(name).name for name in read_coverage(tmp_path)["sources"]) == [
            "a.mp4",
            "earlier.mp4",
            "later.mp4",
        ]
        assert len(list(tmp_path.glob("clips/*"))) == (2 if "--threshold" in flags else 4)
    assert {*tmp_path.glob("clips/*"), *tmp_path.glob("thumbnails/*")} == {
        earlier,
        later,
        tmp_path / "thumbnails/mine.txt",
    }


def test_user_file_with_an_export_name_is_not_overwritten(stub_predictor, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    assert cli("scan", write_recording(tmp_path / "a.mp4", 2), "--out", tmp_path, "--overwrite") == 2
    assert (tmp_path / "report.html").read_text() == "mine"


@pytest.mark.parametrize("store", ["intact", "deleted", "damaged", "zeroed page"])
def test_recovers_from_power_cut(store, stub_predictor, tmp_path):
    video, out = write_recording(tmp_path / "a.mp4", fights=[(3, 7), (20, 24)]), tmp_path / "out"
    assert cli("scan", video, "--out", out) == 0
    events, windows = read_events(out), rows(out / "windows.csv")
    if store != "deleted":
        (out / "coverage.json").write_bytes(b"")
    (out / "events.jsonl").write_bytes((out / "events.jsonl").read_bytes()[: -40 if store != "deleted" else None])
    (out / "windows.csv").write_bytes((out / "windows.csv").read_bytes() + b"\0" * 100)
    if store == "zeroed page":
        ((page_number,),) = query_store(out, "SELECT rootpage FROM sqlite_schema WHERE name = 'windows'")
        with (out / "events.sqlite").open("r+b") as file:
            file.seek(4096 * (page_number - 1))
            file.write(bytes(4096))
    elif store != "intact":
        (out / "events.sqlite").unlink() if store == "deleted" else (out / "events.sqlite").write_bytes(b"\xff" * 9000)
    assert cli("scan", video, "--out", out) == 0
    assert (read_events(out)[0], list_event_ranges(out)) == (events[0], [(2, 8), (19, 25)])
    assert (rows(out / "windows.csv"), read_coverage(out)["scored"]) == (windows, 30)


def test_webhook_is_retried_until_delivery(stub_predictor, tmp_path, monkeypatch):
    monkeypatch.setattr("zoo.scanning.webhook.MAX_RETRY_SECONDS", 0.01)
    video, attempts = write_recording(tmp_path / "a.mp4", 100, [(start, start + 3) for start in range(3, 96, 8)]), []
    with serve_handlers(post=lambda body, _: attempts.append(body) or (503 if len(attempts) <= 8 else 200)) as url:
        assert cli("scan", video, "--webhook", url, "--out", tmp_path / "out") == 0
    assert [alert["id"] for alert in attempts[8:]] == [event["id"] for event in read_events(tmp_path / "out")]
    assert len(attempts) == 8 + 12


def test_undelivered_alerts_fail_the_scan_and_are_sent_by_the_next(stub_predictor, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("zoo.scanning.webhook.DRAIN_SECONDS", 1.0)
    video, out, delivered = write_recording(tmp_path / "a.mp4", fights=[(3, 7), (20, 24)]), tmp_path / "out", []
    with serve_handlers(post=lambda body, _: 400 if body["start"] == 2 else delivered.append(body) or 200) as url:
        assert cli("scan", video, "--webhook", f"{url}/s3cret", "--out", out) == 1
    assert "1 alert not delivered: HTTP status 400" in caplog.text
    with serve_handlers(post=lambda body, _: delivered.append(body) or 200) as url:
        assert [cli("scan", video, "--webhook", url, "--out", out) for _ in range(2)] == [0, 0]
    assert [alert["start"] for alert in delivered] == [19, 2]
    assert b"s3cret" not in caplog.text.encode() + (out / "events.sqlite").read_bytes()


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGHUP])
def test_restarted_camera_scan_appends_to_one_timeline(stop_signal, stub_predictor, tmp_path):
    out, alerts = tmp_path / "out", []
    with serve_camera(fights=[(0, 600)]) as camera, serve_handlers(post=lambda b, _: alerts.append(b) or 200) as url:
        for run_count in (1, 2):
            script = lambda: wait_until(lambda: len(alerts) == run_count)  # noqa: B023, E731
            assert run_live_scan(out, camera, "--clips", "--webhook", url, script=script, stop_signal=stop_signal) == 0
    first, second = read_events(out)
    (source,) = read_sources(out)
    assert [alert["id"] for alert in alerts] == [first["id"], second["id"]]
    assert list_gaps(source) == [("down", round(first["end"], 1), round(second["start"], 1))]
    assert len(list(out.glob("clips/*"))) == 2


def test_killed_camera_scan_keeps_alert_and_playable_clip(tmp_path):
    out = tmp_path / "out"
    with serve_camera() as camera:
        command = [sys.executable, "cli.py", "scan", camera, "--threshold=1e-6", "--clips", "--json", "--out", out]
        with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            try:
                alert = json.loads(process.stdout.readline())
                assert query_store(out, "SELECT id FROM events") == [(alert["id"],)]
                wait_until(lambda: query_store(out, "SELECT end FROM events")[0][0] >= alert["end"] + 2)
            finally:
                process.kill()
    clip = VideoReader(next(out.glob("clips/*.mp4")))
    assert len(list(clip.frames())) >= 10 * alert["end"]
    assert clip.decode_error is None
    assert "ongoing" in (out / "report.html").read_text()
    assert cli("scan", write_recording(tmp_path / "a.mp4", 1), "--clips", "--threshold=1", "--out", out) == 0
    assert [(event["id"], event["end"] > alert["end"]) for event in read_events(out)] == [(alert["id"], True)]


@pytest.mark.parametrize("is_freed", [False, True])
def test_alerts_continue_while_disk_is_full(is_freed, stub_predictor, tmp_path, caplog):
    out, alerts, limits = tmp_path / "out", [], resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1, limits[1]))
        wait_until(lambda: alerts)
        if is_freed:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    with serve_camera(fights=[(2, 600)]) as camera, serve_handlers(post=lambda b, _: alerts.append(b) or 200) as url:
        try:
            status = run_live_scan(out, camera, "--clips", "--webhook", url, script=fill_disk)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (status, len(alerts)) == (1, 1)
    assert "Results could not be written" in caplog.text
    assert [event["id"] for event in read_events(out)] == ([alerts[0]["id"]] if is_freed else [])
