"""Drawing a scan's results on frames."""

from bisect import bisect
from collections.abc import Sequence

import cv2
import numpy as np

from datamodules.cache import Array
from datamodules.motion.changes import inside
from datamodules.video.frames import DecodedFrame, FrameConverter
from datamodules.video.region import Region
from zoo.scanning.config import EventConfig
from zoo.scanning.records import WindowScore

THUMBNAIL_SIDE, THUMBNAIL_QUALITY = 400, 80
RED, AMBER, WHITE, GREEN = (230, 50, 40), (240, 170, 30), (255, 255, 255), (70, 220, 120)
MAX_TRACK_AGE_SECONDS = 0.2


def format_duration(seconds: float) -> str:
    minutes, second = divmod(int(round(seconds, 2)), 60)
    return f"{minutes // 60:02}:{minutes % 60:02}:{second:02}"


def render_thumbnail(frame: DecodedFrame, box: Sequence[float], config: EventConfig) -> bytes:
    """Return a color JPEG of the config's region. `box` is in the whole frame."""
    region = config.region
    image = inside(FrameConverter(frame, region.get_frame_side(THUMBNAIL_SIDE), False, config.aspect)(frame), region)
    scale = THUMBNAIL_SIDE / max(image.shape[:2])
    image = cv2.resize(image, [max(1, round(side * scale)) for side in image.shape[1::-1]])
    corner, extent = np.tile(region[:2], 2), np.tile(np.subtract(region[2:], region[:2]), 2)
    _draw_box(image, ((box - corner) / extent).tolist(), RED, 2)
    return cv2.imencode(".jpg", image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, THUMBNAIL_QUALITY])[1].tobytes()


def annotate_frame(
    image: Array, seconds: float, windows: Sequence[WindowScore], config: EventConfig, origin: float = 0.0
) -> Array:
    """Draw the score of the window whose middle is nearest, its box if it could be part of an event, and its tracks.

    Args:
        seconds: The frame's time on the timeline.
        windows: The timeline's, in order.
        origin: The timeline's second that is labeled 00:00:00.
    """

    def get_middle(window: WindowScore) -> float:
        return window.source.offset + (window.start + window.end) / 2

    image, label = image.copy(), format_duration(max(0.0, seconds - origin))
    index = bisect(windows, seconds, key=get_middle)
    nearby = [w for w in windows[max(0, index - 1) : index + 1] if w.start <= seconds - w.source.offset < w.end]
    if config.region != Region():
        _draw_box(image, config.region, WHITE, 1)
    window = min(nearby, key=lambda window: abs(get_middle(window) - seconds), default=None)
    if window is None or not (window.is_valid or window.score >= config.low_threshold):
        _draw_text(image, f"{label}  not scored", (0, 0), WHITE)
        return image
    color = RED if window.score >= config.threshold else AMBER if window.score >= config.low_threshold else WHITE
    if window.tracks is not None:
        ages = np.abs(window.tracks[:, 0] - seconds)
        for _, track_id, *box in window.tracks[(ages == ages.min()) & (ages < MAX_TRACK_AGE_SECONDS)].tolist():
            _draw_text(image, str(int(track_id)), _draw_box(image, box, GREEN, 1), GREEN)
    if window.score >= config.low_threshold:
        _draw_box(image, window.box, color, 2)
    _draw_text(image, f"{label}  score {window.score:.2f}", (0, 0), color)
    return image


def _draw_box(image: Array, box: Sequence[float], color: Sequence[int], width: int) -> tuple[int, int]:
    left, top, right, bottom = (np.tile(image.shape[1::-1], 2) * box).round().astype(int).tolist()
    cv2.rectangle(image, (left, top), (right - 1, bottom - 1), color, width * (1 + image.shape[0] // 600))
    return left, top


def _draw_text(image: Array, text: str, corner: tuple[int, int], color: Sequence[int]) -> None:
    scale, (left, top) = max(0.4, image.shape[0] / 800), corner
    (width, height), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, scale, 1)
    cv2.rectangle(image, corner, (left + width + 8, top + height + 8), (0, 0, 0), cv2.FILLED)
    cv2.putText(image, text, (left + 4, top + height + 2), cv2.FONT_HERSHEY_SIMPLEX, scale, color, 1, cv2.LINE_AA)
