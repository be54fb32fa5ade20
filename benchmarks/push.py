"""The push model on UT-Interaction, through `fit`, in ten folds of two sequences each."""

import argparse
import contextlib
import csv
import io
from pathlib import Path
from tempfile import TemporaryDirectory

import cli
from datamodules.video.discovery import find_videos
from zoo.metrics import Scored
from zoo.saved import THRESHOLD

HANDSHAKE, HUG, KICK, POINT, PUNCH, PUSH = range(6)
TASKS = {"handshake, hug and point": {HANDSHAKE, HUG, POINT}, "all five others": {HANDSHAKE, HUG, KICK, POINT, PUNCH}}
FOLDS = 10


def write_manifest(manifest: Path, clips: Path, others: set[int], fold: int) -> None:
    """Fold k tests sequences k and k + 10, and validates on the next fold's."""
    rows = [("path", "label", "group", "split")]
    for path in find_videos(clips.resolve()):
        _, sequence, action = map(int, path.stem.split("_"))
        if action == PUSH or action in others:
            split = {0: "test", 1: "val"}.get((sequence - fold) % FOLDS, "train")
            rows.append((str(path), str(int(action == PUSH)), str(sequence), split))
    with manifest.open("w", newline="") as file:
        csv.writer(file).writerows(rows)


def cross_validate(clips: Path, others: set[int], flags: list[str], on: str) -> Scored:
    """The out-of-fold scores, pooled."""
    rows: list[dict[str, str]] = []
    for fold in range(FOLDS):
        with TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            manifest, run, out = (Path(folder, name) for name in ("clips.csv", "run", "scores"))
            write_manifest(manifest, clips, others, fold)
            for command in (
                ["fit", "--config", "zoo/push.yaml", "--data.source", str(manifest), "--out", str(run), *flags],
                [on, "--ckpt_path", str(run / "checkpoints" / "best.ckpt"), "--out", str(out)],
            ):
                if cli.main(command):
                    raise SystemExit(1)
            rows += csv.DictReader((out / "predictions.csv").read_text().splitlines())
    return Scored([float(row["score"]) for row in rows], [int(row["label"] == "violent") for row in rows], THRESHOLD)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=f"{__doc__} Other flags go to `fit`.")
    parser.add_argument("clips", type=Path, help="the folder of UT-Interaction's segmented clips")
    parser.add_argument("--on", choices=["test", "validate"], default="test", help="which clips to score")
    options, flags = parser.parse_known_args()
    for task, others in TASKS.items():
        for variant in ("motion", "angles"):
            scored = cross_validate(options.clips, others, [*flags, "--model.variant", variant], options.on)
            print(f"push against {task}; {variant}:", scored.metrics(), scored.confusion_matrix(), flush=True)
