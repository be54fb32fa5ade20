"""A converted model, as a function from one window's arrays to its scores. It needs no PyTorch."""

import threading
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from datamodules.cache import Array, Arrays
from datamodules.engine import Engine
from datamodules.errors import ZooError

LAYOUT = 2  # of a converted model's arrays, for cache keys
EACH_FRAME = "each_frame."  # begins the names of the per-frame part's arrays

Network = Callable[[Sequence[Array]], Array]


def require_finite_scores[T](scorer: Callable[[T], Array]) -> Callable[[T], Array]:
    """Wrap `scorer` to raise `ZooError` on NaN or infinity. NaN would otherwise be labeled non-violent."""

    def score_window(sample: T) -> Array:
        scores = scorer(sample)
        if not np.isfinite(scores).all():
            raise ZooError("The model returned a score that is not finite: its weights are damaged or have diverged.")
        return scores

    return score_window


def network_of(converted: Arrays, per_core: bool = False) -> Network:
    engine = Engine(converted, per_core)
    first = {name.removeprefix(EACH_FRAME): a for name, a in converted.items() if name.startswith(EACH_FRAME)}
    if not first:
        return lambda inputs: engine([inputs])[0]
    each_frame = Engine(first, per_core=True)
    return sharing_frames(
        lambda frames: [features[0] for features in each_frame([[frame[None]] for frame in frames])],
        lambda features: engine([[features]])[0],
    )


def sharing_frames(features_of: Callable[[list[Array]], Iterable[Array]], rest: Callable[[Array], Array]) -> Network:
    """A network in two parts. The first runs only on frames not yet seen in this window or the last."""
    last = threading.local()  # a video is scored on one thread

    def network(inputs: Sequence[Array]) -> Array:
        (pixels,) = inputs
        keys, known = [frame.tobytes() for frame in pixels], getattr(last, "features", {})
        if new := {key: frame for key, frame in zip(keys, pixels, strict=True) if key not in known}:
            known.update(zip(new, features_of(list(new.values())), strict=True))
        last.features = {key: known[key] for key in keys}
        return rest(np.stack([known[key] for key in keys]))

    return network
