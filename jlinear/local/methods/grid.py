"""Gaussian moments for up to three predictors, in time that grows with rows plus queries.

A Gaussian is the convolution of two narrower ones, and a sum over three nodes a bandwidth gives that
integral to full precision. So the rows spread their weight over a grid of nodes, and each query reads the
nodes around it. Over one box each node's part is close to a polynomial, so a box's points deal with the
nodes together, through their powers. The Gaussian is a product, so that is one matrix product an axis.

The error is relative to the heaviest boxes nearby, so a query in a gap comes back DOUBTFUL.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import chebyshev

from ..._core.precision import matmul
from ..._core.sorting import count_keys, order_of_keys
from ..._core.sweep import WHOLE, At, entries, sweep
from ..._core.threads import on_cpu
from .. import polynomial
from ..equations import Polynomials
from ..geometry import Geometry, Queries, Sample
from ..moments import Moments, columns, finish
from .boxes import REACH, Layout, each_chunk, find_boxes, lay_out, position
from .method import Method, OverRows

DENSITY = 3  # nodes in a box
MARGIN = 7  # boxes on either side of its own whose nodes a point touches
NODES = np.arange(-DENSITY * MARGIN, DENSITY * (MARGIN + 1) + 1) / DENSITY
# By the count of predictors: the fewest boxes on an axis, points in a chunk, chunks in a step on a CPU, and
# the row-query pairs that the tiled method sums in the time of one chunk.
_SIZES = {1: (256, 256, 32, 2**11), 2: (128, 256, 16, 2**16), 3: (40, 320, 1, 2**19)}


class Field(NamedTuple):
    """The rows' columns, spread over the nodes for the kernel or for its square."""

    layout: Layout
    nodes: Array  # (columns, nodes, …)
    nearby: Array  # (boxes, …, weight columns) the weight that each box's error is relative to
    mass: Array  # (weight columns,) the total weight


def _order(geometry: Geometry) -> int:
    """How many powers stand for a box on each axis."""
    return 10 if geometry.tau.dtype == np.float32 else 18 if geometry.degree == 2 else 16


def _to_powers(values: Array | np.ndarray) -> Array:
    """The powers' coefficients from values at the Chebyshev points, which run along the first axis."""
    n = len(values)
    series = np.linalg.inv(chebyshev.chebvander(chebyshev.chebpts1(n), n - 1))
    powers = np.column_stack([np.pad(chebyshev.cheb2poly(t), (0, n))[:n] for t in np.eye(n)])
    # One product at a time: the second's entries are huge, and only the first's result is small to match.
    return matmul(powers.astype(values.dtype), matmul(series.astype(values.dtype), values))


def _from_nodes(n: int, dtype: np.dtype) -> np.ndarray:
    """Each node less each Chebyshev point of a box, (n, nodes)."""
    return (NODES[None, :] - (chebyshev.chebpts1(n)[:, None] + 1) / 2).astype(dtype)


def _readers(n: int, top: int, precision: Array) -> Array:
    """For one axis, the maps (power of u, nodes, n) from the nodes to a box's polynomial for that moment.

    The rows took a variance of ½ box², and this takes the rest. Hermite polynomials turn the offsets of the
    nodes into those of the rows.
    """
    offset, rest = _from_nodes(n, precision.dtype), 1 - precision / 2
    weight = jnp.exp(-(offset**2) * precision / (2 * rest)) / (DENSITY * jnp.sqrt(np.pi * rest))
    hermite = [jnp.zeros_like(weight), weight]
    for k in range(top):
        hermite.append((offset * hermite[-1] - k / 2 * hermite[-2]) / rest)
    return _to_powers(jnp.hstack(hermite[1:])).reshape(n, top + 1, -1).transpose(1, 2, 0)


def _box_powers(layout: Layout, x: Array, cell: Array, n: int) -> tuple[Array, Array | None]:
    """The points' powers on the first axis, (chunks, n, size), and their products on the others."""
    first, *others = (polynomial.powers(t, n, axis=1) for t in position(layout, x, cell))
    if len(others) == 2:
        others = [jax.lax.collapse(others[0][:, :, None] * others[1][:, None], 1, 3)]
    return first, others[0] if others else None


