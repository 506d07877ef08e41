"""The self-test's work: small seeded problems, each with the call that solves it and NumPy's answer."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import numpy as np
import optax

import jlinear as jl

from .._core.types import PyTree
from . import answers

# A global problem has too many entries for the NumPy interpreter, so the device makes every pass over it.
_ROWS = 16_384
_COLUMNS = 8
_LOCAL_ROWS = 2048
_CHECKED = 32


class Case(NamedTuple):
    name: str
    call: Callable[..., PyTree]  # of the arrays, on the device
    arrays: tuple[np.ndarray, ...]
    answer: Callable[..., PyTree]  # of the same arrays, on the host
    is_local: bool = False  # A small local fit must be kept from the NumPy interpreter.


def cases(fused: bool) -> Iterator[Case]:
    """The numbers are sixty-fourths, so both float types hold them, and the perceptron's sums, exactly."""
    rng = np.random.default_rng(0)

    def draw(*shape: int) -> np.ndarray:
        return np.round(64 * rng.uniform(-1, 1, shape)) / 64

    X = draw(_ROWS, _COLUMNS)
    theta = draw(_COLUMNS)
    y = X @ theta + draw(_ROWS)
    labels = 1.0 * (X @ theta + rng.logistic(size=_ROWS) > 0)
    for name in answers.MODELS:
        if name == "softmax":
            at = draw(_COLUMNS, 2)
        else:
            at = theta / 2
        if name == "linear":
            targets = y
        else:
            targets = labels + (y > 1) * (name in ("poisson", "softmax"))
        yield Case(f"cost: {name}", _cost(getattr(jl, name)), (at, X, targets), _twice(name))
    yield from _solvers(X, y, labels, 1 + draw(_ROWS, 4))

    x = rng.uniform(-1, 1, (_LOCAL_ROWS, 2)).astype(np.float32).astype(float)
    curve = np.sin(3 * x[:, 0]) + draw(_LOCAL_ROWS) / 8
    for method in ["exact", "tiled", "grid", "tree"] + ["fused"] * fused:
        if method == "tree":
            kernel = "tricube"
        else:
            kernel = "gaussian"
        rows = x[:, : 1 + (method not in ("grid", "tree"))]
        yield _local(method, rows, curve.astype(np.float32).astype(float), 1024, kernel, method=method)
    yield _local(
        "likelihood", x[:, :1], 1.0 * (curve + rng.logistic(size=len(x)) > 0), _CHECKED, model=jl.logistic
    )
    yield Case("local: attention", _attention, tuple(draw(3, 256, 16)), answers.attention, is_local=True)


def _attention(*arrays: jax.Array) -> jax.Array:
    query, key, value = (array[:, None] for array in arrays)
    return jax.numpy.asarray(jl.local_attention(query, key, value, is_causal=True))[:, 0]


def _cost(model: jl.Model) -> Callable[..., PyTree]:
    return jax.jit(lambda *args: (*jax.value_and_grad(model.cost)(*args), model.gradient(*args)))


def _twice(name: str) -> Callable[..., PyTree]:
    """The cost, and the gradient for both autodiff and the closed form."""
    return lambda *args: (*(found := answers.cost(name, *args)), found[1])


def _solvers(X: np.ndarray, y: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Iterator[Case]:
    def fit(name: str, model: jl.Model, targets: np.ndarray, answer: Callable, **options: PyTree) -> Case:
        return Case(f"solver: {name}", lambda *a: jl.fit(model, *a, **options).theta, (X, targets), answer)

    yield fit("least squares", jl.linear, y, answers.least_squares)
    yield fit("Newton", jl.logistic, labels, answers.logistic)
    yield fit("Firth", jl.logistic, labels, functools.partial(answers.logistic, firth=True), firth=True)
    yield fit("lasso", jl.linear, y, functools.partial(answers.lasso, l1=1600), prior=jl.Prior(l1=1600.0))
    yield fit("perceptron", jl.perceptron, labels, answers.perceptron, max_steps=1)
    options: dict[str, PyTree] = {"optimizer": optax.sgd(2e-5), "epochs": 20}
    yield Case(
        "solver: descent",
        lambda *a: jl.train(jl.J_l, *a, **options).theta,
        (np.zeros(_COLUMNS), X, y),
        lambda _, X, y: answers.descent(X, y, 2e-5, 20),
    )
    yield Case(
        "solver: many fits",
        lambda X, y, weights: jl.fit_many(jl.logistic, X, y, weights=weights).theta,
        (X, labels, weights),
        lambda X, y, weights: np.array([answers.logistic(X, y, w) for w in weights.T]),
    )


def _local(
    name: str, x: np.ndarray, y: np.ndarray, count: int, kernel: str = "gaussian", **options: PyTree
) -> Case:
    return Case(
        f"local: {name}",
        lambda *a: np.asarray(jl.lwr(*a, tau=0.25, kernel=kernel, **options).value)[:_CHECKED],
        (x, y, x[:count]),
        lambda x, y, queries: answers.local(x, y, queries[:_CHECKED], 0.25, kernel, "model" in options),
        is_local=True,
    )
