"""What a model's score of one video rests on."""

from pathlib import Path

from datamodules.errors import UnreadableVideo
from datamodules.sources.demo import NOTICE
from datamodules.video import VideoReader
from zoo.evaluation.explain.drawing import Explanation, Picture, png, strip, timeline
from zoo.evaluation.explain.idg import explain_idg
from zoo.evaluation.explain.motion import explain_motion
from zoo.evaluation.explain.push import explain_push
from zoo.models.idg import IDG
from zoo.models.motion import Motion
from zoo.models.push import Push
from zoo.task import Task


def explain(model: Task, path: Path, fps: float | None = None, aspect: float | None = None) -> Explanation:
    """Explain the window that scores highest. `fps` and `aspect` are as for `VideoReader`."""
    video = VideoReader(path, threads=True, fps=fps, aspect=aspect)
    prediction, ranges, peak = model.predictor().predict_video(video, str(path))
    if peak is None:
        raise UnreadableVideo(path, prediction.cause or "has no window to explain")
    window, sample, scores = peak.window, peak.sample, {scored.start: scored.score for scored in ranges}
    found = Explanation(
        {
            "path": str(path),
            "status": prediction.status,
            "cause": prediction.cause,
            "label": prediction.label,
            "score": prediction.score,
            "window": [round(window.start, 3), round(min(video.seconds, window.end), 3)],
            "window_score": peak.score,
            **({"notice": NOTICE} if model.origin.demo else {}),
        }
    )
    if len(scores) > 1:
        about = "Each window's score. The rest of this page is about the highest."
        found.pictures["windows"] = Picture("Over time", about, timeline(scores, model.threshold))
    if isinstance(model, IDG):
        explain_idg(model, window, sample, found)
    elif isinstance(model, Push):
        explain_push(model, window, sample, found)
    elif isinstance(model, Motion):
        explain_motion(model, window, sample, found)
    elif "frames" in sample:
        about = "The frames that the network saw. It has no parts that say more."
        found.pictures["frames"] = Picture("Frames", about, png(strip(sample["frames"]["pixels"], 8)))
    return found
