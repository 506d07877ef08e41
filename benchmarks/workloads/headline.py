"""The GPU's headline table, most important rows first. Each row is one compiled program on device arrays."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jlinear as jl

from ..definitions import Contender, Target, Trial, Workload
from ..local_problem import LocalProblem, reference, uniform
from ..peers.keops import PYKEOPS
from ..peers.textbook import PLAIN_VMAP, PYTORCH
from .dense import flops
from .traced import on_device

COLUMNS = 64
ON_A_GPU = {"devices": ["gpu"], "headline": True}


def values(X, y, queries, tau, method="auto"):
    return jl.lwr(X, y, queries, tau=tau, method=method).value


def gradient(X, y, queries, tau, method="auto"):
    return jax.grad(lambda *args: values(*args, method).sum(), (0, 3))(X, y, queries, tau)


def theta(model, X, y):
    return jl.fit(model, X, y, intercept=True).theta


def jitted(name: str, function: Callable, method: str = "auto") -> Contender:
    def prepare(problem: LocalProblem) -> Trial:
        call, arguments = jax.jit(functools.partial(function, method=method)), on_device(problem)
        return Trial(lambda: call(*arguments), np.asarray if function is values else lambda _: None)

    return Contender(name, prepare)


def local(name: str, predictors: int, tau: float, *contenders: Contender, **options) -> Workload:
    return Workload(
        name,
        f"lwr under jit, {predictors} predictors, tau {tau}, a query a row" + options.pop("also", ""),
        options.pop("size", 2**20),
        lambda size, dtype: uniform(size, size, predictors, tau, dtype),
        contenders,
        options.pop("reference", reference),
        **options | ON_A_GPU,
    )


class Tall(NamedTuple):
    """Correlated columns that are drawn on the device, since the host would take a minute over them."""

    rows: int
    dtype: np.dtype

    @functools.partial(jax.jit, static_argnums=(0, 1))
    def draw(self, logistic: bool) -> tuple[jax.Array, jax.Array]:
        rng, (first, second) = np.random.default_rng(0), jax.random.split(jax.random.key(0))
        mixing, true = np.eye(COLUMNS) + 0.3 * rng.normal(size=(COLUMNS, COLUMNS)), rng.normal(size=COLUMNS)
        X = jax.random.normal(first, (self.rows, COLUMNS), self.dtype) @ mixing.astype(self.dtype)
        z = X @ (true / np.linalg.norm(mixing @ true)).astype(self.dtype)
        noisy = z + (jax.random.logistic if logistic else jax.random.normal)(second, z.shape, self.dtype)
        return X, (noisy > 0).astype(self.dtype) if logistic else noisy


def distance_to_optimum(logistic: bool, X: jax.Array, y: jax.Array, theta: jax.Array) -> float:
    """The size of a plain Newton step from θ in float64, over θ's."""

    @jax.jit
    def sums(X, y, theta):
        design = jnp.column_stack([jnp.ones(len(X)), X.astype(float)])
        z = design @ theta
        h, slope = (p := jax.nn.sigmoid(z), p * (1 - p)) if logistic else (z, jnp.ones_like(z))
        return (h - y.astype(float)) @ design, (design.T * slope[None]) @ design

    theta, step = np.asarray(theta, float), 2**21
    with jax.enable_x64(True):
        parts = [
            jax.device_get(sums(X[i : i + step], y[i : i + step], theta)) for i in range(0, len(X), step)
        ]
    slope, hessian = map(sum, zip(*parts, strict=True))
    return float(np.abs(np.linalg.solve(hessian, slope)).max() / np.abs(theta).max())


def tall(name: str, model: jl.Model, target: Target) -> Workload:
    def prepare(problem: Tall) -> Trial:
        call, data = jax.jit(theta), jax.block_until_ready(problem.draw(model is jl.logistic))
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
        **ON_A_GPU,
    )


def target(seconds: float | None = None, **others) -> Target:
    return Target(error=1e-3, seconds=seconds, dtype="float32", **others)


OURS, FUSED = jitted("jlinear", values), jitted("jlinear, fused", values, "fused")
DENSE = target(2, against=["plain vmap"], ratio=10)
WORKLOADS = [
    local("gpu-dense", 4, 0.3, OURS, FUSED, PLAIN_VMAP, PYTORCH, PYKEOPS, target=DENSE, flops=flops),
    local("gpu-jit-1", 1, 0.05, OURS, target=target(0.01)),
    local("gpu-jit-2", 2, 0.1, OURS, target=target(0.03)),
    tall("gpu-logistic", jl.logistic, target(0.05)),
    tall("gpu-least-squares", jl.linear, target()),
    local(
        "gpu-dense-gradient",
        4,
        0.3,
        jitted("jlinear", gradient),
        jitted("jlinear, fused", gradient, "fused"),
        also="; the gradient in X and tau",
        size=2**18,
        reference=None,
    ),
]
