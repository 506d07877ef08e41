"""Totals over blocks of rows. The same total serves memory, a stream and a device mesh."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from . import platforms, twofold
from .checks import is_concrete
from .compiled import jit, place
from .in_place import ALIGNMENT, InPlace
from .precision import check_digits, rounded
from .sharding import AnyMesh, map_shards, reduce_shards
from .threads import for_each, in_threads, thread_count
from .twofold import Twofold
from .types import Numbers, PyTree

# Up to this many entries, host data are padded to a few row counts, so that compiled code is reused.
_PADDED_ENTRIES = 2**16
# A thread is worth starting for this many entries.
_THREAD_ENTRIES = 2**20
# XLA shares a block among the cores. A thread of ours has one core's cache, so its blocks are shorter.
_SHORTER_IN_A_THREAD = 4
# The arrays of `Rows` whose variation must survive narrowing.
VARYING = ("X", "y")


class Rows(NamedTuple):
    """Arrays with one entry for each row. A row of weight zero counts for nothing."""

    X: Numbers
    y: Numbers
    weights: Numbers = None
    offset: Numbers = None


class Totals(NamedTuple):
    """What a block contributes: a pytree to add up, and a pytree of which to keep the maximum.

    A sum given as a `Twofold` keeps its precision. A maximum may overlook NaN, but a sum never does.
    """

    sums: PyTree = ()
    peaks: PyTree = ()


class Source(Protocol):
    """Rows that can be read any number of times."""

    @property
    def count(self) -> int:
        """The number of rows. A stream knows it after one pass."""

    def total(self, measure: Callable[..., Totals], *args: PyTree) -> Totals:
        """`measure(block, *args)` over all the rows. It is compiled once for each function object."""

    def sample(self, stride: int) -> "ArraySource":
        """Every `stride`-th row, weighted to stand for the rest."""


@dataclasses.dataclass(frozen=True)
class ArraySource:
    """Rows in memory, on one device or already sharded over `mesh`."""

    rows: Rows
    count: int
    mesh: AnyMesh | None = None

    def total(self, measure: Callable[..., Totals], *args: PyTree) -> Totals:
        parts = _parts(self.rows.X.size, self.rows.y)
        if parts < 2 or self.mesh is not None or not is_concrete(self.rows, args):
            return total_of(measure, self.mesh, self.rows, args)

        def total_of_part(part: int) -> Totals:
            return total_of(measure, None, self.rows, args, part, parts)

        return _combine(list(in_threads(total_of_part, range(parts))))

    def sample(self, stride: int) -> "ArraySource":
        return ArraySource(_thin(self.rows, stride, self.mesh), self.count // stride, self.mesh)


def block_rows(columns: int, platform: platforms.Platform) -> int:
    """How many rows to take at a time."""
    return min(max(platform.block_entries // columns, 1024), platform.block_rows)


def sum_blocks(
    measure: Callable[[Rows], Totals], rows: Rows, size: int, part: Numbers = 0, parts: Numbers = 1
) -> Totals:
    """`measure` over blocks of `size` rows, each with weights. Rounding does not grow with their number.

    Only one `part` of the blocks is taken, if they are shared among several.
    """
    count = len(rows.X)
    size = min(size, count)

    def measure_block(index: Numbers) -> Totals:
        # The last block overlaps the one before it, and gives the repeated rows no weight.
        start = jnp.minimum(index * size, count - size)
        block = _take(rows, start, size)
        if block.weights is None:
            weights = jnp.ones(size, rows.X.dtype)
        else:
            weights = block.weights
        if count % size:
            weights = jnp.where(start + jnp.arange(size, dtype=start.dtype) >= index * size, weights, 0)
        return measure(block._replace(weights=weights))

    if size == count and isinstance(parts, int):
        return measure_block(0)
    like = jax.eval_shape(measure_block, 0)
    first, stop = (-(-count // size) * k // parts for k in (part, part + 1))
    running = jax.lax.fori_loop(first, stop, lambda i, r: include(r, measure_block(i)), nothing(like))
    return finish(running, like)


def nothing(like: Totals) -> Totals:
    """The running total of no blocks."""
    zeros = jax.tree.map(lambda a: jnp.zeros(a.shape, a.dtype), like)
    return Totals(_map_sums(twofold.lift, zeros.sums), jax.tree.map(lambda a: a - jnp.inf, zeros.peaks))


def include(running: Totals, part: Totals) -> Totals:
    """The running total after one more block."""
    sums = _map_sums(twofold.add, part.sums, running.sums)
    return Totals(sums, jax.tree.map(jnp.maximum, running.peaks, part.peaks))


def finish(running: Totals, like: Totals) -> Totals:
    """A running total in the form that one block gives."""

    def as_given(given: Array | Twofold, total: Twofold) -> Array | Twofold:
        if isinstance(given, Twofold):
            return total
        return total.rounded()

    return Totals(_map_sums(as_given, like.sums, running.sums), running.peaks)


def across_devices(totals: Totals, axes: tuple[str, ...]) -> Totals:
    """Combine the devices' totals. This is all that a sharded fit exchanges."""

    def combine(part: Array | Twofold) -> Array | Twofold:
        if isinstance(part, Twofold):
            return twofold.total(jax.lax.all_gather(part, axes), axis=0)
        return jax.lax.psum(part, axes)

    return Totals(_map_sums(combine, totals.sums), jax.lax.pmax(totals.peaks, axes))


