"""Bookkeeping for arrays that share a leading axis, on the host or under a trace.

Concrete data is arranged with NumPy and padded to a few shapes, so that new sizes reuse compiled code. Traced
data takes the same steps in `jax.numpy`.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.precision import namespace
from .._core.threads import in_threads


def power_of_two(n: int) -> int:
    """The least power of two that is at least n."""
    return 1 << max(n - 1, 0).bit_length()


def take(tree: Any, index: Any) -> Any:
    """The given entries of every leaf."""
    if isinstance(index, np.ndarray):  # `take` is several times faster than NumPy's indexing
        return jax.tree.map(lambda leaf: leaf.take(index, axis=0), tree)
    return jax.tree.map(lambda leaf: leaf[index], tree)


def put(tree: Any, index: Any, values: Any) -> None:
    """Write `values` into the given entries of every NumPy leaf."""
    for leaf, value in zip(jax.tree.leaves(tree), jax.tree.leaves(values), strict=True):
        leaf[index] = value


def allocate(example: Any, length: int) -> Any:
    """Zeroed NumPy leaves like the example's, with a new length."""
    return jax.tree.map(lambda leaf: np.zeros((length, *leaf.shape[1:]), leaf.dtype), example)


def pad(array: Any, length: int) -> Any:
    """Lengthen an array with False if it is a mask, and otherwise with its last entry."""
    xp = namespace(array)
    last = xp.zeros_like(array[-1:]) if array.dtype == bool else array[-1:]
    return xp.concatenate([array, xp.broadcast_to(last, (length - len(array), *array.shape[1:]))])


def split(tree: Any, size: int) -> Any:
    """Turn each leaf's leading axis into two, of which the second has this size."""
    return jax.tree.map(lambda leaf: leaf.reshape(len(leaf) // size, size, *leaf.shape[1:]), tree)


def join(tree: Any) -> Any:
    """Undo `split`."""
    return jax.tree.map(lambda leaf: leaf.reshape(leaf.shape[0] * leaf.shape[1], *leaf.shape[2:]), tree)


def in_order(function: Callable[[Any], Any], tree: Any, order: Any) -> Any:
    """Apply a function to the entries in another order, and return its results in theirs."""
    if namespace(order) is np:
        back = np.empty_like(order)
        back[order] = np.arange(len(order))
    else:
        back = jnp.zeros_like(order).at[order].set(jnp.arange(len(order), dtype=order.dtype))
    return take(function(take(tree, order)), back)


def in_batches(
    function: Callable[[Any], Any], tree: Any, most: int, tile: int | None = None, threads: bool = False
) -> Any:
    """Apply a function to at most `most` entries at a time, which bounds its working memory.

    With a `tile`, a power of two, a batch is padded to fill whole tiles, or to a size below one tile. With
    `threads`, batches on the host may run at the same time.
    """
    n = len(jax.tree.leaves(tree)[0])
    if namespace(tree) is jnp:
        size = -(-n // -(-n // most))
        size = size if tile is None or size <= tile else -(-size // tile) * tile
        batches = split(jax.tree.map(lambda leaf: pad(leaf, -(-n // size) * size), tree), size)
        return take(join(jax.lax.map(function, batches)), slice(n))

    def start(first: int) -> Any:
        batch = take(tree, slice(first, first + most))
        if tile is None:
            return function(batch)
        size = min(most, next(s for s in (128, 1024, 4096, power_of_two(n)) if s >= n))
        return function(jax.tree.map(lambda leaf: pad(leaf, size), batch))

    if n <= most and tile is None:
        return start(0)
    firsts, results = range(0, n, most), None
    for first, done in zip(firsts, (in_threads if threads else map)(start, firsts), strict=True):
        results = allocate(done, n) if results is None else results
        put(results, slice(first, first + most), take(jax.device_get(done), slice(n - first)))
    return results


@jax.custom_batching.custom_vmap
def any_lane(flag: Array) -> Array:
    """Whether a flag is set in any lane of an enclosing `vmap`, so that a `cond` on it still skips work."""
    return flag


@any_lane.def_vmap
def _any_lane_vmap(axis_size: int, in_batched: Any, flags: Array) -> tuple[Array, bool]:
    return any_lane(jnp.any(flags)), False


def only_if(flag: Array, function: Callable[[], Any]) -> Any:
    """The function's result, or zeros at no cost where no lane's flag is set."""
    return jax.lax.cond(any_lane(flag), function, lambda: zeros_of(function))


def zeros_of(function: Callable[..., Any], *args: Any) -> Any:
    """Zeros in the shape of a function's result."""
    return jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), jax.eval_shape(function, *args))
