"""`check_gradient`: gather the slopes from every source, and have them judged."""

import dataclasses
import numbers
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._core.checks import as_array, is_concrete
from .._core.precision import working_dtype
from . import differences
from .report import Report
from .sources import FORWARD, HAND, REVERSE, Function, Layout
from .verdict import Evidence, judge

# Up to this many coordinates are checked one by one. More are checked along a few random directions.
MOST_COORDINATES = 64
_DIRECTIONS, _RUNGS_ALONG_DIRECTIONS, _RUNGS = 4, 23, 64


def check_gradient(
    f: Callable[..., Any],
    theta: Any,
    *args: Any,
    gradient: Callable[..., Any] | None = None,
    hessian: Callable[..., Any] | None = None,
    seed: int = 0,
) -> Report:
    """Compare reverse mode, forward mode, a hand derivation and finite differences for `f(theta, *args)`.

    The formulas are compared in float64, whatever the type of θ, and then each gradient is held against its
    own value in that type. A function that accepts only float32 is checked in float32.

    Args:
        f: A scalar JAX function of an array or a pytree.
        gradient, hessian: Hand derivations, which take the same arguments as f.
        seed: For the random directions along which a large θ is checked.

    Returns:
        A `Report`, whose `verdict` is "pass", "fail", "kink" or "inconclusive". Print it.
    """
    for name, function in {"f": f, "gradient": gradient or f, "hessian": hessian or f}.items():
        if not callable(function):
            raise ValueError(f"{name} must be a function of (theta, *args), but it is {function!r}")
    if not is_concrete(theta, args):
        raise ValueError("check_gradient reads values, so it cannot run under jit, vmap or grad")
    if isinstance(theta, list) and all(isinstance(entry, numbers.Real) for entry in theta):
        theta = np.array(theta, float)
    dtype = working_dtype(*jax.tree.leaves(theta))
    theta = jax.tree.map(lambda leaf: as_array("theta", leaf, tuple(range(33))), theta)
    if not sum(leaf.size for leaf in jax.tree.leaves(theta)):
        raise ValueError("theta is empty")
    layout = Layout.of(theta)
    point = layout.vector("theta", theta).astype(dtype).astype(float)

    with jax.numpy_dtype_promotion("standard"), jax.default_matmul_precision("highest"):
        return _check(f, layout, point, args, dtype, gradient, hessian, seed)


def assert_gradient(f: Callable[..., Any], theta: Any, *args: Any, **options: Any) -> Report:
    """`check_gradient`, raising AssertionError unless it passes, or is consistent with a kink."""
    report = check_gradient(f, theta, *args, **options)
    if not report:
        raise AssertionError(str(report))
    return report


def _check(
    f: Callable,
    layout: Layout,
    point: np.ndarray,
    args: tuple,
    dtype: Any,
    gradient: Any,
    hessian: Any,
    seed: int,
) -> Report:
    given = Function(f, layout, point, args, dtype)
    own = _gradients(given, gradient)
    report = None
    if dtype != np.float64:
        with jax.enable_x64(True):
            try:
                wide = Function(f, layout, point, given.args, np.float64)
                gradients = _gradients(wide, gradient)
            except (TypeError, ValueError):  # f insists on float32.
                gradients = {}
            if gradients.keys() == own.keys() and own:
                wide.calls += given.calls + 2
                report = _compare(wide, gradients, hessian, seed, own | {"f": np.array(given.centre)})
    return _compare(given, own, hessian, seed, {}) if report is None else report


def _gradients(function: Function, gradient: Any) -> dict[str, np.ndarray]:
    """The whole gradient, from each source that has one."""
    found = {} if gradient is None else {HAND: function.layout.vector("gradient", function.by_hand(gradient))}
    try:
        return {REVERSE: function.reverse()} | found
    except (TypeError, ValueError, NotImplementedError):  # Such as a while loop, or NumPy code.
        return found


def _compare(function: Function, gradients: dict, hessian: Any, seed: int, narrow: dict) -> Report:
    point, rng = function.point.astype(float), np.random.default_rng(seed)
    typical = np.concatenate(
        [np.full(len(p), np.linalg.norm(p) / max(len(p), 1) ** 0.5) for p in function.layout.split(point)]
    )
    sizes = np.maximum(abs(point), typical)
    sizes = np.where(sizes > 0, sizes, 1)
    eps = float(np.finfo(function.dtype).eps)
    if len(point) <= MOST_COORDINATES:
        directions = np.diag(sizes)
        # At zero nothing shows the unit, so the ladder starts lower.
        firsts = np.where(point != 0, 64 * eps * np.maximum(abs(point) / sizes, 1e-6), 1e-6 * eps)
        rungs = _RUNGS
    else:
        directions = sizes * rng.standard_normal((_DIRECTIONS, len(point)))
        firsts, rungs = np.full(_DIRECTIONS, 1024 * eps), _RUNGS_ALONG_DIRECTIONS

    def slope(direction: np.ndarray, first: float) -> differences.Slope:
        j = np.argmax(abs(direction))

        def along(t: float) -> tuple[float, float]:
            moved = (point + t * direction).astype(function.dtype)
            taken = (moved[j] - point[j]) / direction[j] if rungs == _RUNGS else t
            return float(taken), function(moved)

        return differences.measure(along, function.centre, function.eps, first, rungs)

    with np.errstate(all="ignore"):
        claims = {
            name: np.array([(v * g)[v != 0].sum() for v in directions]) for name, g in gradients.items()
        }
    try:
        claims[FORWARD] = function.forward(directions)
    except (TypeError, ValueError, NotImplementedError):  # A custom_vjp has reverse mode only.
        if not claims:
            function.reverse()  # There is nothing to check, and this says why.
    slopes = list(map(slope, directions, firsts))
    lengths = {leaf.shape[0] for leaf in jax.tree.leaves(function.args) if getattr(leaf, "ndim", 0)}
    report = judge(Evidence(function, sizes, rungs == _RUNGS, slopes, claims, gradients, narrow, lengths))
    if hessian is None:
        return report
    second = _check_hessian(function, hessian, sizes, rng)
    order = ["pass", "kink", "inconclusive", "fail"]
    return dataclasses.replace(
        report, verdict=max(report.verdict, second.verdict, key=order.index), hessian=second
    )


def _check_hessian(function: Function, hessian: Callable, sizes: np.ndarray, rng: Any) -> Report:
    """H u is the gradient of u · ∇f, so a random u turns this into another gradient check."""
    layout, matrix = function.layout, function.layout.matrix(function.by_hand(hessian))
    diagonal = abs(np.diagonal(matrix))
    u = rng.standard_normal(len(sizes)) / np.where(diagonal > 0, np.sqrt(diagonal), 1 / sizes)

    def along(theta: Any) -> Any:
        vector = jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(theta)])
        return jnp.dot(jax.grad(function.flat)(vector), jnp.asarray(u, function.dtype))

    inner = Function(along, layout, function.point, (), function.dtype)
    gradients = _gradients(inner, None) | {"the hand Hessian": matrix @ u}
    return _compare(inner, gradients, None, int(rng.integers(2**31)), {})