def _spread(cell: Array, shared: tuple[Layout, Array], points: tuple[Array, Array]) -> dict:
    (layout, writer), (x, values) = shared, points
    first, others = _box_powers(layout, x, cell, len(writer))
    if others is None:
        sums = matmul(values.mT, first.mT)
    else:
        sums = matmul(jax.lax.collapse(values.mT[:, :, None] * first[:, None], 1, 3), others.mT)
    sums = sums.reshape(len(x), -1, *[len(writer)] * x.shape[2])
    mass = sums[(..., *[0] * x.shape[2])]
    for _ in range(x.shape[2]):
        sums = matmul(jnp.moveaxis(sums, 2, -1), writer)
    return {"nodes": sums, "box": mass}


def _read(
    degrees: tuple[int, ...], cell: Array, shared: tuple[Layout, Array], points: Array, nodes: Array
) -> dict:
    """Each column's moments up to its degree, in the order of `_moment_order`."""
    (layout, readers), d, n = shared, points.shape[2], shared[1].shape[-1]
    left = list(degrees)
    for reader in readers:
        chosen = [(i, k) for i, most in enumerate(left) for k in range(most + 1)]
        nodes = jnp.tensordot(nodes, reader, ((2,), (1,)), precision="highest")
        nodes = jnp.stack([nodes[:, i, ..., k, :] for i, k in chosen], axis=1)
        left = [left[i] - k for i, k in chosen]
    first, others = _box_powers(layout, points, cell, n)
    series = (
        nodes[..., None] if others is None else matmul(nodes.reshape(len(cell), -1, n ** (d - 1)), others)
    )
    return {"sums": jnp.sum(series.reshape(len(cell), len(left), n, -1) * first[:, None], axis=2).mT}


def _moment_order(d: int, degree: int) -> np.ndarray:
    """Where each of a polynomial's terms stands when they are sorted by their exponents."""
    return np.argsort(np.lexsort(polynomial.exponents(d, degree).T[::-1]))


def _walk(count: int, plan: tuple, visit: Callable, totals: list) -> list:
    d = plan[1].shape[1]

    def places(points: At, corner: Array) -> dict:
        window = At(jnp.pad(DENSITY * corner, ((0, 0), (1, 0))), (count, *[len(NODES)] * d))
        return {
            "shared": WHOLE,
            "points": points,
            "sums": points,
            "nodes": window,
            "box": At(corner, (None,) * d),
        }

    return each_chunk(_SIZES[d][1], _SIZES[d][2] * (1 if on_cpu() else 64), plan, places, visit, totals)


def _blur(table: Array, d: int) -> Array:
    """Sum the boxes around each box. By Cramér's inequality, no derivative of the Gaussian falls slower."""
    envelope = np.exp(-(np.maximum(np.abs(np.arange(-REACH, REACH + 1)) - 1, 0) ** 2) / 4).tolist()
    for _ in range(d):
        padded = jnp.pad(table, [(REACH, REACH)] + [(0, 0)] * (table.ndim - 1))
        table = jnp.moveaxis(sum(c * padded[k : k + len(table)] for k, c in enumerate(envelope)), 0, d - 1)
    return table


def _precision(geometry: Geometry, squared: bool) -> Array:
    """1 / variance of the kernel, or of its square, on each axis, as its square root."""
    return jnp.sqrt((1 + squared) * geometry.kernel.rate(geometry.tau.dtype)) / geometry.tau


@functools.partial(jax.jit, static_argnums=0)
def _prepare(forced: bool, geometry: Geometry, rows: Sample, queries: Queries, live: Array) -> tuple:
    (m, d), dtype = rows.x.shape, rows.x.dtype
    side = max(_SIZES[d][0], int((min(m, 2**22) / 8) ** (1 / d)))
    writer = _to_powers(np.exp(-(_from_nodes(_order(geometry), dtype) ** 2)))
    w, wy, noise = columns(rows)
    fields, order = [], None
    for squared, values in enumerate([jnp.hstack([w, wy]), noise][: 1 + (noise.size > 0)]):
        layout = lay_out(
            1 / _precision(geometry, bool(squared)), rows.x, queries.x, live, side, geometry.axes
        )
        box = find_boxes(layout, rows.x, side)
        if not squared:
            asked = find_boxes(layout, queries.x, side, live)
            repays = forced or _repays(box, asked, side, d, geometry.axes)
            order = order_of_keys(asked, side**d + 1), jnp.sum((asked < side**d) & repays, dtype=jnp.int32)
        count = values.shape[1]
        shapes = {
            "nodes": jax.ShapeDtypeStruct((count, *[DENSITY * (side - 1) + len(NODES)] * d), dtype),
            "box": jax.ShapeDtypeStruct((*[side] * d, count), dtype),
        }
        plan = layout, rows.x, jnp.where(repays, box, side**d), jnp.zeros((side,) * d, bool)
        inputs = {"shared": (layout, writer), "points": (rows.x, values)}
        found = sweep(functools.partial(_walk, count), plan, _spread, inputs, shapes)
        mass, total = jax.lax.stop_gradient((found["box"], values.sum(axis=0)))
        weights = slice(None if squared else 1)
        fields.append(Field(layout, found["nodes"], _blur(mass[..., weights], d), total[weights]))
    return fields, order


