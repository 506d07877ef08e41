"""`vmap` around `lwr` gives what one call gives, and does no more work."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jlinear as jl
from tests.local import textbook, work

pytestmark = pytest.mark.slow

X, Y, QUERIES = textbook.sample(2000, 2, queries=64)
RESPONSES = Y[:, None] + np.random.default_rng(1).standard_normal((len(Y), 6))
TAU = 0.2


def fit(y=Y, queries=QUERIES):
    return jl.lwr(X, y, queries, tau=TAU, kernel=work.GAUSSIAN)


def test_mapped_queries_join_one_batch():
    together, pairs = work.measure(jax.jit(lambda queries: fit(queries=queries)), QUERIES)
    nested = jax.jit(jax.vmap(jax.vmap(lambda query: fit(queries=query))))
    apart, mapped_pairs = work.measure(nested, QUERIES.reshape(8, 8, 2))
    assert_allclose(apart.value.ravel(), textbook.values(X, Y, QUERIES, tau=TAU), atol=1e-11)
    assert_allclose(apart.theta.reshape(64, 3), together.theta, atol=1e-11)
    assert mapped_pairs == pairs


def test_mapped_responses_share_their_weights_but_not_their_faults():
    responses = RESPONSES.copy()
    responses[7, 2] = np.nan
    found, mapped_pairs = work.measure(jax.jit(jax.vmap(fit, 1, 1)), responses)
    _, pairs = work.measure(jax.jit(fit), Y)
    sound = np.arange(6) != 2
    assert_allclose(
        found.value[:, sound], textbook.values(X, RESPONSES, QUERIES, tau=TAU)[:, sound], atol=1e-11
    )
    assert np.all(found.status == np.where(sound, jl.Status.OK, jl.Status.NON_FINITE)[None, :])
    assert np.isnan(found.value[:, 2]).all()
    assert mapped_pairs == pairs


def test_mapped_bandwidths_refit_only_the_queries_in_doubt():
    mapped = jax.jit(jax.vmap(lambda tau: jl.lwr(X, Y, QUERIES, tau=tau, kernel=work.TRICUBE)))
    easy, pairs = work.measure(mapped, np.array([0.6, 0.8, 1.0]))
    hard, more_pairs = work.measure(mapped, np.array([0.6, 0.8, 0.03]))
    assert_allclose(easy.value[1], textbook.values(X, Y, QUERIES, tau=0.8, kernel="tricube"), atol=1e-11)
    assert np.array_equal(hard.value[:2], easy.value[:2])
    sites = textbook.count_sites(X, QUERIES, tau=0.03, kernel="tricube")
    assert np.array_equal(hard.status[2] == jl.Status.OK, sites > 2)
    assert pairs < 1.1 * 3 * len(X) * len(QUERIES) < more_pairs


def test_derivatives_pass_through_a_folded_map():
    def mapped(tau, y):
        return jax.vmap(lambda query: jl.lwr(X, y, query, tau=tau).value[0])(QUERIES)

    def expected(t):
        return textbook.values(X, Y + t * RESPONSES[:, 0], QUERIES, tau=TAU + t).sum()

    in_tau, in_y = jax.jit(jax.grad(lambda *given: jnp.sum(mapped(*given)), (0, 1)))(TAU, Y)
    assert_allclose(in_tau + in_y @ RESPONSES[:, 0], textbook.derivative(expected, 1e-4), rtol=1e-7)
