"""The GPU's headline table, most important rows first. Each row is one compiled program on device arrays."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import jlinear as jl

from .definitions import Contender, Target, Trial, Workload
from .keops import PYKEOPS
from .local_problem import LocalProblem, flops, on_device, reference, uniform
from .textbook import PLAIN_VMAP, PYTORCH

COLUMNS = 64
MILLION = 2**20


def values(X: Array, y: Array, queries: Array, tau: Array, method: str = "auto") -> Array:
    return jl.lwr(X, y, queries, tau=tau, method=method).value


def gradient(X: Array, y: Array, queries: Array, tau: Array, method: str = "auto") -> tuple[Array, Array]:
    def total(X: Array, tau: Array) -> Array:
        return values(X, y, queries, tau, method).sum()

    return jax.grad(total, (0, 1))(X, tau)


def theta(model: jl.Model, X: Array, y: Array) -> Array:
    return jl.fit(model, X, y, intercept=True).theta


def jitted(name: str, function: Callable, method: str = "auto") -> Contender:
    def prepare(problem: LocalProblem) -> Trial:
        call = jax.jit(functools.partial(function, method=method))
        arguments = on_device(problem)
        if function is gradient:
            return Trial(lambda: call(*arguments), answer=lambda _: None)
        return Trial(lambda: call(*arguments))

    return Contender(name, prepare, gpu_only=method == "fused")


def local(name: str, predictors: int, tau: float, contenders: list[Contender], target: Target) -> Workload:
    return Workload(
        name,
        f"lwr under jit, {predictors} predictors, tau {tau}, a query a row",
        MILLION,
        lambda size, dtype: uniform(size, size, predictors, tau, dtype),
        contenders,
        reference,
        target=target,
        devices=["gpu"],
    )


class Tall(NamedTuple):
    """Correlated columns that are drawn on the device, since the host would take a minute over them."""

    rows: int
    dtype: np.dtype

    @functools.partial(jax.jit, static_argnums=(0, 1))
    def draw(self, logistic: bool) -> tuple[Array, Array]:
        rng = np.random.default_rng(0)
        first, second = jax.random.split(jax.random.key(0))
        mixing = np.eye(COLUMNS) + 0.3 * rng.normal(size=(COLUMNS, COLUMNS))
        true = rng.normal(size=COLUMNS)
        X = jax.random.normal(first, (self.rows, COLUMNS), self.dtype) @ mixing.astype(self.dtype)
        z = X @ (true / np.linalg.norm(mixing @ true)).astype(self.dtype)
        noisy = z + (jax.random.logistic if logistic else jax.random.normal)(second, z.shape, self.dtype)
        return X, (noisy > 0).astype(self.dtype) if logistic else noisy


def distance_to_optimum(logistic: bool, X: Array, y: Array, found: Array) -> float:
    """The size of a plain Newton step from θ in float64, over θ's."""

    @jax.jit
    def sums(X: Array, y: Array, theta: Array) -> tuple[Array, Array]:
        design = jnp.column_stack([jnp.ones(len(X)), X.astype(float)])
        z = design @ theta
        if logistic:
            h = (p := jax.nn.sigmoid(z))
            slope = p * (1 - p)
        else:
            h = z
            slope = jnp.ones_like(z)
        return (h - y.astype(float)) @ design, (design.T * slope[None]) @ design

    theta = np.asarray(found, float)
    step = 2**21
    with jax.enable_x64(True):
        parts = [
            jax.device_get(sums(X[i : i + step], y[i : i + step], theta)) for i in range(0, len(X), step)
        ]
    slope, hessian = map(sum, zip(*parts, strict=True))
    return float(np.abs(np.linalg.solve(hessian, slope)).max() / np.abs(theta).max())


def tall(name: str, model: jl.Model, target: Target) -> Workload:
    def prepare(problem: Tall) -> Trial:
        call = jax.jit(theta)
        data = jax.block_until_ready(problem.draw(model is jl.logistic))
        return Trial(
            lambda: call(model, *data), functools.partial(distance_to_optimum, model is jl.logistic, *data)
        )

    return Workload(
        name,
        f"jl.fit({model!r}) under jit, {COLUMNS} correlated columns",
        2**24,
        Tall,
        [Contender("jlinear", prepare)],
        lambda _: 0.0,
        lambda distance, _: distance,
        target,
        bytes_read=lambda problem: problem.rows * COLUMNS * problem.dtype.itemsize,
        devices=["gpu"],
    )


def within(seconds: float | None = None) -> Target:
    return Target(error=1e-3, seconds=seconds, dtype="float32")


OURS = jitted("jlinear", values)
DENSE = local(
    "gpu-dense",
    4,
    0.3,
    [OURS, jitted("jlinear, fused", values, "fused"), PLAIN_VMAP, PYTORCH, PYKEOPS],
    dataclasses.replace(within(2), against=["plain vmap"], ratio=10),
)
WORKLOADS = [
    dataclasses.replace(DENSE, flops=flops),
    local("gpu-jit-1", 1, 0.05, [OURS], within(0.01)),
    local("gpu-jit-2", 2, 0.1, [OURS], within(0.03)),
    tall("gpu-logistic", jl.logistic, within(0.05)),
    tall("gpu-least-squares", jl.linear, within()),
    Workload(
        "gpu-dense-gradient",
        f"{DENSE.description}; the gradient in X and tau",
        2**18,
        DENSE.make,
        [jitted("jlinear", gradient), jitted("jlinear, fused", gradient, "fused")],
        devices=["gpu"],
    ),
]
