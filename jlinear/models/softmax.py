"""Softmax regression, for classes 0, 1, 2, …: h is each class's probability, and the loss is −log h_y.

Only differences between the classes' scores matter, so class 0 scores 0, and z has the others' log-odds
against it. 1 − h_j is always the sum of the other probabilities, which keeps its digits in the tail.

With k classes, X is (m, n) and θ is (n, k − 1). y is (m,), and h is (m, k).

Examples:
    >>> print(jl.softmax.hypothesis(np.zeros((1, 3)), [[1.0]]))
    [[0.25 0.25 0.25 0.25]]
"""

import dataclasses
from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from .._core.checks import as_array, check_count
from .._core.precision import namespace, special
from .._core.types import Numbers
from .logistic import log_h
from .model import Model, document

_MOST_CLASSES = 1000


def _scores(z: Array) -> Array:
    return jnp.insert(z, 0, 0, axis=-1)


def _is_class(z: Array, y: Array) -> Array:
    return jnp.arange(len(z) + 1, dtype=z.dtype) == y


def h(z: Array) -> Array:
    return jax.nn.softmax(_scores(z))


def loss(z: Array, y: Array) -> Array:
    """Logistic regression's loss, for the row's class against all the others."""
    scores = _scores(z)
    own = _is_class(z, y)
    value = -log_h(scores.sum(where=own) - jax.nn.logsumexp(scores, where=~own))
    return jnp.where(own.any(), value, jnp.nan)


def error(z: Array, y: Array) -> Array:
    own = _is_class(z, y)
    return jnp.where(own, -h(z).sum(where=~own), h(z))[1:]


def curvature(z: Array) -> Array:
    same = jnp.eye(len(z) + 1, dtype=bool)
    products = jnp.where(same, 0, jnp.outer(h(z), h(z)))
    return jnp.where(same, products.sum(axis=0, keepdims=True), -products)[1:, 1:]


def harm(move: Array, y: Array) -> Array:
    return _scores(move).max() - _scores(move).sum(where=_is_class(move, y))


def null(y: Numbers, w: Numbers) -> Numbers:
    classes = y.astype(np.int32)
    counts: Numbers
    if namespace(y, w) is np:
        counts = np.bincount(classes, w, minlength=_MOST_CLASSES)
    else:
        counts = jnp.bincount(classes, w, length=_MOST_CLASSES)
    counts = counts.astype(w.dtype)
    return w.sum() * special(counts).entr(counts / w.sum()).sum()


@jax.tree_util.register_static
class Softmax(Model):
    """A model whose width follows from the number of classes, which y or θ shows."""

    def with_classes(self, classes: int) -> Self:
        """The model for classes 0 … classes − 1. It is needed where y is traced."""
        check_count("classes", classes, least=2)
        if classes > _MOST_CLASSES:
            raise ValueError(
                f"y has class numbers up to {classes - 1:,}, and the most classes is {_MOST_CLASSES:,}; "
                "number the classes 0, 1, 2, …"
            )
        return dataclasses.replace(self, width=int(classes) - 1)

    def valid(self, y: Numbers) -> Numbers:
        return (y >= 0) & (y <= (self.width or _MOST_CLASSES)) & (y == y.round())

    def for_targets(self, extent: Callable[[], tuple[float, float]]) -> Self:
        if self.width:
            return self.current()
        try:
            first, last = extent()
        except jax.errors.ConcretizationTypeError:
            raise ValueError(
                "y is traced, so its classes cannot be counted; pass jl.softmax.with_classes(count)"
            ) from None
        if first > 0:
            raise ValueError(
                f"class 0 has no rows, since y starts at {first:g}; number the classes 0, 1, 2, …"
            )
        return self.with_classes(max(2, int(last) + 1)).current()

    def coupling(self) -> np.ndarray:
        """The penalty is on each class's coefficients less their mean, so no class is singled out."""
        return np.eye(self.outputs) - 1 / (self.outputs + 1)

    def _for_theta(self, theta: ArrayLike) -> tuple[Self, Numbers]:
        theta = as_array("theta", theta, (2,))
        model = self
        if not self.width:
            model = self.with_classes(theta.shape[1] + 1)
        return Model._for_theta(model, theta)


softmax = Softmax(
    "softmax",
    h,
    loss,
    error,
    curvature,
    targets="class numbers 0, 1, 2, …",
    convex=True,
    guess=jnp.zeros_like,
    saturated=lambda y: 0 * y,
    constant=lambda y, w: 0 * w.sum(),
    null=null,
    harm=harm,
    shares=_is_class,
)
document(softmax, __doc__)
