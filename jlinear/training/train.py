"""`train`: descent on any cost with any optax optimizer."""

import dataclasses
import functools
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from jax.typing import ArrayLike
from jaxtyping import Float, Int
from tqdm import tqdm

from .._core.checks import as_array, check_count, check_finite, check_weights, is_concrete
from .._core.limits import check_memory
from .._core.precision import working_dtype
from .._core.results import explanation, names_status
from .._core.sharding import AnyMesh, find_mesh, shard
from .._core.sparse_rows import SparseRows
from .._core.status import Status, first_status, warn
from .._core.types import PyTree
from . import descent, divergence
from .data import named_arrays, prepare
from .descent import Inputs, Plan, Point, TrainState

# Python regains control about this often, in seconds, to draw progress and to see Ctrl-C.
_PAUSE = 0.2
# The most epochs in one compiled call, and the most batches in an epoch that is run as one piece.
_PIECE = 1024
_LOGGED_ENTRIES = 2**22  # the most numbers that one compiled call records

_REMEDIES = {
    Status.MAX_STEPS: "the epochs ran out before the tolerance was met; allow more, or change the learning "
    "rate"
}

_epochs = jax.jit(descent.epochs, static_argnums=(0, 4))
_batches = jax.jit(descent.batches, static_argnums=0)


@names_status
class Training(NamedTuple):
    """The result of `train`.

    Attributes:
        theta: The last parameters. After an overflow, the last that were finite at an epoch's end.
        status: OK; MAX_STEPS if a tolerance was not met; DIVERGED if the cost overflowed, ended twice as
            far above its floor as it began, or falls without bound; NON_FINITE or INVALID_INPUT for bad data
            under a trace.
        steps: The number of updates, those before a resume included.
        history: The cost on all the rows, at the start and after each epoch.
        path: θ at the same moments if `record_path` was set, else None.
        state: Pass it back, with `theta` and the same key, to resume.
    """

    theta: PyTree
    status: Int[Array, ""]
    steps: Int[Array, ""]
    history: Float[Array, " epochs+1"]
    path: PyTree
    state: TrainState

    def explain(self) -> str:
        """The cause of each status that is not OK, and its remedy."""
        return explanation(self.status, "runs", _REMEDIES)


@names_status
class TrainingWithAux(NamedTuple):
    """A `Training`, and `aux`: what the cost returns beside its value, at `theta` on all the rows."""

    theta: PyTree
    status: Int[Array, ""]
    steps: Int[Array, ""]
    history: Float[Array, " epochs+1"]
    path: PyTree
    state: TrainState
    aux: PyTree

    def explain(self) -> str:
        """The cause of each status that is not OK, and its remedy."""
        return explanation(self.status, "runs", _REMEDIES)


