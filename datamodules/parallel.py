"""Work spread over the cores. Decoding and inference release the GIL, so threads are enough."""

import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from datamodules.cpu_quota import get_cpu_count
from datamodules.ranks import rank, ranks, sharing_cores
from datamodules.terminal import ProgressBar

# Each worker holds a decoder and a clip's frames, and the engines' threads fill a larger machine.
MOST_WORKERS = 16


def workers() -> int:
    return min(max(1, get_cpu_count() // sharing_cores()), MOST_WORKERS)


def thread_map[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Results in the order of `items`. An error cancels the work that has not begun."""
    pool = ThreadPoolExecutor(workers())
    try:
        yield from pool.map(function, items)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def shared_map[T, R](cached: Callable[[T], R], items: Sequence[T], doing: str, unit: str) -> list[R]:
    """For work that is done only if the cache lacks it, so that ranks divide it with no lock and no barrier.

    Each does its own share, and then goes through the rest in an order of its own: most of that is cached by then.
    """
    order = list(range(len(items)))
    if (count := ranks()) > 1:
        own = rank() % count
        random.Random(own).shuffle(order)
        order.sort(key=lambda number: number % count != own)
    made = progress(thread_map(cached, [items[number] for number in order]), doing, len(items), unit)
    results = dict(zip(order, made, strict=True))
    return [results[number] for number in range(len(items))]


def ahead[T](items: Iterator[T], count: int = 1) -> Iterator[T]:
    """The same items, of which up to `count` are made on another thread while an earlier one is in use."""
    pool = ThreadPoolExecutor(1)
    try:
        futures = deque(pool.submit(_one, items) for _ in range(count))
        while made := futures.popleft().result():
            futures.append(pool.submit(_one, items))
            yield made[0]
    finally:
        pool.shutdown(cancel_futures=True)


def _one[T](items: Iterator[T]) -> list[T]:
    return list(islice(items, 1))


def progress[T](items: Iterable[T], doing: str, total: int | None, unit: str) -> Iterable[T]:
    """A bar on standard error for work that takes over a second."""
    return ProgressBar(items, desc=doing, total=total, unit=unit, delay=1)
