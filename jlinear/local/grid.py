"""Gaussian moments for one or two predictors, in time that grows with rows plus queries.

Space is cut into boxes about one τ wide. Three steps replace the sum over pairs:
1. Each box's rows are summarised by their sums of powers.
2. A patch of boxes takes the summaries within reach to a polynomial for each moment, box by box. The
   Gaussian is a product over the axes, so this is one matrix product an axis.
3. Each query evaluates its box's polynomials, and solves.

The error is relative to the heaviest boxes nearby, so a query in a gap comes back DOUBTFUL.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.precision import matmul
from .._core.threads import for_each, in_threads, on_cpu, thread_count
from . import chebyshev, polynomial
from .batches import allocate, pad, put, take
from .boxes import CHUNK, Boxes, Chunks, find_boxes, lay_out
from .moments import DOUBTFUL, Frame, Queries, Rows, Solution, blank, solve_packed

PATCH = 16  # boxes along each side of a patch
HALO = 10  # boxes around it whose rows are counted
SIDE = PATCH + 2 * HALO
# A patch costs as much as this many row-query pairs do directly, for one predictor and for two.
_BREAK_EVEN = {1: 2**15, 2: 2**23}


def fit_grid(frame: Frame, rows: Rows, queries: Queries) -> Solution:
    """Fit the queries of every patch that is crowded enough to repay its cost."""
    d, dtype, extent = len(frame.low), rows.x.dtype, frame.high.astype(float) - frame.low
    mantissa, exponent = np.frexp(
        np.minimum(1 / frame.metric.astype(float), np.where(extent > 0, extent, np.inf))
    )
    widths = np.ldexp(np.floor(256 * mantissa) / 256, exponent)
    if max(-queries.x.min(), queries.x.max(), *-frame.low, *frame.high) > 2.0**44 * widths.min():
        return blank(frame, rows, len(queries.x))  # Cell numbers would not be exact.

    sources, targets = in_threads(lambda x: find_boxes(x, widths), [rows.x, queries.x])
    corners, tables, served, place = _plan(sources, targets)
    if not len(served):
        return blank(frame, rows, len(queries.x))

    step = 128 if on_cpu() else 8192  # chunks in one call
    n = 12 if dtype == np.float32 else 20 if frame.degree == 2 or rows.noise.size else 16
    used = np.unique(tables[tables < len(sources.keys)])
    w = rows.weights
    values = [w, *(w * y for y in rows.y.T), *(w**2 * v for v in rows.noise.T)]

    def arrange(boxes: Boxes, chosen: np.ndarray, columns: list[np.ndarray]) -> tuple[Chunks, np.ndarray]:
        chunks = lay_out(boxes, chosen, step)
        return chunks, chunks.spread([*boxes.position, *columns], dtype)

    (layout, columns), (chunks, position) = in_threads(
        lambda a: arrange(*a), [(sources, used, values), (targets, served, [])]
    )
    summaries = _summarise(layout, columns, d, len(used), n, step)
    tables, place = np.searchsorted(used, tables).astype(np.int32), place[chunks.box]
    ratios = widths * frame.metric
    operators = jax.device_put(_operators(ratios, frame.degree, n, dtype))
    beyond = _weight_beyond(sources, corners, ratios).astype(dtype)

    solution = allocate(blank(frame, rows, 1), chunks.length * CHUNK)
    patches = 64 if d == 1 else 1  # patches in one call
    bounds = np.searchsorted(place[:-step], np.arange(0, len(tables) + patches, patches) * PATCH**d)
    responses, unit = rows.y.shape[1], widths.astype(dtype)

    def evaluate(field: Any, first: int, i: int) -> None:
        part = slice(i, i + step)
        found = _evaluate(frame, field, place[part] - first * PATCH**d, position[:, part], unit, responses)
        # The last part runs on into the next patches' chunks, which their own turn overwrites.
        put(solution, slice(i * CHUNK, (i + step) * CHUNK), jax.device_get(found))

    for first, begin, end in zip(range(0, len(tables), patches), bounds, bounds[1:], strict=False):
        batch = [pad(array[first : first + patches], patches) for array in (tables, beyond)]
        field = _translate(summaries, *batch, *operators, frame.degree, responses)
        for_each(functools.partial(evaluate, field, first), range(begin, end, step))
    solution.status[-1] = DOUBTFUL
    return Solution(*in_threads(lambda part: take(part, chunks.slot), solution))


def _plan(sources: Boxes, targets: Boxes) -> tuple[np.ndarray, ...]:
    """For each patch, its halo's corner and source boxes. For each box of queries served, its place there."""
    d, origin = len(sources.axes), np.array([axis[0] for axis in sources.axes])
    patch_cell, within = np.divmod(targets.cells - origin, PATCH)
    corners, patch = np.unique(patch_cell * PATCH + origin - HALO, axis=0, return_inverse=True)
    queries = np.bincount(patch, np.bincount(targets.box))
    # The first test needs no table, and keeps the tables of scattered queries from filling memory.
    kept = np.flatnonzero(queries * min(len(sources.box), 2**20) >= _BREAK_EVEN[d])
    tables = sources.find(corners[kept], SIDE)
    rows = np.append(np.bincount(sources.box), 0)[tables].sum(axis=tuple(range(1, d + 1)))
    worth = queries[kept] * rows >= _BREAK_EVEN[d]
    kept = kept[worth]
    served = np.flatnonzero(np.isin(patch, kept))
    place = np.searchsorted(kept, patch[served]) * PATCH**d + np.ravel_multi_index(
        within[served].T, [PATCH] * d
    )
    order = np.argsort(place)
    return corners[kept], tables[worth], served[order], place[order].astype(np.int32)