def train(
    cost: Callable[..., PyTree],
    theta: PyTree,
    X: PyTree,
    y: PyTree,
    *,
    optimizer: optax.GradientTransformation,
    epochs: int,
    batch_size: int | None = None,
    key: Array | None = None,
    weights: ArrayLike | None = None,
    tolerance: ArrayLike | None = None,
    record_path: bool = False,
    state: TrainState | None = None,
    progress: bool = False,
    mesh: AnyMesh | None = None,
    has_aux: bool = False,
) -> Training | TrainingWithAux:
    """Minimise `cost(theta, X, y)`. With `optax.sgd(α)` each step is the lectures' θ ← θ − α ∇J.

    For the three models, `fit` is faster and needs no learning rate.

    Args:
        cost: A scalar JAX function, such as `jl.logistic.cost`. It gets each batch's rows as they are.
        theta: The start: an array, or any pytree of arrays.
        X, y: Arrays of shape (m, ...) for m rows, or pytrees of such arrays. The cost gets the
            rows of a sparse matrix as a `BCOO`.
        optimizer: Any optax optimizer but `contrib.dpsgd`, which needs each row's gradient.
        epochs: The most passes over the rows.
        batch_size: Rows in each update: None for all, 1 for stochastic descent. The last batch may be short.
        key: Shuffles the rows afresh in each epoch. Without one they are taken in order.
        weights: Row weights, (m,), which the cost gets as a fourth argument.
        tolerance: Stop once every entry of the gradient has fallen to this share of its largest size. A run
            that stops early returns a shorter history; under a trace the last entry is repeated instead.
        record_path: Keep θ after each epoch.
        state: An earlier result's state, to resume from.
        progress: Show a progress bar.
        mesh: Shard the rows over these devices.
        has_aux: The cost returns `(value, aux)`, as for `jax.grad`.

    Raises:
        KeyboardInterrupt: On Ctrl-C. Its `result` attribute holds the run up to the last whole epoch.

    Examples:
        >>> X, y = np.array([[1.0], [2.0]]), np.array([3.0, 6.0])
        >>> run = jl.train(jl.J_l, np.zeros(1), X, y, optimizer=optax.sgd(0.1), epochs=50)
        >>> print(np.array(run.theta).round(3), run.history.shape)
        [3.] (51,)
    """
    _check_settings(cost, optimizer, epochs, batch_size, tolerance)
    theta, data = prepare(theta, X, y, weights)
    arrays = jax.tree.leaves(data)
    mesh = find_mesh(mesh, arrays[0])
    parts = jax.tree.leaves(data, is_leaf=descent.is_sparse_rows)
    if mesh is not None and any(map(descent.is_sparse_rows, parts)):
        raise ValueError("a sparse matrix cannot be split over a mesh; train on one device")
    if is_concrete(theta, data) and all(len(array.devices()) == 1 for array in arrays):
        # Inside the loop y is traced, so this is the cost's one chance to refuse a label.
        cost(theta, *_whole(data))
    rows = len(parts[0])
    plan = Plan(cost, bool(has_aux), optimizer, rows, min(batch_size or rows, rows), record_path, None)
    inputs = Inputs(data, key, None)
    if tolerance is not None:
        inputs = inputs._replace(tolerance=jnp.asarray(tolerance, working_dtype(*arrays)))
    if mesh is None:
        return _run(plan, epochs, progress, inputs, theta, state)

    # A cost need not be a sum over rows, so only the compiler can split it, and for that it needs Auto axes.
    automatic = mesh.abstract_mesh.update_axis_types(dict.fromkeys(mesh.axis_names, AxisType.Auto))
    plan = dataclasses.replace(plan, sharding=NamedSharding(automatic, P(mesh.axis_names)))
    run = functools.partial(_run, plan, epochs, progress)
    if mesh.explicit_axes:
        run = jax.sharding.auto_axes(run, out_sharding=NamedSharding(mesh, P()))
    return run(inputs._replace(data=shard(data, mesh)), theta, state)


def _whole(data: descent.Data) -> descent.Data:
    """The data as a cost takes them."""
    return descent.each_array(lambda array: array, SparseRows.whole, data)


def _run(
    plan: Plan, epochs: int, progress: bool, inputs: Inputs, theta: PyTree, state: PyTree
) -> Training | TrainingWithAux:
    plan = descent.current(plan, theta, inputs.data)
    start = descent.begin(plan, inputs, theta, state)
    # A traced learning rate hides inside the optimizer, and shows only among the constants of a step.
    hidden = jax.make_jaxpr(descent.epoch, static_argnums=0)(plan, inputs, start).consts
    traced = not is_concrete(inputs, start, hidden)
    # From Python the log grows with the run, which a tolerance may end long before its last epoch.
    if traced or inputs.tolerance is None:
        logged = sum(leaf.nbytes for leaf in jax.tree.leaves(descent.entry(plan, start)))
        remedy = "lower epochs" + " or drop record_path" * plan.record_path
        check_memory(3 * int(epochs) * logged, f"the history of {epochs:,} epochs", remedy)
    if traced:
        if progress:
            raise ValueError("progress cannot be shown under jit, vmap or grad; pass progress=False")
        point, log = descent.epochs(plan, inputs, start, epochs, max(epochs, 1))
        return _result(plan, inputs, start, point, [jax.tree.map(lambda column: column[:epochs], log)])

    if not descent.is_running(start):
        X, y, *weights = _whole(inputs.data)
        check_finite(**named_arrays("X", X), **named_arrays("y", y))
        if weights:
            check_weights(weights[0])
        raise ValueError("theta, or the cost at theta, is NaN or infinite; start from another theta")
    point = start
    logs = []
    try:
        with tqdm(total=epochs, unit="epoch", disable=not progress) as bar:
            for point, log in _in_pieces(plan, inputs, start, epochs):
                logs.append(log)
                bar.set_postfix(cost=float(point.cost), refresh=False)
                bar.update(len(log[0]))
    except KeyboardInterrupt as interrupt:
        partial = _result(plan, inputs, start, point, logs)._replace(status=point.status)
        interrupt.result = partial  # type: ignore[attr-defined]
        raise
    return _result(plan, inputs, start, point, logs)


