"""What stands for a quantile loss's derivatives in a sandwich, since it has none at its kink.

The curvature is the density of y at the fit.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from .._core.blocks import ArraySource, Rows
from ..models.model import Model
from ..models.quantile import Quantile
from ..solvers.frame import Frame
from ..solvers.pinball import density
from ..solvers.pinball.plane import Plane, finest, grain_of


def stand_in(model: Quantile, theta: Array, rows: Rows) -> tuple[Model, Array]:
    """A model that reads each row's derivatives from its y, and that y, with shape (2 levels, rows)."""
    source = ArraySource(rows, len(rows.X))
    fixed = ArraySource(jax.lax.stop_gradient(rows), len(rows.X))
    grain = grain_of(fixed.total(finest).peaks)

    def one(point: Array, level: Array) -> Array:
        plane = Plane(Frame.plain(jnp.ones_like(point), grain), point, grain)
        found = plane.residuals(rows)
        half = density.window(fixed, source, plane, level)
        return jnp.stack([found.errors(level), density.densities(found.values, half)])

    levels = jnp.asarray(model.levels, theta.dtype)
    y = jax.vmap(one, (1, 0), 1)(theta.reshape(len(theta), -1), levels)
    return _stand_in_model(model.width), jax.lax.collapse(y, 0, 2)


@functools.cache
def _stand_in_model(width: int | None) -> Model:
    def error(z: Array, y: Array) -> Array:
        return y[: z.size].reshape(z.shape)

    def curvature(z: Array, y: Array) -> Array:
        return jnp.diag(y[z.size :]).reshape(2 * z.shape)

    return Model(
        "stand-in", jnp.asarray, lambda z, y: jnp.sum(error(z, y) * z), error, curvature, width=width
    )
