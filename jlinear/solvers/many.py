"""Many fits on one X, which differ in their targets or their weights.

X is whitened once, and the products of its columns are formed block by block. Every replicate's Hessian is
then a column of one matrix product. Plain Newton steps settle nearly all replicates. The others, which may
be separated or rank-deficient, go to the careful solver of `fit` one at a time, as do derivatives.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from .._core import platforms, small
from .._core.blocks import Rows, Table, Totals, sum_blocks
from .._core.compiled import jit
from .._core.flow import when
from .._core.precision import matmul
from .._core.sharding import AnyMesh, map_shards
from .._core.status import Status, first_status
from ..models import chain_rule
from ..models.chain_rule import weigh
from ..models.model import Model
from ..models.priors import Prior
from .factor import kept
from .frame import Frame, survey, unit_of
from .least_squares import first_step
from .newton import Attempt, Proposal, Stepper, minimise
from .optimum import Plan, optimise_traced
from .problem import Problem
from .smooth import smooth

_DOUBTFUL = -1
_PLAIN_STEPS = 12

# draw(rows, seed, groups) gives one replicate's y and weights. All replicates share the groups.
Draw = Callable[[Rows, Any, Any], tuple[Array, Array]]


class Task(NamedTuple):
    """The settings that are fixed at compile time."""

    model: Model
    draw: Draw
    firth: bool
    mesh: AnyMesh | None
    near: bool = False  # whether the fit to all the rows is a good start


class Shared(NamedTuple):
    """The settings that may be traced."""

    prior: Prior
    start: Array | None


class _Design(NamedTuple):
    """The fit in coordinates where the Hessian at the model's guess is the identity."""

    Q: Array
    to_theta: Array
    precision: Array
    pull: Array  # the prior's gradient at zero
    reach: Array  # the most that a step of unit length moves any row's z
    start: Array
    cost: Array  # there, on all the rows
    status: Array


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def fit_replicates(task: Task, rows: Rows, settings: Shared, seeds: Any, groups: Any) -> tuple[Array, ...]:
    """Each replicate's θ, status and steps. `rows` has weights, above zero wherever a replicate's are."""
    prior, start = settings
    if task.firth or prior.has_corners or task.model.width is not None:
        return _careful(task, rows, settings, seeds, groups, None)
    frame, scaled, status = survey(Table(rows, len(rows.X)), task.model, prior)
    problem = Problem(Table(rows, len(rows.X)), task.model, frame, scaled)
    point, factor = first_step(problem)
    given = None
    if start is not None:
        given = frame.point(start)
    if task.near and (task.model.guess is None or start is not None):  # Plain steps could go anywhere.
        point = smooth(problem, 100, given, None).point
    design = _whiten(task.model, rows, frame, scaled, factor.basis, point if task.near else given, status)
    plain = _plain(task, rows, design, seeds, groups)
    return when(_any_doubtful(plain[1]), lambda: _careful(task, rows, settings, seeds, groups, plain), plain)


@fit_replicates.defjvp
def _fit_replicates_jvp(task: Task, primals: Any, tangents: Any) -> Any:
    change = jax.jvp(lambda *args: _careful(task, *args, None), primals, tangents)[1]
    # `vmap` assumes that a rule puts the batch on the same axis as its function, and `_careful` does not.
    return fit_replicates(task, *primals), change