def _weight_beyond(sources: Boxes, corners: np.ndarray, ratios: np.ndarray) -> np.ndarray:
    """For each patch, a bound on the total weight of the rows outside its halo."""
    first, last = (np.array([axis[end] for axis in sources.axes]) for end in (0, -1))
    outside = (first < corners) | (last >= corners + SIDE)
    return len(sources.box) * np.max(outside * np.exp(-((HALO * ratios) ** 2) / 2), axis=1)


def _summarise(chunks: Chunks, columns: np.ndarray, d: int, boxes: int, n: int, step: int) -> Array:
    """Each box's sums of each column times the powers of its position, which the first d columns hold."""
    # One more than is used, for empty cells to point at, and few sizes, for few compilations.
    size = next(8**k for k in range(5 - d, 12) if 8**k > boxes) if boxes < 2**15 else boxes + 1

    def share(firsts: np.ndarray) -> Array:
        summaries = jax.device_put(np.zeros((size, len(columns) - d, *[n] * d), columns.dtype))
        for part in (slice(i, i + step) for i in firsts):
            summaries = _add_chunks(summaries, chunks.box[part], columns[:d, part], columns[d:, part])
        return summaries

    shares = np.array_split(np.arange(0, chunks.length - step, step), thread_count() if size < 2**15 else 1)
    return jax.device_put(functools.reduce(np.add, in_threads(share, shares)))


def _powers(position: Array, n: int) -> Array:
    """1, t, t², … for t = 2 · position − 1, as (chunk, power, point). Each comes from its exponent's bits."""
    t, exponent = 2 * position[:, None] - 1, np.arange(n)[None, :, None]
    factors = (jnp.where(exponent & 2**bit > 0, t**2**bit, 1) for bit in range((n - 1).bit_length()))
    return functools.reduce(jnp.multiply, factors)


def _horner(coefficients: Array, position: Array) -> Array:
    """Polynomials in t, (chunk, moment, power, point), at each chunk's points."""
    t = 2 * position[:, None] - 1
    return functools.reduce(lambda value, c: value * t + c, jnp.unstack(coefficients, axis=2)[::-1])


@functools.partial(jax.jit, donate_argnums=0)
def _add_chunks(summaries: Array, box: Array, position: Array, values: Array) -> Array:
    left, n = values.transpose(1, 0, 2), summaries.shape[-1]
    if len(position) == 2:
        left = (left[:, :, None] * _powers(position[0], n)[:, None]).reshape(len(box), -1, CHUNK)
    return summaries.at[box].add(
        matmul(left, _powers(position[-1], n).mT).reshape(len(box), *summaries.shape[1:])
    )


