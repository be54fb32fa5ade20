"""A real RTSP server on loopback, for the benchmark of cameras and for the tests."""

import json
import socket
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def rtsp_server(program: str, folder: Path, password: str) -> Iterator[str]:
    """MediaMTX, with nothing but RTSP over TCP. Yields an address with a login."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    user = {"user": "guard", "pass": password, "permissions": [{"action": "publish"}, {"action": "read"}]}
    settings = dict.fromkeys(["rtmp", "hls", "webrtc", "srt"], False) | {
        "rtspAddress": f"127.0.0.1:{port}",
        "rtspTransports": ["tcp"],
        "authInternalUsers": [user],
        "paths": {"all_others": {}},
    }
    (folder / "mediamtx.yml").write_text(json.dumps(settings))
    with subprocess.Popen([program, "mediamtx.yml"], cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            assert any("[RTSP]" in line for line in process.stdout)
            threading.Thread(target=process.stdout.read, daemon=True).start()
            yield f"rtsp://guard:{password}@127.0.0.1:{port}"
        finally:
            process.terminate()
