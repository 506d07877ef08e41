"""Every size and choice that differs between a CPU and a GPU, and which of them a computation gets.

Concrete arrays say where they lie. A traced program does not know until it is lowered, so it holds a branch
for each platform, or leaves the choice to a `sweep`, which is traced only then.
"""

from collections.abc import Callable, Hashable
from typing import NamedTuple, TypeVar

import jax

from .types import PyTree

Choice = TypeVar("Choice", bound=Hashable)
Result = TypeVar("Result")


class Platform(NamedTuple):
    """A CPU's sizes keep the work in cache. A GPU's fill the card between launches."""

    name: str
    serial: bool  # whether a loop over single numbers, or over single queries, is quick
    block_entries: int  # of X, in one block of a global fit
    block_rows: int  # the most in such a block
    piece_entries: int  # of X, in one piece of a stream
    tile: tuple[int, int]  # rows and queries in a tile of a local fit
    width: int  # how many times a CPU's batch of queries is taken at once
    room: int  # entries in the largest temporary array of a batch
    emulated: bool = False  # whether a CPU stands in for it, to test its code


CPU = Platform("cpu", True, 2**17, 2**13, 2**20, (512, 256), 1, 2**22)
GPU = Platform("gpu", False, 2**26, 2**26, 2**24, (16384, 4096), 32, 2**26)
# The interpreter of small programs is quick only on whole arrays.
NUMPY = CPU._replace(name="numpy", serial=False)
_H100_MEMORY = 60 * 10**9  # JAX takes three quarters of its 80 GB.

# `with assuming(platform):` fixes the choice. JAX keeps compiled code apart by it.
assuming = jax.make_user_context(None)


def current(*arrays: object) -> Platform:
    """The platform that is assumed, or that holds one of these arrays, or else that of the default device."""
    if assuming.value is not None:
        return assuming.value
    placed = (a for a in arrays if isinstance(a, jax.Array) and not isinstance(a, jax.core.Tracer))
    device = next((next(iter(a.devices())) for a in placed), jax.default_device.value)
    if device is None:
        name = jax.default_backend()
    else:
        name = getattr(device, "platform", device)
    if name == "cpu":
        return CPU
    return GPU


def card_memory(platform: Platform) -> int:
    """The bytes that JAX may use on a GPU. A machine without one compiles as for an H100."""
    if platform.emulated:
        return 0
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", _H100_MEMORY)


def by_platform(choose: Callable[[Platform], Choice], use: Callable[[Choice], Result]) -> Result:
    """`use(choose(platform))` inside a traced function, for the platform on which that will run."""
    if assuming.value is not None or choose(CPU) == choose(GPU):
        return use(choose(assuming.value or CPU))

    def branch(platform: Platform) -> Callable[[], Result]:
        def run() -> Result:
            with assuming(platform):
                return use(choose(platform))

        return run

    return jax.lax.platform_dependent(cpu=branch(CPU), default=branch(GPU))


def if_serial(serial: Callable[..., Result], wide: Callable[..., Result], *args: PyTree) -> Result:
    """One of two ways to the same result."""
    ways = {True: serial, False: wide}
    return by_platform(lambda platform: ways[platform.serial], lambda way: way(*args))
