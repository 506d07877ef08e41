"""The compiled steps of `train`: one update, one epoch, and a run of epochs."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.sharding import NamedSharding

from .._core.fingerprint import fingerprint, trace
from .._core.sparse_rows import SparseRows
from .._core.status import Status, first_status
from .._core.types import Numbers, PyTree
from ..models.linear import J_l
from ..models.logistic import J_c
from ..models.model import Model
from ..models.perceptron import J_p
from . import optimizers

# X, y and perhaps the weights. X and y may be pytrees of arrays, each with an entry for every row.
Data = tuple[PyTree, ...]


@dataclasses.dataclass(frozen=True)
class Plan:
    """The settings that are fixed at compile time. An optimizer counts only by what it computes."""

    cost: Callable[..., PyTree] = dataclasses.field(hash=False)
    has_aux: bool
    optimizer: optax.GradientTransformation = dataclasses.field(compare=False)
    rows: int
    batch_size: int
    record_path: bool
    sharding: NamedSharding | None
    seen: bytes = b""  # the fingerprint of the cost and the optimizer


class Inputs(NamedTuple):
    """The values that stay the same through a run."""

    data: Data
    key: Array | None
    tolerance: Array | None


class TrainState(NamedTuple):
    """What `train` needs, beside θ, to go on where it stopped."""

    optimizer: optax.OptState
    epochs: Array
    steps: Array
    first_cost: Array  # divergence is judged against the very start
    scale: PyTree  # for each parameter, the size against which its gradient is called small
    first_theta: PyTree


class Point(NamedTuple):
    """Where a run stands, with the cost and gradient on all the rows at the last epoch's end."""

    theta: PyTree
    cost: Array
    gradient: PyTree
    status: Array  # MAX_STEPS while the run goes on
    state: TrainState


_compiled = functools.partial(jax.jit, static_argnums=0)


def current(plan: Plan, theta: PyTree, data: Data) -> Plan:
    """The plan, marked with what its cost and its optimizer compute now. Only then may it be compiled."""

    def on_each_batch_size(theta: PyTree, data: Data) -> list[PyTree]:
        sizes = {plan.rows, plan.batch_size, plan.rows % plan.batch_size} - {0}
        with_gradient = jax.value_and_grad(_call, argnums=1, has_aux=True)
        return [with_gradient(plan, theta, _first_rows(plan, data, size)) for size in sorted(sizes)]

    traces = optimizers.traces(plan.optimizer, theta)
    if not _is_ours(plan.cost):
        traces.append(trace(on_each_batch_size, theta, data))
    return dataclasses.replace(plan, seen=fingerprint(*traces))


def _is_ours(cost: Callable[..., PyTree]) -> bool:
    """Whether the cost is one of jlinear's own, which never change."""
    owner = getattr(cost, "__self__", None)
    return cost in (J_l, J_c, J_p) or (isinstance(owner, Model) and owner.shipped)


@_compiled
def begin(plan: Plan, inputs: Inputs, theta: PyTree, state: TrainState | None) -> Point:
    """The point from which a run starts or resumes."""
    data = all_rows(plan, inputs)
    cost, gradient = evaluate(plan, theta, data)
    if state is None:
        zero = jnp.zeros((), int)
        memory = optimizers.start(plan.optimizer, theta)
        state = TrainState(memory, zero, zero, cost, jax.tree.map(abs, gradient), theta)
        if inputs.tolerance is not None:
            # A gradient may start at zero by symmetry. Every other row, taken twice, shows its natural size.
            twice = np.arange(plan.rows) // 2 * 2
            doubled = each_array(
                lambda array: jnp.repeat(array[::2], 2, axis=0)[: plan.rows],
                lambda matrix: matrix.take(twice, copies=2),
                _unpadded(plan, inputs.data),
            )
            state = state._replace(scale=_larger(state.scale, evaluate(plan, theta, doubled)[1]))
    bad_weights: Array | bool = False
    if len(data) == 3:
        bad_weights = jnp.any(data[2] < 0) | jnp.all(data[2] == 0)
    status = first_status(
        (~_finite((theta, cost, data)), Status.NON_FINITE),
        (bad_weights, Status.INVALID_INPUT),
        (True, Status.MAX_STEPS),
    )
    return Point(theta, cost, gradient, status, state)


