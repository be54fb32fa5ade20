"""The cache: NumPy arrays stored under a hash of everything they were made from."""

import hashlib
import json
import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from platformdirs import user_cache_path
from pydantic import BaseModel

from datamodules.files import atomic, typed_path

# Raise it whenever the code would make different arrays from the same bytes and settings.
FORMAT = 1
CHECKSUM_BYTES = 4  # an entry is a CRC-32, then safetensors

Kind = Literal[
    "clips", "copies", "detections", "engines", "features", "fingerprints", "hashes", "poses", "scores", "takes",
    "thumbnails", "truth", "views",
]  # fmt: skip
KINDS = get_args(Kind)
Array = NDArray[Any]
Arrays = Mapping[str, Array]


def root() -> Path:
    moved = os.environ.get("VIOLENCE_ZOO_CACHE")
    return typed_path(moved).absolute() if moved else user_cache_path("violence-zoo")


def digest(*parts: object) -> str:
    """A hash of JSON values and settings."""
    text = json.dumps(parts, sort_keys=True, default=BaseModel.model_dump)
    return hashlib.sha256(text.encode()).hexdigest()


def entry(kind: Kind, *made_from: object) -> Path:
    key = digest(FORMAT, *made_from)
    return root().joinpath(kind, key[:2], key)


def load(path: Path) -> Arrays | None:
    """An entry's arrays, or None if it is missing, cut short or fails its checksum."""
    try:
        with path.open("rb", buffering=0) as file:
            checksum, content = file.read(CHECKSUM_BYTES), file.read()
    except FileNotFoundError:
        return None
    return safetensors.numpy.load(content) if content and checksum == _checksum(content) else None


def store(path: Path, arrays: Arrays) -> None:
    content = safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in arrays.items()})
    try:
        with atomic(path) as scratch, scratch.open("wb") as file:
            file.writelines([_checksum(content), content])
    except PermissionError:
        # On Windows, another writer stored the entry first and a reader has it open. Its key makes it equivalent.
        if load(path) is None:
            raise


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(CHECKSUM_BYTES)