def _operators(ratios: np.ndarray, degree: int, n: int, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """For each axis, the maps from a summary to a series, by box offset; and the envelope of their errors.

    The first is (axis, kernel or its square, power of u, offset, n, n).
    """
    offsets, nodes = np.arange(1 - PATCH, SIDE) - HALO, chebyshev.nodes(n)
    u = offsets[:, None, None] + nodes - nodes[:, None]
    kernel = np.exp(-np.multiply.outer(np.outer(ratios**2, [0.5, 1]), u**2))
    values = kernel[:, :, None] * u ** np.arange(2 * degree + 1)[:, None, None, None]
    series = chebyshev.to_series(n) @ values @ chebyshev.to_series(n).T
    maps = chebyshev.to_powers(n) @ series @ chebyshev.to_powers(n).T
    # By Cramér's inequality, every derivative of the Gaussian falls at least as fast as this.
    envelope = np.exp(-(np.outer(ratios, np.maximum(np.abs(offsets) - 1, 0)) ** 2) / 4)
    return maps.astype(dtype), envelope.astype(dtype)


@functools.partial(jax.jit, static_argnames=("degree", "responses"))
def _translate(
    summaries: Array, tables: Array, beyond: Array, maps: Array, envelope: Array, degree: int, responses: int
) -> tuple[Array, Array, Array]:
    """For each box of these patches: each moment's series, the weight nearby and the weight left out."""
    d, n, patches = len(maps), maps.shape[-1], len(tables)
    offset = np.arange(SIDE) - np.arange(PATCH)[:, None] + PATCH - 1
    banded = maps[:, :, :, offset].swapaxes(4, 5).reshape(*maps.shape[:3], PATCH * n, SIDE * n)
    near = summaries[tables]
    mass = near[(..., *[0] * (d + 1))]
    # Each axis's box goes next to its series' index: (patch, column, box, n, box, n).
    interleaved = [k for j in range(d) for k in (1 + j, 2 + d + j)]
    near = near.transpose(0, d + 1, *interleaved).reshape(patches, -1, *[SIDE * n] * d)

    def moments(columns: Array, squared: int, degree: int) -> list[Array]:
        powers = polynomial.exponents(d, degree).tolist()
        last = {b: matmul(columns, banded[-1, squared, b].T) for b in range(degree + 1)}
        return [last[p[0]] if d == 1 else matmul(banded[0, squared, p[0]], last[p[1]]) for p in powers]

    w, wy, noise = jnp.split(near, [1, 1 + responses], axis=1)
    field = jnp.concatenate(
        [*moments(w, 0, 2 * degree), *moments(wy, 0, degree), *moments(noise, 1, 2 * degree)], 1
    )
    field = field.reshape(patches, -1, *[PATCH, n] * d)
    field = field.transpose(0, *range(2, 2 * d + 2, 2), 1, *range(3, 2 * d + 2, 2))
    for j in range(d):
        mass = matmul(jnp.moveaxis(mass, 1, -1), envelope[j][offset].T)
    return field.reshape(patches * PATCH**d, -1, n), mass.ravel(), jnp.repeat(beyond, PATCH**d)


@functools.partial(jax.jit, static_argnames="responses")
def _evaluate(
    frame: Frame, field: Any, box: Array, position: Array, widths: Array, responses: int
) -> Solution:
    series, nearby, beyond = take(field, box)
    d, n, eps = len(position), series.shape[-1], float(jnp.finfo(series.dtype).eps)
    series = series if d == 1 else matmul(series, _powers(position[1], n))
    moments = _horner(series.reshape(len(box), -1, n, CHUNK ** (d - 1)), position[0])
    moments = moments.swapaxes(0, 1).reshape(moments.shape[1], -1)
    nearby, beyond = jnp.repeat(nearby, CHUNK), jnp.repeat(beyond, CHUNK)
    if len(moments) > polynomial.count_terms(d, 2 * frame.degree) + frame.terms * responses:
        # The squared kernel's sums fall off twice as fast as the weight, so their error shows sooner.
        nearby *= jnp.maximum(1, nearby / (8 * jnp.abs(moments[0])))

    powers = 2 * polynomial.exponents(d, frame.degree).sum(axis=1)
    interpolation = [
        8 * math.sqrt(math.factorial(n + k)) / (4**n * math.factorial(n)) for k in powers.tolist()
    ]
    relative = 4 * eps + np.array(interpolation, moments.dtype)
    error = (
        relative[:, None] * nearby[None, :]
        + ((HALO + 1.0) ** powers).astype(moments.dtype)[:, None] * beyond[None, :]
    )
    return jax.vmap(lambda m, e: solve_packed(frame, m, e, None, widths, responses), in_axes=1)(
        moments, error
    )