def _repays(rows: Array, queries: Array, side: int, d: int, axes: tuple[str, ...]) -> Array:
    """Whether the boxes are crowded enough to beat the tiled method, which reaches 3.5 times as far."""
    rows, queries = (count_keys(box, side**d + 1)[:-1].astype(jnp.float32) for box in (rows, queries))
    rows = jax.lax.psum(rows, axes)
    pairs = 3.5**d * jnp.sum(queries * _blur(rows.reshape((side,) * d), d).ravel())
    return pairs > _SIZES[d][3] * (jnp.minimum(rows, 1).sum() / 2 + jnp.minimum(queries, 1).sum())


def _field_moments(
    geometry: Geometry, field: Field, squared: bool, x: Array, live: Array
) -> tuple[Array, ...]:
    """The moments of the weight columns and of the others, in box widths, and the former's error."""
    d, n, top, dtype = x.shape[1], _order(geometry), 2 * geometry.degree, x.dtype
    count, weights, side = len(field.nodes), len(field.mass), len(field.nearby)
    box = find_boxes(field.layout, x, side, live)
    precision = (field.layout.width * _precision(geometry, squared)) ** 2
    inputs = {"shared": (field.layout, jax.vmap(functools.partial(_readers, n, top))(precision)), "points": x}
    inputs["nodes"] = field.nodes
    degrees, length = (
        (top,) * weights + (geometry.degree,) * (count - weights),
        polynomial.count_terms(d, top),
    )
    shape = jax.ShapeDtypeStruct((len(x), weights * length + (count - weights) * geometry.terms), dtype)
    plan = field.layout, x, box, jnp.zeros((side,) * d, bool)
    sums = sweep(
        functools.partial(_walk, count), plan, functools.partial(_read, degrees), inputs, {"sums": shape}
    )
    peak = geometry.kernel.peak(dtype) ** (1 + squared)
    powers, rhs = jnp.split(peak * sums["sums"].T, [weights * length])
    powers = powers.reshape(weights, length, len(x))[:, _moment_order(d, top)]
    rhs = rhs.reshape(count - weights, geometry.terms, len(x))[:, _moment_order(d, geometry.degree)]

    even = range(0, top + 1, 2)
    near = [
        (4 + 4 * k) * jnp.finfo(dtype).eps + 10 * math.sqrt(math.factorial(n + k)) / 4**n / math.factorial(n)
        for k in even
    ]
    far = [math.exp(-(MARGIN**2)) * REACH**k for k in even]
    near, far = (np.array(factors, dtype)[:, None, None] for factors in (near, far))
    nearby = field.nearby.reshape(side**d, weights).at[box].get(mode="fill", fill_value=np.inf)
    return (
        powers.swapaxes(0, 1),
        rhs.swapaxes(0, 1),
        peak * (near * nearby.T[None] + far * field.mass[None, :, None]),
    )


def _moments(
    rows: Sample, state: tuple, geometry: Geometry, batch: Queries, live: Array
) -> tuple[Moments, Array]:
    plain, *others = state[0]
    powers, rhs, error = _field_moments(geometry, plain, False, batch.x, live)
    for field in others:
        squared, _, more = _field_moments(geometry, field, True, batch.x, live)
        ratio = polynomial.monomials(field.layout.width / plain.layout.width, 2 * geometry.degree)
        powers = jnp.concatenate([powers, squared * ratio[:, None, None]], axis=1)
        error = jnp.concatenate([error, more], axis=1)
    return Moments(powers, rhs, error), plain.layout.width / jax.lax.psum(1, geometry.axes)


def _fit(
    over_rows: OverRows, geometry: Geometry, batch: Queries, live: Array, own: Sample | None
) -> Polynomials:
    moments, width = over_rows(_moments, geometry, batch, live)
    return finish(geometry, batch, moments, None, jnp.broadcast_to(width[:, None], batch.x.T.shape), own)


def _method(forced: bool) -> Method:
    return Method(
        "grid", functools.partial(_prepare, forced), lambda _, state, *__: state[1], _fit, 2**15, True
    )


GRID, FORCED_GRID = _method(False), _method(True)
