"""Which methods suit a problem, and the one loop that passes each query down them until one vouches for it.

Every stage is compiled. Under a transform they join the caller's program. With concrete values, Python
calls the same stages, in threads, and never compiles a method that has nothing left to do.
"""

import dataclasses
import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core import flow, platforms
from .._core.checks import is_concrete
from .._core.compiled import jit, place
from .._core.precision import Numbers
from .._core.sweep import WHOLE, entries, sweep, zeros
from .._core.threads import in_threads
from .batches import power_of_two, take
from .equations import Polynomials
from .geometry import Geometry, Queries, Sample
from .methods.exact import EXACT
from .methods.grid import FORCED_GRID, GRID
from .methods.method import Method, OverRows, State
from .methods.tiled import FUSED, SCATTERED, TILED
from .methods.tree import TREE
from .moments import DOUBTFUL
from .ordering import find_twins

# In row-query pairs. Up to the first, the lecture's formula takes all the rows at once. Below the second,
# by the count of predictors, a fast method would take longer to compile than the tiled one takes to run.
FEW_PAIRS = 2**16
FEW_ROWS = 2**12  # More than this go by tiles even then, or `vmap` would hold every pair at once.
MANY_PAIRS = {1: 2**26, 2: 2**26, 3: 2**30}
_THREAD_PAIRS = 2**21  # On fewer, threads would spend their time waiting for Python.
_WHOLE_ROWS = EXACT._replace(prepare=None)


class Scales(NamedTuple):
    """What was taken from the responses, and what the weights were divided by."""

    level: Numbers
    weight: Numbers


def obstacle(name: str, geometry: Geometry, queries: Queries) -> str | None:
    """Why the grid or the tree cannot serve, if it cannot."""
    d, kernel, grid = queries.x.shape[1], geometry.kernel, name == "grid"
    needs = {
        "a separable kernel, such as the Gaussian": not grid or kernel.separable,
        "a kernel with a polynomial, such as tricube": grid or kernel.polynomial,
        "at most three predictors" if grid else "one predictor": d <= (3 if grid else 1),
        "one tau for all the queries, and no span": not grid or queries.radius is None,
        "distances in X, and no coordinates": queries.coordinates is None,
        "causal=False": not geometry.causal,
        "X whole on each device for leave_out": not (geometry.leave_out and geometry.axes),
    }
    return next((need for need, met in needs.items() if not met), None)


def choose(name: str, geometry: Geometry, rows: int, columns: int, queries: Queries) -> tuple[Method, ...]:
    """The chain of methods, from static shapes and the kernel's description."""
    (q, d), fast = queries.x.shape, {"grid": GRID if name == "auto" else FORCED_GRID, "tree": TREE}
    if name in fast:
        if need := obstacle(name, geometry, queries):
            raise ValueError(f"method={name!r} needs {need}; use method='auto'")
        return fast[name], SCATTERED, EXACT
    if name == "fused":
        if queries.x.dtype != np.float32:
            raise ValueError(f"method='fused' needs float32, not {queries.x.dtype}; use method='auto'")
        return FUSED, EXACT
    # The host compiles neither, so tiles pay sooner there. A parabola would lose digits in so wide a tile.
    few = FEW_PAIRS // (4 if isinstance(queries.x, np.ndarray) and geometry.degree < 2 else 1)
    if name != "tiled" and rows * q * max(1, geometry.terms / 8) <= few:
        return (_WHOLE_ROWS if rows <= FEW_ROWS else EXACT,)
    # A fast method holds every column's sums for the whole range of x at once.
    if name == "auto" and rows * q >= MANY_PAIRS.get(d, np.inf) and columns <= (32 if d < 3 else 4):
        for method in fast.values():
            if not obstacle(method.name, geometry, queries):
                return method, SCATTERED, EXACT
    return (EXACT,) if name == "exact" else (TILED, EXACT)


