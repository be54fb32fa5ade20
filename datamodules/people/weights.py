"""Detector weights: official ones by name, anybody's by hash."""

import re
import shutil
from pathlib import Path

from datamodules import cache
from datamodules.downloads import DownloadFailed, download
from datamodules.errors import UsageError, ZooError
from datamodules.files import atomic, reachable, sha256, typed_path

DEFAULT = "yolo11n-pose.pt"
RELEASE = "https://github.com/ultralytics/assets/releases/download/v8.3.0"
OFFICIAL = {
    "yolo11n.pt": "0ebbc80d4a7680d14987a577cd21342b65ecfd94632bd9a8da63ae6417644ee1",
    "yolo11s.pt": "85a76fe86dd8afe384648546b56a7a78580c7cb7b404fc595f97969322d502d5",
    "yolo11m.pt": "d5ffc1a674953a08e11a8d21e022781b1b23a19b730afc309290bd9fb5305b95",
    "yolo11l.pt": "9ebd0e09d59811db4b1d61e2bc6730649608b1ac47f8dd01e2da6bca7c20023f",
    "yolo11x.pt": "7bc158aa95c0ebfdd87f70f01653c1131b93e92522dbe15c228bcd742e773a24",
    "yolo11n-pose.pt": "869e83fcdffdc7371fa4e34cd8e51c838cc729571d1635e5141e3075e9319dc0",
    "yolo11s-pose.pt": "1060bda4a27012060eca246f9b2adeea22eabb045a1e58f8d229be29b7ebc2ba",
    "yolo11m-pose.pt": "29b17eaf3a3117cbea906090dbedf9159f7c6a49db58ec8b99ed2dfde1cf6eb2",
    "yolo11l-pose.pt": "61921abe1f2ed930bf28328a16b3162278cdb239a1e8280b6ac827119f13cee0",
    "yolo11x-pose.pt": "013c43543b0751b8918486ba96e01ee44a59040683a07f96cc22bcc2cb7785f8",
}
NAMES = {checksum: name for name, checksum in OFFICIAL.items()}
BY_HASH = "sha256:"


def is_pinned(weights: str) -> bool:
    return weights in OFFICIAL or re.fullmatch(f"{BY_HASH}[0-9a-f]{{64}}", weights) is not None


def pin(weights: str, flag: str = "--data.detector") -> str:
    """A name that means the same bytes anywhere: an official name, or `sha256:...`.

    A file is copied into the cache, where `locate` finds it.
    """
    path = typed_path(weights)
    if not path.is_file():
        if is_pinned(weights):
            return weights
        reachable(path)
        names = ", ".join(OFFICIAL)
        raise UsageError(f"{flag} {weights}: no such file. Give a weights file or one of {names}.")
    checksum = sha256(path)
    if not _is_kept(checksum):
        with atomic(_kept(checksum)) as scratch:
            shutil.copyfile(path, scratch)
    return NAMES.get(checksum, f"{BY_HASH}{checksum}")


def checksum_of(pinned: str) -> str:
    return OFFICIAL.get(pinned, pinned.removeprefix(BY_HASH))


def locate(pinned: str, flag: str = "--data.detector") -> Path:
    """The file for a pinned name, checked by hash; downloaded if it is official and not yet cached."""
    checksum = checksum_of(pinned)
    if pinned in OFFICIAL:
        try:
            return download(f"{RELEASE}/{pinned}", _kept(checksum), checksum)
        except DownloadFailed as error:
            fix = f"Get {pinned} some other way, and pass it with {flag} path/to/{pinned}"
            raise ZooError(f"The person detector is needed, but {error}. {fix}") from error
    if not _is_kept(checksum):
        raise ZooError(f"The detector with SHA-256 {checksum} is not in the cache. Pass its file with {flag} FILE.")
    return _kept(checksum)


def _kept(checksum: str) -> Path:
    return cache.root() / "weights" / f"{checksum}.pt"


def _is_kept(checksum: str) -> bool:
    return _kept(checksum).is_file() and sha256(_kept(checksum)) == checksum
