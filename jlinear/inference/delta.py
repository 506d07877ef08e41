"""The delta method: a smooth function of θ is about normal, with the covariance J Σ Jᵀ for its Jacobian J."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import betainc, gammaincc

from .._core.precision import matmul
from .student import critical_value, two_sided_tail


class Estimate(NamedTuple):
    """A function of θ: its value, standard error, t or z, test of 0 and interval, in the value's shape."""

    value: Any
    stderr: Any
    statistic: Any
    p_value: Any
    lower: Any
    upper: Any


class JointTest(NamedTuple):
    """Wald's test that several quantities are all 0. It is NaN unless their covariance has full rank.

    Attributes:
        statistic: F on `restrictions` and `df` degrees of freedom, or χ² on the former if `df` is infinite.
    """

    statistic: Any
    restrictions: Any
    df: Any
    p_value: Any


def check_function(function: Callable[[Any], Any], shape: tuple[int, ...]) -> None:
    """JAX reads an index past θ's end as the last entry, where NumPy refuses it."""
    try:
        with np.errstate(all="ignore"):
            function(np.ones(shape))
    except IndexError as error:
        raise ValueError(f"theta has shape {shape}, and is indexed by position from 0: {error}") from None
    except (AttributeError, TypeError, ValueError):  # It may need a JAX array. The real call will tell.
        pass


def propagate(
    function: Callable[[Array], Any], theta: Array, root: Array, aliased: Array | None = None
) -> tuple[Array, Array]:
    """The function's value, and a root of its covariance, which has the value's axes and one more.

    That is NaN where the value depends on an `aliased` entry, which the data do not determine.
    """
    if root.ndim != 2:
        raise ValueError("this result holds many fits; call its method under vmap")

    def of_flat(flat: Array) -> Array:
        with jax.default_matmul_precision("highest"):
            return jnp.asarray(function(flat.reshape(theta.shape[::-1]).T), theta.dtype)

    value = of_flat(flat := jnp.asarray(theta).T.ravel())
    jacobian = (jax.jacrev if value.size < theta.size else jax.jacfwd)(of_flat)(flat)
    if aliased is not None:
        jacobian = jnp.where(
            (jacobian != 0) & jnp.broadcast_to(aliased.T.ravel(), jacobian.shape), jnp.nan, jacobian
        )
    return value, matmul(jacobian, root)


def estimate(value: Array, root: Array, df: Array, level: Any) -> Estimate:
    stderr = jnp.sqrt(jnp.sum(root**2, axis=-1))
    statistic, half = value / jnp.where(stderr > 0, stderr, jnp.nan), critical_value(level, df) * stderr
    return Estimate(
        value, stderr, statistic, jnp.asarray(two_sided_tail(statistic, df)), value - half, value + half
    )


def joint_test(value: Array, root: Array, df: Array) -> JointTest:
    count, root = value.size, root.reshape(value.size, -1)
    stderr = jnp.linalg.norm(root, axis=1)
    scaled = jnp.pad(root / stderr[:, None], ((0, 0), (0, max(count - root.shape[1], 0))))
    triangle = jnp.linalg.qr(scaled.T, mode="r")
    wald = jnp.sum(solve_triangular(triangle.T, value.ravel() / stderr, lower=True) ** 2)
    wald = jnp.where(jnp.abs(jnp.diagonal(triangle)).min() > jnp.finfo(wald.dtype).eps ** 0.6, wald, jnp.nan)
    normal, finite = df == jnp.inf, jnp.where(df < jnp.inf, df, 1)
    p_value = jnp.where(
        normal, gammaincc(count / 2, wald / 2), betainc(finite / 2, count / 2, finite / (finite + wald))
    )
    return JointTest(jnp.where(normal, wald, wald / count), jnp.int32(count), df, p_value)
