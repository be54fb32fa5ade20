"""The one video reader: frames with true times."""

from datamodules.video.frames import Frame
from datamodules.video.reader import VideoReader

__all__ = ["Frame", "VideoReader"]
