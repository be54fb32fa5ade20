"""A scan's time for each window, beside two common fight classifiers'. Needs the `bench` extra."""

import argparse
import math
from collections import deque
from pathlib import Path

import cv2
import numpy as np
import timm
import torch
from transformers import AutoProcessor, XCLIPModel

import zoo
from benchmarks.timing import median_seconds
from datamodules import engine
from datamodules.video import VideoReader
from datamodules.video.probe import probe_recording

XCLIP = "microsoft/xclip-base-patch32"

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path, help="of a minute or more")
    video = parser.parse_args().video
    windows = math.ceil(probe_recording(video).duration or 0) - 1
    ours = median_seconds(lambda: deque(zoo.scan(video), 0), 3) / windows
    print(f"scan, with decoding: {1000 * ours:.0f} ms")

    def frames() -> list[np.ndarray]:
        return [frame.image for _, frame in zip(range(8), VideoReader(video).frames(4), strict=False)]

    model, processor = XCLIPModel.from_pretrained(XCLIP).eval(), AutoProcessor.from_pretrained(XCLIP)
    text = processor.tokenizer(["people fighting", "people walking"], return_tensors="pt", padding=True)

    @torch.inference_mode()
    def xclip() -> object:
        pixels = processor.image_processor(frames(), return_tensors="pt")["pixel_values"]
        return model(pixel_values=pixels, **text).logits_per_video

    pixels = np.stack([cv2.resize(image, (320, 320)) for image in frames()]).transpose(0, 3, 1, 2).astype(np.float32)
    converted = engine.convert(timm.create_model("resnet50d"), [torch.from_numpy(pixels[:1])])
    resnet = engine.Engine(converted, per_core=True)
    for name, work in {
        "X-CLIP base/32, 8 frames, with decoding": xclip,
        "ResNet50-D, 8 frames of 320 on OpenVINO, network only": lambda: resnet([[x[None]] for x in pixels]),
    }.items():
        theirs = median_seconds(work)
        print(f"{name}: {1000 * theirs:.0f} ms, {theirs / ours:.1f}x as long")
