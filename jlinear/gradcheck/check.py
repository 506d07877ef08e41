"""`check_gradient`: gather the slopes from every source, and have them judged."""

import dataclasses
import functools
import numbers
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._core.checks import as_array, is_concrete
from .._core.precision import working_dtype
from . import differences
from .locate import locate
from .report import Finding, Report
from .sources import FORWARD, HAND, REVERSE, UNTRACEABLE, Function, Layout
from .verdict import Evidence, judge, judge_each

# Up to this many coordinates are checked one by one. More are checked along a few random directions.
MOST_COORDINATES = 64
_DIRECTIONS, _RUNGS_ALONG_DIRECTIONS, _RUNGS = 4, 23, 64
_HAND_HESSIAN = "the hand Hessian"


def check_gradient(
    f: Any,
    theta: Any,
    *args: Any,
    gradient: Any = None,
    hessian: Any = None,
    seed: int = 0,
) -> Report:
    """Compare reverse mode, forward mode, a hand derivation and finite differences for `f(theta, *args)`.

    The formulas are compared in float64, whatever the type of θ, and then each gradient is held against its
    own value in that type. A function that accepts only float32 is checked in float32.

    Args:
        f: A scalar JAX function of an array or a pytree. It may be a NumPy function if `gradient` is given.
            A `Model` stands for its cost, with its own gradient and Hessian as the hand derivations.
        gradient, hessian: Hand derivations: functions of the same arguments as f, or their values at θ.
        seed: For the random directions along which a large θ is checked.

    Returns:
        A `Report`, whose `verdict` is "pass", "fail", "kink" or "inconclusive". Print it.

    Examples:
        >>> theta = np.array([1.0, 2.0])
        >>> jl.check_gradient(lambda t: jnp.sum(t**2), theta, gradient=lambda t: 2 * t).verdict
        'pass'
    """
    if all(hasattr(f, name) for name in ("cost", "gradient", "hessian")):
        gradient = f.gradient if gradient is None else gradient
        f, hessian = f.cost, f.hessian if hessian is None else hessian
    if not callable(f):
        raise ValueError(f"f must be a function of (theta, *args), but it is {f!r}")
    if not is_concrete(theta, args):
        raise ValueError("check_gradient reads values, so it cannot run under jit, vmap or grad")
    if isinstance(theta, list) and all(isinstance(entry, numbers.Real) for entry in theta):
        theta = np.array(theta, float)
    dtype = working_dtype(*jax.tree.leaves(theta))
    theta = jax.tree.map(lambda leaf: as_array("theta", leaf, tuple(range(33))), theta)
    if not sum(leaf.size for leaf in jax.tree.leaves(theta)):
        raise ValueError("theta is empty")
    layout = Layout.of(theta)
    point = layout.vector("theta", theta)
    values = [given for given in (gradient, hessian) if given is not None and not callable(given)]
    # A value cannot be worked out again in float64, so it has only the digits of what it came from.
    coarse = bool(values) and any(map(_is_narrow, jax.tree.leaves((values, theta, args))))

    with jax.numpy_dtype_promotion("standard"), jax.default_matmul_precision("highest"):
        return _check(f, layout, point, args, dtype, gradient, hessian, seed, coarse)


def assert_gradient(f: Any, theta: Any, *args: Any, **options: Any) -> Report:
    """`check_gradient`, raising AssertionError unless it passes, or is consistent with a kink.

    Examples:
        >>> _ = jl.assert_gradient(lambda t: jnp.sum(t**2), np.array([1.0, 2.0]), gradient=lambda t: 2 * t)
    """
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
    coarse: bool,
) -> Report:
    def compare(function: Function, gradients: dict, narrow: dict) -> Report:
        function.coarse, rng = coarse, np.random.default_rng(seed)
        report = _compare(function, gradients, rng, narrow)
        if hessian is None:
            return report
        return report.with_hessian(_check_hessian(function, gradients, gradient, hessian, rng))

    given = Function(f, layout, point, args, dtype)
    own = _gradients(given, gradient)
    if dtype != np.float64:
        # Functions are all held to the rounded inputs. A value belongs to the inputs as they were given.
        rounded = all(source is None or callable(source) for source in (gradient, hessian))
        at, others = (given.point, given.args) if rounded else (point, args)
        with jax.enable_x64(True):
            try:
                wide = Function(f, layout, at, others, np.float64)
                gradients = _gradients(wide, gradient)
            except (TypeError, ValueError):  # f insists on float32.
                gradients = {}
            if gradients.keys() == own.keys() and own:
                wide.calls += given.calls + 2
                return compare(wide, gradients, own | {"f": np.array(given.centre)})
    return compare(given, own, {})


def _is_narrow(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jnp.floating) and leaf.dtype.itemsize < 8


def _gradients(function: Function, gradient: Any) -> dict[str, np.ndarray]:
    """The whole gradient, from each source that has one."""
    found = {} if gradient is None else {HAND: function.layout.vector("gradient", function.by_hand(gradient))}
    try:
        return {REVERSE: function.reverse()} | found
    except UNTRACEABLE:
        return found


def _sizes(function: Function) -> np.ndarray:
    """Each coordinate's unit."""
    point = function.point.astype(float)
    typical = np.concatenate(
        [np.full(len(p), np.linalg.norm(p) / max(len(p), 1) ** 0.5) for p in function.layout.split(point)]
    )
    sizes = np.maximum(abs(point), typical)
    return np.where(sizes > 0, sizes, 1)


