"""Every method gives what the lecture's formula gives."""

import jax
import pytest
from numpy.testing import assert_allclose

import jlinear as jl
from jlinear.local import lecture
from tests.local import textbook

TAU = 0.3
slow = pytest.mark.slow


def as_in_the_lecture(X, y, queries):
    return lecture.lwr(jl.add_intercept(X), y, jl.add_intercept(queries), TAU)


@pytest.mark.slow
def test_the_lecture_is_weighted_least_squares():
    X, y, queries = textbook.sample(300, 2)
    assert_allclose(as_in_the_lecture(X, y, queries), textbook.values(X, y, queries, tau=TAU), atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "direct", "exact", "tiled", "grid"])
def test_each_method_gives_the_lectures_values(method):
    X, y, queries = textbook.sample(300, 2)
    found = jl.lwr(X, y, queries, tau=TAU, method=method)
    assert_allclose(found.value, as_in_the_lecture(X, y, queries), atol=1e-11)


@pytest.mark.slow
def test_the_tree_gives_the_lectures_theta_for_its_own_weights():
    X, y, queries = textbook.sample(300, 1, queries=5)
    found = jl.lwr(X, y, queries, tau=TAU, kernel="tricube", method="tree")
    for query, theta in zip(queries, found.theta, strict=True):
        weights = textbook.neighbour_weights(X, query, tau=TAU, kernel="tricube")
        assert_allclose(theta, lecture.theta(jl.add_intercept(X), y, weights), atol=1e-10)


@slow
@pytest.mark.parametrize("method", ["exact", "tiled"])
def test_the_gradient_is_that_of_the_lecture(method):
    def ours(X, y, queries):
        return jl.lwr(X, y, queries, tau=TAU, method=method).value

    def gradient(smoother):
        return jax.jit(jax.grad(lambda *data: (smoother(*data) ** 2).sum(), (0, 1, 2)))(*data)

    data = textbook.sample(300, 2)
    for found, expected in zip(gradient(ours), gradient(as_in_the_lecture), strict=True):
        assert_allclose(found, expected, atol=1e-9)