def _in_batches(function: Callable, items: Any, size: int) -> Any:
    """`lax.map` with a batch size. The last batch is padded, where `lax.map` would compile it apart."""
    if size == 1:
        return jax.lax.map(function, items)
    count = len(jax.tree.leaves(items)[0])
    batches = -(-count // size)
    index = jnp.minimum(jnp.arange(batches * -(-count // batches)), count - 1).reshape(batches, -1)
    found = jax.lax.map(jax.vmap(function), jax.tree.map(lambda a: a[index], items))
    return jax.tree.map(lambda a: jax.lax.collapse(a, 0, 2)[:count], found)


def _over_mesh(function: Callable, mesh: AnyMesh | None, items: Any, shared: Any) -> Any:
    """`function(items, shared)`, with the items split over the mesh if there is one."""
    if mesh is None:
        return function(items, shared)
    return map_shards(function, mesh, items, shared)


@jit
def _any_doubtful(status: Array) -> Array:
    return jnp.any(status == _DOUBTFUL)


@jit
def _whiten(
    model: Model, rows: Rows, frame: Frame, prior: Prior, basis: Array, point: Array | None, status: Array
) -> _Design:
    Q = matmul(frame.enter(rows).X, basis)
    # A column that is aliased in all the rows gets a curvature of its own, which holds it at zero.
    aliased = jnp.diag((~kept(basis)).astype(Q.dtype))
    precision = matmul(basis.T, matmul(prior.precision, basis)) + aliased
    if point is None:
        start = 0 * prior.mean
    else:
        start = solve_triangular(basis + aliased, jnp.where(kept(basis), point, 0))
    cost = weigh(model.loss, chain_rule.margins(Q, start, rows.offset), rows.y, rows.weights).sum()
    pull = matmul(prior.gaussian_gradient(0 * prior.mean), basis)
    status = first_status((status != Status.OK.value, _DOUBTFUL), (~kept(basis).all(), Status.RANK_DEFICIENT))
    return _Design(
        Q,
        matmul(frame.matrix(1), basis),
        precision,
        pull,
        jnp.linalg.norm(Q, axis=1).max(),
        start,
        cost,
        status,
    )


@jit(static_argnums=0)
def _plain(task: Task, rows: Rows, design: _Design, seeds: Any, groups: Any) -> tuple[Array, ...]:
    m, n = design.Q.shape

    def share(seeds: Any, shared: Any) -> Any:
        rows, design, start, groups = shared
        count = len(jax.tree.leaves(seeds)[0])

        def batch(index: Array) -> Any:
            y, w = jax.vmap(task.draw, (None, 0, None))(rows, jax.tree.map(lambda a: a[index], seeds), groups)
            return _newton(task.model, design, y, w, rows.offset, start)

        def in_batches(batches: int) -> Any:
            index = jnp.minimum(jnp.arange(batches * -(-count // batches)), count - 1).reshape(batches, -1)
            return jax.tree.map(lambda a: jax.lax.collapse(a, 0, 2)[:count], jax.lax.map(batch, index))

        entries = max(m, n**2, 2**15)
        return platforms.by_platform(lambda p: -(-count // max(1, p.room // entries)), in_batches)

    start = design.start
    if task.near:
        point, status, _ = _newton(task.model, design, rows.y[None], rows.weights[None], rows.offset, start)
        start = jnp.where(status[0] == _DOUBTFUL, start, point[0])
    points, status, steps = _over_mesh(share, task.mesh, seeds, (rows, design, start, groups))
    return matmul(points, design.to_theta.T), status, steps


def _newton(model: Model, design: _Design, y: Array, w: Array, offset: Any, start: Array) -> Any:
    """Undamped steps for a batch, which is the first axis of y and w."""
    n = len(start)
    count = len(y)
    eps = float(jnp.finfo(start.dtype).eps)
    left, right, pair = chain_rule.pairs(n)

    def block_rows(platform: platforms.Platform) -> int:
        return min(
            len(design.Q), max(16, min(platform.room // 4 // len(left), platform.block_entries // count))
        )

    def sums(point: Array, block: Rows) -> Totals:
        Q = block.X
        y, w = block.y
        z = matmul(point, Q.T) + (0 if offset is None else block.offset)
        w = w * block.weights
        products = Q[:, left] * Q[:, right]  # Under `vmap` these are shared, and make one matrix product.
        return Totals(
            (matmul(weigh(model.error, z, y, w), Q), matmul(weigh(model.curvature, z, y, w), products))
        )

    def one(y: Array, w: Array) -> tuple[Array, Array, Array]:
        valid = jnp.all((w == 0) | (model.valid(y) & (w > 0)))
        unit = unit_of(model, jnp.abs(y).max())

        def propose(point: Array, _: None) -> Proposal:
            add_up = functools.partial(
                sum_blocks, functools.partial(sums, point), Rows(design.Q, (y, w), None, offset)
            )
            gradient, packed = platforms.by_platform(block_rows, add_up).sums
            gradient += matmul(design.precision, point) + design.pull
            hessian = packed[pair] + design.precision
            floor = jnp.full(n, eps**0.25 * jnp.max(jnp.abs(jnp.diagonal(hessian))))
            solved, pivots = small.solve(hessian, -gradient[:, None], floor)
            step = solved[:, 0]
            decrement = -jnp.sum(step * gradient)
            sound = jnp.all(pivots > 0) & valid & jnp.isfinite(y).all()
            return Proposal(step, decrement, design.cost, None, first_status((~sound, _DOUBTFUL)))

        def attempt(point: Array, step: Array, proposal: Proposal) -> Attempt:
            return Attempt(-proposal.decrement, proposal.cost, design.reach * jnp.linalg.norm(step) / unit)

        # A short step proves that a minimum exists, and leaves an error of about its square.
        found = minimise(Stepper(propose, attempt), start, None, _PLAIN_STEPS, eps**0.375)
        return found.point, jnp.where(found.status == Status.OK.value, design.status, _DOUBTFUL), found.steps

    return jax.vmap(one)(y, w)


@jit(static_argnums=0)
def _careful(
    task: Task, rows: Rows, settings: Shared, seeds: Any, groups: Any, plain: Any
) -> tuple[Array, ...]:
    """Refit the replicates that the plain steps left doubtful, or all of them."""

    def share(items: Any, shared: Any) -> Any:
        rows, settings, groups = shared

        @jax.checkpoint
        def refit(seed: Any) -> tuple[Array, Array, Array]:
            y, w = task.draw(rows, seed, groups)
            plan = Plan(task.model, task.firth, 100, False, None)
            return optimise_traced(plan, rows._replace(y=y, weights=w), *settings)[0][:3]

        def one(item: Any) -> Any:
            seed, known = item
            if known is None:
                return refit(seed)
            return when(known[1] == _DOUBTFUL, lambda: refit(seed), known)

        # A GPU takes many at once, each with its own copy of the rows. A CPU gains nothing by that.
        count = len(jax.tree.leaves(items)[0])
        entries = 4 * rows.X.size * task.model.outputs**2
        return platforms.by_platform(
            lambda p: 1 if p.width == 1 or plain is not None else max(1, min(p.room // entries, count)),
            lambda size: _in_batches(one, items, size),
        )

    return _over_mesh(share, task.mesh, (seeds, plain), (rows, settings, groups))