def _compare(function: Function, gradients: dict, rng: np.random.Generator, narrow: dict) -> Report:
    point, sizes = function.point.astype(float), _sizes(function)
    eps = float(np.finfo(function.dtype).eps)
    if len(point) <= MOST_COORDINATES:
        directions = np.diag(sizes)
        # At zero nothing shows the unit, so the ladder starts lower.
        firsts = np.where(point != 0, 64 * eps * np.maximum(abs(point) / sizes, 1e-6), 1e-6 * eps)
        rungs = _RUNGS
    else:
        directions = sizes * rng.standard_normal((_DIRECTIONS, len(point)))
        if function.eps < 1e-10 and gradients:
            directions[_DIRECTIONS // 2 :] *= _evening(
                function.layout, sizes * next(iter(gradients.values()))
            )
        firsts, rungs = np.full(_DIRECTIONS, 1024 * eps), _RUNGS_ALONG_DIRECTIONS

    def slope(direction: np.ndarray, first: float) -> differences.Slope:
        j = np.argmax(abs(direction))

        def along(t: float) -> tuple[float, float]:
            moved = (point + t * direction).astype(function.dtype)
            taken = (moved[j] - point[j]) / direction[j] if rungs == _RUNGS else t
            return float(taken), function(moved)

        found = differences.measure(along, function.centre, function.eps, first, rungs)
        if function.coarse and found.central.step > 0:
            # Rounding θ moves its gradient by a share of the bend over all of θ, even at a minimum.
            found = found._replace(bend=4 * found.bend / min(found.central.step, 1))
        return found

    lengths = {leaf.shape[0] for leaf in jax.tree.leaves(function.args) if getattr(leaf, "ndim", 0)}

    def gather(directions: np.ndarray) -> Evidence:
        claims = _claims(function, gradients, directions)
        slopes = list(map(slope, directions, firsts))
        return Evidence(function, sizes, rungs == _RUNGS, slopes, claims, gradients, narrow, lengths)

    def probe(whole: np.ndarray, first: int, stop: int) -> Finding:
        direction = np.zeros((1, len(point)))
        direction[0, first:stop] = whole[first:stop]
        # Along one coordinate, the slopes are shown as that entry of the gradient.
        lone = stop - first == 1
        direction[0, first] = sizes[first] if lone else direction[0, first]
        return judge_each(gather(direction), [sizes[first] if lone else 1.0])[0]

    report = judge(gather(directions))
    failed = [finding for finding in report.findings if finding.verdict == "fail"]
    named = {f"direction {i}": direction for i, direction in enumerate(directions)}
    unplaced = failed and all(finding.path in named for finding in failed)
    if unplaced and (places := locate(functools.partial(probe, named[failed[0].path]), function.layout)):
        note = f"The fault lies in {', '.join(place.path for place in places)}."
        return dataclasses.replace(
            report,
            findings=places + report.findings,
            notes=[*report.notes, note],
            evaluations=function.calls + 1,
        )
    return report


def _evening(layout: Layout, gradient: np.ndarray) -> np.ndarray:
    """Factors that shrink the steep leaves, so that they cannot drown a fault in a gentle one."""
    leaves = layout.split(np.where(np.isfinite(gradient), gradient, 0))
    slopes = np.array([np.linalg.norm(leaf) for leaf in leaves])
    slopes = np.maximum(slopes, 1e-3 * slopes.max()) if slopes.any() else np.ones(len(slopes))
    return np.repeat(slopes.min() / slopes, [len(leaf) for leaf in leaves])


def _claims(function: Function, gradients: dict, directions: np.ndarray) -> dict[str, np.ndarray]:
    """Each source's slope in each direction."""
    with np.errstate(all="ignore"):
        claims = {
            name: np.array([(v * g)[v != 0].sum() for v in directions]) for name, g in gradients.items()
        }
    try:
        return claims | {FORWARD: function.forward(directions)}
    except UNTRACEABLE as error:
        if claims:
            return claims
        raise ValueError(
            "JAX cannot differentiate f, so there is no gradient to check; for a NumPy function pass "
            f"gradient=, or write f with jax.numpy. JAX raised {type(error).__name__}"
        ) from error


def _check_hessian(
    function: Function, gradients: dict, gradient: Any, hessian: Any, rng: np.random.Generator
) -> Report:
    """H u is the gradient of u · ∇f, so a random u turns this into another gradient check."""
    if REVERSE not in gradients and not callable(gradient):
        raise ValueError("f has no reverse mode, so to check its Hessian pass a function as gradient=")
    layout, matrix = function.layout, function.layout.matrix(function.by_hand(hessian))
    diagonal, sizes = abs(np.diagonal(matrix)), _sizes(function)
    u = rng.standard_normal(len(sizes)) / np.where(diagonal > 0, np.sqrt(diagonal), 1 / sizes)

    def along(theta: Any) -> Any:
        vector = jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(theta)])
        if REVERSE not in gradients:
            return layout.vector("gradient", function.by_hand(gradient, vector)) @ u
        return jnp.dot(jax.grad(function.flat)(vector), jnp.asarray(u, function.dtype))

    inner = Function(along, layout, function.point, (), function.dtype)
    inner.coarse = function.coarse
    claims = _gradients(inner, None) | {_HAND_HESSIAN: matrix @ u}
    return _compare(inner, claims, np.random.default_rng(rng.integers(2**31)), {})
