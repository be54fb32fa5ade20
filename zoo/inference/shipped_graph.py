"""A shipped model's ONNX graph, with which even its first use needs neither PyTorch nor the cache."""

import ast
import hashlib
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from datamodules.cache import Arrays
from zoo.saved import SHIPPED, SavedModel

MODELS_DIRECTORY = Path(__file__).parents[1] / "models"


def load_shipped_graph(saved: SavedModel) -> Arrays | None:
    """The graph and its weights. None if `saved` has no graph, or if its model's code differs from that traced."""
    path = saved.folder.with_suffix(".onnx") if saved.folder.parent == SHIPPED else None
    if not (path and path.exists()):
        return None
    content = path.read_bytes()
    if get_code_stamp(saved.config.architecture).encode() not in content:  # its doc_string, without importing onnx
        return None
    try:
        weights = {f"task.{name}": array for name, array in load_file(saved.weights).items()}  # as in `OneWindow`
    except SafetensorError as error:
        raise saved.bad_weights(error) from error
    return {"onnx": np.frombuffer(content, np.uint8), **weights}


def get_code_stamp(architecture: str) -> str:
    """Hash a model's module, without its imports, comments, docstrings and constants that hold default settings."""
    module = ast.parse((MODELS_DIRECTORY / f"{architecture}.py").read_bytes())
    module.body = [
        node
        for node in module.body
        if not isinstance(node, ast.Import | ast.ImportFrom)
        and not (isinstance(node, ast.Assign) and isinstance(node.value, ast.Call))
    ]
    for node in ast.walk(module):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
            node.body = node.body[1:]
    return f"code_sha256={hashlib.sha256(ast.unparse(module).encode()).hexdigest()}"
