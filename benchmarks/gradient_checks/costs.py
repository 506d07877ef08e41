"""Scalar costs with right gradients and with planted faults."""

import functools
import itertools
import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
from jax.test_util import check_grads

import jlinear as jl

SCALES = [1e-6, 1e-3, 1.0, 1e3, 1e6]
FAULTS = {
    "sign": lambda g, theta, X, y: -g(theta, X, y),
    "factor of 2": lambda g, theta, X, y: 2 * g(theta, X, y),
    "1% too large": lambda g, theta, X, y: 1.01 * g(theta, X, y),
    "mean for sum": lambda g, theta, X, y: g(theta, X, y) / len(y),
    "a row dropped": lambda g, theta, X, y: g(theta, X[1:], y[1:]),
    "an entry dropped": lambda g, theta, X, y: g(theta, X, y).at[0].set(0),
    "entries swapped": lambda g, theta, X, y: g(theta, X, y)[::-1],
}


def _softened(theta, X, y):
    return jnp.sum(jnp.sqrt(jnp.var(y) + (X @ theta - y) ** 2))


def _softened_gradient(theta, X, y):
    return ((X @ theta - y) / jnp.sqrt(jnp.var(y) + (X @ theta - y) ** 2)) @ X


COSTS = {
    "J_l": (jl.linear.cost, jl.linear.gradient),
    "-J_c": (jl.logistic.cost, jl.logistic.gradient),
    "J_p": (jl.perceptron.cost, jl.perceptron.gradient),
    "pseudo-Huber": (_softened, _softened_gradient),
}


class Case(NamedTuple):
    name: str
    faulty: bool
    f: Callable
    gradient: Callable
    args: tuple

    @property
    def wrapped(self) -> Callable:
        """f of θ alone, with the gradient as its `custom_vjp`."""
        f = jax.custom_vjp(lambda theta: self.f(theta, *self.args[1:]))
        f.defvjp(
            lambda theta: (f(theta), theta), lambda theta, g: (g * self.gradient(theta, *self.args[1:]),)
        )
        return f


def cases(seed: int = 0) -> Iterator[Case]:
    """For each cost, scale and float type: the right gradient, and one fault."""
    rng, faults = np.random.default_rng(seed), itertools.cycle(FAULTS.items())
    for (name, (f, right)), scale, dtype in itertools.product(COSTS.items(), SCALES, ["float32", "float64"]):
        X, theta = scale * rng.normal(size=(30, 3)), rng.normal(size=3)
        if name in ("J_l", "pseudo-Huber"):
            y = scale * rng.normal(size=30)
        else:  # The first row is a mistake, so that dropping it is a fault.
            theta, y = theta / scale, np.append(X[0] @ theta < 0, rng.random(29) < 0.5)
        args = tuple(jnp.asarray(array, dtype) for array in (theta, X, y))
        slip, fault = next(faults)
        yield Case(f"{name}, {scale:g}, {dtype}", False, f, right, args)
        yield Case(f"{name}, {scale:g}, {dtype}, {slip}", True, f, functools.partial(fault, right), args)


def by_hand(case: Case) -> str:
    return jl.check_gradient(case.f, *case.args, gradient=case.gradient).verdict


def as_custom_vjp(case: Case) -> str:
    return jl.check_gradient(case.wrapped, case.args[0]).verdict


def with_jax(case: Case) -> str:
    try:
        check_grads(lambda theta: case.wrapped(jnp.asarray(theta)), case.args[:1], order=1, modes=["rev"])
    except AssertionError:
        return "fail"
    return "pass"


def with_scipy(case: Case, relative: bool = False) -> str:
    """It returns a distance and leaves the threshold to its user."""
    theta, *data = case.args

    def at(function: Callable) -> Callable:
        return lambda point: np.asarray(function(jnp.asarray(point, theta.dtype), *data), float)

    with warnings.catch_warnings(action="ignore"):
        distance = scipy.optimize.check_grad(at(case.f), at(case.gradient), np.asarray(theta))
    return (
        "pass" if distance <= 1e-3 * (np.linalg.norm(at(case.gradient)(theta)) if relative else 1) else "fail"
    )


CHECKERS = {
    "jlinear, with a hand gradient": by_hand,
    "jlinear, as a `custom_vjp`": as_custom_vjp,
    "`jax.test_util.check_grads`": with_jax,
    "`scipy.optimize.check_grad` under 1e-3": with_scipy,
    "the same, under 1e-3 of the gradient": lambda case: with_scipy(case, relative=True),
}
