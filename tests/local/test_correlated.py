"""Smoothing under serially correlated noise."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import jlinear as jl
from tests.local import textbook

X = np.linspace(0, 1, 400)[:, None]
TREND = np.sin(8 * X[:, 0])


def series(rho, seed=0):
    shocks = np.random.default_rng(seed).normal(size=len(X) + 100)
    return TREND + 0.3 * lfilter([np.sqrt(1 - rho**2)], [1, -rho], shocks)[100:]


@pytest.mark.slow
@pytest.mark.parametrize(("rho", "most"), [(0, 1.25), (0.8, 1.6)])
def test_the_error_is_near_the_best_in_hindsight_and_the_bands_cover(rho, most):
    smoothers = np.array([textbook.smoother_matrix(X, X, tau=tau) for tau in np.geomspace(0.01, 0.12, 25)])
    errors, best, covered = [], [], []
    for y in (series(rho, seed) for seed in range(60)):
        lower, upper = jl.LocalRegression(criterion="correlated").fit(X, y).predict_interval(X)
        errors.append(np.mean(((lower + upper) / 2 - TREND) ** 2))
        best.append(np.mean((smoothers @ y - TREND[None]) ** 2, axis=1).min())
        covered.append((lower <= TREND) & (upper >= TREND))
    assert np.mean(errors) < most * np.mean(best)
    assert 0.88 <= np.mean(covered) <= 0.97


@pytest.mark.parametrize("options", [{}, {"span": "auto"}], ids=str)
def test_the_default_criterion_names_the_other_which_smooths_more(options):
    with pytest.warns(jl.FitWarning, match="serially correlated .* use criterion='correlated'"):
        misled = jl.LocalRegression(**options).fit(X, series(0.8))
    model = jl.LocalRegression(criterion="correlated", **options).fit(X, series(0.8))
    assert model.effective_df_ < 25 and misled.effective_df_ > 60


@pytest.mark.parametrize("noise", [0.3, 0.01])
def test_independent_noise_on_uneven_x_draws_no_warning(noise, recwarn):
    x = np.random.default_rng(0).uniform(0, 1, (400, 1))
    jl.LocalRegression().fit(x, np.sin(8 * x[:, 0]) + noise * np.random.default_rng(1).normal(size=400))
    assert not recwarn


def test_the_variance_is_near_the_true_one_and_ignores_order_units_and_copies():
    y, order = series(0.6), np.random.default_rng(0).permutation(400)
    rows, covariance = (
        textbook.smoother_matrix(X, X[::40], tau=0.04),
        0.09 * 0.6 ** abs(np.arange(400) - np.c_[:400]),
    )
    stderr = jl.LocalRegression(0.04).fit(X, y).predict(X[::40], True, variance="correlated")[1]
    assert_allclose(stderr, np.sqrt(np.diag(rows @ covariance @ rows.T)), rtol=0.25)
    model = jl.LocalRegression(0.04).fit(np.tile(X[order], (2, 1)), np.tile(1e6 + 10 * y[order], 2), 5.0)
    assert_allclose(model.predict(X[::40], True, variance="correlated")[1], 10 * stderr, rtol=1e-6)


def test_outliers_do_not_hide_the_correlation_from_robust_passes():
    y = series(0.8) + 30 * (np.arange(400) % 57 == 20)
    model = jl.LocalRegression(criterion="correlated", robust_passes=3).fit(X, y)
    assert np.mean((model.predict(X) - TREND) ** 2) < 0.04


@pytest.mark.parametrize(
    ("rows", "message"), [(np.c_[X, X**2], "one predictor"), (X.round(1), "at least 20")]
)
def test_it_needs_a_series(rows, message):
    with pytest.raises(ValueError, match=message):
        jl.LocalRegression(criterion="correlated").fit(rows, series(0))


def test_a_series_that_thins_out_draws_a_warning():
    with pytest.warns(jl.FitWarning, match="much closer in one part"):
        jl.LocalRegression(0.1).fit(np.where(X < 0.5, X, 10 * X), series(0.5)).predict(
            X, True, variance="correlated"
        )


def test_a_new_row_at_a_site_of_many_that_share_their_noise():
    y = np.repeat(series(0.6), 10) + 0.2 * np.random.default_rng(1).normal(size=4000)
    fit = jl.LocalRegression(0.04).fit(np.repeat(X, 10, axis=0), y).local_fit(X[:1], "correlated")
    assert_allclose(fit.noise, np.hypot(0.3, 0.2), rtol=0.15)
