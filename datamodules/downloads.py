"""Downloading a file whose hash is known."""

import logging
import shutil
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from datamodules.errors import ZooError
from datamodules.files import atomic, sha256

TIMEOUT_SECONDS = 20

log = logging.getLogger(__name__)


class DownloadFailed(ZooError):
    """A file could not be downloaded. The caller may add what the user can do instead."""


def download(url: str, target: Path, checksum: str) -> Path:
    """Make `target` the file at `url`, whose SHA-256 starts with `checksum`. A good copy is kept."""
    if target.is_file() and sha256(target).startswith(checksum):
        return target
    with atomic(target) as scratch:
        fetch(url, scratch)
        if not sha256(scratch).startswith(checksum):
            raise DownloadFailed(f"the download of {url} was cut short or altered (wrong SHA-256)")
    return target


def fetch(url: str, target: Path) -> None:
    """The caller checks what came."""
    log.info("Downloading %s", url)
    with target.open("wb") as file:
        try:
            with urlopen(url, timeout=TIMEOUT_SECONDS) as response:
                shutil.copyfileobj(response, file)
        except (OSError, HTTPException) as error:
            raise DownloadFailed(f"could not download {url} ({error})") from error
