"""The project's compiled CPU engine, OpenVINO: convert a PyTorch network once, then run it without torch."""

import os
import threading
import warnings
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np

from datamodules.cache import Array, Arrays
from datamodules.cpu_quota import get_thread_limit
from datamodules.errors import ZooError
from datamodules.parallel import workers

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"  # read at import, and again at each conversion
import openvino as ov

if TYPE_CHECKING:
    from torch import Tensor, nn

VERSION = ov.get_version()
# Only ever one. Each gives its thread a stack for signals and frees it when dropped, which can leave the thread with
# a freed one: the next Ctrl-C then kills the process.
_CORE = ov.Core()
_first_process = cache(os.getpid)  # to run a network; a fork of it has none of the engine's threads, and would hang


def convert(network: nn.Module, example: Sequence[Tensor]) -> Arrays:
    """Trace `network`, with every input's sizes left free, into arrays that the cache can hold."""
    with warnings.catch_warnings(), TemporaryDirectory() as folder:
        warnings.simplefilter("ignore")  # the tracer's, about Python branches that are constant here
        model = ov.convert_model(network.eval(), example_input=tuple(example))
        ov.save_model(model, Path(folder, "model.xml"), compress_to_fp16=False)
        return {part: np.fromfile(Path(folder, f"model.{part}"), np.uint8) for part in ("xml", "bin")}


class Engine:
    """A converted network with one output. Any number of threads may call it.

    It is compiled anew for each shape of its pictures, which have few. A graph's sizes are left free.

    Args:
        converted: What `convert` returned, or a file's bytes under `onnx`; any other arrays are then fixed inputs.
        per_core: Give each sample a core of its own, for a small network that gets many. Otherwise they share all.
    """

    def __init__(self, converted: Arrays, per_core: bool = False) -> None:
        if "onnx" in converted:
            self._model = _CORE.read_model(converted["onnx"].tobytes())
            for given in self._model.get_parameters():
                if (name := given.get_friendly_name()) in converted:
                    ov.utils.replace_node(given, ov.op.Constant(converted[name]))
                    self._model.remove_parameter(given)
        else:
            self._weights = ov.Tensor(converted["bin"], shared_memory=True)
            self._model = _CORE.read_model(converted["xml"].tobytes(), self._weights)
        self._per_core = per_core
        self._lock = threading.Lock()
        self._compiled = lru_cache(maxsize=16)(self._compile)

    def __call__(self, samples: Sequence[Sequence[Array]]) -> list[Array]:
        """The output for each sample, a sample being the network's inputs in order."""
        if _first_process() != os.getpid():
            raise ZooError(
                "Videos can't be scored in a process forked from one that has scored some. Start processes with "
                '`multiprocessing.get_context("spawn")`, or use threads.'
            )
        requests = []
        for inputs in samples:
            shapes = tuple((port, array.shape) for port, array in enumerate(inputs) if array.ndim > 2)
            request = self._compiled(shapes).create_infer_request()
            request.start_async(list(inputs))
            requests.append(request)
        for request in requests:
            request.wait()
        return [request.get_output_tensor().data.copy() for request in requests]

    def _compile(self, shapes: tuple[tuple[int, tuple[int, ...]], ...]) -> Any:
        with self._lock:
            model = self._model.clone()
        if shapes:
            model.reshape({port: ov.PartialShape(list(shape)) for port, shape in shapes})
        options = {
            "INFERENCE_PRECISION_HINT": "f32",  # the default differs by processor, and so would results
            "NUM_STREAMS": workers() if self._per_core else 1,
            "INFERENCE_NUM_THREADS": get_thread_limit() or 0,  # 0 is every visible core, whatever the quota
            "ENABLE_CPU_PINNING": False,
        }
        return _CORE.compile_model(model, "CPU", options)