def padded_count(count: int, columns: int) -> int:
    """The row count that small host data are padded to."""
    if count * columns <= _PADDED_ENTRIES:
        return max(64, 1 << (count - 1).bit_length())
    return count


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Host memory that a CPU device can use in place."""
    size = math.prod(shape) * dtype.itemsize
    raw = np.empty(size + ALIGNMENT, np.uint8)
    skip = -raw.ctypes.data % ALIGNMENT
    return raw[skip : skip + size].view(dtype).reshape(shape)


def to_device(name: str, array: Numbers, dtype: np.dtype, count: int) -> Numbers:
    """An array of `dtype`. Host data get zero rows up to `count`, and stay on the host if they are few."""
    if not isinstance(array, np.ndarray):
        return rounded(array, dtype)
    if name in VARYING:
        check_digits(name, array, dtype)
    if len(array) == count and array.size >= _THREAD_ENTRIES and platforms.current().name == "gpu":
        return rounded(array, dtype)
    copy = aligned_empty((count, *array.shape[1:]), dtype)
    copy[len(array) :] = 0
    if (parts := _parts(array.size)) == 1:
        copy[: len(array)] = array
    else:
        pairs = zip(np.array_split(copy[: len(array)], parts), np.array_split(array, parts), strict=True)
        for_each(lambda pair: np.copyto(pair[0], pair[1], casting="unsafe"), list(pairs))
    return place(copy)


def in_place(X: Numbers, dtype: np.dtype) -> InPlace | None:
    """A large host matrix as an `ArraySource` can read it with no copy, if it can."""
    large = isinstance(X, np.ndarray) and X.size >= _THREAD_ENTRIES
    if large and platforms.current().name == "cpu":
        return InPlace.of(X, dtype)
    return None


def _parts(entries: int, *arrays: Numbers) -> int:
    """How many threads should share this much work."""
    if entries < 2 * _THREAD_ENTRIES:
        return 1
    return min(thread_count(*arrays), entries // _THREAD_ENTRIES)


def _take(rows: Rows, start: Array | int, count: int, stride: int = 1) -> Rows:
    def part(array: Array | InPlace) -> Array:
        if isinstance(array, InPlace):
            return array.block(start, count, stride)
        return jax.lax.slice_in_dim(jax.lax.dynamic_slice_in_dim(array, start, count), 0, None, stride)

    return jax.tree.map(part, rows, is_leaf=lambda node: isinstance(node, InPlace))


def _map_sums(function: Callable, *trees: PyTree) -> PyTree:
    return jax.tree.map(function, *trees, is_leaf=lambda node: isinstance(node, Twofold))


@jit
def _combine(parts: list[Totals]) -> Totals:
    return finish(functools.reduce(include, parts, nothing(parts[0])), parts[0])


@jit(static_argnums=(0, 1))
def total_of(
    measure: Callable[..., Totals], mesh: AnyMesh | None, rows: Rows, args: tuple, *part: Numbers
) -> Totals:
    """`ArraySource.total` as one compiled call, which returns before its work is done."""

    def share(rows: Rows, args: tuple) -> Totals:
        m, n = rows.X.shape
        shorter = 1
        if part:
            shorter = _SHORTER_IN_A_THREAD
        totals = platforms.by_platform(
            lambda platform: min(m, max(512, block_rows(n, platform) // shorter)),
            lambda size: sum_blocks(lambda block: measure(block, *args), rows, size, *part),
        )
        if mesh is None:
            return totals
        return across_devices(totals, mesh.axis_names)

    if mesh is None:
        return share(rows, args)
    return reduce_shards(share, mesh, rows, args)


@jit(static_argnums=(1, 2))
def _thin(rows: Rows, stride: int, mesh: AnyMesh | None) -> Rows:
    def share(rows: Rows, _: PyTree = ()) -> Rows:
        rows = _take(rows, 0, len(rows.X), stride)
        if rows.weights is None:
            rows = rows._replace(weights=jnp.ones_like(rows.y))
        return rows._replace(weights=stride * rows.weights)

    if mesh is None:
        return share(rows)
    return map_shards(share, mesh, rows)
