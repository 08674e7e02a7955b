"""Many requests to a store at once."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")


def in_parallel(request: Callable[[Item], Answer], items: Sequence[Item], n_threads: int = 32) -> list[Answer]:
    """Make a request for every item, and give the answers in order. Requests mostly wait, so threads are many."""
    if len(items) < 2:
        return [request(item) for item in items]
    with ThreadPoolExecutor(n_threads) as pool:
        return list(pool.map(request, items))
