"""The coordinates that solvers work in, where no column's unit or origin matters.

Z = (X − centre) · scale has entries of size about 1, and Z φ = X θ. Both steps are exact in floating
point. A point φ in these coordinates is turned into θ only at the end.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core import twofold
from .._core.blocks import ArraySource, Rows, Source, Totals
from .._core.compiled import jit
from .._core.fusions import reduce_rows
from .._core.status import Status, first_status
from .._core.twofold import Twofold
from ..models.chain_rule import with_intercept
from ..models.model import Model
from ..models.priors import Prior

# From this many entries on, reading X takes longer than compiling a kernel more.
_LARGE = 2**20


class Frame(NamedTuple):
    """The shift and the scale of each column."""

    centre: Array
    scale: Array  # powers of two
    is_intercept: Array  # marks the constant column that absorbs the centre, if there is one
    constant: Array  # that column's value
    unit: Array  # the size of an ordinary z

    @classmethod
    def plain(cls, ones: Array, unit: Array) -> "Frame":
        """The frame that leaves the columns as they are, given a 1 for each."""
        return cls(0 * ones, ones, jnp.arange(len(ones)) == 0, ones[0], unit)

    def enter(self, rows: Rows) -> Rows:
        """Rows with Z for X. Those without weight are cleared, so they cannot overflow, but keep any NaN."""
        used = rows.weights > 0
        X = with_intercept(rows.X, len(self.scale))
        Z = jnp.where(used[:, None], (X - self.centre[None]) * self.scale[None], 0 * X)
        y, offset = jax.tree.map(lambda a: jnp.where(used, a, 0 * a), (rows.y, rows.offset))
        return Rows(Z, y, rows.weights, offset)

    def transform(self, X: Array) -> Array:
        """X T for any rows, even if they have no weight or the constant column is perturbed."""
        X = with_intercept(X, len(self.scale))
        ones = jnp.sum(jnp.where(self.is_intercept[None], X, 0), axis=1, keepdims=True) / self.constant
        return (X - ones * self.centre[None]) * self.scale[None]

    def matrix(self, outputs: int) -> Array:
        """T, such that θ = T φ."""
        shift = self.centre * self.scale / self.constant
        T = jnp.diag(self.scale) - jnp.where(self.is_intercept[:, None], shift[None], 0)
        return jnp.kron(jnp.eye(outputs, dtype=T.dtype), T)

    def theta(self, point: Twofold) -> Array:
        """T φ for the flat φ, without the cancellation in the intercept."""
        return jax.vmap(self._theta)(jax.tree.map(lambda a: a.reshape(-1, len(self.scale)), point)).ravel()

    def point(self, theta: Array) -> Array:
        """The flat φ of a θ."""
        theta = theta.T.reshape(-1, len(self.scale))
        moved = jnp.sum(theta * self.centre[None], axis=1, keepdims=True) / self.constant
        return ((theta + jnp.where(self.is_intercept[None], moved, 0)) / self.scale[None]).ravel()

    def _theta(self, point: Twofold) -> Array:
        theta = Twofold(point.high * self.scale, point.low * self.scale)
        terms = twofold.multiply(jnp.where(self.is_intercept, self.constant, -self.centre), theta)
        return jnp.where(
            self.is_intercept, twofold.total(terms, 0).rounded() / self.constant, theta.rounded()
        )


def survey(source: Source, model: Model, prior: Prior) -> tuple[Frame, Prior, Array]:
    """One pass over the rows. Returns the frame, the prior on φ, and the status of the input."""
    measure = _extent
    if isinstance(source, ArraySource) and source.rows.weights is None and source.rows.X.size >= _LARGE:
        measure = _unweighted_extent
    return _choose_frame(source.total(measure, model), model, prior)


def unit_of(model: Model, largest_target: Array) -> Array:
    """The size of an ordinary z. That is y's size, or 1 behind a link. If in doubt, the lesser is safe."""
    unit = jnp.where(largest_target > 0, largest_target, 1)
    if model.dispersed:
        return unit
    return jnp.minimum(unit, 1)


def _extent(rows: Rows, model: Model) -> Totals:
    X, y, weights, offset = rows
    used = weights > 0
    if offset is None:
        target = y
    else:
        target = y - offset
    faulty = (weights < 0) | (used & ~model.valid(y))
    sums, (largest_target,) = reduce_rows(
        sums=(weights, faulty.astype(y.dtype), 0 * target), peaks=(jnp.where(used, jnp.abs(target), 0),)
    )
    _, ends = reduce_rows(peaks=tuple(jnp.where(used[:, None], column, -jnp.inf) for column in (X, -X)))
    return Totals(sums, (*ends, largest_target))


def _unweighted_extent(rows: Rows, model: Model) -> Totals:
    """The same where every row is used, which spares two masked copies of X."""
    sums, (*_, largest_target) = _extent(rows._replace(X=rows.X[:, :1]), model)
    high = rows.X
    low = rows.X
    for _ in range(2):  # Halves are compared where they lie, and a reduction would first copy them.
        half = (len(high) + 1) // 2
        high = jnp.maximum(high[:half], high[-half:])
        low = jnp.minimum(low[:half], low[-half:])
    return Totals(sums, (high.max(axis=0), -low.min(axis=0), largest_target))


@jit
def _choose_frame(extent: Totals, model: Model, prior: Prior) -> tuple[Frame, Prior, Array]:
    (weight, faults, zero), (high, negated_low, largest_target) = extent
    added = len(prior.mean) // model.outputs - len(high)
    high, low = (jnp.pad(a, (added, 0), constant_values=1) for a in (high, -negated_low))

    # A penalised or bounded intercept is not free to absorb a shift.
    free = (high == low) & (high != 0) & ~(prior.penalised() | prior.bounded())[: len(high)]
    columns = np.arange(len(free), dtype=np.int32)
    first_free = jnp.where(free, columns, len(free)).min()
    is_intercept = columns == first_free
    has_intercept = first_free < len(free)
    # Subtracting a number within a factor of two is exact, and any other column is near enough to zero.
    near = jnp.where(low > 0, low, high)
    far = jnp.where(low > 0, high, low)
    remote = ((low > 0) | (high < 0)) & (jnp.abs(far) / 2 <= jnp.abs(near))
    centre = jnp.where(remote & has_intercept & ~is_intercept, near, 0)

    size = jnp.maximum(high - centre, centre - low)
    # A float with no bits of mantissa is a power of two.
    scale = 1 / jax.lax.reduce_precision(jnp.where(size > 0, size, 1), jnp.finfo(size.dtype).nexp, 0)
    constant = jnp.where(has_intercept, jnp.where(is_intercept, high, 0).sum(), 1)

    scaled = prior.rescaled(jnp.tile(scale, model.outputs))
    status = first_status(
        (~jnp.isfinite(weight + zero), Status.NON_FINITE),
        ((faults > 0) | (weight <= 0) | jnp.isnan(prior.precision[0, 0]), Status.INVALID_INPUT),
    )
    return Frame(centre, scale, is_intercept, constant, unit_of(model, largest_target)), scaled, status