def _check_settings(
    cost: object, optimizer: object, epochs: object, batch_size: object, tolerance: object
) -> None:
    if not callable(cost):
        raise ValueError(f"cost must be a function of (theta, X, y), such as jl.linear.cost, not {cost!r}")
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise ValueError(f"optimizer must be an optax optimizer, such as optax.sgd(0.01), not {optimizer!r}")
    check_count("epochs", epochs, least=0)
    if batch_size is not None:
        check_count("batch_size", batch_size)
    if tolerance is not None:
        tolerance = as_array("tolerance", tolerance, (0,))
        if is_concrete(tolerance) and not 0 <= tolerance < 1:
            raise ValueError(f"tolerance must be at least 0 and below 1, but it is {tolerance}")


def _in_pieces(plan: Plan, inputs: Inputs, point: Point, epochs: int) -> Iterator[tuple[Point, PyTree]]:
    """Run the epochs in short compiled calls, and yield the point and the new log entries after each."""
    batches = plan.rows // plan.batch_size
    recorded = sum(leaf.size for leaf in jax.tree.leaves(descent.entry(plan, point)))
    room = int(np.clip(_LOGGED_ENTRIES // recorded, 1, _PIECE))
    if batches > _PIECE:
        room = 1
    for first, stop in _paced(epochs, room):
        before = point
        if batches > _PIECE:
            order = descent.shuffle(plan, inputs, point)
            for span in _paced(batches, batches):
                point = jax.block_until_ready(_batches(plan, inputs, point, order, *span))
            point = descent.end_epoch(plan, inputs, before, point, order)
            log = jax.tree.map(lambda value: value[None], descent.entry(plan, point))
        else:
            point, log = _epochs(plan, inputs, point, stop - first, room)
        done = int(point.state.epochs) - int(before.state.epochs)
        yield point, jax.tree.map(lambda column: np.asarray(column)[:done].copy(), log)  # noqa: B023
        if not descent.is_running(point):
            return


def _paced(total: int, most: int) -> Iterator[tuple[int, int]]:
    """Consecutive ranges that cover `total`, each sized so that the caller spends about `_PAUSE` on it."""
    first = 0
    size = 1
    while first < total:
        began = time.perf_counter()
        stop = min(first + size, total)
        yield first, stop
        factor = _PAUSE / max(time.perf_counter() - began, _PAUSE / 8)
        first = stop
        size = int(np.clip(size * factor, 1, most))


def _result(
    plan: Plan, inputs: Inputs, start: Point, point: Point, logs: list[PyTree]
) -> Training | TrainingWithAux:
    first = jax.tree.map(lambda value: value[None], descent.entry(plan, start))
    join: Callable = jnp.concatenate
    if is_concrete(point):
        join = np.concatenate
    history, path = jax.tree.map(lambda *pieces: jnp.asarray(join(pieces)), first, *logs)
    rose = divergence.rose(plan, inputs, point)
    fell = divergence.fell(plan, inputs, start, point)
    if not isinstance(fell, jax.core.Tracer) and fell:
        warn(
            "the cost falls without bound, and train always minimises; if it is a likelihood such as jl.J_c, "
            "pass its negative, such as jl.logistic.cost"
        )
    status = _status(point, rose, fell, inputs.tolerance)
    result = Training(point.theta, status, point.state.steps, history, path, point.state)
    if plan.has_aux:
        return TrainingWithAux(*result, descent.aux_of(plan, inputs, point.theta))
    return result


@jax.jit
def _status(point: Point, rose: Array, fell: Array, tolerance: Array | None) -> Array:
    return first_status(
        (~descent.is_running(point), point.status),
        (rose | fell, Status.DIVERGED),
        (tolerance is not None, Status.MAX_STEPS),
    )
