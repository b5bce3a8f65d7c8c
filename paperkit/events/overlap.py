"""Work on one partition while the last is still being read or written."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")
_AT_ONCE = 2


def overlapped(work: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
    """As `map`. Unlike an executor's own, it holds only a few results, so memory does not grow with the log."""
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        running: deque[Future[B]] = deque()
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) > _AT_ONCE:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
