"""A `Kernel` describes itself. A true description makes a fit quick, and a false one is refused."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jlinear as jl
from tests.local import textbook, work

X, Y, QUERIES = textbook.sample(100, 1)


def test_the_triangular_kernel():
    options = {"tau": 0.4, "kernel": "triangular"}
    expected = textbook.values(X, Y, QUERIES, **options)
    assert_allclose(jl.lwr(X, Y, QUERIES, **options).value, expected, rtol=0, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("weight", "description"),
    [
        (lambda u: (4 - u**2) ** 2, {"support": 2, "polynomial": (16, 0, -8, 0, 1)}),
        (lambda u: 3 * np.e ** (-2 * u**2), {"separable": True}),
    ],
    ids=["polynomial", "separable"],
)
def test_a_users_kernel_gets_a_fast_method_unasked(weight, description):
    X, y, queries = textbook.sample(16_384, 1, 16_384)
    fit, pairs = work.measure(jl.lwr, X, y, queries, tau=0.4, kernel=work.counting(weight, **description))
    support = description.get("support", np.inf)
    expected = textbook.values(X, y, queries[:40], tau=0.4, kernel=lambda u: weight(u) * (u < support))
    assert_allclose(fit.value[:40], expected, rtol=0, atol=1e-9)
    assert pairs < 0.05 * len(X) ** 2  # More than half of the pairs have weight.


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "tau", "kernel"),
    [
        ("gaussian", 0.03, work.GAUSSIAN),
        ("epanechnikov", 0.2, work.counting(lambda u: 1 - u**2, support=1)),
    ],
    ids=["gaussian", "compact"],
)
def test_a_narrow_kernel_skips_most_tiles(name, tau, kernel):
    X, y, queries = textbook.sample(60_000, 3, 16_384)
    fit, pairs = work.measure(jl.lwr, X, y, queries, tau=tau, kernel=kernel, degree=0, method="tiled")
    assert_allclose(fit.value[:20], textbook.values(X, y, queries[:20], tau=tau, kernel=name, degree=0))
    assert 0.001 < pairs / (len(X) * len(queries)) < 0.3


@pytest.mark.parametrize(
    ("weight", "description", "message"),
    [
        (None, {}, "needs a weight"),
        (None, {"polynomial": (1, -1)}, "needs a support"),
        (None, {"polynomial": (1, -1), "support": 0}, "support must be"),
        (None, {"polynomial": (1, -1), "support": 2}, "at least 0"),
        (lambda u: 1 - u**2, {"polynomial": (1, -1), "support": 1}, "polynomial is not its weight"),
        (lambda u: 1 - u, {"polynomial": (1, -1), "support": 1, "squared": True}, "polynomial is not its"),
        (lambda u: jnp.exp(-u), {"separable": True}, "is separable"),
        (lambda u: jnp.exp(-(u**2)), {"separable": True, "support": 3}, "is separable"),
        (lambda u: jnp.sum(u), {}, "keep its shape"),
    ],
)
def test_a_false_description_is_refused(weight, description, message):
    with pytest.raises(ValueError, match=message):
        jl.lwr(X, Y, QUERIES, tau=0.4, kernel=jl.Kernel(weight, **description))


def learned(shape, xp=jnp):
    """A small network of the distance, whose parameters are not all single numbers."""

    def weight(u):
        hidden = xp.tanh(xp.tensordot(u, shape["inner"], 0))
        return xp.exp(-shape["rate"] * u) * (1 + hidden**2).sum(-1)

    return weight


@pytest.mark.slow
@pytest.mark.parametrize("method", ["exact", "tiled"])
def test_a_kernel_with_traced_parameters_has_their_gradient(method):
    shape = {"rate": np.float64(1.5), "inner": np.array([0.5, 2.0])}
    move = {"rate": 1.0, "inner": np.array([-1.0, 2.0])}

    def total(shape):
        return jl.lwr(X, Y, QUERIES, tau=0.4, kernel=learned(shape), method=method).value.sum()

    def expected(t):
        moved = jax.tree.map(lambda start, step: start + t * step, shape, move)
        return textbook.values(X, Y, QUERIES, tau=0.4, kernel=learned(moved, np)).sum()

    value, gradient = jax.jit(jax.value_and_grad(total))(shape)
    slope = sum(np.sum(gradient[name] * move[name]) for name in shape)
    assert_allclose([value, slope], [expected(0), textbook.derivative(expected, 1e-3)], rtol=1e-7)


@pytest.mark.slow
def test_a_traced_kernel_is_the_kernel_of_each_value_and_a_bad_value_gets_a_status():
    def fit(height):
        kernel = jl.Kernel(lambda u: height - u**2, support=1)  # At a height of 1 its edge has no weight.
        return jl.lwr(X, Y, QUERIES, span=0.3, kernel=kernel, stderr="robust")

    mapped = jax.vmap(fit)(np.array([1.0, 2.0, -1.0]))
    for k, height in enumerate([1.0, 2.0]):
        assert_allclose(mapped.value[k], fit(height).value, atol=1e-9)
        assert_allclose(mapped.stderr[k], fit(height).stderr, atol=1e-9)
    assert (np.asarray(mapped.status[2]) == jl.Status.INVALID_INPUT).all()


def test_a_traced_kernel_cannot_claim_to_be_separable():
    def fit(rate):
        return jl.lwr(
            X, Y, QUERIES, tau=0.4, kernel=jl.Kernel(lambda u: jnp.exp(-rate * u**2), separable=True)
        )

    with pytest.raises(ValueError, match="neither polynomial nor separable"):
        jax.jit(fit)(1.0)
