"""Every request to the Hugging Face Hub goes through here: downloads, timeouts, and errors that name the fix."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from os import PathLike
from pathlib import Path
from typing import Literal

import httpx2
from huggingface_hub import constants, errors, hf_hub_download, try_to_load_from_cache

from datamodules.downloads import DownloadFailed
from datamodules.errors import UsageError, ZooError, printable
from datamodules.files import typed_path

LOGIN_ADVICE = "Log in with `hf auth login`, or set HF_TOKEN"
MAX_TIMEOUT_SECONDS = 24 * 3600  # poll() takes int32 milliseconds, so about 25 days or more raises OverflowError
COMMIT_HASH = re.compile(r"[0-9a-f]{40}")

Action = Literal["download", "push"]

# Inside `pin_revisions`, the commit hash of each (repo, revision) that has been requested.
_pinned_commits: ContextVar[dict[tuple[str, str | None], str] | None] = ContextVar("pinned_commits", default=None)


class MissingHubFile(DownloadFailed):
    """The repository and the revision exist, and the file does not."""


def download_file(
    repo: str,
    filename: str,
    revision: str | None = None,
    token: str | bool | None = None,
    cache_dir: str | PathLike[str] | None = None,
    *,
    prefer_cache: bool = False,
) -> Path:
    """Download a file into the Hub client's cache. If the Hub is unreachable, a cached copy is used.

    Args:
        prefer_cache: Use a cached copy without requesting the latest commit of `revision`.

    Returns:
        The file, in a directory whose name is its commit hash.

    Raises:
        MissingHubFile: The repository has no `filename`.
        DownloadFailed: Any other failure of the Hub or of the connection.
    """
    pinned_commits = _pinned_commits.get()
    if pinned_commits is not None:
        revision = pinned_commits.get((repo, revision), revision)
    cache_directory = typed_path(cache_dir) if cache_dir else None
    token = token.strip() if isinstance(token, str) else token
    with hub_request(repo, "download"):
        if prefer_cache or COMMIT_HASH.fullmatch(revision or ""):
            cached = try_to_load_from_cache(repo, filename, cache_directory, revision)
            if isinstance(cached, str):
                return Path(cached)
            if cached is not None:  # the cache records that this commit has no such file
                raise _make_missing_file_error(repo, filename)
        try:
            path = Path(hf_hub_download(repo, filename, revision=revision, token=token, cache_dir=cache_directory))
        except errors.RemoteEntryNotFoundError as error:
            raise _make_missing_file_error(repo, filename) from error
    if pinned_commits is not None:
        pinned_commits[repo, revision] = path.parent.name
    return path


@contextmanager
def pin_revisions() -> Iterator[None]:
    """Resolve each branch or tag only once inside the block, so that every run of an experiment gets one commit."""
    reset_token = _pinned_commits.set({})
    try:
        yield
    finally:
        _pinned_commits.reset(reset_token)


@contextmanager
def hub_request(repo: str, action: Action) -> Iterator[None]:
    """Wrap calls of the Hub client: limit its timeouts, and convert its exceptions to `ZooError`."""
    for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        if not 0 < getattr(constants, name) <= MAX_TIMEOUT_SECONDS:
            setattr(constants, name, MAX_TIMEOUT_SECONDS)
    try:
        yield
    except errors.HFValidationError as error:
        raise UsageError(f"{repo} is not a Hub id. {error}") from error
    except (httpx2.HTTPError, httpx2.InvalidURL, errors.XetDownloadError, OSError, RuntimeError, ValueError) as error:
        if isinstance(error, OSError) and error.errno and not isinstance(error, ConnectionError | TimeoutError):
            raise  # a local file system error
        error_type = DownloadFailed if action == "download" else ZooError
        raise error_type(f"Could not {action} {repo}: {printable(_describe_error(error, action))}.") from error


def _make_missing_file_error(repo: str, filename: str) -> MissingHubFile:
    return MissingHubFile(f"Could not download {repo}: it has no {filename}.")


def _describe_error(error: BaseException, action: Action) -> str:
    cache_note = ", and it is not in the cache" if action == "download" else ""
    retry_advice = "Try again" + ("; the push is one commit, so that is safe" if action == "push" else "")
    if isinstance(error, errors.LocalEntryNotFoundError | RuntimeError) and error.__cause__:
        error = error.__cause__  # the client wraps failed HEAD requests and failed LFS uploads
    if isinstance(error, errors.RevisionNotFoundError):
        return "it has no such revision"
    if isinstance(error, errors.GatedRepoError):
        return f"it is gated. Request access on its page. {LOGIN_ADVICE}"
    if isinstance(error, errors.DisabledRepoError):
        return "the Hub has disabled this repository"
    if isinstance(error, errors.HfHubHTTPError):
        status, reason = error.response.status_code, error.server_message or "no reason given"
        if isinstance(error, errors.StorageLimitError):
            return f"the owner's storage limit is reached ({reason}). Free some storage on the Hub, or raise the limit"
        if isinstance(error, errors.EgressLimitError):
            return f"the account's download limit is reached ({reason}){cache_note}"
        if action == "download" and status in (401, 403, 404):
            return (
                f"there is no such directory or Hub repository, or it is private ({status}). "
                f"Check the name. {LOGIN_ADVICE}"
            )
        if status == 401:
            return f"the Hub refused the token (401). {LOGIN_ADVICE}, with a token that can write"
        if status in (403, 404):
            return (
                f"the token has no permission to write there ({status}, {reason}). "
                "Check the owner's name and the token's role"
            )
        return f"the Hub answered {status} ({reason}){cache_note}. {retry_advice}"
    if isinstance(error, errors.OfflineModeIsEnabled):
        return f"HF_HUB_OFFLINE is set{cache_note}"
    detail = re.sub(r"Bearer .*", "...", " ".join(str(error).split()))[:200]
    if detail.startswith("Invalid metadata"):
        return f"the Hub refused the card ({detail}). If you gave --license, check that it is one of the Hub's ids"
    return f"the connection failed or was cut ({detail}){cache_note}. {retry_advice}"
