"""Self-contained HTML pages."""

import base64
from typing import Any

import cv2
from jinja2 import Environment, PackageLoader, StrictUndefined

from datamodules.cache import Array


def render(template: str, **values: Any) -> str:
    loader = PackageLoader("zoo.evaluation", "templates")
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    return templates.get_template(f"{template}.html.jinja").render(values)


def svg_address(svg: bytes) -> str:
    return address("image/svg+xml", svg)


def png_address(png: bytes) -> str:
    return address("image/png", png)


def jpeg_address(image: Array) -> str:
    """Of an RGB picture."""
    return address("image/jpeg", cv2.imencode(".jpg", image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 80])[1].tobytes())


def address(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
