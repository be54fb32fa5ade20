"""Every command and the Python API, for every model, as whole processes. Prints Markdown; run it again to resume."""

import argparse
import json
import os
import shlex
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from benchmarks import inputs
from benchmarks.inputs import CROWD, LONG_4K, MANY, SHORT_4K, SMALL
from benchmarks.scan import FFMPEG, cost
from datamodules.files import write_text

# Each at its recipe's full size. Start weights change no time, so none is downloaded.
MODELS = dict.fromkeys(("motion", "idg", "int2d3d", "frame_cnn"), "--model.init random") | {"push": "", "c3d": ""}
# For thousands of clips: as small as each goes, so that what is timed is mostly everything but the network.
PICTURES, PEOPLE = "--model.frames.frames 1 --model.frames.size 32", "--model.tracking.detector_size 96"
SHRUNK = {
    "motion": "--model.looks.sides [0.2,0.6] --model.looks.elsewhere [] --model.looks.steps 2 --model.looks.size 32 "
    "--data.takes 1",
    "idg": f"{PEOPLE} --model.variant gnn_only",
    "int2d3d": f"{PICTURES} --model.kernel [1,1,1] --model.backbones [mobilenetv2_100]",
    "frame_cnn": PICTURES,
    "push": PEOPLE,
    "c3d": PICTURES,
}
VALIDATED = "--trainer.check_val_every_n_epoch 1"
FROM_PRETRAINED = "import sys, zoo; zoo.from_pretrained(sys.argv[1]).predict(sys.argv[2])"
PREDICT = "import sys, zoo; zoo.predict(sys.argv[2], model=sys.argv[1])"
SCAN = "import sys, zoo; list(zoo.scan(sys.argv[2], model=sys.argv[1]))"


class Timer:
    """Remembers the time of each command."""

    def __init__(self, folder: Path, detector: Path) -> None:
        self.folder, self.detector = folder, detector
        self._file = folder / "seconds.json"
        self._seconds = json.loads(self._file.read_bytes()) if self._file.exists() else {}

    def __call__(self, *command: object, cold: bool = False) -> float:
        """Of `cli.py`, given as one line, or else of a program and its arguments."""
        if (key := f"{'cold ' * cold}{shlex.join(map(str, command))}") not in self._seconds:
            if cold:
                shutil.rmtree(self.folder / "cache", ignore_errors=True)
                (self.folder / "cache/weights").mkdir(parents=True)
                cost(sys.executable, "-c", f"from datamodules.people.weights import pin; pin({str(self.detector)!r})")
            shutil.rmtree(self.folder / "out", ignore_errors=True)
            whole = [sys.executable, "-m", "cli", *str(command[0]).split()] if len(command) == 1 else command
            self._seconds[key] = cost(*whole)[0]
            write_text(self._file, json.dumps(self._seconds, indent=1))
            print(f"{self._seconds[key]:7.1f}  {key}", file=sys.stderr)
        return self._seconds[key]


def fitting(name: str, source: object) -> str:
    return f"--config {name} {MODELS[name]} --data.source {source} --trainer.max_epochs 1 {VALIDATED}"


def two_values(name: str) -> str:
    return "model.trees=50,100" if name == "push" else "model.lr=0.001,0.0001"


def of_model(name: str, time: Timer) -> dict[str, float | None]:
    """In this order, so that a warm row finds what a cold one left. Motion is scored with its shipped weights."""
    training = fitting(name, "clips")
    model, best = name if name == "motion" else f"runs/{name}", f"--ckpt_path runs/{name}/checkpoints/best.ckpt"
    on, python = f"--model {model}", (sys.executable, "-c")
    return {
        "`prepare` 50 clips, cold": time(f"prepare {training}", cold=True),
        "`fit` them for an epoch": time(f"fit {training} --out runs/{name} --overwrite"),
        "`crossval --folds 2`": time(f"crossval {training} --folds 2 --out out"),
        "`ablate` two values": time(f"ablate {training} --vary {two_values(name)} --out out"),
        "`test`": time(f"test {best}"),
        "`validate`": time(f"validate {best}"),
        "`predict` 240p, cold": time(f"predict {SMALL} {on}", cold=True),
        "`predict` 240p": time(f"predict {SMALL} {on}"),
        "`predict` 60 people": time(f"predict {CROWD} {on}"),
        "`predict` 12 s of 4K": time(f"predict {SHORT_4K} {on}"),
        "`predict` 2 minutes of 4K": time(f"predict {LONG_4K} {on}"),
        "`scan` 240p": time(f"scan {SMALL} {on} --out out"),
        "`scan` 12 s of 4K": time(f"scan {SHORT_4K} {on} --out out"),
        "`scan` 2 minutes of 4K": time(f"scan {LONG_4K} {on} --out out"),
        "`calibrate` 12 s of 4K": time(f"calibrate {SHORT_4K} {on} --alarms-per-hour 3600 --out out"),
        "`evaluate` 50 clips": time(f"evaluate clips {on} --out out"),
        "`evaluate` them again": time(f"evaluate clips {on} --out out --overwrite"),
        "`explain` 240p": time(f"explain {SMALL} {on} --out out"),
        "`explain` 60 people": time(f"explain {CROWD} {on} --out out"),
        "`explain` 2 minutes of 4K": time(f"explain {LONG_4K} {on} --out out"),
        "`export`": None if name in ("idg", "push") else time(f"export {on} --out out"),
        "`push --dry-run`": time(f"push runs/{name} --repo owner/name --dry-run --out out"),
        "`zoo.predict` 240p": time(*python, PREDICT, model, SMALL),
        "`zoo.scan` 12 s of 4K": time(*python, SCAN, model, SHORT_4K),
        "`from_pretrained().predict` 240p": time(*python, FROM_PRETRAINED, model, SMALL),
        "`from_pretrained().predict` 2 minutes of 4K": time(*python, FROM_PRETRAINED, model, LONG_4K),
    }


