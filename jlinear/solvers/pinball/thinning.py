"""A quantile fit to many rows, from a fit to the few that lie near it.

A sample shows about where the plane lies. The rows well above it are merged into one, their weighted mean,
and so are those well below. If the fit to what is left keeps each merged row on its side, it is the fit to
all the rows. This is the preprocessing of Portnoy and Koenker (1997).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._core.blocks import ArraySource, Rows
from ..._core.compiled import jit
from ..._core.flow import while_loop
from ..._core.in_place import InPlace
from ..._core.precision import matmul
from ..._core.sorting import gather, where_set
from ..._core.status import Status
from ..frame import Frame
from .barrier import Descent, first_width, follow_path
from .plane import Plane, targets

_MANY_ROWS = 2**14
_ROUNDS = 4  # the sample's, and three tries
_MOST_STEPS = 150  # A thinned problem that takes more has probably lost a column.
_ROUGH = 0.01  # The sample's path is followed to this share of its first width.
_PROBES = 2048  # rows, which show how wide a band holds the wanted number
_FILL = 0.9  # The band aims at this share of the room, since the probes are only a sample.


class ThinnedFit(NamedTuple):
    plane: Plane
    steps: Array
    solved: Array


class _ThinningRound(NamedTuple):
    attempt: ThinnedFit
    kept: Rows  # in the solvers' coordinates. The last two are the merged ones.
    sides: Array  # +1 for a merged row that is taken to lie above, −1 for one below, and otherwise 0
    number: Array
    going: Array


def suits(source: ArraySource, columns: int) -> bool:
    """Whether the rows lie on one device, and are so many that thinning pays."""
    return source.mesh is None and source.count >= max(_MANY_ROWS, 3 * _size(source.count, columns))


def by_thinning(source: ArraySource, start: Plane, basis: Array, level: Array, max_steps: int) -> ThinnedFit:
    """The minimum, unless the attempt says that it is not `solved`."""
    size = _size(source.count, len(basis))

    def solve(state: _ThinningRound) -> _ThinningRound:
        found = _fit_kept_rows(state, basis, level, min(max_steps, _MOST_STEPS))
        return _next_round(state, source.rows, found.plane.point, found.steps, found.status, basis)

    return while_loop(lambda state: state.going, solve, _sample(source.rows, start, size)).attempt


def _size(rows: int, columns: int) -> int:
    """Portnoy and Koenker's rule, with room to spare for few columns, so that one try mostly serves."""
    return int((rows * (columns + 4)) ** (2 / 3))


def _plain_rows(rows: Rows) -> Rows:
    X = rows.X
    if isinstance(X, InPlace):
        X = X.block(0, len(X), 1)
    if rows.weights is None:
        weights = jnp.ones_like(rows.y)
    else:
        weights = rows.weights
    return Rows(X, targets(rows), weights)


@jit(static_argnums=2)
def _sample(rows: Rows, plane: Plane, size: int) -> _ThinningRound:
    rows = _plain_rows(rows)
    # Steps of the golden ratio fall into no pattern that the rows may have.
    places = (np.arange(size + 2) * (5**0.5 - 1) / 2 % 1 * len(rows.y)).astype(np.int32)
    kept = plane.frame.enter(jax.tree.map(lambda array: gather(array, jnp.asarray(np.sort(places))), rows))
    attempt = ThinnedFit(plane, jnp.int32(0), jnp.array(False))
    return _ThinningRound(attempt, kept, jnp.zeros_like(rows.y), jnp.int32(0), jnp.array(True))


@jit
def _fit_kept_rows(state: _ThinningRound, basis: Array, level: Array, max_steps: int) -> Descent:
    """The fit to the kept rows. Its steps are too short to wait for Python, so it is one program."""
    plane = state.attempt.plane
    plane = plane._replace(frame=Frame.plain(jnp.ones_like(plane.point), plane.frame.unit))
    count = len(state.kept.y)
    near = state.kept._replace(weights=state.kept.weights.at[-2:].set(0))
    width = first_width(ArraySource(near, count), plane, level)
    enough = jnp.where(state.number == 0, _ROUGH * width, 0)
    return follow_path(ArraySource(state.kept, count), plane, basis, level, (width, enough), max_steps)


@jit
def _next_round(
    state: _ThinningRound, rows: Rows, point: Array, steps: Array, status: Array, basis: Array
) -> _ThinningRound:
    """Judge a fit against all the rows, and thin them about it."""
    plane = state.attempt.plane._replace(point=point)
    rows = _plain_rows(rows)
    Z, residuals, w, rounding = plane.residuals(rows)
    found = status == Status.OK.value
    solved = found & (state.number > 0) & jnp.all(state.sides * residuals >= -rounding)

    # The fit is less sure at a row of high leverage, so such a row counts as nearer.
    root_leverage = jnp.linalg.norm(matmul(Z, basis), axis=1)
    distances = jnp.where((w > 0) & (root_leverage > 0), jnp.abs(residuals) / root_leverage, jnp.inf)
    size = len(state.kept.y) - 2
    probes = jnp.sort(distances[:: max(1, len(w) // _PROBES) | 1])
    index, count = where_set((distances <= probes[int(_FILL * len(probes) * size / len(w))]) & (w > 0))
    index = jnp.where(jnp.arange(size, dtype=jnp.int32) < count, index[:size], len(w))
    sides = jnp.where(residuals > 0, jnp.sign(w), -jnp.sign(w)).at[index].set(0, mode="drop")

    y = jnp.where(w > 0, rows.y, 0)
    members = jnp.stack([jnp.where(sides > 0, w, 0), jnp.where(sides < 0, w, 0)])
    totals = members.sum(axis=1)
    shares = members / jnp.where(totals > 0, totals, 1)[:, None]
    merged = Rows(matmul(shares, Z), matmul(shares, y), totals)
    near = Rows(gather(Z, index), gather(y, index), jnp.where(index < len(w), gather(w, index), 0))
    kept = jax.tree.map(lambda *parts: jnp.concatenate(parts), near, merged)

    attempt = ThinnedFit(plane, state.attempt.steps + steps, solved)
    return _ThinningRound(
        attempt, kept, sides, state.number + 1, found & ~solved & (state.number + 1 < _ROUNDS)
    )
