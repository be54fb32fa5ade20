"""The runs behind docs/results.md. Each resumes, and its record is copied into cards/records/."""

import argparse
import json
import re
import subprocess
import sys
from pathlib import Path

from cards.results import RECORDS
from datamodules.files import write_text

HOCKEY, FLOWS, SURVEILLANCE = "hockey-fight", "violent-flows", "surveillance-fight-folds.csv"
UT, DISTANT = "ut-interaction", "distant/distant.csv"  # the latter from benchmarks/distant.py
ON = {HOCKEY: "hockey", FLOWS: "violent-flows", SURVEILLANCE: "surveillance-fight"}

# What two CPU cores can afford. Flags that this script does not know are added to every training run, and win.
IDG = "--config idg --model.init imagenet --model.freeze layer3 --trainer.precision bf16-mixed"
M1 = "--config int2d3d --model.backbones [resnet18.a1_in1k,mobilenetv2_100.ra_in1k] --trainer.precision bf16-mixed"
FRAME = "--config frame_cnn --model.frames.frames 4"
ONCE, RANDOM = "crossval --folds 1", "--data.split random"
TRY = f"{ONCE} --on val {IDG} {RANDOM}"
LOOSE = "--model.tracking.confidence 0.1 --model.tracking.nms 0.6 --model.lr 0.0001"
MOTION, ALL = "--config motion", [SURVEILLANCE, HOCKEY, FLOWS, UT]
SHARES = "--data.shares.surveillance-fight-folds 8"
TRY_MOTION = f"ablate {MOTION} --on val --folds 5 --data.val_share 0.3 --vary"
HOCKEY_MOTION = f"{MOTION} {RANDOM} --data.val_share 0.2"
WIDE = "--model.looks.sides [0.36,0.56,0.9] --model.looks.elsewhere [] --data.takes 0 --model.weight_decay 0.002"
SHORT = {**ON, UT: UT}

