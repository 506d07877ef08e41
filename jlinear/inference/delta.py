"""The delta method: a smooth function of θ is about normal, with the covariance J Σ Jᵀ for its Jacobian J."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import betainc, gammaincc

from .._core.compiled import jit
from .._core.precision import matmul
from .._core.types import Numbers
from . import freedom
from .freedom import Influence
from .student import critical_value, two_sided_tail


class Uncertainty(NamedTuple):
    """All that a function of θ needs of a fit's errors."""

    root: Array
    df: Numbers  # unless a sandwich with an influence is in force
    robust: Numbers
    influence: Influence | None


class Estimate(NamedTuple):
    """A function of θ: its value, standard error, t or z, test of 0 and interval, in the value's shape."""

    value: Numbers
    stderr: Numbers
    statistic: Numbers
    p_value: Numbers
    lower: Numbers
    upper: Numbers


class JointTest(NamedTuple):
    """Wald's test that several quantities are all 0. It is NaN unless their covariance has full rank.

    Attributes:
        statistic: F on `restrictions` and `df` degrees of freedom, or χ² on the former if `df` is infinite.
    """

    statistic: Numbers
    restrictions: Numbers
    df: Numbers
    p_value: Numbers


def check_function(function: Callable[[Numbers], object], shape: tuple[int, ...]) -> None:
    """JAX reads an index past θ's end as the last entry, where NumPy refuses it."""
    try:
        with np.errstate(all="ignore"):
            function(np.ones(shape))
    except IndexError as error:
        raise ValueError(f"theta has shape {shape}, and is indexed by position from 0: {error}") from None
    except (AttributeError, TypeError, ValueError):  # It may need a JAX array. The real call will tell.
        pass


def linearise(
    function: Callable[[Array], Numbers], theta: Array, aliased: Array | None = None
) -> tuple[Array, Array]:
    """The function's value, and its Jacobian, which has the value's axes and one for the flat θ.

    That is NaN where the value depends on an `aliased` entry, which the data do not determine.
    """

    def of_flat(flat: Array) -> Array:
        with jax.default_matmul_precision("highest"):
            return jnp.asarray(function(flat.reshape(theta.shape[::-1]).T), theta.dtype)

    flat = jnp.asarray(theta).T.ravel()
    value = of_flat(flat)
    if value.size < theta.size:
        jacobian = jax.jacrev(of_flat)(flat)
    else:
        jacobian = jax.jacfwd(of_flat)(flat)
    if aliased is not None:
        jacobian = jnp.where(
            (jacobian != 0) & jnp.broadcast_to(aliased.T.ravel(), jacobian.shape), jnp.nan, jacobian
        )
    return value, jacobian


def check_single(root: Array) -> None:
    if root.ndim != 2:
        raise ValueError("this result holds many fits; call its method under vmap")


@jit
def spread(jacobian: Array, errors: Uncertainty) -> tuple[Array, Array]:
    """Each quantity's variance, and its degrees of freedom, which are one number if all share them."""
    return with_freedom(jnp.sum(matmul(jacobian, errors.root) ** 2, axis=-1), jacobian, errors)


def with_freedom(variance: Array, jacobian: Array, errors: Uncertainty) -> tuple[Array, Array]:
    """The variances, which are NaN where the data cannot show them, and their degrees of freedom."""
    if errors.influence is None:
        return variance, errors.df
    df = jax.lax.cond(
        errors.robust,
        functools.partial(freedom.of_each, errors.influence, jacobian),
        lambda: jnp.full(variance.shape, errors.df, variance.dtype),
    )
    return jnp.where(jnp.isnan(df), jnp.nan, variance), df


@jit
def estimate(value: Array, jacobian: Array, errors: Uncertainty, level: Numbers) -> Estimate:
    variance, df = spread(jacobian, errors)
    stderr = jnp.sqrt(variance)
    statistic = value / jnp.where(stderr > 0, stderr, jnp.nan)
    half = critical_value(level, df) * stderr
    return Estimate(value, stderr, statistic, two_sided_tail(statistic, df), value - half, value + half)


@jit
def joint_test(value: Array, jacobian: Array, errors: Uncertainty) -> JointTest:
    value = value.ravel()
    used = jnp.ones(len(value), bool)
    f, df = wald(value, jacobian.reshape(len(value), -1), errors, used)
    count = len(value)
    normal = df == jnp.inf
    finite = jnp.where(normal, 1, df)
    p_value = jnp.where(
        normal,
        gammaincc(count / 2, count * f / 2),
        betainc(finite / 2, count / 2, finite / (finite + count * f)),
    )
    return JointTest(jnp.where(normal, count * f, f), jnp.int32(count), df, p_value)


def wald(value: Array, jacobian: Array, errors: Uncertainty, used: Array) -> tuple[Array, Array]:
    """F for the test that the `used` entries of a vector are 0, and its denominator's degrees of freedom."""
    count = jnp.sum(used, dtype=value.dtype)
    stderr, triangle = _correlation_root(matmul(jacobian, errors.root), used)
    whitened = solve_triangular(triangle, jnp.where(used, value, 0) / stderr, lower=True)
    full_rank = jnp.abs(jnp.diagonal(triangle)).min() > jnp.finfo(value.dtype).eps ** 0.6
    f = jnp.where(full_rank, jnp.sum(whitened**2) / count, jnp.nan)
    if errors.influence is None:
        return f, errors.df

    # A covariance with few degrees of freedom makes this Hotelling's T².
    directions = jax.lax.stop_gradient(matmul(jacobian, errors.influence.basis))
    lengths, triangle = _correlation_root(directions, used)
    directions = solve_triangular(
        triangle, jnp.where(used[:, None], directions / lengths[:, None], 0), lower=True
    )
    df = freedom.of_several(errors.influence, directions, count)
    spare = df - count + 1
    shrinkage = jnp.where(df == jnp.inf, 1, spare / df)
    return f * jnp.where(errors.robust, shrinkage, 1), jnp.where(errors.robust, spare, errors.df)


def _correlation_root(root: Array, used: Array) -> tuple[Array, Array]:
    """The rows' lengths, and a triangular root of their correlations. An unused row is apart from all."""
    apart = jnp.diag((~used).astype(root.dtype))
    rows = jnp.hstack([jnp.where(used[:, None], root, 0), apart])
    lengths = jnp.linalg.norm(rows, axis=1)
    return lengths, jnp.linalg.qr((rows / lengths[:, None]).T, mode="r").T
