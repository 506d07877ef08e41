"""The perceptron's rule, row by row: θ ← θ + w (y − h) x."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from .._core import progress
from .._core.blocks import Rows
from .._core.compiled import jit
from .._core.flow import while_loop
from .._core.status import Status, first_status
from ..models.chain_rule import with_intercept
from ..models.model import Model
from .newton import record

RULES = ("last", "averaged", "pocket")


class _Run(NamedTuple):
    theta: Array
    kept: Array  # the sum of θ over all visits, or the pocket's θ
    score: Array  # the number of visits, or the weight of the pocket's mistakes
    updates: Array
    epochs: Array
    status: Array  # MAX_STEPS while the run goes on
    path: Array | None = None


def online(
    model: Model, rows: Rows, start: Array, rule: str, epochs: int, key: Array | None, record_path: bool
) -> tuple[Array, Array, Array, Array, Array | None]:
    """θ, its status, the numbers of epochs and updates, and any path. A longer θ has an intercept."""

    def epoch(run: _Run) -> _Run:
        progress.report(steps=1)
        return _epoch(model, rows, run, rule, key)

    run = while_loop(
        lambda run: _going(run.status, run.epochs, epochs),
        epoch,
        _begin(model, rows, start, rule)._replace(
            path=jnp.tile(start, (epochs + 1, 1)) if record_path else None
        ),
    )
    return *_conclude(run, rule), run.epochs, run.updates, run.path


@jit(static_argnums=3)
def _begin(model: Model, rows: Rows, start: Array, rule: str) -> _Run:
    weights = jnp.ones(1, start.dtype) if rows.weights is None else rows.weights
    status = first_status(
        (~jnp.isfinite(rows.y).all() | ~jnp.isfinite(weights).all(), Status.NON_FINITE),
        (~model.allows(rows.y).all() | (weights < 0).any() | ~weights.any(), Status.INVALID_INPUT),
        (True, Status.MAX_STEPS),
    )
    score = jnp.array(jnp.inf if rule == "pocket" else 0, start.dtype)
    return _Run(start, 0 * start, score, jnp.int32(0), jnp.int32(0), status)


@jit
def _going(status: Array, done: Array, epochs: int) -> Array:
    return (status == Status.MAX_STEPS.value) & (done < epochs)


def _folded_sum(terms: Array) -> Array:
    """XLA adds a vector's entries one after another. Adding halves first lets the processor overlap them."""
    for _ in range(3):
        if len(terms) % 2 == 0:
            terms = terms[: len(terms) // 2] + terms[len(terms) // 2 :]
    return terms.sum()


@jit(static_argnums=3)
def _epoch(model: Model, rows: Rows, run: _Run, rule: str, key: Array | None) -> _Run:
    def mistake(theta: Array, row: Rows) -> tuple[Array, Array]:
        """w (y − h), and x. A NaN or infinity in x reaches θ through their product."""
        x = with_intercept(row.X, len(theta))
        z = _folded_sum(x * theta) + (0 if row.offset is None else row.offset + 0 * row.offset)
        return -model.error(z, row.y) * (1 if row.weights is None else row.weights), x

    def visit(run: _Run, row: Rows) -> tuple[_Run, None]:
        change, x = mistake(run.theta, row)
        run = run._replace(theta=run.theta + change * x, updates=run.updates + jnp.int32(change != 0))
        if rule == "averaged":
            used = 1 if row.weights is None else jnp.sign(row.weights)
            run = run._replace(kept=run.kept + used * run.theta, score=run.score + used)
        return run, None

    if key is None:
        new = jax.lax.scan(visit, run, rows)[0]
    else:
        order = jax.random.permutation(jax.random.fold_in(key, run.epochs), len(rows.y))
        new = jax.lax.scan(lambda run, i: visit(run, jax.tree.map(lambda a: a[i], rows)), run, order)[0]
    if rule == "pocket":
        score = jnp.abs(jax.vmap(lambda row: mistake(new.theta, row)[0])(rows)).sum()
        new = new._replace(
            kept=jnp.where(score < run.score, new.theta, run.kept), score=jnp.minimum(score, run.score)
        )
    status = first_status(
        (~jnp.isfinite(new.theta).all(), Status.NON_FINITE), (new.updates != run.updates, Status.MAX_STEPS)
    )
    return new._replace(
        epochs=run.epochs + 1, status=status, path=record(run.path, run.epochs + 1, new.theta)
    )


@jit(static_argnums=1)
def _conclude(run: _Run, rule: str) -> tuple[Array, Array]:
    other = {"last": run.theta, "averaged": run.kept / run.score, "pocket": run.kept}[rule]
    # After a clean pass the last θ separates the classes, which their average may not.
    unfinished = jnp.where(run.status == Status.MAX_STEPS.value, other, jnp.nan)
    return jnp.where(run.status == Status.OK.value, run.theta, unfinished), run.status