STUDIES = {
    "idg-hockey-random": (f"ablate {IDG} {RANDOM} --seeds 2", [HOCKEY]),
    "idg-hockey": (f"ablate {IDG} --seeds 2", [HOCKEY]),
    "idg-surveillance-fight": (f"ablate {IDG}", [SURVEILLANCE]),
    "idg-tried-rates": (f"ablate --on val {IDG} {RANDOM} --vary model.lr=0.0003,0.0001,0.00003", [HOCKEY]),
    "idg-tried-layer2": (f"{TRY} --model.freeze layer2 --model.lr 0.0003", [HOCKEY]),
    "idg-tried-crop": (f"{TRY} --model.crop.frames 4 --model.crop.size 160 --model.lr 0.0003", [HOCKEY]),
    "idg-tried-boxes": (f"{TRY} {LOOSE}", [HOCKEY]),
    "idg-hockey-random-chosen": (f"{ONCE} {IDG} {RANDOM} {LOOSE} --seeds 2", [HOCKEY]),
    "m1-hockey-random": (f"{ONCE} {M1} {RANDOM}", [HOCKEY]),
    "m1-hockey": (f"{ONCE} {M1}", [HOCKEY]),
    "m1-hockey-random-rate": (
        f"{ONCE} {M1} {RANDOM} --model.lr 0.01 --data.batch_size 4 --trainer.max_epochs 6",
        [HOCKEY],
    ),
    "m1-hockey-random-kernel": (f"{ONCE} {M1} {RANDOM} --model.kernel [2,2,2] --trainer.max_epochs 5", [HOCKEY]),
    "m1-hockey-random-m2": (f"{ONCE} {M1} {RANDOM} --model.variant m2 --trainer.max_epochs 6", [HOCKEY]),
    "int2d3d-violent-flows": (f"ablate {M1}", [FLOWS]),
    "m1-joined": (f"{ONCE} {M1} --trainer.max_epochs 6", list(ON)),
    "c3d-violent-flows": (f"{ONCE} --config c3d --trainer.max_epochs 4", [FLOWS]),
    "frame-hockey-random": (f"{ONCE} {FRAME} {RANDOM}", [HOCKEY]),
    **{f"frame-{name}": (f"{ONCE} {FRAME}", [source]) for source, name in ON.items()},
    "frame-surveillance-fight-folds": (f"crossval {FRAME}", [SURVEILLANCE]),
    "m1-surveillance-fight": (f"crossval {M1}", [SURVEILLANCE]),
    "push-surveillance-fight": ("crossval --config push", [SURVEILLANCE]),
    "c3d-surveillance-fight": (
        "crossval --config c3d --model.frames.frames 8 --model.frames.size 32 --model.lr 0.001 --trainer.max_epochs 6",
        [SURVEILLANCE],
    ),
    "motion-surveillance-fight": (f"crossval {MOTION}", [SURVEILLANCE]),
    "motion-joined": (f"crossval {MOTION} {SHARES}", ALL),
    "motion-violent-flows": (f"crossval {MOTION}", [FLOWS]),
    "motion-hockey-random": (f"{ONCE} {HOCKEY_MOTION}", [HOCKEY]),
    "motion-hockey-tried": (
        f"ablate {HOCKEY_MOTION} --on val --vary data.takes=8,0 --vary model.weight_decay=0.015,0.002",
        [HOCKEY],
    ),
    "motion-hockey-tried-wide": (
        f"ablate {HOCKEY_MOTION} {WIDE} --on val --vary model.looks.steady=true,false",
        [HOCKEY],
    ),
    "motion-tried-training": (f"{TRY_MOTION} data.takes=8,0 --vary model.bystanders=0.5,0", [SURVEILLANCE]),
    "motion-tried-steady": (f"{TRY_MOTION} model.looks.steady=true,false --data.takes 0", [SURVEILLANCE]),
    **{
        f"motion-without-{name}": (
            f"{ONCE} {MOTION} --data.test_share 0.1 {SHARES * (left_out != SURVEILLANCE)}",
            [source for source in ALL if source != left_out],
        )
        for left_out, name in SHORT.items()
    },
}
TRANSFERS = {f"frame-{ON[a]}-on-{ON[b]}": (f"frame-{ON[a]}/runs/seed42", b) for a in ON for b in ON if a != b}
TRANSFERS |= {f"motion-on-{name}": (f"motion-without-{name}/runs/seed42", source) for source, name in SHORT.items()}
TRANSFERS["motion-on-distant"] = ("motion-without-surveillance-fight/runs/seed42", DISTANT)
TRANSFERS |= {f"motion-on-distant-{n}": (f"motion-joined/runs/fold{n}-seed42", DISTANT) for n in range(1, 6)}


def command(name: str, data: Path, out: Path, more: list[str]) -> list[str]:
    if name in TRANSFERS:
        run, source = TRANSFERS[name]
        return ["evaluate", str(data / source), "--model", str(out / run), "--overwrite"]
    flags, sources = STUDIES[name]
    return [*flags.split(), *(f"--data.source={data / source}" for source in sources), *more]


def keep(name: str, out: Path) -> None:
    """With each list of numbers on one line."""
    text = json.dumps(json.loads((out / name / "metrics.json").read_bytes()), indent=1)
    write_text(RECORDS / f"{name}.json", re.sub(r'\[[^{}":]*\]', lambda found: "".join(found[0].split()), text) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("data", type=Path, help=f"the folder that holds {', '.join([*ALL, DISTANT])}")
    parser.add_argument("--only", default="", help="a pattern for the names of the runs to do")
    parser.add_argument("--out", type=Path, default=Path("runs/papers"))
    options, more = parser.parse_known_args()
    for name in filter(re.compile(options.only).search, [*STUDIES, *TRANSFERS]):
        arguments = command(name, options.data, options.out, more)
        subprocess.run([sys.executable, "cli.py", *arguments, "--out", options.out / name], check=True)
        keep(name, options.out)