def _batch_size(method: Method, geometry: Geometry, rows: Sample, q: int) -> int:
    """A power of two that bounds the memory. On a CPU it leaves several batches for threads to share."""
    platform, (m, responses) = platforms.current(), rows.y.shape
    most = platform.room // power_of_two(geometry.terms * (geometry.terms + responses))
    most = max(32, min(most, method.batch * platform.width))
    if platform.width == 1:
        return max(32, min(most, max(power_of_two(q) // 8, min(512, power_of_two(q)))))
    if method.name == "exact":  # Its queries hold every row's terms.
        most = min(most, max(1, platform.room // power_of_two(4 * m * geometry.terms)))
    return min(most, max(32, power_of_two(q)))


def fit_batch(
    method: Method,
    over_rows: OverRows,
    geometry: Geometry,
    scales: Scales,
    batch: Queries,
    live: Array,
    own: Any,
) -> Polynomials:
    """One batch, in the user's scales. A DOUBTFUL query has only zeros, so that results can be added."""
    return _settled(method.fit(over_rows, geometry, batch, live, own), scales)


@jit
def _settled(fit: Polynomials, scales: Scales) -> Polynomials:
    fit = fit._replace(
        coefficients=fit.coefficients.at[:, 0].add(scales.level[None, :]),
        influence=fit.influence / scales.weight,
        status=fit.status - DOUBTFUL,
    )
    return jax.tree.map(lambda a: jnp.where(jnp.expand_dims(fit.status > 0, range(1, a.ndim)), a, 0), fit)


@jit(static_argnums=0, hot=True)
def _in_memory(
    method: Method, shared: tuple[Geometry, Scales, Sample, State], batch: Queries, live: Array
) -> Polynomials:
    geometry, scales, rows, state = shared

    def over_rows(stage: Callable[..., Any], *args: Any, merge: Callable | None = None) -> Any:
        part = stage(rows, state, *args)
        if not geometry.axes:
            return part
        return merge(jax.lax.all_gather(part, geometry.axes)) if merge else jax.lax.psum(part, geometry.axes)

    own = take(rows, batch.number) if method.blind and geometry.leave_out else None
    if geometry.moves is None:
        return fit_batch(method, over_rows, geometry, scales, batch, live, own)

    # No derivative in τ passes through a method's state, so forward mode needs only this batch.
    def at(tau: Array) -> tuple[Array, Polynomials]:
        fit = fit_batch(method, over_rows, dataclasses.replace(geometry, tau=tau), scales, batch, live, own)
        return jnp.hstack([fit.coefficients[:, 0], fit.influence[:, :1]]), fit

    along = jax.vmap(lambda move: jax.jvp(at, (geometry.tau,), (move,), has_aux=True)[1:], out_axes=(1, None))
    changes, fit = along(geometry.moves)
    return fit._replace(changes=changes)


@jax.jit(static_argnums=0)
def _traced_batches(
    method: Method, shared: tuple, queries: Queries, order: Array, count: Array, total: Polynomials
) -> Polynomials:
    geometry, _, rows, _ = jax.eval_shape(lambda: shared)

    def walk(plan: tuple[Array, Array], visit: Callable, totals: list) -> list:
        (order, count), size = plan, _batch_size(method, geometry, rows, len(plan[0]))

        def step(i: Array, totals: list) -> list:
            place = i * size + jnp.arange(size, dtype=jnp.int32)
            index, live = order[jnp.minimum(place, count - 1)], place < count
            places = {
                "shared": WHOLE,
                "batch": entries(index),
                "fit": entries(jnp.where(live, index, len(order))),
            }
            return visit(totals, places, live)

        with flow.named_loop(f"{method.name}-batches"):
            return jax.lax.fori_loop(jnp.int32(0), -(-count // size), step, totals)

    def term(live: Array, shared: tuple, batch: Queries) -> dict:
        return {"fit": _in_memory(method, shared, batch, live)}

    inputs = {"shared": shared, "batch": queries}
    return sweep(walk, (order, count), term, inputs, {"fit": total})["fit"]


def _nothing(xp: ModuleType, geometry: Geometry, rows: Sample, q: int) -> Polynomials:
    """Zeros, to which each method adds what it settles."""
    r, s, dtype = rows.y.shape[1], rows.noise.shape[1], rows.y.dtype
    coefficients, influence = xp.zeros((q, geometry.terms, r), dtype), xp.zeros((q, geometry.terms), dtype)
    changes = None if geometry.moves is None else xp.zeros((q, len(geometry.moves), r + 1), dtype)
    variance, size = xp.zeros((2, q, s), dtype)
    return Polynomials(coefficients, influence, variance, size, xp.zeros(q, np.int32), changes)


def _host_batches(
    fit: Callable, size: int, queries: Queries, order: np.ndarray, into: Polynomials, threads: bool
) -> None:
    def one(first: int) -> None:
        index = order[first : first + size]
        found = fit(
            take(queries, np.pad(index, (0, size - len(index)), "edge")), np.arange(size) < len(index)
        )
        for leaf, part in zip(*map(jax.tree.leaves, (into, jax.device_get(found))), strict=True):
            leaf[index] = part[: len(index)]

    list((in_threads if threads else map)(one, range(0, len(order), size)))


@jit(static_argnums=0)
def _arranged(
    method: Method, geometry: Geometry, state: State, queries: Queries, live: Array
) -> tuple[Array, Array]:
    return method.arrange(geometry, state, queries, live)


def _if_any(pending: Numbers, function: Callable, *args: Any) -> Any:
    """A function's result, which has no derivative, or zeros at no cost if no query is pending."""
    if isinstance(pending, np.ndarray):
        return function(*args)
    args = jax.lax.stop_gradient(args)
    return flow.when(pending.any(), lambda: function(*args), zeros(jax.eval_shape(function, *args)))


def settle(
    chain: tuple[Method, ...],
    geometry: Geometry,
    scales: Scales,
    rows: Sample,
    queries: Queries,
    pending: Numbers,
    stream: OverRows | None = None,
) -> Polynomials:
    """Fit the pending queries. With a `stream`, `rows` only shows the columns."""
    q, on_host = len(pending), is_concrete(geometry, rows, queries)
    xp = np if on_host else jnp
    if chain == (_WHOLE_ROWS,) and not on_host:
        fit = _in_memory(_WHOLE_ROWS, (geometry, scales, rows, None), queries, pending)
        return fit._replace(status=fit.status + DOUBTFUL)
    total = _nothing(xp, geometry, rows, q)
    rows, twin, state, prepared = place(rows) if on_host else rows, None, None, None

    unmoved = dataclasses.replace(geometry, moves=None)
    for method in chain:
        if on_host and not pending.any():
            break
        if twin is None and method.name != "grid" and method.prepare and queries.number is None:
            # Tied queries are fitted once, unless each needs a derivative of its own.
            tied = pending if on_host else pending & ~flow.is_differentiated(queries)
            twin = xp.asarray(_if_any(pending, find_twins, queries, tied))
            twinned = pending & (twin != xp.arange(q, dtype=np.int32))
            pending = pending & ~twinned
        if method.prepare and method.prepare is not prepared and not stream:
            prepared, given = method.prepare, (unmoved, rows, queries, pending)
            state = prepared(*given) if method.blind else _if_any(pending, prepared, *given)
        shared = geometry, scales, rows, state
        if method is _WHOLE_ROWS:
            order, count = np.arange(q), pending.sum()
        else:
            order, count = _if_any(
                pending, functools.partial(_arranged, method), unmoved, state, queries, pending
            )

        if not on_host:
            total = _traced_batches(method, shared, queries, order, count, total)
        else:
            if stream:  # Each batch is a pass or three over the stream, so batches are long.
                fit = functools.partial(fit_batch, method, stream, geometry, scales, own=None)
                size = _batch_size(TILED, geometry, rows, 8 * int(count))
            else:
                fit = functools.partial(_in_memory, method, place(shared))
                size = _batch_size(method, geometry, rows, q)
            threads = not stream and len(rows.y) * q > _THREAD_PAIRS
            _host_batches(fit, size, queries, np.asarray(order)[: int(count)], total, threads)
        pending = pending & (total.status == 0)

    if twin is not None and (not on_host or twinned.any()):
        total = take(total, xp.where(twinned, twin, xp.arange(q, dtype=np.int32)))
    return total._replace(status=total.status + DOUBTFUL)
