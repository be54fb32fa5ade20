"""What scene inference compares: a clip's background, colors and video format."""

import zlib
from collections.abc import Callable, Sequence
from itertools import islice

import av
import cv2
import numpy as np

from datamodules import cache
from datamodules.cache import Array, Arrays
from datamodules.errors import UnreadableVideo
from datamodules.parallel import shared_map
from datamodules.sources import fingerprint
from datamodules.sources.clip import Clip
from datamodules.video.container import open_container, select_video_stream

VERSION = 2, fingerprint.VERSION  # increase the first when the descriptors or the links between them change
FINE_SIGMA, COARSE_SIGMA = 0.7, 3.0  # pixels of a fingerprint frame: the band that is compared
CONTRAST_FLOOR = 4.0  # uint8 levels, so that noise on a flat wall is not amplified
MIN_BACKGROUND_NORM = 1.0  # a smaller norm is a blank frame, which matches nothing
LUMA_BIN_COUNT, MIN_LUMA = 8, 20  # darker pixels may be black bars
CHROMA_EDGES = (100, 112, 120, 125, 128, 129, 132, 137, 145, 157)  # narrow near gray, where most pixels are
COLOR_BIN_SHAPE = LUMA_BIN_COUNT, len(CHROMA_EDGES) + 1, len(CHROMA_EDGES) + 1
FORMAT_FIELDS = ("width", "height", "rate", "codec", "has_audio")

FrameLoader = Callable[[Clip], Array]  # returns a clip's fingerprint frames


def describe_clips(clips: Sequence[Clip], load_frames: FrameLoader) -> Arrays:
    """Return `background` and `colors` as rows of unit or zero length, and `format` as rows of `FORMAT_FIELDS`."""

    def describe_clip(clip: Clip) -> Arrays:
        entry = cache.entry("fingerprints", "scene", clip.content, VERSION)
        if (descriptor := cache.load(entry)) is None:
            descriptor = {"background": compute_background(load_frames(clip))}
            try:
                descriptor |= {"colors": _read_colors(clip), "format": _read_format(clip)}
            except UnreadableVideo, OSError, av.FFmpegError:  # removed since it was fingerprinted
                colors = np.zeros(np.prod(COLOR_BIN_SHAPE), np.float32)
                return descriptor | {"colors": colors, "format": np.zeros(len(FORMAT_FIELDS))}
            cache.store(entry, descriptor)
        return descriptor

    descriptors = shared_map(describe_clip, clips, "Comparing scenes", "clip")
    return {name: np.stack([descriptor[name] for descriptor in descriptors]) for name in descriptors[0]}


def compute_background(frames: Array) -> Array:
    """Return the median of `frames` [T, H, W], band-passed and contrast-normalized, as a unit vector [H * W]."""
    median = cv2.GaussianBlur(np.median(frames, axis=0).astype(np.float32), (0, 0), FINE_SIGMA)
    detail = median - cv2.GaussianBlur(median, (0, 0), COARSE_SIGMA)
    contrast = np.sqrt(cv2.GaussianBlur(detail * detail, (0, 0), COARSE_SIGMA))
    vector: Array = (detail / (contrast + CONTRAST_FLOOR)).ravel()
    vector -= vector.mean()
    norm = np.sqrt(np.square(vector).sum())
    return vector / norm if norm >= MIN_BACKGROUND_NORM else np.zeros_like(vector)


def _read_colors(clip: Clip) -> Array:
    """Return the square root of the first frame's color histogram: a dot product is a Bhattacharyya coefficient."""
    (frame,) = islice(clip.video().frames(fingerprint.RATE, fingerprint.READ_SIDE), 1)
    pixels = cv2.cvtColor(frame.image, cv2.COLOR_RGB2YCrCb).reshape(-1, 3)
    luma, *chroma = pixels[pixels[:, 0] > MIN_LUMA].T
    bins = luma // (256 // LUMA_BIN_COUNT), *(np.digitize(channel, CHROMA_EDGES) for channel in chroma)
    counts = np.bincount(np.ravel_multi_index(bins, COLOR_BIN_SHAPE), minlength=np.prod(COLOR_BIN_SHAPE))
    colors: Array = np.sqrt(counts / max(1, len(luma))).astype(np.float32)
    return colors


def _read_format(clip: Clip) -> Array:
    """Return the values of `FORMAT_FIELDS`; zeros for a directory of images."""
    if clip.path.is_dir():
        return np.zeros(len(FORMAT_FIELDS))
    with open_container(clip.path) as container:
        stream = select_video_stream(clip.path, container)
        rate, codec = round(float(stream.guessed_rate or 0), 2), zlib.crc32(stream.cctx.name.encode())
        return np.array([stream.cctx.width, stream.cctx.height, rate, codec, bool(container.streams.audio)], float)
