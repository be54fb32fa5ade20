"""Using Ultralytics without letting it reach the network or change the process."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from tempfile import TemporaryDirectory
from unittest.mock import patch

import cv2
import numpy as np
import torch


@contextmanager
def contained_ultralytics() -> Iterator[None]:
    """Import Ultralytics in here: offline, with settings of its own, and its changes to the process undone."""
    threads, opencv_threads = torch.get_num_threads(), cv2.getNumThreads()
    with TemporaryDirectory() as settings, np.printoptions(), torch._tensor_str.printoptions():
        environment = {
            "YOLO_OFFLINE": "1",
            "YOLO_AUTOINSTALL": "0",
            "YOLO_VERBOSE": "0",
            "YOLO_CONFIG_DIR": settings,
            "ULTRALYTICS_SAFE_LOAD": "1",
        }
        try:
            with patch.dict(os.environ, environment), redirect_stdout(sys.stderr):
                yield
        finally:
            torch.set_num_threads(threads)
            cv2.setNumThreads(opencv_threads)
