"""Sorting inside a compiled program.

XLA's sort on a CPU takes half a second for a million keys. It compiles a loop over single numbers well, so
there a counting sort is fifty times as quick.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import sequential_vmap

from .platforms import if_serial

# Below this many keys, XLA's own sort takes less time than a counting sort takes to compile and run.
FEW_KEYS = 2**14
_DIGITS = 2**16  # the base of the radix sort


def gather(array: Array, index: Array) -> Array:
    """`array[index]`, where an index past the end gives the last entry. It needs no kernel for the index."""
    return jnp.asarray(array).at[index].get(mode="clip", wrap_negative_indices=False)


def _get(array: Array, index: Array) -> Array:
    return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


def _set(array: Array, index: Array, value: Array) -> Array:
    return lax.dynamic_update_index_in_dim(array, value, index, 0, allow_negative_indices=False)


def _by_comparing(values: Array) -> Array:
    return lax.sort_key_val(values, jnp.arange(len(values), dtype=jnp.int32))[1]


@sequential_vmap
def _by_counting(keys: Array, counts: Array) -> tuple[Array, Array]:
    def add_up(i: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        starts, total = state
        return _set(starts, i, total), total + _get(counts, i)

    def deal(i: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        order, filled = state
        key = _get(keys, i)
        # The count is read after it is written. The other way round, XLA would copy the table.
        filled = _set(filled, key, _get(filled, key) + 1)
        return _set(order, _get(filled, key) - 1, i), filled

    zero = jnp.int32(0)
    starts, _ = lax.fori_loop(zero, jnp.int32(len(counts)), add_up, (counts, zero))
    return lax.fori_loop(zero, jnp.int32(len(keys)), deal, (keys, starts))


def group_keys(keys: Array, kinds: int) -> tuple[Array, Array]:
    """The stable order of int32 keys from 0 to kinds − 1, and where each kind ends in it."""

    def by_comparing(keys: Array, counts: Array) -> tuple[Array, Array]:
        return _by_comparing(keys), jnp.cumsum(counts, dtype=jnp.int32)

    counts = jnp.zeros(kinds, jnp.int32).at[keys].add(1, wrap_negative_indices=False)
    return if_serial(_by_counting, by_comparing, keys, counts)


def order_of_keys(keys: Array, kinds: int) -> Array:
    """That order alone."""
    if len(keys) < FEW_KEYS:
        return _by_comparing(keys)
    return group_keys(keys, kinds)[0]


def _by_digits(values: Array) -> Array:
    """A radix sort. Floats sort as their bits do, once those of the negative ones are flipped."""
    digits = lax.bitcast_convert_type(values, jnp.uint16).T
    sign = np.zeros((len(digits), 1), np.uint16)
    sign[-1] = _DIGITS // 2
    digits = jnp.where(jnp.signbit(values)[None, :], ~digits, digits ^ sign)

    def step(order: Array, digit: Array) -> tuple[Array, None]:
        keys = gather(digit, order).astype(jnp.int32)
        return gather(order, order_of_keys(keys, _DIGITS)), None

    return lax.scan(step, jnp.arange(len(values), dtype=jnp.int32), digits)[0]


@jax.jit
def order_of(values: Array) -> Array:
    """The order of a vector of floats, as int32."""
    values = lax.stop_gradient(values)
    if len(values) < FEW_KEYS:
        return _by_comparing(values)
    return if_serial(_by_digits, _by_comparing, values)


def where_set(flags: Array) -> tuple[Array, Array]:
    """An index that starts with the places of the set flags, and their count. Its rest has no meaning."""

    @sequential_vmap
    def one_by_one(flags: Array) -> tuple[Array, Array]:
        def step(i: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            index, count = state
            return _set(index, count, i), count + _get(flags, i).astype(jnp.int32)

        start = jnp.zeros(len(flags), jnp.int32), jnp.int32(0)
        return lax.fori_loop(jnp.int32(0), jnp.int32(len(flags)), step, start)

    def all_at_once(flags: Array) -> tuple[Array, Array]:
        return _by_comparing(~flags), flags.sum(dtype=jnp.int32)

    return if_serial(one_by_one, all_at_once, flags)
