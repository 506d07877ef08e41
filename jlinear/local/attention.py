"""Local regression as an attention layer, with the arguments of `jax.nn.dot_product_attention`.

Softmax attention is the local fit of degree 0. Degree 1 is the local linear attention of Zuo and others
(2025, arXiv:2510.01450).
"""

import functools
import math
import numbers
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from .._core import platforms
from .._core.checks import as_array, check_choice, check_switch
from .._core.precision import working_dtype
from .._core.pure import pure
from .._core.types import Numbers
from .heads import BiasAndMask, HeadQueries, Keys, Visibility, attend


class _Reach(NamedTuple):
    """Which positions take part. Each array has an entry for every sequence, or one for them all."""

    query_length: Numbers
    key_length: Numbers
    offset: Numbers  # the position of the first query among the keys


class _Options(NamedTuple):
    """What is fixed before compiling."""

    degree: int
    before: int | None  # how many positions before its own a query sees, or None for all
    after: int | None
    return_residual: bool
    return_status: bool
    platform: platforms.Platform


@pure
def local_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    bias: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    *,
    scale: ArrayLike | None = None,
    ridge: ArrayLike = 1.0,
    degree: int = 1,
    is_causal: bool = False,
    query_seq_lengths: ArrayLike | None = None,
    key_value_seq_lengths: ArrayLike | None = None,
    local_window_size: int | tuple[int, int] | None = None,
    query_offset: ArrayLike = 0,
    implementation: str | None = None,
    return_residual: bool = False,
    return_status: bool = False,
) -> Array | tuple[Array, ...]:
    """Attention that fits a line to the values, where softmax attention takes their mean.

    With p = softmax(scale · q·k + bias) over the keys that a query q sees, its output is the b that minimises
    Σ pⱼ ‖vⱼ − b − W (kⱼ − q)‖² + ridge ‖W‖². A query that sees no key gives 0. One that cannot be fitted, as
    when it sees a NaN, gives NaN. A key or a value changes nothing for a query that does not see it.

    Args:
        query: (batch, queries, heads, features). The batch axis may be left out of all three arrays.
        key: (batch, keys, key heads, features). The heads share the key heads in equal groups.
        value: (batch, keys, key heads, value features).
        bias: Added to the log-weights. It broadcasts to (batch, heads, queries, keys), and −∞ hides a key.
        mask: Booleans that broadcast likewise, True where a query may see a key.
        scale: 1 / √features by default. It broadcasts to (batch, queries, heads), and may be learned.
        ridge: At least 0. It broadcasts like `scale`, and may be learned.
        degree: 1, or 0 for softmax attention, which has no W.
        is_causal: The query at position i sees the keys 0 … i.
        query_seq_lengths: (batch,) integers. Later queries are padding, and give 0.
        key_value_seq_lengths: (batch,) integers. Later keys are padding, and are hidden.
        local_window_size: How many keys a query sees before and after its position, or one count for both.
        query_offset: The position of the first query, for decoding: one integer, or (batch,).
        implementation: None or "xla", which are the same.
        return_residual: Also return the log of the softmax's denominator, (batch, queries, heads).
        return_status: Also return a `Status` for each query, (batch, queries, heads). It comes last.

    Returns:
        The output, (batch, queries, heads, value features), in the inputs' float type. Sums are made in
        float32 or wider.

    Examples:
        >>> key = jnp.arange(4.0).reshape(4, 1, 1)
        >>> query = jnp.full((1, 1, 1), 5.0)
        >>> round(jl.local_attention(query, key, 2 * key, ridge=0.0).item(), 2)  # beyond every value
        10.0
    """
    query = as_array("query", query, (3, 4))
    key = as_array("key", key, (query.ndim,))
    value = as_array("value", value, (query.ndim,))
    _check_shapes(query.shape, key.shape, value.shape)
    check_choice("degree", _whole(degree), (0, 1))
    check_choice("implementation", implementation, (None, "xla"))
    check_switch("is_causal", is_causal)
    check_switch("return_residual", return_residual)
    check_switch("return_status", return_status)

    batch, length, heads, features = (1, *query.shape)[-4:]
    keys = key.shape[-3]
    if scale is None:
        scale = 1 / math.sqrt(features)
    scale = _for_each_query("scale", scale, (batch, length, heads), least=-math.inf)
    ridge = _for_each_query("ridge", ridge, (batch, length, heads), least=0)
    pairs = _check_pairs(bias, mask, (batch, heads, length, keys))
    reach = _Reach(
        _for_each_sequence("query_seq_lengths", query_seq_lengths, batch, length),
        _for_each_sequence("key_value_seq_lengths", key_value_seq_lengths, batch, keys),
        _for_each_sequence("query_offset", query_offset, batch, 0),
    )
    before, after = _check_window(local_window_size)
    if is_causal:
        after = 0
    platform = platforms.current(query, key, value)
    options = _Options(int(degree), before, after, bool(return_residual), bool(return_status), platform)

    results = _layer(options, query, key, value, scale, ridge, pairs, reach)
    if len(results) == 1:
        return results[0]
    return results


