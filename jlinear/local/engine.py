"""A local fit is weighted sums, then a small solve. Where the sums cannot be trusted, the query is refitted.

Under a transform, `fit_local` is part of the caller's program. On concrete arrays Python runs it, and then
compiles no step that has nothing to do.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core import flow, platforms
from .._core.checks import is_concrete
from .._core.compiled import jit
from .._core.flow import fetched
from .._core.fusions import any_of
from .._core.sweep import zeros
from .._core.types import Numbers
from . import apart
from .batches import Order, empty_totals, in_batches, power_of_two, take
from .choice import Strategy
from .fallback import fit_exactly
from .geometry import Geometry, Queries, Sample
from .matrix_free import lines
from .methods import varying
from .methods.method import Method, Moments, Prepare
from .ordering import find_twins
from .problem import Problem
from .solve import DOUBTFUL, Polynomials, from_moments, solve_if_trusted
from .sources import InMemory, RowSource
from .tiles import Tiles, make_tiles

_THREAD_PAIRS = 2**21  # On fewer, threads would spend their time waiting for Python.
_THREAD_BATCHES = 8  # so that every thread has work
_LEAST_THREAD_BATCH = 512
EXACT_BATCH = 32  # doubtful queries that a CPU refits together


def fit_local(
    strategy: Strategy, problem: Problem, rows: Sample, queries: Queries, wanted: Numbers | None
) -> Polynomials:
    """The fit at each query whose `wanted` flag is set, or at them all."""
    geometry = problem.geometry
    fit = nothing(geometry, rows, queries)
    if strategy.fast is not None:
        method, order = _prepare(strategy.fast, geometry, rows, queries, wanted)
        fit = _add_trusted(method, problem, rows, queries, order, fit)
        wanted = _doubtful(fit, wanted)
        if is_concrete(wanted) and not wanted.any():
            return fit

    tiles, order, wanted, twin = _arrange_if_any(strategy, geometry, rows, queries, wanted)
    if strategy.tiling is not None:
        fit = _add_trusted(strategy.tiling.method(tiles), problem, rows, queries, order, fit)
        order = Order.of(_doubtful(fit, wanted))
    if strategy.matrix_free:
        fit = _add_lines(problem, rows, queries, order, fit)
        order = Order.of(_doubtful(fit, wanted))
    fit = _add_exact(strategy, problem, InMemory(rows, None, tiles), queries, order, fit)
    if twin is None:
        return fit
    return take(fit, twin)


def _prepare(
    prepare: Prepare, geometry: Geometry, rows: Sample, queries: Queries, wanted: Numbers | None
) -> tuple[Method, Order]:
    if queries.coordinates is None:
        return prepare(geometry, rows, queries, wanted, 0)
    return varying.prepare(prepare, geometry, rows, queries, wanted)


def trusted_batch(shared: tuple[RowSource, Problem], batch: Queries, real: Array) -> Polynomials:
    """A method's sums for one batch of queries, and the solves that they can be trusted for."""
    source, problem = shared
    own = None
    if problem.geometry.leave_out and source.method is not None and source.method.sees_every_row:
        own = take(source.rows, batch.number)
    return _solve_batch(problem, batch, source.moments(problem.geometry, batch, real), own)


@jit
def _solve_batch(problem: Problem, batch: Queries, moments: Moments, own: Sample | None) -> Polynomials:
    geometry = problem.geometry
    estimate = from_moments(geometry, moments)
    if own is not None:
        estimate = apart.without_own_row(geometry, batch, estimate, own)
    if problem.heavy is not None:
        estimate = apart.with_heavy_rows(geometry, batch, estimate, problem.heavy)
    return problem.addend(solve_if_trusted(geometry, batch, estimate))


def exact_batch(shared: tuple[RowSource, Problem], batch: Queries, real: Array) -> Polynomials:
    """The exact fit of each query in one batch."""
    source, problem = shared
    fit_one = functools.partial(fit_exactly, source, problem.geometry)
    if len(real) > 1:
        return problem.addend(jax.vmap(fit_one)(batch, real))
    # Without `vmap` it is traced once, not twice.
    fit = fit_one(*take((batch, real), 0))
    return problem.addend(jax.tree.map(lambda leaf: leaf[None], fit))


_trusted_batch = jit(trusted_batch, hot=True)
_exact_batch = jit(exact_batch)
_fit_lines = jit(lines.fit_lines, hot=True)


def shapes_of_fit(geometry: Geometry, rows: Sample, queries: Queries) -> Polynomials:
    """The shapes and types of the result."""
    q = queries.x.shape[0]
    coefficients = jax.ShapeDtypeStruct((q, geometry.terms, rows.y.shape[1]), rows.y.dtype)
    influence = jax.ShapeDtypeStruct((q, geometry.terms), rows.y.dtype)
    variance = jax.ShapeDtypeStruct((q, len(geometry.targets), rows.noise.shape[1]), rows.y.dtype)
    size = jax.ShapeDtypeStruct((q, rows.noise.shape[1]), rows.y.dtype)
    return Polynomials(coefficients, influence, variance, size, jax.ShapeDtypeStruct((q,), np.int32))


