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

# Below this many keys, XLA's own sort takes less time than a radix sort takes to compile and run.
_FEW_KEYS = 2**14


def _get(array: Array, index: Array) -> Array:
    return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


def _set(array: Array, index: Array, value: Array) -> Array:
    return lax.dynamic_update_index_in_dim(array, value, index, 0, allow_negative_indices=False)


def count_keys(keys: Array, kinds: int) -> Array:
    """How often each of the keys 0 … kinds − 1 occurs."""
    return jnp.zeros(kinds, jnp.int32).at[keys].add(1, mode="promise_in_bounds")


@sequential_vmap
def _by_counting(keys: Array, counts: Array) -> tuple[Array, Array]:
    def add_up(i: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        return _set(state[0], i, state[1]), state[1] + _get(counts, i)

    def deal(i: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        key = _get(keys, i)
        # The count is read after it is written. The other way round, XLA would copy the table.
        filled = _set(state[1], key, _get(state[1], key) + 1)
        return _set(state[0], _get(filled, key) - 1, i), filled

    zero = jnp.int32(0)
    starts = lax.fori_loop(zero, jnp.int32(len(counts)), add_up, (counts, zero))[0]
    return lax.fori_loop(zero, jnp.int32(len(keys)), deal, (keys, starts))


def group_keys(keys: Array, kinds: int) -> tuple[Array, Array]:
    """The stable order of int32 keys from 0 to kinds − 1, and where each kind ends in it."""

    def by_comparing(keys: Array, counts: Array) -> tuple[Array, Array]:
        return _by_comparing(keys), jnp.cumsum(counts, dtype=jnp.int32)

    return if_serial(_by_counting, by_comparing, keys, count_keys(keys, kinds))


def order_of_keys(keys: Array, kinds: int) -> Array:
    """That order alone."""
    return group_keys(keys, kinds)[0]


def _by_comparing(values: Array) -> Array:
    return lax.sort_key_val(values, jnp.arange(len(values), dtype=jnp.int32))[1]


def _by_digits(values: Array) -> Array:
    """Floats sort as their bits do, once those of the negative ones are flipped."""
    digits = lax.bitcast_convert_type(values, jnp.uint16).T
    sign = np.zeros((len(digits), 1), np.uint16)
    sign[-1] = 0x8000
    digits = jnp.where(jnp.signbit(values)[None, :], ~digits, digits ^ sign)

    def step(order: Array, digit: Array) -> tuple[Array, None]:
        return order[order_of_keys(digit[order].astype(jnp.int32), 2**16)], None

    return lax.scan(step, jnp.arange(len(values), dtype=jnp.int32), digits)[0]


@jax.jit
def order_of(values: Array) -> Array:
    """The order of a vector of floats, as int32."""
    values = lax.stop_gradient(values)
    if len(values) < _FEW_KEYS:
        return _by_comparing(values)
    return if_serial(_by_digits, _by_comparing, values)
