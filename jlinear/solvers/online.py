"""The perceptron's rule, row by row: θ ← θ + w (y − h) x."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from .._core.blocks import Rows
from .._core.flow import while_loop
from .._core.precision import matmul
from ..models.model import Model

RULES = ("last", "averaged", "pocket")


class Run(NamedTuple):
    theta: Array
    kept: Array  # the sum of θ over all visits, or the pocket's θ
    score: Array  # the number of visits, or the weight of the pocket's mistakes
    updates: Array
    epochs: Array
    clean: Array


def online(model: Model, rows: Rows, start: Array, rule: str, epochs: int, key: Array | None) -> Run:
    run = Run(
        start,
        0 * start,
        jnp.array(jnp.inf if rule == "pocket" else 0, start.dtype),
        jnp.int32(0),
        jnp.int32(0),
        jnp.array(False),
    )
    run = while_loop(
        lambda run: ~run.clean & (run.epochs < epochs), lambda run: _epoch(model, rows, run, rule, key), run
    )
    if rule == "last":
        return run
    return run._replace(theta=run.kept / run.score if rule == "averaged" else run.kept)


@jax.jit(static_argnums=3)
def _epoch(model: Model, rows: Rows, run: Run, rule: str, key: Array | None) -> Run:
    X = jnp.pad(rows.X, ((0, 0), (len(run.theta) - rows.X.shape[1], 0)), constant_values=1)
    w = jnp.ones_like(rows.y) if rows.weights is None else rows.weights
    offset = 0 * w if rows.offset is None else rows.offset
    data = X, rows.y, w, offset
    if key is not None:
        order = jax.random.permutation(jax.random.fold_in(key, run.epochs), len(X))
        data = jax.tree.map(lambda a: a[order], data)

    def visit(run: Run, row: tuple) -> tuple[Run, None]:
        x, y, w, offset = row
        change = -w * model.error(matmul(x, run.theta) + offset, y)
        run = run._replace(
            theta=run.theta + change * x, updates=run.updates + (change != 0).astype(jnp.int32)
        )
        if rule == "averaged":
            used = (w > 0).astype(w.dtype)
            run = run._replace(kept=run.kept + used * run.theta, score=run.score + used)
        return run, None

    new = jax.lax.scan(visit, run, data)[0]
    if rule == "pocket":
        score = jnp.sum(w * jnp.abs(model.error(matmul(X, new.theta) + offset, rows.y)))
        new = new._replace(
            kept=jnp.where(score < run.score, new.theta, run.kept), score=jnp.minimum(score, run.score)
        )
    return new._replace(epochs=run.epochs + 1, clean=new.updates == run.updates)