@_compiled
def shuffle(plan: Plan, inputs: Inputs, point: Point) -> Array | None:
    """This epoch's order of rows. It depends on the key and the epoch alone, so a resumed run repeats it."""
    if inputs.key is None or plan.batch_size == plan.rows:
        return None
    return jax.random.permutation(jax.random.fold_in(inputs.key, point.state.epochs), plan.rows)


def batches(
    plan: Plan, inputs: Inputs, point: Point, order: Array | None, first: Numbers, stop: Numbers
) -> Point:
    """One update for each whole batch from `first` up to `stop`."""

    def update(i: Array, point: Point) -> Point:
        return _update_on(plan, point, _batch(plan, inputs, order, i * plan.batch_size, plan.batch_size))

    return jax.lax.fori_loop(first, stop, update, point)


@_compiled
def end_epoch(plan: Plan, inputs: Inputs, before: Point, point: Point, order: Array | None) -> Point:
    """Update on the rows that the whole batches left over, then judge the epoch on all the rows."""
    if left := plan.rows % plan.batch_size:
        point = _update_on(plan, point, _batch(plan, inputs, order, plan.rows - left, left))
    cost, gradient = evaluate(plan, point.theta, all_rows(plan, inputs))
    state = point.state._replace(epochs=point.state.epochs + 1, scale=_larger(point.state.scale, gradient))
    converged: Array | bool = False
    if inputs.tolerance is not None:
        is_small = jax.tree.map(lambda g, size: abs(g) <= inputs.tolerance * size, gradient, state.scale)
        converged = _all(is_small)
    status = first_status((converged, Status.OK), (True, point.status))
    after = Point(point.theta, cost, gradient, status, state)
    overflowed = before._replace(status=jnp.int32(Status.DIVERGED))
    return optax.tree.where(_finite((after.theta, cost)), after, overflowed)


def epochs(plan: Plan, inputs: Inputs, point: Point, count: Numbers, room: int) -> tuple[Point, PyTree]:
    """Run `count` epochs and note each in a log with `room` entries. A run that has stopped stands still.

    With a Python integer for `count` the loop is a scan, which reverse mode can differentiate.
    """

    def step(i: Array, carry: tuple[Point, PyTree]) -> tuple[Point, PyTree]:
        point, log = carry
        point = jax.lax.cond(is_running(point), lambda p: epoch(plan, inputs, p), lambda p: p, point)
        return point, jax.tree.map(lambda column, value: column.at[i].set(value), log, entry(plan, point))

    log = jax.tree.map(lambda value: jnp.zeros((room, *value.shape), value.dtype), entry(plan, point))
    return jax.lax.fori_loop(0, count, step, (point, log))


