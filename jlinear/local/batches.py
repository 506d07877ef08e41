"""Bookkeeping for arrays that share a leading axis, on the host or under a trace."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core import platforms
from .._core.flow import named_loop
from .._core.precision import Numbers, namespace
from .._core.threads import in_threads

Tree = TypeVar("Tree")


def power_of_two(n: int) -> int:
    """The least power of two that is at least n."""
    return 1 << max(n - 1, 0).bit_length()


def padded_length(n: int) -> int:
    """Host data are padded to a few lengths, so that data of a new size reuse compiled code."""
    step = power_of_two(n) // (1 if n <= 2**16 else 8)
    return max(128, -(-n // step) * step)


def take(tree: Tree, index: Numbers) -> Tree:
    """The given entries of every leaf."""
    if isinstance(index, np.ndarray):  # `take` is several times faster than NumPy's indexing
        return jax.tree.map(lambda leaf: leaf.take(index, axis=0), tree)
    return jax.tree.map(lambda leaf: leaf[index], tree)


def pad(tree: Tree, length: int, mode: str = "edge") -> Tree:
    """Lengthen every leaf with its last entry, or with the "constant" zero."""

    def one(leaf: Numbers) -> Numbers:
        widths = [(0, length - len(leaf))] + [(0, 0)] * (leaf.ndim - 1)
        return (
            leaf
            if len(leaf) == length
            else namespace(leaf).pad(leaf, widths, mode if leaf.size else "constant")
        )

    return jax.tree.map(one, tree)


def split(tree: Tree, size: int) -> Tree:
    """Turn each leaf's leading axis into two, of which the second has this size."""
    return jax.tree.map(lambda leaf: leaf.reshape(len(leaf) // size, size, *leaf.shape[1:]), tree)


def join(tree: Tree) -> Tree:
    """Undo `split`."""
    return jax.tree.map(lambda leaf: leaf.reshape(leaf.shape[0] * leaf.shape[1], *leaf.shape[2:]), tree)


def in_batches(
    function: Callable[[Any], Tree], tree: Any, entries: int, most: int = 2**20, threads: bool = True
) -> Tree:
    """Apply a function to as many items as there is room for, if each needs this many `entries`.

    On the host the batches run in `threads`.
    """
    n = len(jax.tree.leaves(tree)[0])

    def choose(platform: platforms.Platform) -> int:
        return max(1, min(platform.room // power_of_two(entries), most * platform.width, power_of_two(n)))

    def apply(size: int) -> Tree:
        batches = split(pad(tree, -(-n // size) * size), size)
        if namespace(tree) is jnp:
            return take(join(jax.lax.map(jax.checkpoint(function), batches)), slice(n))
        parts = list(
            (in_threads if threads else map)(lambda k: function(take(batches, k)), range(-(-n // size)))
        )
        return jax.tree.map(lambda *leaves: np.concatenate(leaves)[:n], *parts)

    return (
        platforms.by_platform(choose, apply) if namespace(tree) is jnp else apply(choose(platforms.current()))
    )


def each_flagged(flags: Array, step: Callable[[Array, Tree], Tree], state: Tree) -> Tree:
    """Pass a state through `step(i, state)` for each i whose flag is set. The others cost nothing."""
    index = jnp.where(flags, jnp.arange(len(flags), dtype=jnp.int32), len(flags))

    def advance(carry: tuple[Array, Tree]) -> tuple[Array, Tree]:
        return jnp.where(index > carry[0], index, len(flags)).min(), step(*carry)

    with named_loop("row-tiles"):
        return jax.lax.while_loop(lambda carry: carry[0] < len(flags), advance, (index.min(), state))[1]