def nothing(geometry: Geometry, rows: Sample, queries: Queries) -> Polynomials:
    """Zeros whose status is DOUBTFUL. Each step adds the fits that it trusts."""
    fit = empty_totals(shapes_of_fit(geometry, rows, queries), geometry, rows, queries)
    return fit._replace(status=fit.status + DOUBTFUL)


def _doubtful(fit: Polynomials, wanted: Numbers | None) -> Numbers:
    doubtful = fit.status == DOUBTFUL
    if wanted is None:
        return doubtful
    return doubtful & wanted


class _Arranged(NamedTuple):
    """Rows and queries, ready for the tiled method or the exact fit."""

    tiles: Tiles | None
    order: Order
    wanted: Numbers | None  # without the queries that copy another's fit
    twin: Numbers | None  # the query whose fit each one takes


def _arrange_if_any(
    strategy: Strategy, geometry: Geometry, rows: Sample, queries: Queries, wanted: Numbers | None
) -> _Arranged:
    """After a fast method there is seldom a query left, and then this costs nothing."""
    # Tied queries share one fit, unless each needs a derivative of its own.
    may_share = is_concrete(queries) or ~flow.is_differentiated(queries)
    arrange = functools.partial(_arrange, strategy, geometry, rows, queries, wanted, may_share)
    if wanted is None or is_concrete(wanted):
        return arrange()
    fixed = jax.lax.stop_gradient((geometry, rows, queries))
    arrange = functools.partial(_arrange, strategy, *fixed, wanted, may_share)
    otherwise = zeros(jax.eval_shape(arrange))
    if otherwise.twin is not None:
        otherwise = otherwise._replace(twin=jnp.arange(len(wanted), dtype=jnp.int32))
    return flow.when(any_of(wanted), arrange, otherwise)


def _arrange(
    strategy: Strategy,
    geometry: Geometry,
    rows: Sample,
    queries: Queries,
    wanted: Numbers | None,
    may_share: Numbers,
) -> _Arranged:
    twin = tiles = None
    if strategy.sorts and queries.number is None:
        twin, wanted = fetched(find_twins(queries, wanted, may_share))
    if strategy.sorts:
        tiles = make_tiles(geometry, rows, queries.radius is not None)
    if strategy.tiling is not None:
        order = strategy.tiling.order(geometry, queries, wanted)
    elif wanted is not None:
        order = Order.of(wanted)
    else:
        order = Order(jnp.arange(len(queries.x), dtype=jnp.int32))
    return _Arranged(tiles, order, wanted, twin)


def batch_size(most: int, terms: int, responses: int, q: int, threads: bool = False) -> int:
    """Whole tiles of queries, within the memory, and within `most` on a CPU. Threads need several batches."""
    platform = platforms.current()
    room = platform.room // power_of_two(terms * (terms + responses))
    most = min(most * platform.width, max(room, EXACT_BATCH))
    if threads and platform.serial:
        most = min(most, max(power_of_two(q) // _THREAD_BATCHES, _LEAST_THREAD_BATCH))
    step = min(power_of_two(q), platform.tile[1])
    return min(most, -(-q // step) * step)


def _in_threads(rows: Sample, queries: Queries) -> bool:
    return len(rows.x) * len(queries.x) > _THREAD_PAIRS and is_concrete(rows, queries)


def _add_trusted(
    method: Method, problem: Problem, rows: Sample, queries: Queries, order: Order, fit: Polynomials
) -> Polynomials:
    q, terms, responses = fit.coefficients.shape
    threads = _in_threads(rows, queries)
    size = functools.partial(batch_size, method.batch, terms, responses, q, threads)
    shared = InMemory(rows, method), problem
    with flow.named_loop(type(method).__name__.lower()):
        return in_batches(_trusted_batch, shared, queries, size, fit, order, threads)


def _add_lines(
    problem: Problem, rows: Sample, queries: Queries, order: Order, fit: Polynomials
) -> Polynomials:
    m, responses = rows.y.shape
    size = functools.partial(lines.batch_size, problem.geometry, m, responses, len(queries.x))
    shared = InMemory(rows), problem, lines.can_serve(rows)
    return in_batches(_fit_lines, shared, queries, size, fit, order, _in_threads(rows, queries))


def _add_exact(
    strategy: Strategy, problem: Problem, source: InMemory, queries: Queries, order: Order, fit: Polynomials
) -> Polynomials:
    q, terms, responses = fit.coefficients.shape
    m = len(source.rows.x)
    is_small = strategy.tiling is None and not strategy.sorts
    if is_small:
        most = power_of_two(q)
    else:
        most = EXACT_BATCH

    def size() -> int:
        platform = platforms.current()
        size = batch_size(most, terms, responses, q)
        if strategy.sorts and platform.serial:
            return size
        if strategy.tiling is not None and platform.serial:
            return 1  # which is the least to compile
        # A query that walks no tiles holds a few arrays of every row's terms.
        return min(size, q, max(platform.room // power_of_two(4 * m * terms), 1))

    threads = _in_threads(source.rows, queries)
    return in_batches(_exact_batch, (source, problem), queries, size, fit, order, threads)
