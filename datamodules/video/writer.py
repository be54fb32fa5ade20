"""Writing H.264 that plays in a browser."""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path

import av
from av.container import OutputContainer

from datamodules.cache import Array
from datamodules.files import atomic

FRAGMENT_SECONDS = 0.5


def write_h264(target: Path, images: Iterable[Array], rate: float, crf: int = 23) -> Path:
    """Encode RGB images at the size of the first. The file appears complete or not at all."""
    muxer_options = {"movflags": "+faststart"}
    with (
        atomic(target) as temporary_path,
        av.open(f"file:{temporary_path}", "w", "mp4", container_options=muxer_options) as container,
    ):
        for _ in _encode_images(container, images, rate, {"crf": str(crf)}):
            pass
    return target


def write_fragmented_h264(target: Path, images: Iterable[Array], rate: float) -> None:
    """Encode RGB images as they arrive. If the process is killed, the file plays up to its last fragment."""
    buffer = _ByteBuffer()

    def flush_fragments() -> None:
        if b"moof" not in buffer.content:
            return
        content = bytes(buffer.content)
        if target.exists():
            with target.open("ab") as file:
                file.write(content)
        else:
            with atomic(target) as temporary_path:
                temporary_path.write_bytes(content)
        buffer.content.clear()

    muxer_options = {
        "movflags": "empty_moov+default_base_moof+skip_trailer",
        "frag_duration": str(round(FRAGMENT_SECONDS * 1e6)),
        "flush_packets": "1",
    }
    target.unlink(missing_ok=True)
    with av.open(buffer, "w", "mp4", container_options=muxer_options) as container:
        for _ in _encode_images(container, images, rate, {"tune": "zerolatency", "g": str(round(2 * rate))}):
            flush_fragments()
    flush_fragments()


class _ByteBuffer:
    """An unseekable file, so that the muxer never rewrites what it has written."""

    def __init__(self) -> None:
        self.content = bytearray()

    def write(self, data: bytes) -> int:
        self.content += data
        return len(data)


def _encode_images(
    container: OutputContainer, images: Iterable[Array], rate: float, options: dict[str, str]
) -> Iterator[None]:
    """Yield after each image has been muxed."""
    stream = container.add_stream("libx264", Fraction(rate).limit_denominator(1001), {"preset": "veryfast", **options})
    for image in images:
        if not stream.cctx.is_open:
            stream.cctx.width, stream.cctx.height = (max(2, side // 2 * 2) for side in image.shape[1::-1])
        container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        yield
    container.mux(stream.encode())
