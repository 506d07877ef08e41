"""Local likelihood: at each query, any model's own fit, with the kernel in the rows' weights."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.blocks import Rows
from .._core.compiled import jit
from .._core.precision import Numbers
from .._core.status import Status
from ..models.model import Model
from ..models.priors import Prior
from ..solvers.optimum import Plan, optimise_traced
from . import polynomial
from .batches import in_batches
from .equations import penalties
from .geometry import Geometry, Queries, Sample
from .interpolation import along_a_line
from .methods.tiles import find_anchor, relative_weights
from .regression import LocalFit, describe
from .smoother import Smoother

_MAX_STEPS = 100


def fit_likelihood(
    model: Model, smoother: Smoother, y: Numbers, weights: Numbers, queries: Queries, x: Numbers
) -> LocalFit:
    """The local θᵀx at each query, for targets y (m, 1). Every fit reads every row."""
    geometry, rows, queries = smoother.geometry, smoother.sample(y, weights), smoother.locate(queries)
    entries = 64 * len(rows.y) * model.outputs

    def fit(queries: Queries) -> tuple[Numbers, Numbers]:
        return in_batches(lambda batch: _fit(model, geometry, rows, batch), queries, entries)

    quick = isinstance(queries.x, np.ndarray) and smoother.settings.method == "auto"
    coefficients, status = along_a_line(fit, geometry, queries, len(y)) if quick else fit(queries)
    return describe(coefficients, status, x, queries.x.shape[1], geometry.degree)


@jit
def _fit(model: Model, geometry: Geometry, rows: Sample, batch: Queries) -> tuple[Array, Array]:
    return jax.vmap(lambda query: _one_query(model, geometry, rows, query))(batch)


def _one_query(model: Model, geometry: Geometry, rows: Sample, query: Queries) -> tuple[Array, Array]:
    def all_rows(stage: Callable[..., Any], *args: Any, merge: Callable | None = None) -> Any:
        return stage(rows, None, *args)

    anchor, unit = find_anchor(all_rows, geometry, query, jnp.array(True)), geometry.unit(query)
    w = rows.weights * relative_weights(geometry, query, anchor, rows)
    # As in a least-squares fit, nothing rests on weights below ε² of the greatest.
    near = (w > jnp.finfo(w.dtype).eps ** 2 * w.max()) & (anchor.log_weight > -jnp.inf)
    terms = polynomial.local_terms(
        jnp.where(near[:, None], rows.x, query.x[None]), query.x, unit, geometry.degree
    )

    ridge = penalties(geometry, geometry.bandwidth(query) / unit, anchor.gain)
    precision = jnp.kron(model.coupling().astype(w.dtype), jnp.diag(ridge))
    # A query that sees no row is given all of them, so that its derivatives stay finite.
    local = Rows(terms.T, rows.y[:, 0], jnp.where(near.any(), jnp.where(near, w, 0), rows.weights))
    prior = Prior(precision, jnp.zeros_like(precision[0]))
    fit = optimise_traced(Plan(model, False, _MAX_STEPS, False, None, no_minimum=0.0), local, prior)[0]
    coefficients = (
        fit.theta.reshape(geometry.terms, -1) / polynomial.monomials(unit, geometry.degree)[:, None]
    )
    return coefficients, jnp.where(near.any(), fit.status, Status.NO_NEIGHBOURS.value)
