"""`demo`: a small drawn data set that needs no download and no detector.

Every scene is played four ways with the same colours, people and starting places, so that only motion
tells the classes apart.
"""

from pathlib import Path

import numpy as np

from datamodules import cache
from datamodules.files import sha256
from datamodules.finder import true_people
from datamodules.parallel import shared_map
from datamodules.people.detections import as_arrays
from datamodules.sources.clip import Clip
from datamodules.sources.demo.drawing import film
from datamodules.sources.demo.motion import ACTIONS, VIOLENT_ACTIONS, play

DEMO = "demo"
NOTICE = "The demo set is drawn figures: its scores, and a model trained on it, mean nothing about real footage."
SCENES = 40
VERSION = 1  # raise it when the clips change


def demo_clips() -> list[Clip]:
    """The clips, rendering any that the cache lacks."""
    return shared_map(_clip, [(scene, action) for scene in range(SCENES) for action in ACTIONS], "Drawing", "clip")


def _clip(key: tuple[int, str]) -> Clip:
    scene, action = key
    path = cache.root() / f"demo-{VERSION}" / f"{action}-{scene:02}.mp4"
    if not (path.is_file() and true_people(sha256(path))):
        render(path, scene, action)
    return Clip(path, int(action in VIOLENT_ACTIONS), f"scene-{scene:02}")


def render(path: Path, scene: int, action: str) -> None:
    """Write one clip, and keep its true boxes and keypoints under the hash of its bytes."""
    people = film(path, play(scene, action), np.random.default_rng([scene, 1]))
    cache.store(cache.entry("truth", sha256(path)), as_arrays(dict(enumerate(people))))
