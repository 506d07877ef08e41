"""Give each core a piece of its own. XLA splits only large operations, and cache-sized ones are small."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax

# Python's own share of the work would keep more threads than this waiting.
_MOST_THREADS = 8


def on_cpu() -> bool:
    """Whether work should suit a processor's cache, as against a GPU's width."""
    return jax.default_backend() == "cpu"


def thread_count() -> int:
    return min(os.cpu_count() or 1, _MOST_THREADS) if on_cpu() else 1


def in_threads(function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
    """`map(function, items)` for concrete values, several at a time on a CPU."""
    if min(len(items), thread_count()) <= 1:
        yield from map(function, items)
        return
    wide = jax.enable_x64.value

    def work(item: Any) -> Any:
        with jax.enable_x64(wide):  # The setting belongs to a thread.
            return jax.block_until_ready(function(item))

    with ThreadPoolExecutor(thread_count()) as pool:
        yield from pool.map(work, items)


def for_each(action: Callable[[Any], None], items: Sequence[Any]) -> None:
    """`in_threads`, for actions that each write their own part of an array."""
    for _ in in_threads(action, items):
        pass
