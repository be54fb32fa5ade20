"""A model as one ONNX file that holds its own config and says how to make its input.

Run as a program, it writes each shipped model's graph, which takes the weights as inputs.
"""

import io
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from lightning.pytorch.core.module import _jit_is_scripting

from datamodules.errors import UsageError, format_count
from datamodules.files import atomic, write_text
from datamodules.preprocessing import Preprocessing
from datamodules.views import looks
from zoo.inference.conversion import OneWindow, probe, require_alike
from zoo.inference.shipped_graph import get_code_stamp
from zoo.io.onnx_file import hash_graph
from zoo.loading import config_of, load_model
from zoo.saved import CONFIG, ONNX, SHIPPED, SavedModel, shipped
from zoo.task import Task

OPSET, DESCRIPTION = 18, "preprocessing.md"


def export(task: Task, folder: Path) -> None:
    views = task.inference_preprocessing
    if views.graph or views.pairs:
        reason = "has a graph branch" if views.graph else "is a forest, not a network"
        fix = " Of IDG's variants, cnn_only can be." if views.graph else ""
        raise UsageError(f"This {task.architecture} model {reason}, so it can't be exported to ONNX.{fix}")
    config = config_of(task)
    if config.custom_classes:
        names = ", ".join(config.custom_classes.values())
        raise UsageError(f"This model's preprocessing uses {names}, which an ONNX export cannot hold.")
    model = onnx.load_from_string(_traced(task))
    shape = tuple(axis.dim_value for axis in model.graph.input[0].type.tensor_type.shape.dim)
    model.doc_string = _describe(views, shape, task.threshold)
    config = config.model_copy(update={"weights_sha256": hash_graph(model)})
    onnx.helper.set_model_props(model, {CONFIG: config.model_dump_json(exclude_none=True)})
    content = model.SerializeToString()
    require_alike(task, {"onnx": np.frombuffer(content, np.uint8)})
    with atomic(folder / ONNX) as scratch:
        scratch.write_bytes(content)
    write_text(folder / DESCRIPTION, model.doc_string)


def _traced(task: Task, **options: Any) -> bytes:
    (example,) = task.preprocessing.inputs(probe(task.preprocessing, 2, 4))
    buffer: Any = io.BytesIO()
    options |= {"input_names": ["pixels"], "output_names": ["scores"], "opset_version": OPSET}
    with _jit_is_scripting(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the tracer's, about Python branches that are constant here
        torch.onnx.export(OneWindow(task).eval(), (torch.from_numpy(example),), buffer, dynamo=False, **options)
    return buffer.getvalue()


def _describe(views: Preprocessing, shape: tuple[int, ...], threshold: float) -> str:
    sampling, (view,) = views.sampling, views.views.values()
    if views.looks:
        steps = [
            "Subtract each frame from the next"
            + (", once it is moved to undo the camera's shift, turn and zoom." if views.looks.steady else "."),
            f"Place squares of {list(views.looks.sides)} times the square root of the picture's area on the most "
            f"lasting motion, and then of {list(views.looks.elsewhere)} on motion elsewhere. The exact rule is "
            "violence-zoo's `datamodules.views.looks`.",
            f"Take {format_count(views.looks.steps, 'evenly spaced run')} of {looks.DEPTH} differences, cut each "
            f"square out, and scale it to {views.looks.size} pixels.",
            f"Store {looks.GREY} + {looks.LEVELS} x difference / ({looks.FLAT} + the standard deviation of the square "
            "in the window's middle frame), rounded and clipped.",
        ]
        axes = "looks, steps, differences, height, width"
    else:
        cut = ["Cut them all to one box round every tracked person in them, or leave them whole if there is nobody."]
        steps = [
            f"Take {format_count(shape[0], 'evenly spaced frame')}, from its first to its last.",
            *(cut if views.crop else []),
            f"Squeeze each to {shape[1]} x {shape[2]} by area averaging.",
        ]
        axes = "frames, height, width, RGB"
    steps = [
        f"Take the frame on screen {sampling.rate:g} times a second, as a player shows it, in "
        f"{'full-range grey' if views.grey else 'RGB'}, scaled down to a long side of at most {sampling.max_side}.",
        f"A clip of up to {sampling.whole:g} s is one window. Cut a longer one into windows of {sampling.window:g} s, "
        f"one every {sampling.stride:g} s. For each window:",
        *steps,
    ]
    return "\n".join(
        [
            f"# Making the input of {ONNX}\n",
            *(f"{number}. {step}" for number, step in enumerate(steps, 1)),
            f"\nThe input `pixels` is uint8 {list(shape)}: {axes}. All further scaling is inside the network.",
            "The highest of the output `scores` is the window's probability of violence, and a clip's is the "
            f"highest threshold at which `scan` would find an event. From {threshold:g} it is called violent.",
            f"\nThe file's metadata holds every setting, as `{CONFIG}`. The view's are `{view.model_dump_json()}`.\n",
        ]
    )


if __name__ == "__main__":
    for name in shipped():
        task = load_model(SavedModel.open(SHIPPED / name))
        graph = onnx.load_from_string(_traced(task, export_params=False, do_constant_folding=False))
        graph.doc_string = get_code_stamp(task.architecture)
        (SHIPPED / f"{name}.onnx").write_bytes(graph.SerializeToString())
