"""Batches to scores to results. Importing it loads no PyTorch."""

from collections.abc import Callable, Generator, Sequence
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from zoo.inference.predictor import Prediction
    from zoo.scanning.records import Event
    from zoo.task import Task

__version__ = "0.1.0"
DEFAULT_MODEL = "motion"


def from_pretrained(
    model: str | PathLike[str] = DEFAULT_MODEL,
    detector: str | PathLike[str] | None = None,
    pose: str | PathLike[str] | None = None,
    *,
    revision: str | None = None,
    token: str | bool | None = None,
    cache_dir: str | PathLike[str] | None = None,
) -> "Task":
    """Load a saved model, ready for `.predict(video)`.

    Args:
        model: A Hub id, a shipped name, a model's folder, or the run folder that holds it.
        detector: Detector weights to use instead of those that the model was trained with.
        pose: Likewise, for keypoints.
        revision: On the Hub, a branch, a tag or a commit.
        token: For a private repository. By default, the one from `hf auth login` or HF_TOKEN.
        cache_dir: Where downloads from the Hub are kept. By default, the Hub client's usual folder.
    """
    from zoo.loading import load_model
    from zoo.saved import SavedModel

    saved = SavedModel.open(model, revision, token, cache_dir).announced()
    task = load_model(saved)
    task.people_weights = saved.people_weights(detector=detector, pose=pose)
    return task


def predict(
    *videos: str | PathLike[str],
    model: str | PathLike[str] = DEFAULT_MODEL,
    detector: str | PathLike[str] | None = None,
    pose: str | PathLike[str] | None = None,
    fps: float | None = None,
    aspect: str | float | None = None,
) -> "list[Prediction]":
    """Score videos, and directories of them, as the command does: on every core, on the compiled engine.

    Args:
        fps: The frame rate of numbered images and raw streams, which have no timestamps.
        aspect: The frame's true width / height, such as "4:3", if the video is stored stretched.
    """
    from datamodules.parallel import thread_map
    from datamodules.video.discovery import expand_directories, log_skipped_files
    from datamodules.video.options import parse_aspect, parse_fps
    from zoo.inference.compiled import compiled_predictor
    from zoo.saved import SavedModel

    fps, aspect_ratio = parse_fps(fps), parse_aspect(aspect)
    paths, skipped = expand_directories(*videos)
    log_skipped_files(skipped)
    predictor = compiled_predictor(SavedModel.open(model).announced(), detector, pose)
    return list(thread_map(lambda path: predictor(path, fps, aspect_ratio), paths))


def scan(
    *sources: str | PathLike[str],
    model: str | PathLike[str] = DEFAULT_MODEL,
    threshold: float | None = None,
    min_length: float | None = None,
    region: Sequence[float] | None = None,
    calibration: str | PathLike[str] | None = None,
    detector: str | PathLike[str] | None = None,
    pose: str | PathLike[str] | None = None,
    on_alert: "Callable[[Event], object] | None" = None,
    coverage: dict[str, Any] | None = None,
    fps: float | None = None,
    aspect: str | float | None = None,
) -> "Generator[Event]":
    """Yield the events in files, directories, streams and webcams, each as it closes. Nothing is written.

    Args:
        on_alert: Is called as each event opens.
        coverage: Is kept up to date with how much of each source has been scored. Without it, a source that could not
            be analyzed in full raises `ZooError`, after the other sources have ended.
        fps: As for `predict`, as is `aspect`.
    """
    from zoo.inference.compiled import bulk_predictor
    from zoo.saved import SavedModel
    from zoo.scanning.in_memory import iter_events
    from zoo.scanning.options import SourceOptions, configure_sources

    saved = SavedModel.open(model).announced()
    values = {"threshold": threshold, "region": region, "calibration": calibration, "fps": fps, "aspect": aspect}
    sequences: dict[str, Any] = {name: [value] for name, value in values.items() if value is not None}
    inputs = configure_sources(
        [fspath(source) for source in sources], saved, SourceOptions(min_length=min_length, **sequences)
    )
    yield from iter_events(inputs, bulk_predictor(saved, detector, pose), on_alert, coverage)
