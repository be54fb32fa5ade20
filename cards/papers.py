"""The papers behind the models, and where a run departs from them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

MOBILENETS = ["mobilenetv1_100.ra4_e3600_r224_in1k", "mobilenetv2_100.ra_in1k"]
RATES = (0.01, 0.001, 0.0001, 0.00001)


@dataclass(frozen=True)
class Paper:
    """
    Attributes:
        settings: For each `--model` flag that the paper settles, the values that it uses.
        always: Departures that no flag undoes.
    """

    model: str
    citation: str
    start: str
    settings: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    batch_sizes: tuple[int, ...] = ()
    detector: str | None = None
    seeds: int = 1
    always: tuple[str, ...] = ()


INT2D3D = (
    'Getsopon, Phiphitphatphaisit, Okafor and Surinta, "Int.2D-3D-CNN: Integrated 2D and 3D Convolutional Neural '
    'Networks for Video Violence Recognition", Mathematics 13(16), 2025. https://doi.org/10.3390/math13162665'
)
EARLY = ("stops early, at an epoch chosen on validation clips, not after 500",)
PAPERS = {
    "idg": Paper(
        "IDG-ViolenceNet",
        'Huang and Jiang, "IDG-ViolenceNet: A Video Violence Detection Model Integrating Identity-Aware Graphs and '
        '3D-CNN", Sensors, 2025. https://doi.org/10.3390/s25206272',
        "kinetics400",
        {
            "freeze": ("none",),
            "lr": (0.001,),
            "crop.frames": (8,),
            "crop.size": (112,),
            "tracking.tracker": ("iou",),
            "tracking.nms": (0.3,),
            "tracking.iou": (0.5,),
            "tracking.max_lost": (10,),
            "graph.span": (2,),
            "graph.radius": (0.3,),
        },
        batch_sizes=(16,),
        detector="yolo11x.pt",
        seeds=5,
    ),
    "int2d3d": Paper(
        "Int.2D-3D-CNN",
        INT2D3D,
        "imagenet",
        {
            "backbones": (MOBILENETS,),
            "kernel": ([1, 2, 2],),
            "lr": RATES,
            "frames.frames": (16,),
            "frames.size": (224,),
        },
        batch_sizes=(4, 8),
        always=EARLY,
    ),
    "frame_cnn": Paper(
        "Frame baseline",
        INT2D3D,
        "imagenet",
        {"backbone": tuple(MOBILENETS), "freeze": (False,), "lr": RATES, "frames.frames": (16,), "frames.size": (224,)},
        batch_sizes=(4, 8),
        always=EARLY,
    ),
    "c3d": Paper(
        "C3D",
        INT2D3D,
        "random",
        {"lr": RATES, "frames.frames": (16,), "frames.size": (112,)},
        batch_sizes=(4, 8),
        always=EARLY,
    ),
    "push": Paper(
        "Push detection",
        '"Human Activity Recognition Method for Moderate Violence Detection", 2026. https://arxiv.org/abs/2605.02659',
        "random",
        {"variant": ("angles",), "trees": (100,)},
        always=("a sample is a pair of tracks over a window, not a frame", "the paper's own footage is private"),
    ),
}


def departures(model: Mapping[str, Any], training: Mapping[str, Any], seeds: int | None = None) -> Iterator[str]:
    """From a record's `model` and `training`."""
    paper, settings = PAPERS[model["architecture"]], model["settings"]
    has_cnn = settings.get("variant") != "gnn_only"
    if model["started_from"] != (start := paper.start if has_cnn else "random"):
        yield f"starts from `{model['started_from']}` weights, not `{start}`"
    if paper.detector and model["detector"] != paper.detector:
        yield f"detector `{model['detector']}`, not `{paper.detector}`"
    for flag, theirs in paper.settings.items():
        group, _, name = flag.rpartition(".")
        ours = (settings[group] if group else settings)[name]
        if ours not in theirs and (has_cnn or flag.partition(".")[0] not in ("freeze", "crop")):
            yield f"`{flag}` is {_shown(ours)}, not {' or '.join(map(_shown, theirs))}"
    if paper.batch_sizes and training.get("batch_size", paper.batch_sizes[0]) not in paper.batch_sizes:
        yield f"batches of {training['batch_size']}, not {' or '.join(map(str, paper.batch_sizes))}"
    if training.get("precision", "32-true") != "32-true":
        yield f"trained in {training['precision']} precision"
    if seeds and seeds < paper.seeds:
        yield f"{seeds} of its {paper.seeds} seeds"
    yield from paper.always


def _shown(value: Any) -> str:
    return f"`[{','.join(map(str, value))}]`" if isinstance(value, list) else f"`{str(value).lower()}`"