@functools.partial(jax.jit, static_argnums=0)
def _layer(
    options: _Options,
    query: Array,
    key: Array,
    value: Array,
    scale: Array,
    ridge: Array,
    pairs: BiasAndMask,
    reach: _Reach,
) -> tuple[Array, ...]:
    """Give each key head the queries of all the heads that share it, attend, and restore the axes."""
    shape = query.shape[:-1]
    output_dtype = _output_dtype(query, key, value)
    dtype = working_dtype(query, key, value)
    query, key, value = (_with_axes(array, 4).astype(dtype) for array in (query, key, value))
    batch, length, heads, _ = query.shape
    key_heads = key.shape[2]

    def by_key_head(array: Array) -> Array:
        """From (batch, n, heads, ...) to (batch · key heads, n · group, ...)."""
        others = array.shape[3:]
        grouped = array.reshape(batch, array.shape[1], key_heads, -1, *others)
        return grouped.swapaxes(1, 2).reshape(batch * key_heads, -1, *others)

    def by_head(array: Array) -> Array:
        grouped = array.reshape(batch, key_heads, length, -1, *array.shape[2:])
        return grouped.swapaxes(1, 2).reshape(*shape, *array.shape[2:])

    def for_all(array: Array) -> Array:
        return jnp.broadcast_to(array, (batch, length, heads))[..., None]

    sequence, position, head = jnp.indices((batch, length, heads), jnp.int32)
    queries = HeadQueries(
        query,
        for_all(scale.astype(dtype)),
        for_all(ridge.astype(dtype)),
        jax.tree.map(for_all, _visibility(options, reach, position)),
        jnp.stack([sequence, head, position], axis=-1),
    )
    queries, keys = jax.tree.map(by_key_head, (queries, Keys(key, value)))
    found = attend(queries, keys, pairs, options.degree, options.platform)
    found = jax.tree.map(by_head, found)
    results = [found.output.astype(output_dtype)]
    if options.return_residual:
        results.append(found.log_mass.astype(output_dtype))
    if options.return_status:
        results.append(found.status)
    return tuple(results)


def _visibility(options: _Options, reach: _Reach, position: Array) -> Visibility:
    query_length, key_length, offset = (part.astype(jnp.int32).reshape(-1, 1, 1) for part in reach)
    first = jnp.zeros_like(position)
    stop = jnp.where(position < query_length, key_length, 0)
    if options.before is not None:
        first = position + offset - options.before
    if options.after is not None:
        stop = jnp.minimum(stop, position + offset + options.after + 1)
    return Visibility(first, stop)


def _output_dtype(*arrays: Array) -> np.dtype:
    """The arrays' own float type if they share one, which may be a half type, and otherwise the widest."""
    first = arrays[0].dtype
    if jnp.issubdtype(first, jnp.floating) and all(array.dtype == first for array in arrays):
        return first
    return working_dtype(*arrays)


