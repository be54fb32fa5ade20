"""Turning the signals that end a process into an orderly stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")  # of which each platform has some


@contextmanager
def stop_on_signal(stop: threading.Event) -> Iterator[None]:
    """The first signal sets `stop`, and a Ctrl-C after that raises `KeyboardInterrupt`. `nohup` keeps its effect."""

    def handle_signal(number: int, frame: object) -> None:
        stop.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    names = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    previous_handlers = {
        number: signal.signal(number, handle_signal)
        for number in numbers
        if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
