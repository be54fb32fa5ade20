"""Reading and verifying an exported ONNX file."""

import hashlib
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from datamodules.errors import ZooError


def hash_graph(model: onnx.ModelProto) -> str:
    """The SHA-256 of the nodes and weights. It excludes the metadata, which stores it."""
    return hashlib.sha256(model.graph.SerializeToString(deterministic=True)).hexdigest()


def read_onnx_metadata(path: Path, key: str) -> tuple[bytes, str]:
    """Return the metadata value for `key`, and `hash_graph`.

    Raises:
        ZooError: The file is not an export, or has a weight that is truncated or not finite.
    """
    try:
        model = onnx.load_from_string(path.read_bytes())
    except DecodeError as error:
        raise ZooError(f"{path} is damaged, or is not ONNX. Export the model again.") from error
    value = next((entry.value for entry in model.metadata_props if entry.key == key), None)
    tensors = [*model.graph.initializer, *(part.t for node in model.graph.node for part in node.attribute)]
    if value is None or any(tensor.external_data for tensor in tensors):  # which would name other files to read
        raise ZooError(f"{path} was not written by `export`, so its preprocessing is unknown.")
    if not all(map(_is_finite, model.graph.initializer)):
        raise ZooError(f"{path} is damaged (a weight is truncated or not finite). Export the model again.")
    return value.encode(), hash_graph(model)


def _is_finite(tensor: onnx.TensorProto) -> bool:
    try:
        return bool(np.isfinite(onnx.numpy_helper.to_array(tensor)).all())
    except KeyError, TypeError, ValueError:
        return False
