"""Standard errors that wait until they are read, so that a fit that only predicts does not pay for them."""

from typing import Any

import jax
import numpy as np
from jax import Array

from .._core.blocks import Rows
from .._core.compiled import jit
from ..inference.errors import Errors, Sandwich, sandwich
from ..inference.freedom import Influence
from ..inference.scores import Scores
from ..models.model import Model
from ..solvers.optimum import Fit
from .boundary import run

# Rows of up to this many entries are copied. A copy of more would slow the fit, so a sample is kept.
_COPIED = 2**17
_SAMPLED = 2**12
# The share by which the cost of the kept rows may differ from the fit's, beyond rounding.
_TOLERANCE = 1e-4


class Deferred:
    """The rows of a fit with errors="auto". The caller may still hold them, and write into them."""

    def __init__(self, rows: Rows) -> None:
        self._stride = 1
        if rows.X.size > _COPIED:
            self._stride = rows.X.size // _SAMPLED
        self._sample = jax.tree.map(lambda array: array[:: self._stride].copy(), rows)
        self._rows = self._sample if self._stride == 1 else rows

    def measure(self, model: Model, fit: Fit, null_cost: Any) -> Sandwich | None:
        """The errors, or None if the rows are no longer those that were fitted."""
        if self._stride > 1 and self._changed(model, fit, null_cost):
            return None
        return run(sandwich, model, fit, self._rows, Errors("auto"), None)

    def _changed(self, model: Model, fit: Fit, null_cost: Any) -> bool:
        """The sample shows a change to a whole column, and the cost one to a few rows that would matter."""
        pairs = zip(jax.tree.leaves(self._rows), jax.tree.leaves(self._sample), strict=True)
        if not all(np.array_equal(array[:: self._stride], sample) for array, sample in pairs):
            return True
        rounding = np.finfo(fit.theta.dtype).eps ** 0.5 * np.nan_to_num(abs(null_cost))
        difference = abs(run(_cost, model, fit, self._rows) - fit.cost)
        return np.isfinite(fit.cost) and not difference <= _TOLERANCE * abs(fit.cost) + rounding


@jit
def _cost(model: Model, fit: Fit, rows: Rows) -> Array:
    return Scores(model, fit, rows).losses.sum()


def as_stored(found: Sandwich | None) -> dict[str, Any] | None:
    """Plain dictionaries, so that a pickle names none of these classes."""
    if found is None:
        return None
    return found._asdict() | {"influence": found.influence and found.influence._asdict()}


def from_stored(stored: dict[str, Any] | None) -> Sandwich | None:
    if stored is None:
        return None
    found = Sandwich(**stored)
    if found.influence is None:
        return found
    return found._replace(influence=Influence(**stored["influence"]))
