"""Bands, the choice of smoothing, and local logistic regression."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import jlinear as jl
from tests.local import textbook
from tests.problems import newton

X, Y, QUERIES = textbook.sample(100, 1)


def test_leverage_degrees_of_freedom_and_sizes_against_the_whole_matrix():
    model, L = jl.LocalRegression(0.2).fit(X, Y), textbook.smoother_matrix(X, X, tau=0.2)
    M = (np.eye(100) - L) @ (np.eye(100) - L).T
    assert_allclose(model.leverage_, np.diagonal(L))
    assert_allclose([model.effective_df_, model.residual_df_], [L.trace(), M.trace() ** 2 / np.sum(M**2)])
    assert_allclose(model.residual_scale_**2, np.sum((Y - L @ Y) ** 2) / M.trace())
    w, fit = np.exp(-((X - X.T) ** 2) / 0.08), model.local_fit(X, "robust")
    assert_allclose(fit.effective_size, w.sum(axis=1) ** 2 / np.sum(w**2, axis=1))
    assert_allclose(fit.stderr**2, L**2 @ ((Y - L @ Y) ** 2 / np.diagonal(M)))


@pytest.mark.slow
@pytest.mark.parametrize("variance", ["constant", "robust"])
@pytest.mark.parametrize("options", [{"tau": 0.1}, {"span": 0.5, "degree": 2}], ids=str)
def test_bands_cover(variance, options):
    rng, at = np.random.default_rng(0), np.linspace(-0.95, 0.95, 40)[:, None]
    x = rng.uniform(-1, 1, (250, 1))

    def draw(x):
        return 1 + 2 * x + (np.exp(x) if variance == "robust" else 1) * rng.standard_normal((len(x), 600))

    model = jl.LocalRegression(**options).fit(x, draw(x))
    for kind, truth in [("confidence", 1 + 2 * at), ("prediction", draw(at))]:
        low, high = model.predict_interval(at, kind=kind, variance=variance, correct_bias=False)
        covered = (low < truth) & (truth < high)
        assert_allclose([covered.mean(), covered[:10].mean(), covered[-10:].mean()], 0.95, atol=0.02)


@pytest.mark.parametrize("criterion", ["loo", "gcv", "aicc"])
def test_the_curve_holds_the_criterion_and_its_least_value_is_chosen(criterion):
    model = jl.LocalRegression(criterion=criterion).fit(X, Y)
    L = textbook.smoother_matrix(X, X, tau=model.tau_)
    square, df = np.mean((Y - L @ Y) ** 2), L.trace()
    refits = [textbook.values(np.delete(X, i), np.delete(Y, i), X[i], tau=model.tau_)[0] for i in range(100)]
    expected = {
        "loo": np.mean((Y - refits) ** 2),
        "gcv": square / (1 - df / 100) ** 2,
        "aicc": np.log(square) + 1 + 2 * (df + 1) / (98 - df),
    }
    assert_allclose(model.curve_.scores.min(), expected[criterion], rtol=1e-8)
    assert model.curve_.candidates[np.argmin(model.curve_.scores)] == model.tau_


def test_a_span_is_chosen_and_the_end_of_the_range_is_reported():
    assert 0.1 < jl.LocalRegression(span="auto").fit(X, Y).span_ < 0.5
    with pytest.warns(jl.FitWarning, match="the best tau is the largest, at the end of the range"):
        jl.LocalRegression().fit(X, 3 * X[:, 0] + (-1) ** np.argsort(np.argsort(X[:, 0])))


@pytest.mark.slow
def test_an_irrelevant_predictor_is_smoothed_away_and_a_linear_one_is_kept():
    X, y, _ = textbook.sample(250, 3)
    model = jl.LocalRegression("each").fit(X, y - np.sin(3 * X[:, 1:]).sum(axis=1) + X[:, 1])
    assert model.irrelevant_.tolist() == [False, False, True]
    assert model.tau_[0] < 0.2
    assert model.tau_[2] > 10


def test_local_logistic_fits_are_weighted_maximum_likelihood():
    labels = np.random.default_rng(0).random(100) < expit(2 * Y)
    model = jl.LocalLogisticRegression(0.4, ridge=1e-12).fit(X, labels)
    expected = [
        newton("logistic", textbook.design(X - q, 1), labels, textbook.neighbour_weights(X, q, 0.4))
        for q in QUERIES
    ]
    assert_allclose(model.local_fit(QUERIES).coefficients, expected, atol=1e-7)
    assert_allclose(model.predict_proba(QUERIES)[:, 1], expit(np.array(expected)[:, 0]), atol=1e-8)


def test_a_neighbourhood_of_one_class_gives_a_finite_probability():
    model = jl.LocalLogisticRegression(0.05).fit(X, X[:, 0] > 0)
    assert model.local_fit([[0.9], [0.0]]).status.tolist() == [jl.Status.ONE_CLASS, jl.Status.SEPARATED]
    with pytest.warns(jl.FitWarning, match="1 of 1 queries are ONE_CLASS"):
        assert 0.99 < model.predict_proba([[0.9]])[0, 1] < 1
