"""Scanning streams, on loopback. The waits are for things to happen; none measures speed."""

import base64
import errno
import http.server
import re
import shutil
import ssl
import subprocess
import threading
import time
from collections import deque
from itertools import count, pairwise, takewhile
from types import SimpleNamespace

import av
import cv2
import pytest

import zoo
from benchmarks.rtsp import rtsp_server
from datamodules.errors import UnreadableVideo
from datamodules.video.stream_decoder import LiveDecoder
from datamodules.video.urls import open_stream, redact_url
from tests.helpers import rows, serve, sound, write_video
from tests.support.scanning import (
    TIMEOUT_SECONDS,
    list_gaps,
    read_coverage,
    read_events,
    read_sources,
    run_live_scan,
    wait_until,
    write_recording,
)
from tests.support.streams import draw_scene, publish_rtsp, send_video, serve_camera, serve_handlers
from zoo.scanning.config import EventConfig
from zoo.scanning.planning import plan_scan


@pytest.fixture(autouse=True)
def _short_progress_interval(monkeypatch):
    monkeypatch.setattr("zoo.scanning.scanner.PROGRESS_SECONDS", 0.3)


def test_pause_is_not_a_gap_and_interrupt_closes_open_event(stub_predictor, tmp_path, capsys):
    out, alerts = tmp_path / "out", []
    camera = serve_camera(fights=[(4, 600)], pauses=[(2, 2.0)])
    with camera as address, serve_handlers(post=lambda body, _: alerts.append(body) or 200) as receiver:
        assert (
            run_live_scan(out, address, "--webhook", receiver, "--annotate", script=lambda: wait_until(lambda: alerts))
            == 0
        )
    assert (alerts[0]["start"], alerts[0]["end"]) == (3, 6)  # sent with the second window of the fight
    (event,) = read_events(out)
    assert (event["start"], event["at"]) == (3, alerts[0]["at"])
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == ["alert", "event"]
    assert (read_sources(out)[0]["status"], read_sources(out)[0]["gaps"]) == ("up", [])
    assert av.open(next((out / "clips").iterdir())).duration / 1e6 >= 5
    assert (out / "report.html").is_file()


def test_cameras_without_video_are_down_and_retried(stub_predictor, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("datamodules.video.stream_reader.TIMEOUT_SECONDS", 2.0)
    out, calls = tmp_path / "out", []

    def silent(request, running):
        calls.append(time.monotonic())
        wait_until(lambda: not running())

    with serve_handlers(silent) as first, serve_camera(video_end=3) as second:
        script = lambda: wait_until(lambda: len(calls) >= 3 and f"{second} is up again" in caplog.text)  # noqa: E731
        assert run_live_scan(out, first, second, script=script) == 1
    silent_source, audio_only = read_sources(out)
    assert (silent_source["status"], silent_source["scored"], silent_source["cause"]) == (
        "down",
        0,
        "no new video came for 2 s",
    )
    assert silent_source["down"] >= 4
    assert f"{second} is down: no new video came" in caplog.text
    assert audio_only["scored"] >= 2.5
    assert audio_only["down"] >= 1.5


def test_scan_drops_frames_when_inference_lags_stream(stub_predictor, tmp_path):
    out, stub_predictor.delay = tmp_path / "out", 2.5
    with serve_camera() as address:
        run_live_scan(
            out,
            address,
            script=lambda: wait_until(lambda: read_coverage(out)["skipped"] and stub_predictor.windows >= 5),
        )
    (source,) = read_sources(out)
    starts = [float(row["start"]) for row in rows(out / "windows.csv")]
    assert starts[-1] > len(starts)
    assert {gap["kind"] for gap in source["gaps"]} == {"skipped"}
    covered = {
        round(10 * t) + n
        for t, row in zip(starts, rows(out / "windows.csv"), strict=True)
        for n in range(round(10 * (float(row["end"]) - t)))
    }
    assert source["scored"] == pytest.approx(len(covered) / 10, abs=0.15)


def test_mjpeg_uses_arrival_times(stub_predictor, tmp_path):
    def get(request, running):
        request.send_response(200)
        request.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        request.end_headers()
        for number in takewhile(lambda _: running(), count()):
            jpeg = cv2.imencode(".jpg", draw_scene(number / 4, [(4, 600)]))[1].tobytes()
            head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg)
            request.wfile.write(head + jpeg + b"\r\n")
            time.sleep(0.25)

    out, alerts = tmp_path / "out", []
    with serve_handlers(get) as address, serve_handlers(post=lambda body, _: alerts.append(body) or 200) as receiver:
        assert run_live_scan(out, address, "--webhook", receiver, script=lambda: wait_until(lambda: alerts)) == 0
    assert alerts[0]["start"] >= 1  # at FFmpeg's 25 frames a second it would be 0