@_compiled
def epoch(plan: Plan, inputs: Inputs, before: Point) -> Point:
    """One pass over the rows."""
    order = shuffle(plan, inputs, before)
    if plan.batch_size == plan.rows:
        point = _update(plan, before, all_rows(plan, inputs), before.cost, before.gradient)
    else:
        point = batches(plan, inputs, before, order, 0, plan.rows // plan.batch_size)
    return end_epoch(plan, inputs, before, point, order)


def entry(plan: Plan, point: Point) -> tuple[Array, PyTree]:
    """What the log holds for one epoch: the cost, and θ if the path is wanted."""
    return point.cost, point.theta if plan.record_path else None


def is_running(point: Point) -> Array:
    return point.status == int(Status.MAX_STEPS)


def evaluate(plan: Plan, theta: PyTree, data: Data) -> tuple[Array, PyTree]:
    """The cost and its gradient."""
    return jax.value_and_grad(cost_of, argnums=1)(plan, theta, data)


def cost_of(plan: Plan, theta: PyTree, data: Data) -> Array:
    return _call(plan, theta, data)[0]


@_compiled
def aux_of(plan: Plan, inputs: Inputs, theta: PyTree) -> PyTree:
    """What the cost returns beside its value, on all the rows."""
    return _call(plan, theta, all_rows(plan, inputs))[1]


def all_rows(plan: Plan, inputs: Inputs) -> Data:
    """The data without the rows that pad it to fit a mesh."""
    return _first_rows(plan, inputs.data, plan.rows)


def _first_rows(plan: Plan, data: Data, count: int) -> Data:
    first = each_array(lambda array: array[:count], lambda matrix: matrix.take(np.arange(count)), data)
    return spread(plan, first)


def _unpadded(plan: Plan, data: Data) -> Data:
    """`all_rows`, with any sparse matrix left as it is stored."""
    return spread(plan, each_array(lambda array: array[: plan.rows], lambda matrix: matrix, data))


def each_array(
    of_dense: Callable[[Array], Array], of_sparse: Callable[[SparseRows], PyTree], data: Data
) -> Data:
    """One function of each dense array in the data, and another of each sparse matrix."""

    def apply(array: Array | SparseRows) -> PyTree:
        if isinstance(array, SparseRows):
            return of_sparse(array)
        return of_dense(array)

    return jax.tree.map(apply, data, is_leaf=is_sparse_rows)


def is_sparse_rows(node: object) -> bool:
    return isinstance(node, SparseRows)


def spread(plan: Plan, data: Data) -> Data:
    if plan.sharding is None:
        return data
    return jax.lax.with_sharding_constraint(data, plan.sharding)


def _call(plan: Plan, theta: PyTree, data: Data) -> tuple[Array, PyTree]:
    # A user's cost gets full-precision products on a GPU too, unless the user has chosen otherwise.
    with jax.default_matmul_precision(jax.default_matmul_precision.value or "highest"):
        returned = plan.cost(theta, *data)
    if plan.has_aux != (isinstance(returned, tuple | list) and len(returned) == 2):
        if plan.has_aux:
            raise ValueError("with has_aux=True, cost must return a pair (value, aux)")
        raise ValueError("cost returns a pair; pass has_aux=True if it is (value, aux)")
    if plan.has_aux:
        value, aux = returned
    else:
        value = returned
        aux = None
    if getattr(value, "shape", None) != ():
        raise ValueError("cost must return one number as a JAX array; sum or average over the rows")
    return value, aux


def _update_on(plan: Plan, point: Point, batch: Data) -> Point:
    return _update(plan, point, batch, *evaluate(plan, point.theta, batch))


def _update(plan: Plan, point: Point, batch: Data, cost: Array, gradient: PyTree) -> Point:
    """θ ← θ + the optimizer's update."""
    theta, memory = optimizers.step(
        plan.optimizer,
        point.state.optimizer,
        point.theta,
        lambda at: cost_of(plan, at, batch),
        cost,
        gradient,
    )
    return point._replace(
        theta=theta, state=point.state._replace(optimizer=memory, steps=point.state.steps + 1)
    )


def _batch(plan: Plan, inputs: Inputs, order: Array | None, start: Numbers, size: int) -> Data:
    if order is None:
        rows = start + jnp.arange(size)
    else:
        rows = jax.lax.dynamic_slice_in_dim(order, start, size)

    def of_dense(array: Array) -> Array:
        if order is None and plan.sharding is None:
            return jax.lax.dynamic_slice_in_dim(array, start, size)
        return array[rows]

    return spread(plan, each_array(of_dense, lambda matrix: matrix.take(rows), inputs.data))


def _larger(scale: PyTree, gradient: PyTree) -> PyTree:
    return jax.tree.map(lambda size, g: jnp.maximum(size, abs(g)), scale, gradient)


def _finite(tree: PyTree) -> Array:
    return _all(jax.tree.map(jnp.isfinite, tree))


def _all(tree: PyTree) -> Array:
    return jnp.all(jnp.array([jnp.all(leaf) for leaf in jax.tree.leaves(tree)]))
