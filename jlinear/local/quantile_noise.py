"""The least-squares problem that a local quantile resembles, from which its bandwidth is chosen.

To first order, a quantile is the mean of  z + (level − [y < z]) / density  (Bahadur, 1966). Those responses
are noisier the further the level lies in a tail, so such a level gets a wider neighbourhood.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import ndtri

from .._core.blocks import ArraySource, Rows
from .._core.compiled import jit
from ..models.quantile import Quantile
from ..solvers.frame import Frame
from ..solvers.pinball import density
from ..solvers.pinball.plane import Plane, finest, grain_of

_CLIPPED = 0.02  # the share of the rows at each end that the first round pulls in
# Epanechnikov's estimate of a density has this relative variance, over the weight in its window.
_DENSITY_NOISE = 0.8


def without_outliers(y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Responses for a first bandwidth, by least squares."""
    return np.clip(y, *np.quantile(y[weights > 0], [_CLIPPED, 1 - _CLIPPED]))


def widening(model: Quantile) -> float:
    """The levels' bandwidth over the mean's, if the noise is normal, by Yu and Jones (1998)."""
    levels = model.levels
    normal = np.exp(-(ndtri(levels) ** 2) / 2) / np.sqrt(2 * np.pi)
    return float(np.max(levels * (1 - levels) / normal**2) ** 0.2)


def slopes(model: Quantile, z: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each row's error, and the density that stands for its curvature, with a column for each level."""
    found = np.isfinite(z).all(axis=1)
    errors = np.empty_like(z)
    curvatures = np.empty_like(z)
    for j, level in enumerate(model.levels):
        rows = Rows(np.where(found, z[:, j], 0)[:, None], y, weights * found)
        errors[:, j], curvatures[:, j] = _of_level(rows, level)
    # A fit with no residuals has no density, and no noise either.
    exact = np.isnan(curvatures)
    return np.where(found[:, None], errors * ~exact, np.nan), np.where(exact, 1, curvatures)


def degrees_of_freedom(model: Quantile, size: np.ndarray) -> np.ndarray:
    """Those of a standard error, whose density comes from a few of the `size` rows in a neighbourhood."""
    return 1 + size * np.asarray(_share(size, model.levels[0])) / (2 * _DENSITY_NOISE)


_share = jit(density.share)


@jit
def _of_level(rows: Rows, level: Array) -> tuple[Array, Array]:
    """The rows' one column is the fit, so the plane has a slope of 1."""
    table = ArraySource(rows, len(rows.y))
    grain = grain_of(table.total(finest).peaks)
    one = jnp.ones_like(rows.y, shape=1)
    plane = Plane(Frame.plain(one, grain), one, grain)
    return plane.residuals(rows).errors(level), density.overall(table, plane, level)
