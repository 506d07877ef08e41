"""Quantile regression, from Koenker and Bassett (1978), "Regression quantiles".

The loss is the pinball: a row above the fit costs `level` for each unit of its residual, and one below costs
1 − level. At the minimum, that share of the rows' weight lies below the fit.
"""

import dataclasses
import pkgutil
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.checks import as_array
from .._core.precision import namespace
from .._core.types import Numbers
from . import storing
from .model import Model

Level = float | tuple[float, ...]


def h(z: Array) -> Array:
    """Fits for several levels can cross. Sorting them never takes them further from the true quantiles.

    That is shown by Chernozhukov, Fernández-Val and Galichon (2010), "Quantile and probability curves without
    crossing".
    """
    if jnp.ndim(z) == 0:
        return z
    return jnp.sort(z)


def pinball(residual: Numbers, level: Numbers) -> Numbers:
    return (level - 0.5) * residual + abs(residual) / 2


@dataclasses.dataclass(frozen=True)
class _Loss:
    level: Level

    def __call__(self, z: Array, y: Array) -> Array:
        return jnp.sum(pinball(y - z, jnp.asarray(self.level, jnp.result_type(z))))


@dataclasses.dataclass(frozen=True)
class _Error:
    level: Level

    def __call__(self, z: Array, y: Array) -> Array:
        """At the kink, this is the mean of the two slopes."""
        return 0.5 - jnp.asarray(self.level, jnp.result_type(z)) - jnp.sign(y - z) / 2


@dataclasses.dataclass(frozen=True)
class _Null:
    level: Level

    def __call__(self, y: Numbers, w: Numbers) -> Numbers:
        """The cost at the weighted quantiles of y."""
        xp = namespace(y, w)
        levels = xp.atleast_1d(xp.asarray(self.level, y.dtype))
        order = xp.argsort(y)
        below = xp.cumsum(w[order])
        best = y[order[xp.argmax(below[None] >= levels[:, None] * below[-1], axis=1)]]
        return xp.sum(w[None] * pinball(y[None] - best[:, None], levels[:, None]))


def curvature(z: Array, y: Array) -> Array:
    return jnp.zeros_like(z, shape=2 * jnp.shape(z))


def saturated(y: Numbers) -> Numbers:
    return 0 * y


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, repr=False)
class Quantile(Model):
    """The model that `quantile` makes."""

    level: Level = dataclasses.field(default=0.5, kw_only=True)

    def __post_init__(self) -> None:
        if self.loss != _Loss(self.level):
            raise ValueError("jl.quantile's solver is for its own loss and level; call jl.quantile again")

    def __repr__(self) -> str:
        return f"jlinear.quantile({np.asarray(self.level).tolist()})"

    def __reduce__(self) -> storing.Reduced:
        return storing.by_call((pkgutil.resolve_name, ("jlinear:quantile",)), self.level)

    @property
    def shipped(self) -> bool:
        return self.h is h

    @property
    def title(self) -> str:
        return f"quantile ({', '.join(self.entries)})"

    @property
    def entries(self) -> list[str]:
        return [str(level) for level in self.levels]

    @property
    def levels(self) -> np.ndarray:
        """The level of each entry of z."""
        return np.atleast_1d(self.level)


def quantile(level: float | Sequence[float]) -> Quantile:
    """The model whose fit has this share of the rows below it. With 0.5 it is the median.

    Args:
        level: A number between 0 and 1, or k of them in rising order. z then has k entries and θ has shape
            (n, k). The model's h sorts them, so that predictions do not cross.

    Examples:
        >>> y = np.array([3.0, 1.0, 2.0, 100.0, 4.0])
        >>> print(jl.fit(jl.quantile(0.5), np.ones((5, 1)), y).theta)
        [3.]
    """
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(level)):
        raise ValueError("level is part of the model, so it cannot be traced; for several, pass a list")
    levels = np.asarray(as_array("level", level, (0, 1)), float)
    if not (levels.size and np.all((levels > 0) & (levels < 1))):
        raise ValueError(f"level must lie between 0 and 1, such as 0.9, but it is {levels.tolist()}")
    fixed: Level
    if levels.ndim == 0:
        fixed = float(levels)
        width = None
    elif np.all(np.diff(levels) > 0):
        fixed = tuple(levels.tolist())
        width = len(levels)
    else:
        raise ValueError(f"the levels must rise, but they are {levels.tolist()}")
    return Quantile(
        "quantile",
        h,
        _Loss(fixed),
        _Error(fixed),
        curvature,
        "pinball",
        targets="finite numbers",
        width=width,
        saturated=saturated,
        null=_Null(fixed),
        level=fixed,
    )
