"""OpenVINO, ONNX Runtime and PyTorch on the zoo's networks, in full precision. Needs the `bench` extra."""

import argparse
import io
import os
import warnings
from pathlib import Path

import cv2
import torch
from torchvision.models import mobilenet_v2
from torchvision.models.video import r3d_18

from benchmarks.timing import median_seconds
from datamodules import engine
from datamodules.parallel import thread_map, workers
from datamodules.people.yolo_network import PersonNetwork
from datamodules.video import VideoReader

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

SAMPLES = 8


def compare(name: str, network: torch.nn.Module, example: torch.Tensor) -> None:
    """Each runtime at the better of its two ways to use the cores: together on a sample, or a sample each."""
    array, exported = example.numpy(), io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(network.eval(), (example,), exported, input_names=["x"], dynamo=False)  # type: ignore[arg-type]

    def onnx_runtime(threads: int) -> float:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(exported.getvalue(), options)
        each = thread_map if threads == 1 else map
        return median_seconds(lambda: list(each(lambda x: session.run(None, {"x": x}), [array] * SAMPLES)))

    def openvino(per_core: bool) -> float:
        compiled = engine.Engine(engine.convert(network, [example]), per_core)
        return median_seconds(lambda: compiled([[array]] * SAMPLES))

    times = {"OpenVINO": min(map(openvino, (True, False))), "ONNX Runtime": min(map(onnx_runtime, (1, workers())))}
    with torch.inference_mode():
        times["PyTorch"] = median_seconds(lambda: [network(example) for _ in range(SAMPLES)])
    print(name, *(f"{runtime} {1000 * time / SAMPLES:.1f} ms" for runtime, time in times.items()), sep="; ")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--detector", type=Path, required=True, help="a weights file")
    parser.add_argument("video", type=Path, help="the detector looks at its first frame")
    arguments = parser.parse_args()
    frame = torch.from_numpy(cv2.resize(next(VideoReader(arguments.video).frames()).image, (640, 384)))
    compare("detector, 640 x 384", PersonNetwork(arguments.detector), frame[None])
    compare("R3D-18, 8 x 112 x 112", r3d_18(), torch.rand(1, 3, 8, 112, 112))
    compare("MobileNetV2, 224 x 224", mobilenet_v2(), torch.rand(1, 3, 224, 224))
