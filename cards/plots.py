"""Result records as pictures, for reports and cards."""

import io
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

Records = Mapping[str, Mapping[str, Any]]  # by the name to show
Form = Literal["svg", "png"]

DPI = 110
STYLE: dict[Any, Any] = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "font.size": 10,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "svg.fonttype": "none",  # text stays text, in the browser's fonts
    "svg.hashsalt": "violence-zoo",  # the same record gives the same bytes
    "text.parse_math": False,
}
CURVES = {
    "roc": ("ROC curve", "False alarm rate", "Recall"),
    "pr": ("Precision and recall", "Recall", "Precision"),
    "calibration": ("Calibration", "Mean score", "Share that is violent"),
}
LEARNING = {"Loss": ("val_loss", "train_loss"), "Validation accuracy": ("val_accuracy",)}


@contextmanager
def style() -> Iterator[None]:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def picture(figure: Figure, form: Form) -> bytes:
    metadata = {"Date": None, "Creator": None} if form == "svg" else {"Software": None}
    figure.savefig(content := io.BytesIO(), format=form, dpi=DPI, metadata=metadata)
    return content.getvalue()


def plots(records: Records, form: Form = "svg") -> dict[str, bytes]:
    """Each picture that the records can give, by its title. A record has the same colour in all."""
    with style():
        drawn = [_curve(records, kind) for kind in CURVES] + [_learning(records, title) for title in LEARNING]
        return {axes.get_title(): picture(axes.figure, form) for axes in drawn if axes}  # type: ignore[arg-type]


def _axes(title: str, x: str, y: str) -> Axes:
    figure = Figure((3.7, 3.5))
    figure.subplots_adjust(0.17, 0.14, 0.97, 0.91)
    return figure.add_subplot(title=title, xlabel=x, ylabel=y)


def _curve(records: Records, kind: str) -> Axes | None:
    if not all(kind in record["curves"] for record in records.values()):
        return None
    axes = _axes(*CURVES[kind])
    axes.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
    if kind != "pr":
        axes.plot([0, 1], [0, 1], ":", color="grey")
    for number, record in enumerate(records.values()):
        x, y, *clips = zip(*record["curves"][kind], strict=True)
        if clips:
            axes.plot(x, y, color=f"C{number}", alpha=0.4)
            axes.scatter(x, y, [8 + 300 * count / sum(clips[0]) for count in clips[0]], f"C{number}", clip_on=False)
        elif kind == "pr":
            axes.plot([0, *x], [y[0], *y], color=f"C{number}", drawstyle="steps-pre")
        else:
            axes.plot(x, y, color=f"C{number}")
    return axes


def _learning(records: Records, title: str) -> Axes | None:
    """A line for each run, with a dot on the epoch that was kept."""
    axes = _axes(title, "Epoch", "")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    for number, record in enumerate(records.values()):
        trainings = [run["training"] for run in record.get("runs", [record]) if "training" in run]
        for training in trainings:
            for key, line in zip(LEARNING[title], ("-", "--"), strict=False):
                points = {n: value for n, value in enumerate(training["history"][key], 1) if value is not None}
                look: dict[str, Any] = {"color": f"C{number}", "alpha": 1 if len(trainings) == 1 else 0.5}
                if points:
                    axes.plot(list(points), list(points.values()), line, **look)
                if line == "-" and (best := training["best_epoch"]) in points:
                    axes.plot(best, points[best], "o", **look)
    if title == "Loss":
        axes.set_ylabel("Validation (solid) and training (dashed)")
        axes.set_ylim(bottom=0)
    return axes if axes.lines else None