def test_hls_may_deliver_less_often_than_the_timeout(stub_predictor, tmp_path, monkeypatch):
    monkeypatch.setattr("datamodules.video.stream_reader.TIMEOUT_SECONDS", 1.0)
    parts = [write_recording(tmp_path / f"{n}.ts", 3, (), start=3 * n).read_bytes() for n in range(20)]
    out, began = tmp_path / "out", time.monotonic()

    def get(request, running):
        listed = "".join(f"#EXTINF:3,\n{n}.ts\n" for n in range(3 + int(time.monotonic() - began) // 3))
        playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXT-X-MEDIA-SEQUENCE:0\n{listed}".encode()
        request.send_response(200)
        request.end_headers()
        request.wfile.write(playlist if request.path.endswith(".m3u8") else parts[int(request.path[1:-3])])

    with serve_handlers(get) as address:
        assert (
            run_live_scan(
                out, f"{address}/live.m3u8", script=lambda: wait_until(lambda: read_coverage(out)["scored"] > 7)
            )
            == 0
        )
    assert read_sources(out)[0]["gaps"] == []
    assert read_coverage(out)["scored"] < time.monotonic() - began + 3  # nothing is old, or seen twice


def test_a_file_on_a_server_is_read_once_and_whole(stub_predictor, tmp_path):
    video, seen = write_recording(tmp_path / "a.mkv", 40, before=sound(40)), {}
    with serve(tmp_path) as (address, _):
        found = list(zoo.scan(f"{address}/a.mkv", f"{address}/typo.mkv", coverage=seen))
    assert [(e.start, e.end) for e in found] == [(e.start, e.end) for e in zoo.scan(video)] == [(9, 15)]
    assert sorted((s["status"], round(s["scored"])) for s in seen.values()) == [("ok", 40), ("unreadable", 0)]


def test_rtsp_camera_reconnects_and_password_is_redacted(stub_predictor, tmp_path, capsys, caplog):
    if not (program := shutil.which("mediamtx")):
        pytest.skip("mediamtx, the RTSP server, is not installed")
    out = tmp_path / "out"
    with rtsp_server(program, tmp_path, "s3cret") as address, publish_rtsp(f"{address}/yard"):

        def script():
            with publish_rtsp(f"{address}/door"):
                wait_until(lambda: read_sources(out)[1]["scored"] >= 2)
            wait_until(lambda: read_sources(out)[1]["status"] == "down")
            with publish_rtsp(f"{address}/door", fights=[(0, 600)]):
                wait_until(lambda: any(float(row["score"]) > 0.8 for row in rows(out / "windows.csv")[:-3]))
            wait_until(lambda: read_events(out))  # though the camera has not come back

        wrong = address.replace("s3cret", "s3cret2") + "/hall"
        assert run_live_scan(out, f"{address}/yard", f"{address}/door", wrong, "--clips", script=script) == 1
    yard, door, hall = read_sources(out)
    assert all(gap["end"] <= 0 for gap in yard["gaps"])
    gap, _ = [gap for gap in door["gaps"] if gap["start"] > 0]
    (event,) = read_events(out)
    assert (gap["kind"], event["source"], event["start"]) == ("down", redact_url(address) + "/door", gap["end"])
    assert (hall["status"], hall["scored"]) == ("down", 0)
    assert "401" in hall["cause"]
    output = "".join([*capsys.readouterr(), caplog.text]).encode()
    assert b"s3cret" not in output + b"".join(bytes(p) + p.read_bytes() for p in out.rglob("*") if p.is_file())


@pytest.mark.skipif(not shutil.which("openssl"), reason="no openssl to make a certificate")
def test_only_a_trusted_certificate_opens_a_stream(tmp_path, monkeypatch):
    making = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=localhost"
    subprocess.run(["openssl", *making.split()], cwd=tmp_path, check=True, capture_output=True)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    write_video(tmp_path / "a.ts")
    with serve(tmp_path, tls) as (url, asked):
        address = f"{url.replace('127.0.0.1', 'localhost')}/a.ts"
        with pytest.raises(UnreadableVideo, match="certificate is not trusted"):
            open_stream(address, TIMEOUT_SECONDS)
        assert asked == []
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
        with open_stream(address, TIMEOUT_SECONDS) as container:
            assert next(container.decode(video=0)).width > 0


def test_live_fragmented_mp4_is_a_camera(stub_predictor, tmp_path):
    connection_times = []

    def get(request, running):
        connection_times.append(time.monotonic())
        request.send_response(200)
        request.end_headers()
        muxer = {"movflags": "empty_moov+default_base_moof", "frag_duration": "100000", "flush_packets": "1"}
        send_video(
            request.wfile, "mp4", (), lambda: running() and time.monotonic() - connection_times[-1] < 3, options=muxer
        )

    out = tmp_path / "out"
    with serve_handlers(get) as url:
        run_live_scan(out, f"{url}/stream.mp4", script=lambda: wait_until(lambda: read_coverage(out)["scored"] > 4))
    assert len(connection_times) >= 2
    assert read_sources(out)[0]["status"] in ("up", "down")


def test_camera_stays_connected_while_waiting_for_keyframe(stub_predictor, tmp_path, monkeypatch):
    monkeypatch.setattr("datamodules.video.stream_reader.TIMEOUT_SECONDS", 2.0)
    video = write_recording(tmp_path / "a.ts", 60, (), options={"g": "60", "bf": "0", "sc_threshold": "0"})
    with av.open(video) as container:
        positions = [packet.pos for packet in container.demux() if packet.size]
    data, out, requests = video.read_bytes(), tmp_path / "out", []

    def get(request, running):
        requests.append(request.path)
        request.send_response(200)
        request.end_headers()
        for start, end in takewhile(lambda _: running(), pairwise(positions[1:])):
            request.wfile.write(data[start:end])
            time.sleep(0.1)

    with serve_handlers(get) as url:
        assert run_live_scan(out, url, script=lambda: wait_until(lambda: read_coverage(out)["scored"])) == 0
    assert len(requests) == 1
    assert [kind for kind, _, end in list_gaps(read_sources(out)[0]) if end == 0] == ["undecodable"]


def test_frozen_hls_playlist_is_down_and_alerts_once(stub_predictor, tmp_path, monkeypatch):
    monkeypatch.setattr("datamodules.video.stream_reader.TIMEOUT_SECONDS", 1.0)
    monkeypatch.setattr("datamodules.video.stream_reader.HLS_SEGMENT_SECONDS", 0.25)
    write_recording(tmp_path / "0.ts", 4, [(0, 4)])
    (tmp_path / "live.m3u8").write_text("#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXT-X-MEDIA-SEQUENCE:0\n#EXTINF:4,\n0.ts\n")
    out = tmp_path / "out"
    with serve(tmp_path) as (url, requests):
        assert (
            run_live_scan(out, f"{url}/live.m3u8", script=lambda: wait_until(lambda: requests.count("/0.ts") > 3)) == 1
        )
    assert (len(read_events(out)), read_sources(out)[0]["status"]) == (1, "down")


def test_secrets_in_url_and_environment_are_in_no_output(stub_predictor, tmp_path, monkeypatch, capsys, caplog):
    monkeypatch.setenv("CAMERA_PASSWORD", "Zq/x#9@Wk")
    out, alerts, requests = tmp_path / "out", [], []

    def get(request, running):
        requests.append((request.path, request.headers["Authorization"]))
        request.send_response(200 if requests[-1][1] else 401)
        request.send_header("WWW-Authenticate", 'Basic realm="camera"')
        request.end_headers()
        if requests[-1][1]:
            send_video(request.wfile, "mpegts", [(0, 600)], running)

    with serve_handlers(get, lambda body, _: alerts.append(body) or 200) as url:
        camera = url.replace("//", "//guard:${CAMERA_PASSWORD}@") + "/Zq7kW2pXv9/live?p=Zq1&Zq2"
        assert run_live_scan(out, camera, "--webhook", url, script=lambda: wait_until(lambda: alerts)) == 0
    assert requests[-1] == ("/Zq7kW2pXv9/live?p=Zq1&Zq2", "Basic " + base64.b64encode(b"guard:Zq/x#9@Wk").decode())
    assert alerts[0]["source"] == f"{url}/***/live?***"
    output = "".join([*capsys.readouterr(), caplog.text, str(alerts)]).encode()
    files = b"".join(bytes(path) + path.read_bytes() for path in out.iterdir() if path.is_file())
    assert not re.search(rb"Zq7kW|Zq/x#|Zq1&|&Zq2", output + files)


def test_cameras_with_one_redacted_name_keep_their_timelines(tmp_path):
    inputs = [(f"rtsp://127.0.0.1/video?channel={channel}", EventConfig(threshold=0.5)) for channel in (1, 2)]
    first = plan_scan(inputs)
    second = plan_scan(inputs[::-1], list(first.sources.values()))
    assert len({source.name for source in first.sources.values()}) == 2
    assert second.input_ids == first.input_ids[::-1]


def test_https_opens_through_proxy(monkeypatch):
    class ProxyHandler(http.server.BaseHTTPRequestHandler):
        def do_CONNECT(self):
            targets.append(self.path)
            self.send_error(502)

    targets = []
    with http.server.HTTPServer(("127.0.0.1", 0), ProxyHandler) as proxy:
        threading.Thread(target=proxy.handle_request, daemon=True).start()
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.server_port}")
        monkeypatch.delenv("no_proxy", raising=False)
        with pytest.raises((av.FFmpegError, UnreadableVideo)):
            open_stream("https://127.0.0.1:9/live.ts", 5)
    assert targets == ["127.0.0.1:9"]


def test_macos_webcam_gets_frame_rate_and_is_polled(tmp_path, monkeypatch):
    """Simulates AVFoundation, which raises `BlockingIOError` between frames."""
    container, open_calls = av.open(write_recording(tmp_path / "a.mkv", 1, options={"bf": "0"})), []
    packets = deque(container.demux())

    class Device:
        def __getattr__(self, name):
            return getattr(container, name)

        def demux(self):
            if packets:
                yield packets.popleft()
                raise av.error.BlockingIOError(errno.EAGAIN, "Resource temporarily unavailable")

    monkeypatch.setattr("datamodules.video.urls.sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(av, "open", lambda name, **options: open_calls.append(options) or Device())
    decoder = LiveDecoder(open_stream("webcam:0", 5), 5, threading.Event(), deque())
    assert len(list(decoder.decode_frames())) == 10
    assert open_calls[0]["options"] == {"framerate": "30"}


def test_step_of_camera_clock_is_not_a_gap(tmp_path):
    times = [index / 10 + 3600 * (index >= 5) for index in range(10)]
    with av.open(write_video(tmp_path / "a.ts", times=times, options={"bf": "0"})) as container:
        decoder = LiveDecoder(container, 5, threading.Event(), deque())
        assert list(decoder.decode_frames())[-1].start < 60
