"""The public pure functions under JAX's transforms: a quick sample, and lowering for CUDA."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import jlinear as jl
from tests.problems import THETA, problem

KEY, SGD = jax.random.key(0), optax.sgd(0.01)

# Each maps a number t and the data to a number that varies smoothly with t.
CHEAP = {
    "J_l": lambda t, X, y, w: jl.J_l(t * w[:4], X, y, w),
    "J_c": lambda t, X, y, w: jl.J_c(t * w[:4], X, y, w),
    "J_p": lambda t, X, y, w: jl.J_p(t**2 * w[:4], X, y, w),
    "closed forms": lambda t, X, y, w: jl.logistic.hessian(
        jl.linear.gradient(t * w[:4], X, y) / 99, X, y
    ).sum(),
    "hypothesis": lambda t, X, y, w: jl.logistic.hypothesis(t * w[:2], jl.add_intercept(w)).sum(),
    "log_likelihood": lambda t, X, y, w: jl.log_likelihood(w[:4], t, X, y, w),
    "decide": lambda t, X, y, w: jl.decide(jl.logistic.hypothesis(t * w[:4], X), reject=0.3).risk.sum(),
}
SOLVERS = {
    "train": lambda t, X, y, w: jl.train(jl.J_l, t**2 * w[:4], X, y, optimizer=SGD, epochs=2).theta[1],
    "fit linear": lambda t, X, y, w: jl.fit(jl.linear, X, y, weights=w**t).theta[1],
    "fit logistic": lambda t, X, y, w: jl.fit(jl.logistic, X, y, weights=w**t).theta[1],
    "lwr": lambda t, X, y, w: jl.lwr(X[:, 1], y, X[:3, 2], tau=t).value.sum(),
    "infer": lambda t, X, y, w: jl.infer(jl.linear, X, y, weights=w**t, errors="HC3").interval()[1][1],
    "posterior": lambda t, X, y, w: jl.posterior(jl.linear, X, y, prior=jl.Prior(t)).log_evidence,
    "path": lambda t, X, y, w: jl.path(jl.linear, X, y, 30 * t * w[:2]).loo.sum(),
    "fit_many": lambda t, X, y, w: jl.fit_many(jl.linear, X, X**2, weights=w**t).theta[2, 1],
    "bootstrap": lambda t, X, y, w: jl.bootstrap(KEY, jl.linear, X, y, weights=w**t, replicates=3).theta[
        0, 1
    ],
    "cross_validate": lambda t, X, y, w: jl.cross_validate(KEY, jl.linear, X, y, weights=w**t, folds=3).loss,
}
# Each maps a function of one number to another, and says how many derivatives it takes.
TRANSFORMS = {
    "jit": (jax.jit, 0),
    "vmap": (lambda f: lambda t: jax.vmap(f)(jnp.stack([2 * t, t]))[1], 0),
    "grad": (jax.grad, 1),
    "jvp": (lambda f: lambda t: jax.jvp(f, (t,), (jnp.ones_like(t),))[1], 1),
}
DTYPES = ["float32", "float64"]


def bound(name, dtype):
    data = [jnp.asarray(array, dtype) for array in problem("logistic")]
    return lambda t: (CHEAP | SOLVERS)[name](t, *data)


def check(name, transforms, dtype):
    """The transformed function against differences of the plain one in float64."""
    f, order, step = bound(name, dtype), 0, 1e-3
    for transform in reversed(transforms):
        f, order = TRANSFORMS[transform][0](f), order + TRANSFORMS[transform][1]
    down, here, up = (float(bound(name, "float64")(jnp.asarray(0.75 + k * step))) for k in (-1, 0, 1))
    expected = [here, (up - down) / (2 * step), (up - 2 * here + down) / step**2][order]
    found = f(jnp.asarray(0.75, dtype))
    assert found.dtype == dtype
    assert_allclose(found, expected, rtol=2e-3 if dtype == "float32" else 2e-5, err_msg=str(transforms))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", CHEAP)
def test_the_formulas(name, dtype):
    for transforms in [("jit", "vmap", "grad"), ("jit", "jvp", "grad")]:
        check(name, transforms, dtype)


@pytest.mark.slow
def test_lwr_in_float32():
    check("lwr", ("jit", "vmap", "grad"), "float32")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["train", "fit linear", "fit logistic", "lwr", "bootstrap"])
def test_the_hot_paths_lower_for_cuda_with_full_precision_products(name):
    traced = jax.jit(bound(name, "float32")).trace(jnp.float32(1))
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)
    assert "callback" not in text


def test_the_tiled_path_and_the_perceptron_lower_for_cuda():
    def f(X, y):
        return jl.lwr(X, y, X, tau=0.3).value, jl.fit(jl.perceptron, X, y).theta

    shapes = jax.ShapeDtypeStruct((4096, 4), "float32"), jax.ShapeDtypeStruct((4096,), "float32")
    text = jax.jit(f).trace(*shapes).lower(lowering_platforms=("cuda",)).as_text()
    assert text.count("dot_general") == text.count("[HIGHEST, HIGHEST]") > 0


def test_the_perceptron_under_vmap():
    X = problem("perceptron")[0]
    labels = 1.0 * (np.stack([X @ THETA, X[:, 1]]) > 0)
    fits = jax.jit(jax.vmap(lambda y: jl.fit(jl.perceptron, X, y).theta))(labels)
    assert_allclose(fits, [jl.fit(jl.perceptron, X, y).theta for y in labels])
