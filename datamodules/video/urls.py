"""Stream URLs: recognizing them, opening them, and naming them without their secrets."""

import errno
import os
import re
import ssl
import sys
from pathlib import Path
from urllib.parse import quote

import av
from av.container import InputContainer

from datamodules.errors import UnreadableVideo, UsageError
from datamodules.video.container import VIDEO_FORMATS

STREAM_SCHEME = re.compile(r"(rtsps?|https?)://", re.IGNORECASE)
WEBCAM = re.compile(r"webcam:(?P<name>.+)|(?P<device>/dev/video[0-9]+)")
VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)\}")
MISTYPED_URL = re.compile(r"\s*([a-zA-Z]{2,}://|(\w+/+)?[\w.-]{2,}:.*@|.*\?\w+=)", re.DOTALL)
HOST = re.compile(r"(?:[\w.${}-]+|\[[\w:.%]+\])(?::(?:\d+|\$\{\w+\}))?(?=[/?#;]|$)")
PARAMETER = re.compile(r"[/?&;][\w.-]+=")
# One to three words with a short number, such as `videoMain`, `ch01` or `101`. Anything else may be a key.
PLAIN_TOKEN = re.compile(r"(?:[A-Za-z][a-z]{0,10}(?:[A-Z][a-z]{2,10}){0,2}|[A-Z]{2,6})?\d{0,4}")
KNOWN_TOKENS = re.compile(r"\$\{\w+\}|[hH]26[45]|m3u8|mp(?:eg)?4|av\d|m2?ts|MPEG")
KEY_LABEL = re.compile(r"key|token|secret|auth|pass|pwd", re.IGNORECASE)
MAX_PLAIN_TOKENS = 4
REDACTED = "***"
PROTOCOLS = "crypto,http,httpproxy,https,rtp,rtsp,rtsps,tcp,tls,udp"  # no `file`: a playlist must not read one
MACOS_WEBCAM_FPS = "30"  # FFmpeg's default of 29.97 is refused by most devices


def is_stream_url(source: str) -> bool:
    """Return whether `source` names a stream or a webcam, and not a path.

    Raises:
        UsageError: It resembles a URL but has no supported scheme, or it names a variable that is not set.
    """
    if WEBCAM.fullmatch(source):
        return True
    if (STREAM_SCHEME.match(source) or VARIABLE.match(source)) and STREAM_SCHEME.match(expand_variables(source)):
        return True
    if (MISTYPED_URL.match(source) or VARIABLE.match(source)) and not Path(source).exists():
        raise UsageError(  # without the source, which may hold a password in any position
            "A source looks like a stream's URL, which must start with rtsp://, rtsps://, http:// or https://."
        )
    return False


def expand_variables(url: str) -> str:
    """Replace each `${NAME}` with that environment variable, percent-encoded if it is within the login or the query."""

    def get_value(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise UsageError(f"A URL names the environment variable {match[1]}, which is not set.")
        before, after = url[: match.start()], url[match.end() :]
        is_in_login = re.fullmatch(r"\w+://[^/@]*", before) and re.match(r"[^/]*@", after)
        is_query_value = "?" in before and before.endswith("=")
        return quote(os.environ[match[1]], safe=":") if is_in_login or is_query_value else os.environ[match[1]]

    return VARIABLE.sub(get_value, url)


def redact_url(url: str) -> str:
    """Return `url` without its login, its query, or any path segment that could be a key."""
    scheme, separator, rest = url.partition("://")
    if not separator:
        return url
    rest = _remove_login(rest)
    path, *query = re.split(r"[?#]", rest, maxsplit=1)
    host, *segments = path.split("/")
    may_be_login = "@" in rest and ":" in host and "." not in host  # admin:12/a=b@camera, or camera:80/?key=a@b
    redacted = [host if HOST.fullmatch(host) and not may_be_login else REDACTED]
    for index, segment in enumerate(segments):
        if re.search(r"[=;&@]", segment):  # parameters in the path, whose values may hold slashes
            redacted.append(REDACTED)
            break
        is_labeled_key = index > 0 and KEY_LABEL.search(segments[index - 1]) and not VARIABLE.fullmatch(segment)
        redacted.append(REDACTED if is_labeled_key or not _is_plain_segment(segment) else segment)
    return f"{scheme}://{'/'.join(redacted)}" + (f"?{REDACTED}" if query else "")


def remove_login(url: str) -> str:
    """Return `url` without its user name and password. Its path and query may still hold secrets."""
    scheme, separator, rest = url.partition("://")
    return scheme + separator + _remove_login(rest)


def open_stream(source: str, timeout: float) -> InputContainer:
    """Open a stream or a webcam. Its errors hold the URL, so only their `strerror` may be shown."""
    if webcam := WEBCAM.fullmatch(source):
        name = webcam["name"] or webcam["device"]
        if sys.platform == "darwin":
            return av.open(name, format="avfoundation", options={"framerate": MACOS_WEBCAM_FPS}, timeout=timeout)
        if sys.platform == "win32":
            return av.open(f"video={name}", format="dshow", timeout=timeout)
        return av.open(f"/dev/video{name}" if name.isdigit() else name, format="v4l2", timeout=timeout)
    scheme, _, rest = expand_variables(source).partition("://")
    options = {
        "protocol_whitelist": PROTOCOLS,
        "format_whitelist": f"{VIDEO_FORMATS},hls,rtsp",
        "rtsp_transport": "tcp",  # UDP loses packets under load
        "allowed_media_types": "video",
        "analyzeduration": "1000000",  # microseconds
        "fpsprobesize": "0",  # frames; a slow camera would take many seconds to send them
        "live_start_index": "-1",  # HLS's newest segment
        "tls_verify": "1",
    }
    if ca_file := ssl.get_default_verify_paths().cafile:  # PyAV's FFmpeg looks only where Red Hat keeps it
        options["ca_file"] = ca_file
    try:
        return av.open(f"{scheme.lower()}://{rest}", container_options=options, timeout=timeout)
    except av.FFmpegError as error:  # FFmpeg has no error code for a certificate
        has_no_segment = isinstance(error, av.InvalidDataError) and ".m3u8" in rest.lower()
        if has_no_segment or (error.errno == errno.EIO and scheme.lower().endswith("s")):
            raise UnreadableVideo(Path(), f"{error.strerror}, as when a TLS certificate is not trusted") from None
        raise


def _remove_login(rest: str) -> str:
    """People leave `@`, `/`, `?` and `#` unescaped in passwords, and a parameter's value may hold `@` too."""
    positions = [match.end() for match in re.finditer("@", rest)]
    if HOST.match(rest) and (":" not in rest.partition("/")[0] or not positions or "=" in rest[: positions[0]]):
        return rest
    parameter = PARAMETER.search(rest, positions[0]) if positions else None
    positions = [position for position in positions if not parameter or position <= parameter.start()]
    return rest[positions[-1] :] if positions else rest


def _is_plain_segment(segment: str) -> bool:
    tokens = [token for token in re.split(r"[-_. ]", KNOWN_TOKENS.sub(" ", segment)) if token]
    is_grouped_key = len(tokens) >= 3 and len(set(map(len, tokens))) == 1 and len(tokens[0]) >= 4  # abcd-efgh-ijkl
    return (
        not is_grouped_key and len(tokens) <= MAX_PLAIN_TOKENS and all(PLAIN_TOKEN.fullmatch(token) for token in tokens)
    )
