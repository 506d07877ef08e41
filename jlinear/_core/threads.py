"""Give each core a piece of its own. XLA splits only large operations, and cache-sized ones are small."""

import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import jax

from . import platforms
from .types import PyTree

# Python's own share of the work would keep more threads than this waiting.
_MOST_THREADS = 8


@functools.cache
def usable_cores() -> int:
    """The cores that this process may use, within its affinity and its container's quota."""
    import joblib  # slow to load, and only large work needs it

    return joblib.cpu_count()


def thread_count(*arrays: object) -> int:
    if platforms.current(*arrays).name == "gpu":
        return 1
    return min(usable_cores(), _MOST_THREADS)


def in_threads(function: Callable[[PyTree], PyTree], items: Sequence[PyTree]) -> Iterator[PyTree]:
    """`map(function, items)` for concrete values, several at a time on a CPU.

    The function must make no batched LAPACK call. Those wait for XLA's own threads, and so can deadlock.
    """
    if len(items) <= 1 or thread_count() <= 1:
        yield from map(function, items)
        return
    wide = jax.enable_x64.value
    device = jax.default_device.value
    platform = platforms.assuming.value

    def work(item: PyTree) -> PyTree:
        # These settings belong to a thread.
        with jax.enable_x64(wide), jax.default_device(device), platforms.assuming(platform):
            return jax.block_until_ready(function(item))

    with ThreadPoolExecutor(thread_count()) as pool:
        yield from pool.map(work, items)


def for_each(action: Callable[[PyTree], None], items: Sequence[PyTree]) -> None:
    """`in_threads`, for actions that each write their own part of an array."""
    for _ in in_threads(action, items):
        pass
