"""Standard errors that do not trust the model's noise: H⁻¹ (Σ s sᵀ) H⁻¹, where s is a sum of rows' scores.

HC takes each row alone. Clusters sum the rows of a group. HAC sums every window of `lags` + 1 successive
rows, which gives Newey and West's triangular weights.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.blocks import Rows, Table, Totals
from .._core.checks import check_choice, check_count
from .._core.compiled import jit
from .._core.precision import Numbers, matmul
from ..models import chain_rule
from ..models.chain_rule import weigh, with_intercept
from ..models.model import Model
from ..solvers.optimum import Fit
from .groups import read_groups

ERRORS = ("classical", "HC0", "HC1", "HC2", "HC3", "cluster", "HAC")


class Errors(NamedTuple):
    """A kind of errors, as it is compiled."""

    kind: str
    size: int = 0  # the lags, or a bound on the number of groups


def read_errors(kind: str, groups: Any, lags: Any, rows: Rows) -> tuple[Errors, Numbers | None]:
    """The kind of errors, and each row's group if it has any."""
    check_choice("errors", kind, ERRORS)
    count = len(rows.y)
    if groups is not None and kind != "cluster":
        raise ValueError(f"groups is for errors='cluster', but errors is {kind!r}")
    if lags is not None and kind != "HAC":
        raise ValueError(f"lags is for errors='HAC', but errors is {kind!r}")
    if kind == "cluster":
        if groups is None:
            raise ValueError("errors='cluster' needs groups=, with each row's label")
        codes = read_groups(groups, rows)
        return Errors(
            kind, 1 << int(codes.max()).bit_length() if isinstance(codes, np.ndarray) else count
        ), codes
    if kind != "HAC":
        return Errors(kind), None
    lags = min(int(4 * (count / 100) ** (2 / 9)), count - 1) if lags is None else lags
    check_count("lags", lags, least=0)
    if lags >= count:
        raise ValueError(f"lags is {lags}, but there are only {count} rows")
    return Errors(kind, int(lags)), None


@jit(static_argnums=3)
def sandwich(
    model: Model, result: Fit, rows: Rows, errors: Errors, groups: Array | None
) -> tuple[Array, Array | None]:
    """A root of the covariance, and how many clusters have weight."""
    if model.width is not None and errors.kind in ("HC2", "HC3"):
        raise ValueError(f"{model!r} has several z for each row, so a row has no one leverage; use HC1")
    # A count repeats its row. A precision, or a group's size, makes one row weigh more.
    repeats = jnp.all(model.repeats(rows.y)) if model.repeats else jnp.array(not model.dispersed)
    rank, info = jnp.sum(~result.aliased, dtype=result.theta.dtype), jnp.finfo(result.theta.dtype)
    eye = jnp.eye(result.factor.shape[1], dtype=rank.dtype)
    if errors.kind in _SQUARES:
        table = Table(rows, len(rows.X))
        meat, count = table.total(_SQUARES[errors.kind], model, result.theta, result.factor, repeats).sums
        meat *= count / (count - rank) if errors.kind == "HC1" else 1
        # The meat is near a multiple of I in this basis. A trace of I lets a singular one be factored.
        trace = info.eps * jnp.trace(meat) + info.tiny**0.5
        return matmul(result.factor, jnp.linalg.cholesky(meat + trace * eye)), None

    w = jnp.ones_like(rows.y) if rows.weights is None else rows.weights
    scores, count = _scores(model, result, rows._replace(weights=w)), jnp.where(repeats, w, jnp.sign(w)).sum()
    if groups is None:
        running = jnp.cumsum(jnp.pad(scores, ((errors.size + 1, errors.size), (0, 0))), axis=0)
        sums, clusters = running[errors.size + 1 :] - running[: -errors.size - 1], None
        correction = count / (count - rank) / (errors.size + 1)
    else:
        sums, weights = (jax.ops.segment_sum(part, groups, errors.size) for part in (scores, w))
        clusters = jnp.sum(weights > 0, dtype=w.dtype)
        correction = (
            jnp.where(clusters > 1, clusters / (clusters - 1), jnp.nan) * (count - 1) / (count - rank)
        )
    # QR keeps the rank that few clusters leave, which a joint test must see.
    trace = info.eps * jax.lax.stop_gradient(jnp.abs(sums).max()) + info.tiny**0.5
    triangle = jnp.linalg.qr(jnp.vstack([sums, trace * eye]), mode="r")
    return jnp.sqrt(correction) * matmul(result.factor, triangle.T), clusters


def leverages(model: Model, X: Array, z: Array, y: Array, w: Array, factor: Array) -> Array:
    return weigh(model.curvature, z, y, w) * jnp.sum(matmul(X, factor) ** 2, axis=1)


def _scores(model: Model, result: Fit, rows: Rows) -> Array:
    """Each row's gradient, in the basis in which the Hessian is I."""
    X = with_intercept(rows.X, len(result.theta))
    errors = weigh(model.error, chain_rule.margins(X, result.theta, rows.offset), rows.y, rows.weights)
    parts = zip(jnp.atleast_2d(errors), jnp.split(result.factor, model.outputs), strict=True)
    return functools.reduce(jnp.add, (error[:, None] * matmul(X, factor) for error, factor in parts))


def _squares(power: int, rows: Rows, model: Model, theta: Array, factor: Array, repeats: Array) -> Totals:
    X = with_intercept(rows.X, len(theta))
    z = chain_rule.margins(X, theta, rows.offset)
    copies, w = jnp.where(repeats, rows.weights, jnp.sign(rows.weights)), jnp.where(repeats, 1, rows.weights)
    inflation = copies * w**2
    if power:  # A row that fits itself has no residual to inflate.
        left = 1 - leverages(model, X, z, rows.y, jnp.where(copies > 0, w, 0), factor)
        inflation /= jnp.where(left > jnp.finfo(z.dtype).eps ** 0.6, left, jnp.nan) ** power
    squares = weigh(
        lambda *row: jnp.multiply.outer(model.error(*row), model.error(*row)), z, rows.y, inflation
    )
    return Totals((chain_rule.hessian(X, squares, factor), copies.sum()))


_SQUARES = {f"HC{k}": functools.partial(_squares, max(0, k - 1)) for k in range(4)}
