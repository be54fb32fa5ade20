"""Scoring a saved model on every clip of a data set, on the compiled engine."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from datamodules import cache
from datamodules.code_hash import hash_settings, hash_source
from datamodules.parallel import progress, thread_map
from datamodules.sources.clip import Clip
from datamodules.sources.demo import DEMO, NOTICE
from datamodules.sources.seen import Seen
from datamodules.sources.splits import get_grouping
from zoo.evaluation.record import Result, Row, make_record, summary
from zoo.inference.compiled import compute_model_key
from zoo.inference.predictor import Predictor
from zoo.saved import SavedModel


def evaluate(saved: SavedModel, predictor: Predictor, clips: Sequence[Clip], left_out: int) -> Result:
    """Each score is cached as it is made, so a killed run goes on where it stopped."""
    weights, config = saved.weights_sha256, saved.config
    key = compute_model_key(saved), hash_settings(predictor.preprocessing), hash_source(__name__)

    def score(clip: Clip) -> Row:
        people = predictor.finder.identity(clip.content)
        entry = cache.entry("scores", clip.content, *key, people, predictor.finder.device_type)
        if (known := cache.load(entry)) is None:
            found = predictor.score_clip(clip.video(), clip.content)
            cache.store(entry, known := {"score": np.array(found)})
        return Row(clip, float(known["score"]))

    rows = list(progress(thread_map(score, clips), "Scoring", len(clips), "clip"))
    known = Seen.read(saved.seen, config.origin.sets)
    seen, doubt = known.among(clips)
    seen |= known.find_same_scene(clips)
    notices = [NOTICE] if config.origin.demo or clips[0].source == DEMO else []
    if seen:
        notices.append(f"{len(seen)} of these clips, or others from their sources, trained or chose this model.")
    notices += [doubt] if doubt else []
    unseen = [row for row in rows if row.clip not in seen]
    record = make_record(
        rows,
        config.threshold,
        notices,
        scored_on="all",
        model={
            "architecture": config.architecture,
            "settings": config.settings,
            **config.origin.model_dump() | predictor.finder.pinned,
            "weights_sha256": weights,
        },
        protocol={
            "split": "every clip",
            "split_hash": cache.digest(sorted((clip.content, clip.label) for clip in clips)),
            "sources": dict(Counter(clip.source for clip in clips)),
            "left_out": left_out,
            "leaked": len(seen) or (None if doubt or known.unlisted else 0),
            "grouping": get_grouping(clips),
        },
        **({"unseen": summary(unseen, config.threshold)} if seen and unseen else {}),
    )
    return Result(config.architecture, record, rows)
