"""Tracebacks that can be shared. FFmpeg's and the HTTP client's exceptions quote URLs, with their credentials."""

import os
import re
import sys
import threading
import traceback
from collections.abc import Iterable, Iterator
from urllib.parse import unquote

# The user info ends at the line's last @, because passwords often contain an unescaped @, /, # or space.
URL = re.compile(r"(?P<scheme>\b\w+://)(?:.*@)?(?P<host>[\w.-]*(?::\d+\b)?)(?P<rest>[^\s'\"]*)")
FRAME_LINE = re.compile(r'[ |]*File "')
MIN_KEY_LENGTH = 12  # a shorter path segment is redacted only within a URL


def redact_credentials(text: str, arguments: Iterable[str]) -> str:
    """Reduce each URL in `text` to its scheme and host, and mask the credentials of the URLs in `arguments`.

    A credential is masked wherever it appears, whole or in part: a parser's error may quote a fragment of it.
    """
    text = URL.sub(lambda url: url["scheme"] + url["host"] + ("/***" if url["rest"] else ""), text)
    text = re.sub(r"\bBearer .*", "Bearer ***", text)  # the HTTP client quotes a malformed Authorization header
    credentials = [credential for argument in arguments for credential in _find_credentials(argument)]
    tokens = {token for value in credentials for token in re.findall(r"[^\W_]+", f"{value} {unquote(value)}")}
    if not tokens:
        return text
    pattern = re.compile(rf"(?<![^\W_])(?:{'|'.join(tokens)})(?![^\W_])", re.IGNORECASE)
    return "".join(line if FRAME_LINE.match(line) else pattern.sub("***", line) for line in text.splitlines(True))


def print_traceback(error: BaseException, arguments: Iterable[str]) -> None:
    print(redact_credentials("".join(traceback.format_exception(error)), arguments), end="", file=sys.stderr)


def install_exception_hooks(arguments: list[str]) -> None:
    """Redact the tracebacks of uncaught exceptions, in every thread."""

    def handle_thread_exception(hook_arguments: threading.ExceptHookArgs) -> None:
        if hook_arguments.exc_value and not isinstance(hook_arguments.exc_value, SystemExit):
            print_traceback(hook_arguments.exc_value, arguments)

    sys.excepthook = lambda _type, error, _traceback: print_traceback(error, arguments)
    threading.excepthook = handle_thread_exception


def _find_credentials(argument: str) -> Iterator[str]:
    """The password, query values and long path segments of a URL, and the values of its `${NAME}` variables."""
    for name in re.findall(r"\$\{(\w+)\}", argument):
        yield os.environ.get(name, "")
    user_info, _, location = re.sub(r"^.*?\w:/+", "", argument, count=1).rpartition("@")
    yield user_info.partition(":")[2]
    if "://" in argument:
        yield from re.findall(r"=([^&]*)", location)
        yield from re.findall(rf"/([\w-]{{{MIN_KEY_LENGTH},}})", location)
