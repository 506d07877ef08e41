"""Work that takes one row after another runs on the CPU. On a GPU, each row would be several launches."""

from collections.abc import Callable
from typing import TypeVar

import jax

from . import platforms
from .checks import is_concrete

Result = TypeVar("Result")


def serially(function: Callable[..., Result], *args: object) -> Result:
    """`function(*args)` on the CPU, wherever the arrays lie. Under a trace it stays where it is.

    Results that were moved are NumPy arrays, which a `pure` function then puts beside its arguments.
    """
    if not is_concrete(args) or platforms.current(*jax.tree.leaves(args)).serial:
        return function(*args)
    try:
        cpu = jax.local_devices(backend="cpu")[0]
    except RuntimeError:  # JAX_PLATFORMS leaves the CPU out.
        return function(*args)

    def moved(leaf: object) -> object:
        if isinstance(leaf, jax.Array):
            return jax.device_put(leaf, cpu)
        return leaf

    with jax.default_device(cpu), platforms.assuming(platforms.CPU):
        return jax.device_get(function(*jax.tree.map(moved, args)))