def _with_axes(array: Numbers, count: int) -> Numbers:
    return array.reshape((1,) * (count - array.ndim) + array.shape)


def _whole(number: object) -> object:
    """A NumPy integer as Python's."""
    if isinstance(number, numbers.Integral):
        return int(number)
    return number


def _check_shapes(query: tuple[int, ...], key: tuple[int, ...], value: tuple[int, ...]) -> None:
    shapes = f"query is {query}, key is {key} and value is {value}"
    if 0 in (*query, *key, *value):
        raise ValueError(f"no axis may be empty, but {shapes}")
    if key[:-1] != value[:-1]:
        raise ValueError(f"key and value must agree on every axis but the last, but {shapes}")
    if query[:-3] != key[:-3] or query[-1] != key[-1]:
        raise ValueError(f"query and key must have the same batch and the same features, but {shapes}")
    if query[-2] % key[-2]:
        raise ValueError(
            f"the query's heads must be a multiple of the key's, but {shapes}; "
            "the axes are (batch, length, heads, features)"
        )


def _broadcastable(name: str, given: ArrayLike, shape: tuple[int, ...], axes: str) -> Numbers:
    array = as_array(name, given, tuple(range(len(shape) + 1)))
    full = _with_axes(array, len(shape))
    if any(size not in (1, wanted) for size, wanted in zip(full.shape, shape, strict=True)):
        raise ValueError(f"{name} must broadcast to ({axes}), which is {shape}, but it is {array.shape}")
    return full


def _for_each_query(name: str, given: ArrayLike, shape: tuple[int, ...], least: float) -> Numbers:
    array = _broadcastable(name, given, shape, "batch, queries, heads")
    if isinstance(array, np.ndarray):  # A JAX array may be traced, so its bad entries get a status.
        if not np.all(np.isfinite(array)):
            raise ValueError(f"{name} holds NaN or infinity")
        if np.any(array < least):
            raise ValueError(f"{name} must be at least {least}, but it holds {array.min()}")
    return array


def _check_pairs(bias: ArrayLike | None, mask: ArrayLike | None, shape: tuple[int, ...]) -> BiasAndMask:
    pairs = BiasAndMask(None, None)
    axes = "batch, heads, queries, keys"
    if bias is not None:
        array = _broadcastable("bias", bias, shape, axes)
        if array.dtype == bool:
            raise ValueError("bias is added to the log-weights, so it cannot be boolean; pass that as mask=")
        pairs = pairs._replace(bias=array)
    if mask is not None:
        array = _broadcastable("mask", mask, shape, axes)
        if array.dtype != bool:
            raise ValueError(f"mask must be boolean, not {array.dtype}; pass an additive mask as bias=")
        pairs = pairs._replace(mask=array)
    return pairs


def _for_each_sequence(name: str, given: ArrayLike | None, batch: int, default: int) -> Numbers:
    if given is None:
        return np.int32(default)
    array = _broadcastable(name, given, (batch,), "batch,")
    if not jnp.issubdtype(array.dtype, jnp.integer):
        raise ValueError(f"{name} must hold integers, not {array.dtype}")
    if isinstance(array, np.ndarray) and np.any(array < 0):
        raise ValueError(f"{name} must not be negative, but it holds {array.min()}")
    return array


def _check_window(window: int | tuple[int, int] | None) -> tuple[int | None, int | None]:
    if window is None:
        return None, None
    sizes: tuple = (window, window)
    if isinstance(window, tuple | list):
        sizes = tuple(window)
    if len(sizes) != 2 or not all(isinstance(size, numbers.Integral) and int(size) >= 0 for size in sizes):
        raise ValueError(
            f"local_window_size must be a whole number, at least 0, or a pair of them, but it is {window!r}"
        )
    longest = np.iinfo(np.int32).max // 2  # Positions are int32.
    return min(int(sizes[0]), longest), min(int(sizes[1]), longest)
