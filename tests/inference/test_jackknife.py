"""errors="cluster" against refits and dense matrices, and errors="HAC" with its own lags."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import fractional_matrix_power
from scipy.signal import lfilter

import jlinear as jl
from tests.problems import newton, problem

ROWS = 240
GROUPS = np.repeat(np.arange(7), [100, 60, 40, 20, 12, 7, 1])


def jackknife(fit, groups):
    """The covariance from refits without each group."""
    labels = np.unique(groups)
    whole = fit(groups >= 0)
    moves = np.array([fit(groups != label) - whole for label in labels])
    return moves.T @ moves * (len(labels) - 1) / len(labels)


def test_least_squares_has_the_jackknife_with_bell_and_mccaffreys_degrees_of_freedom():
    X, y, w = problem("linear", rows=ROWS)
    found = jl.infer(jl.linear, X, y, weights=w, errors="cluster", groups=GROUPS)
    assert_allclose(found.covariance, jackknife(lambda k: newton("linear", X[k], y[k], w[k]), GROUPS))
    X = X * w[:, None] ** 0.5
    residual_maker = np.eye(ROWS) - X @ np.linalg.pinv(X)
    for df, influence in zip(found.coefficient_df, np.linalg.pinv(X), strict=True):
        columns = [
            residual_maker[:, own]
            @ fractional_matrix_power(residual_maker[own][:, own], -0.5)
            @ influence[own]
            for own in np.arange(7)[:, None] == GROUPS[None]
        ]
        values = np.linalg.eigvalsh(np.real(np.inner(columns, columns)))
        assert_allclose(df, values.sum() ** 2 / np.sum(values**2), rtol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["logistic", "softmax"])
def test_other_models_are_one_step_from_the_jackknife(name):
    X, y, _ = problem(name, rows=ROWS)
    model = getattr(jl, name)
    groups = np.arange(ROWS) % 12
    expected = jackknife(lambda k: np.ravel(jl.fit(model, X, y, weights=1.0 * k).theta.T), groups)
    found = jl.infer(model, X, y, errors="cluster", groups=groups)
    assert_allclose(found.stderr.T.ravel(), np.diag(expected) ** 0.5, rtol=0.1)


def test_equal_clusters_give_the_t_test_of_their_means():
    y = problem("linear", rows=ROWS)[1]
    found = jl.infer(jl.linear, np.ones((ROWS, 1)), y, errors="cluster", groups=np.arange(ROWS) // 40)
    assert_allclose(found.stderr, y.reshape(6, 40).mean(axis=1).std(ddof=1) / 6**0.5)
    assert_allclose(found.coefficient_df, 5)


@pytest.mark.slow
def test_hundreds_of_clusters_are_close_to_their_refits():
    X, y, w = problem("linear", rows=1200)
    groups = np.arange(1200) // 3
    found = jl.infer(jl.linear, X, y, weights=w, errors="cluster", groups=groups)
    expected = jackknife(lambda k: newton("linear", X[k], y[k], w[k]), groups)
    assert_allclose(found.stderr, np.diag(expected) ** 0.5, rtol=1e-3)
    assert np.all((found.coefficient_df > 100) & (found.coefficient_df < 400))


@pytest.mark.parametrize("count", [12, pytest.param(300, marks=pytest.mark.slow)])
def test_with_an_effect_for_each_cluster_only_the_slopes_have_errors(count):
    X, y, _ = problem("linear", rows=4 * count)
    groups = np.arange(4 * count) // 4
    found = jl.infer(jl.linear, np.c_[X[:, 1:], np.eye(count)[groups]], y, errors="cluster", groups=groups)
    within = X[:, 1:] - X[:, 1:].reshape(count, 4, 3).mean(axis=1)[groups]
    expected = jackknife(lambda k: np.linalg.lstsq(within[k], y[k])[0], groups)
    assert_allclose(found.stderr[:3], np.diag(expected) ** 0.5, rtol=1e-8 if count < 256 else 5e-3)
    assert np.isnan(found.stderr[3:]).all()


def test_one_treated_cluster_has_no_error_and_two_have_few_degrees_of_freedom():
    X, y, _ = problem("linear", rows=ROWS)
    groups = np.arange(ROWS) // 8
    one, two = (jl.infer(jl.linear, np.c_[X, groups < k], y, errors="cluster", groups=groups) for k in (1, 2))
    assert np.isnan(one.stderr).tolist() == [False] * 4 + [True]
    assert 1 <= two.coefficient_df[4] < 1.5


def test_hac_takes_more_lags_as_the_noise_persists_and_finds_its_variance():
    shocks = np.random.default_rng(0).normal(size=(4000, 2))
    summaries = []
    for rho in 0, 0.9:
        x, noise = lfilter([np.sqrt(1 - rho**2)], [1, -rho], shocks, axis=0).T
        model = jl.LinearRegression(errors="HAC").fit(x[:, None], x + noise)
        long_run = np.array([(1 + rho) / (1 - rho), (1 + rho**2) / (1 - rho**2)])
        assert_allclose(model.stderr_, np.sqrt(long_run / 4000), rtol=0.2)
        summaries.append(model.summary().data)
    independent, persistent = summaries
    assert persistent["lags"] > 5 * independent["lags"]
    assert persistent["coefficients"][1]["df"] < independent["coefficients"][1]["df"] / 5
