"""Inputs at the edge of what floats can hold, on which a fit must be right or say that it is not."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jlinear as jl
from tests.local import textbook

X, Y, QUERIES = textbook.sample(100, 1)
single = np.float32


def test_a_tiny_tau_or_a_remote_query_gets_a_status():
    fit = jl.lwr(X, Y, [X[3, 0], 0.5], tau=1e-300)
    assert fit.status.tolist() == [jl.Status.RANK_DEFICIENT, jl.Status.NO_NEIGHBOURS]
    assert_allclose(fit.value, [Y[3], np.nan])
    assert jl.lwr(X, Y, [1e20, 1e200], tau=0.1).status.all()


def test_a_kernel_that_has_changed_is_compiled_again():
    def kernel(u):
        return jnp.exp(-rate * u)

    for rate in (1.0, 5.0):
        expected = textbook.values(X, Y, QUERIES, tau=0.2, kernel=lambda u, rate=rate: np.exp(-rate * u))
        assert_allclose(jl.lwr(X, Y, QUERIES, tau=0.2, kernel=kernel).value, expected)
    with pytest.raises(ValueError, match=r"written with jax\.numpy"):
        jl.lwr(X, Y, QUERIES, tau=0.2, kernel=lambda u: np.exp(-u))


def test_causal_refuses_a_scale_from_the_future():
    with pytest.raises(ValueError, match="causal should hide"):
        jl.lwr(X, Y, X, tau=0.2, causal=True, scale="std")


@pytest.mark.slow
def test_a_huge_y_does_not_leak_into_the_fit_that_leaves_it_out():
    fit = jl.lwr(X, np.where(np.arange(100) == 5, 1e18, Y), X, tau=0.2, leave_out=True, method="grid")
    assert_allclose(fit.value[5], textbook.values(np.delete(X, 5), np.delete(Y, 5), X[5], tau=0.2), atol=1e-9)


@pytest.mark.slow
def test_traced_integers_keep_their_digits():
    steps = 10 * np.arange(100)
    with jax.enable_x64(False):
        found = jax.jit(lambda x, y: jl.lwr(x, y, x, tau=30.0).value)(1_700_000_000 + steps, Y)
    assert_allclose(found, textbook.values(steps, Y, steps, tau=30), atol=1e-5)


@pytest.mark.slow
def test_a_span_in_float32_outlasts_an_x_at_1e20():
    X, y, queries = textbook.sample(100, 2)
    X[-1] = 1e20
    found = jax.jit(lambda *args: jl.lwr(*args, span=0.5))(single(X), single(y), single(queries))
    assert_allclose(found.value, textbook.values(X, y, queries, span=0.5), atol=1e-4)


@pytest.mark.slow
def test_the_tree_in_float32_takes_any_unit():
    found = jl.lwr(single(1e-13 * X), single(Y), single(1e-13 * QUERIES), span=0.9, method="tree")
    assert_allclose(found.value, textbook.values(X, Y, QUERIES, span=0.9), atol=1e-4)


@pytest.mark.slow
def test_a_ridge_in_float32_beside_a_few_rows_of_weight():
    weights, options = single(np.arange(100) < 6), {"tau": 0.5, "ridge": 100.0}
    found = jax.jit(
        lambda w: jl.lwr(single(X), single(Y), single(QUERIES), weights=w, method="tiled", **options)
    )
    assert_allclose(found(weights).value, jl.lwr(X[:6], Y[:6], QUERIES, **options).value, atol=1e-5)


@pytest.mark.slow
def test_derivatives_in_float32_outlast_far_clusters_and_a_lost_query():
    x = single(np.vstack([X, X + 2048])).round(2)
    y, queries = single(np.tile(Y, 2)), np.vstack([x[:20], x[100:120], single([[1e20]])])

    def values(tau, method="tiled"):
        return jl.lwr(x, y, queries, tau=tau, kernel="tricube", degree=0, method=method).value[:-1]

    up, down = (
        textbook.values(x, y, queries[:-1], tau=t, kernel="tricube", degree=0) for t in (0.30001, 0.29999)
    )
    assert_allclose(jax.jacfwd(values)(single(0.3)), (up - down) / 2e-5, atol=1e-3)
    gradient = jax.grad(lambda y: jl.lwr(x, y, queries, tau=0.3, degree=2).value[0])(y)
    assert_allclose(gradient, textbook.smoother_matrix(x, queries[:1], tau=0.3, degree=2)[0], atol=1e-4)
