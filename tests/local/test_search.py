"""The search for τ, against the leave-one-out error of the oracle."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jlinear as jl
from tests.local import textbook


def leave_one_out(X, y, tau):
    L = textbook.smoother_matrix(X, X, tau=tau)
    return np.mean(((y - L @ y) / (1 - np.diagonal(L))) ** 2)


def test_a_narrow_valley_beats_the_end_of_the_range():
    x = np.linspace(-1, 1, 100)
    y = x + 0.82 * np.sin(30 * x) + np.random.default_rng(2).standard_normal(100)
    model = jl.LocalRegression().fit(x[:, None], y)
    candidates, scores = model.curve_.candidates, model.curve_.scores
    # The valley is so narrow that every point of the scan within it is worse than the widest.
    assert candidates[scores < scores[-1]].tolist() == [model.tau_]
    least = min(leave_one_out(x, y, tau) for tau in np.geomspace(0.02, 0.2, 40))
    assert leave_one_out(x, y, model.tau_) <= least < leave_one_out(x, y, candidates[-1])


@pytest.mark.filterwarnings("ignore:.*RANK_DEFICIENT:jlinear.FitWarning")
def test_one_far_row_does_not_move_the_range():
    X, y, _ = textbook.sample(100, 1)
    alone = jl.LocalRegression().fit(X[1:], y[1:]).tau_
    X[0] = 1e13
    assert jl.LocalRegression().fit(X, y).tau_ == pytest.approx(alone, rel=1e-2)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"span": "auto"}], ids=str)
def test_the_choice_is_the_same_in_any_unit(options):
    X, y, _ = textbook.sample(100, 2)
    first, second = (jl.LocalRegression(**options).fit(A, y).predict(A) for A in (X, X * [1, 1e5] + 7))
    assert_allclose(first, second, atol=1e-6)
    assert np.std(first - np.sin(3 * X).sum(axis=1)) < 0.15


def test_a_chosen_tau_can_be_given_again():
    X, y, queries = textbook.sample(100, 2)
    model = jl.LocalRegression().fit(X * [1, 1e5], y)
    assert_allclose(
        model.predict(queries * [1, 1e5]), textbook.values(X, y, queries, tau=model.tau_ / [1, 1e5])
    )


@pytest.mark.slow
@pytest.mark.parametrize("decimals", [1, 15])
def test_copies_of_rows_do_not_change_the_choice(decimals):
    X, y, _ = textbook.sample(100, 1)
    X = X.round(decimals)
    resample = np.random.default_rng(0).choice(100, 100)
    for rows in np.tile(np.arange(100), 2), resample:
        with_copies, without = (jl.LocalRegression().fit(X[r], y[r]).tau_ for r in (rows, np.unique(rows)))
        assert with_copies == pytest.approx(without, rel=1e-3)


@pytest.mark.slow
def test_a_tau_for_each_predictor_is_a_minimum_in_each():
    X, y, _ = textbook.sample(250, 2)
    X[:, 1] *= 1000
    tau = jl.LocalRegression("each").fit(X, y).tau_
    moved = [leave_one_out(X, y, tau * np.exp(step)) for step in 0.01 * np.vstack([np.eye(2), -np.eye(2)])]
    assert leave_one_out(X, y, tau) < min(moved)
    assert 500 < tau[1] / tau[0] < 2000


@pytest.mark.slow
def test_the_grid_scores_every_row_where_the_direct_method_takes_a_sample():
    X, y, _ = textbook.sample(8000, 1)
    whole, sampled = (jl.LocalRegression(method=method).fit(X, y) for method in ("grid", "direct"))
    left_out = jl.lwr(X, y, X, tau=whole.tau_, leave_out=True, method="direct").value
    assert_allclose(whole.curve_.scores.min(), np.mean((y - left_out) ** 2), rtol=1e-9)
    assert sampled.curve_.scores.min() != pytest.approx(whole.curve_.scores.min(), rel=1e-4)
    assert sampled.tau_ == pytest.approx(whole.tau_, rel=0.3)
