"""Log lines and progress on standard error. If it is redirected, both are whole lines with a timestamp."""

import io
import logging
import sys
import time
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from tqdm import tqdm

PROGRESS_LOG_INTERVAL_SECONDS = 30


def write_log_line(text: str) -> None:
    """On a terminal, write above any progress bar. Otherwise, prefix the local time in ISO 8601."""
    if sys.stderr.isatty():
        tqdm.write(text, sys.stderr)
    else:
        timestamp = datetime.now().astimezone().isoformat(timespec="seconds")
        sys.stderr.write(f"{timestamp} {text.strip('\n')}\n")  # one write, so that ranks do not interleave
    sys.stderr.flush()


class LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            write_log_line(self.format(record))
        except Exception:
            self.handleError(record)


def configure_logging() -> None:
    """For the command line: write this project's log, and Python's warnings, with `write_log_line`."""
    logging.captureWarnings(True)
    for logger in map(logging.getLogger, ("datamodules", "zoo", "py.warnings")):
        logger.addHandler(LogHandler())
        logger.setLevel(logging.INFO)
        logger.propagate = False


class ProgressBar(tqdm):  # type: ignore[type-arg]
    """tqdm on a terminal. Otherwise, a log line at most every `PROGRESS_LOG_INTERVAL_SECONDS`."""

    def __init__(self, iterable: Iterable[Any] | None = None, **options: Any) -> None:
        self._is_terminal = sys.stderr.isatty()
        self._last_log_time = time.monotonic()
        super().__init__(iterable, file=sys.stderr if self._is_terminal else io.StringIO(), **options)

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if self._is_terminal:
            self.delay = 0  # a log line can draw the bar during the delay, and `close` must then end its line
            super().display(msg, pos)
        elif time.monotonic() - self._last_log_time >= PROGRESS_LOG_INTERVAL_SECONDS:
            self._last_log_time = time.monotonic()
            write_log_line(str(self))