def of_clips(count: int, time: Timer) -> dict[str, dict[str, float | None]]:
    """By model. They share one cache, which `audit` begins, and so IDG's detections serve the push model too."""
    audit = time(f"audit {count}", cold=True)

    def rows(name: str) -> dict[str, float | None]:
        training, run = f"{fitting(name, count)} {SHRUNK[name]} --data.batch_size 128", f"runs/{name}-{count}"
        return {
            "`audit`, cold, for all": audit,
            "`prepare`": time(f"prepare {training}"),
            "`fit` for an epoch": time(f"fit {training} --out {run} --overwrite"),
            "`crossval --folds 2`": time(f"crossval {training} --folds 2 --out out"),
            "`ablate` two values": time(f"ablate {training} --vary {two_values(name)} --out out"),
            "`evaluate`": time(f"evaluate {count} --model {run} --out out"),
            "`predict`": time(f"predict {count} --model {run}"),
            "`scan`": time(f"scan {count} --model {run} --out out"),
        }

    return {name: rows(name) for name in MODELS}


def of_the_rest(time: Timer) -> dict[str, float | None]:
    decode = "-f", "null", "-"
    adapting = "adapt-detector train site --out out --rates 0.001 --epochs 1 --sizes".split()
    return {
        "`import lightning`": time(sys.executable, "-c", "import lightning"),
        "`--help`": time("--help"),
        "`predict --help`": time("predict --help"),
        "`fit --help`": time("fit --help"),
        "`models`": time("models"),
        "`adapt-detector label` both 12 s videos": time(f"adapt-detector label {SHORT_4K} {CROWD} --out site"),
        "`adapt-detector train` on them for an epoch": time(sys.executable, "-m", "cli", *adapting, time.detector),
        "`cache`": time("cache"),
        "FFmpeg decoding 12 s of 4K": time(*FFMPEG, "-i", SHORT_4K, *decode),
        "FFmpeg decoding 2 minutes of 4K": time(*FFMPEG, "-i", LONG_4K, *decode),
    }


def table(columns: dict[str, dict[str, float | None]]) -> str:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |\n"

    def cell(seconds: float | None) -> str:
        return "" if seconds is None else f"{seconds:.{2 if seconds < 1 else 1}f}"

    rows = (line([row, *(cell(column[row]) for column in columns.values())]) for row in next(iter(columns.values())))
    return line(["Seconds", *columns]) + "|---" * (len(columns) + 1) + "|\n" + "".join(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("surveillance", type=Path, help="Surveillance Fight's folder")
    parser.add_argument("interaction", type=Path, help="UT-Interaction's")
    parser.add_argument("--detector", type=Path, required=True, help="yolo11n-pose.pt")
    parser.add_argument("--out", type=Path, default=Path("runs/timing"))
    options = parser.parse_args()
    folder = options.out.resolve()
    if not folder.exists():
        inputs.make(options.surveillance, options.interaction, folder)
    timer = Timer(folder, options.detector.resolve())
    os.environ |= {"VIOLENCE_ZOO_CACHE": str(folder / "cache"), "PYTHONPATH": str(Path.cwd())}
    os.chdir(folder)
    print(table({name: of_model(name, timer) for name in MODELS}))
    print(table({"": of_the_rest(timer)}))
    for count in MANY:
        print(f"{count:,} clips:\n\n{table(of_clips(count, timer))}")
