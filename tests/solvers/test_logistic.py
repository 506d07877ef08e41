import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog
from scipy.special import expit

import jlinear as jl
from tests.problems import THETA, newton, problem


def is_separated(X, y):
    """Whether some direction moves no row away from its label, and some row towards it."""
    signed = X * (2 * y - 1)[:, None]
    return -linprog(-signed.sum(axis=0), -signed, np.zeros(len(y)), bounds=(-1, 1)).fun > 1e-7


def borderline(seed):
    """Small samples with strong effects. Odd seeds have tied rows, for quasi-complete separation."""
    rng = np.random.default_rng(seed)
    X = problem("logistic", seed, 24)[0]
    X = np.sign(np.round(X)) if seed % 2 else X
    return X, 1.0 * (X @ THETA * rng.uniform(1, 6) + rng.logistic(size=24) > 0)


@pytest.mark.slow
def test_each_fit_under_vmap_agrees_with_a_linear_program_on_separation():
    X, y = map(np.array, zip(*map(borderline, range(400)), strict=True))
    fits = jax.vmap(lambda X, y: jl.fit(jl.logistic, X, y))(X, y)
    expected = np.array([is_separated(*data) for data in zip(X, y, strict=True)])
    assert 100 < expected.sum() < 300
    assert np.asarray(fits.status).tolist() == np.where(expected, jl.Status.SEPARATED, 0).tolist()


@pytest.mark.slow
def test_a_large_finite_effect_is_not_flagged():
    x = np.append(np.linspace(-1, 1, 58), [-1e-4, 1e-4])
    X, y = np.column_stack([np.ones(60), x]), np.append(x[:58] > 0, [1.0, 0.0])
    result = jl.fit(jl.logistic, X, y)
    assert result.status == 0
    assert result.theta[1] > 100
    assert_allclose(jl.logistic.gradient(result.theta, X, y), 0, atol=1e-12)


def test_quasi_complete_separation_and_firths_remedy():
    X, y = jl.add_intercept(np.repeat([0.0, 1], [8, 4])), [0, 1, 0, 0, 1, 0, 1, 0, 1, 1, 1, 1]
    result = jl.fit(jl.logistic, X, y)
    assert (int(result.status), np.sign(result.separating).tolist()) == (jl.Status.SEPARATED, [0, 1])
    firth = jl.fit(jl.logistic, X, y, firth=True)
    assert firth.status == 0
    assert_allclose(firth.theta, [-0.4519851237430572, 2.649209701079277], rtol=1e-8)
    assert jl.fit(jl.logistic, X, y, prior=jl.Prior(1e-3)).status == 0


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["plain", "sorted", "rare", "separated"])
def test_many_rows_start_from_a_sample(kind):
    X, y, _ = problem("logistic", rows=140_000)
    if kind == "sorted":
        X, y = X[np.argsort(y)], np.sort(y)
    if kind in ("rare", "separated"):  # The sample misses this column.
        X[:, 3], X[1:5, 3], y[1:5] = 0, 1, [1, 1, 1, kind == "separated"]
    result = jl.fit(jl.logistic, X, y)
    assert int(result.status) == (jl.Status.SEPARATED if kind == "separated" else jl.Status.OK)
    if kind != "separated":
        assert_allclose(result.theta, newton("logistic", X, y), rtol=1e-9)


def test_too_few_steps_are_reported():
    assert int(jl.fit(jl.logistic, *problem("logistic")[:2], max_steps=1).status) == jl.Status.MAX_STEPS


@pytest.mark.parametrize("prior", [None, jl.Prior(2.0)])
def test_max_steps_gives_that_iterate_of_newtons_method(prior):
    (X, y, _), theta, precision = problem("logistic"), np.zeros(4), 2.0 * bool(prior)
    for steps in (1, 2, 3):
        h = expit(X @ theta)
        hessian = (X.T * h * (1 - h)) @ X + precision * np.eye(4)
        theta = theta - np.linalg.solve(hessian, X.T @ (h - y) + precision * theta)
        result = jl.fit(jl.logistic, X, y, prior=prior, max_steps=steps, curvature=True)
        assert_allclose(result.theta, theta)
        assert_allclose(result.cost, np.sum(np.logaddexp(0, X @ theta) - y * (X @ theta)))
        assert result.steps == steps
