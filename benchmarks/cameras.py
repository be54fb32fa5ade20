"""Eight RTSP cameras on loopback, of which one is stopped and restarted. Needs `ffmpeg` and `mediamtx`."""

import argparse
import subprocess
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.rtsp import rtsp_server
from benchmarks.scan import FFMPEG
from benchmarks.spliced import framed
from datamodules.video.writer import write_h264
from zoo.inference.compiled import compiled_predictor
from zoo.saved import SavedModel
from zoo.scanning.config import EventConfig
from zoo.scanning.planning import plan_scan
from zoo.scanning.records import EventChange, SourceProgress, WindowScore
from zoo.scanning.scanner import Scanner

CAMERAS, RATE = 8, 25
ONSET, STOP, RESTART, END = 30, 40, 55, 90  # seconds


def film(calm: Path, fight: Path, folder: Path) -> Path:
    """With a key frame each second, as cameras send."""
    parts = [(calm, ONSET), (fight, 10), (calm, END - ONSET)]
    images = chain(*(islice(framed(str(path), RATE), RATE * seconds) for path, seconds in parts))
    first = write_h264(folder / "first.mp4", images, RATE, 18)
    subprocess.run([*FFMPEG, "-i", first, "-g", str(RATE), "-bf", "0", folder / "film.mp4"], check=True)
    return folder / "film.mp4"


@contextmanager
def publishing(video: Path, address: str) -> Iterator[None]:
    sending = ["-c", "copy", "-f", "rtsp", "-rtsp_transport", "tcp", address]
    with subprocess.Popen([*FFMPEG, "-re", "-i", video, *sending]) as process:
        try:
            yield
        finally:
            process.kill()


def watch(video: Path, address: str) -> None:
    saved = SavedModel.open("motion")
    rules = [(f"{address}/{number}", EventConfig(threshold=saved.config.threshold)) for number in range(CAMERAS)]
    scanner, began = Scanner(plan_scan(rules), compiled_predictor(saved)), {}

    def send(name: str, source: str) -> None:
        began[name] = time.monotonic()
        for start, end in [(0, STOP), (RESTART, END + 2)] if name.endswith("/0") else [(0, END + 2)]:
            time.sleep(max(0, began[name] + start - time.monotonic()))
            with publishing(video, source):
                scanner.stop.wait(end - start)

    senders = []
    readers = {job.sources[0].name: job.reader for job in scanner.stream_jobs}
    for name, (source, _) in zip(readers, rules, strict=True):
        senders.append(threading.Thread(target=send, args=(name, source)))
        senders[-1].start()
        time.sleep(0.37)  # so that their windows fall differently on the onset
    threading.Timer(END - 3, scanner.stop.set).start()
    lags, alerts, seen, busy = defaultdict(list), defaultdict(list), [], time.process_time()
    for message in filter(None, scanner.iter_messages()):
        name = message.source.name
        if isinstance(message, WindowScore):
            start_time = readers[name].start_time
            assert start_time
            lags[name].append((datetime.now(UTC) - start_time).total_seconds() - message.end)
        elif isinstance(message, EventChange) and message.state == "opened":
            alerts[name].append(round(time.monotonic() - began[name] - ONSET, 1))
        elif isinstance(message, SourceProgress) and message.is_final:
            seen.append(message.source)
    for final in sorted(seen, key=lambda final: final.name):
        seconds, lag = final.coverage.get_totals(), lags[final.name]
        print(
            f"{final.name}:",
            *(f"{seconds[kind]:.1f} s {kind}," for kind in ("scored", "skipped", "down")),
            f"lag {np.median(lag):.2f} s and at most {max(lag):.2f}; alerts {alerts[final.name]} s from the onset",
        )
    print(f"{(time.process_time() - busy) / (END - 3):.2f} cores in use")
    for sender in senders:
        sender.join()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calm", type=Path, help="a minute of calm footage")
    parser.add_argument("fight", type=Path, help="a clip that is a fight from its first frame")
    options = parser.parse_args()
    with ExitStack() as held:
        folder = Path(held.enter_context(TemporaryDirectory()))
        watch(film(options.calm, options.fight, folder), held.enter_context(rtsp_server("mediamtx", folder, "pass")))
