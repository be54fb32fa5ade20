"""Uploading a folder in one commit, privately unless asked."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path

from huggingface_hub import CommitOperation, CommitOperationAdd, CommitOperationDelete, HfApi, errors, get_token

from datamodules.errors import ZooError
from datamodules.hub_client import LOGIN_ADVICE, hub_request

OUR_RESULTS = re.compile(
    r"metrics\.json|plots/(roc-curve|precision-and-recall|calibration|loss|validation-accuracy)\.png"
)

log = logging.getLogger(__name__)


def files_in(folder: Path) -> dict[str, Path]:
    return {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()}


def upload(folders: Mapping[str, Path], public: bool, token: str | None = None) -> list[str]:
    """Upload each folder to its repository, once all are known to be allowed. Returns their addresses."""
    if not (token := token or get_token()):
        raise ZooError(f"There is no Hugging Face token. {LOGIN_ADVICE}, with a token that can write.")
    api = HfApi(token=token.strip())
    held = {repo: _files_of(api, repo, public) for repo in folders}
    for repo, folder in folders.items():
        with hub_request(repo, "push"):
            if held[repo] is None:
                _create(api, repo, public)
            files = files_in(folder)
            stale = [name for name in held[repo] or [] if name not in files and OUR_RESULTS.fullmatch(name)]
            operations: list[CommitOperation] = [CommitOperationAdd(name, path) for name, path in files.items()]
            api.create_commit(
                repo, [*operations, *map(CommitOperationDelete, stale)], commit_message="Upload a violence-zoo model"
            )
    return [f"{api.endpoint}/{repo}" for repo in folders]


def _files_of(api: HfApi, repo: str, public: bool) -> list[str] | None:
    """None if it is not there. Creating one that exists leaves its visibility as it was, so that must be asked."""
    with hub_request(repo, "push"):
        try:
            info = api.model_info(repo)
        except errors.HfHubHTTPError as error:
            if error.response.status_code == 404:
                return None
            raise
    if not (info.private or public):
        raise ZooError(f"{repo} exists and is public, so nothing was pushed. Name another, or add --public.")
    if info.private and public:
        log.warning("%s exists and is private, and stays so: to open it would show its history too.", repo)
    return [file.rfilename for file in info.siblings or []]


def _create(api: HfApi, repo: str, public: bool) -> None:
    try:
        api.create_repo(repo, private=not public)
    except errors.HfHubHTTPError as error:
        if error.response.status_code != 409:
            raise
        if _files_of(api, repo, public) is None and not public:
            raise ZooError(f"{repo} exists, and whether it is private can't be told. Name another.") from error
