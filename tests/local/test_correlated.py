"""Smoothing under serially correlated noise."""

from pathlib import Path

import numpy as np
import pandas as pd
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
@pytest.mark.parametrize(("rho", "most"), [(0, 1.25), (0.8, 1.5)])
def test_the_error_is_near_the_best_in_hindsight_and_the_bands_cover(rho, most):
    smoothers = np.array([textbook.smoother_matrix(X, X, tau=tau) for tau in np.geomspace(0.01, 0.12, 25)])
    errors, best, covered = [], [], []
    for y in (series(rho, seed) for seed in range(60)):
        model = jl.LocalRegression().fit(X, y)
        lower, upper = model.predict_interval(X)
        errors.append(np.mean((model.predict(X) - TREND) ** 2))
        best.append(np.mean((smoothers @ y - TREND[None]) ** 2, axis=1).min())
        covered.append((lower <= TREND) & (upper >= TREND))
    assert np.mean(errors) < most * np.mean(best)
    assert 0.88 <= np.mean(covered) <= 0.98


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"span": "auto"}], ids=str)
def test_the_default_criterion_notices_correlated_noise(options):
    misled = jl.LocalRegression(criterion="loo", **options).fit(X, series(0.8))
    model = jl.LocalRegression(**options).fit(X, series(0.8))
    assert model.curve_.criterion == "correlated"
    assert model.effective_df_ < 25 and misled.effective_df_ > 60


def test_the_nile_needs_no_option():
    nile = pd.read_csv(Path(__file__).parents[2] / "docs" / "data" / "nile.csv")
    years = nile[["year"]]
    model, told = (jl.LocalRegression(criterion=c).fit(years, nile["volume"]) for c in ("auto", "correlated"))
    assert model.tau_ == pytest.approx(15, abs=0.5)
    assert_allclose(model.predict_interval(years), told.predict_interval(years, correct_bias=True))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("curve", "noise"),
    [
        (lambda x: np.sin(8 * x), 0.3),
        (lambda x: np.sin(8 * x), 0.01),
        (lambda x: np.sin(40 * x), 0.05),
        (lambda x: x > 0.4, 0.05),
        (lambda x: 2 * np.exp(-(((x - 0.5) / 0.01) ** 2)), 0.05),
    ],
    ids=["sine", "quiet sine", "wave", "step", "spike"],
)
def test_no_shape_passes_for_correlated_noise(curve, noise):
    x = np.random.default_rng(0).uniform(0, 1, (400, 1))
    y = curve(x[:, 0]) + noise * np.random.default_rng(1).normal(size=400)
    assert jl.LocalRegression().fit(x, y).curve_.criterion == "loo"


@pytest.mark.slow
def test_each_response_gets_the_band_that_it_would_alone():
    ys = np.c_[series(0), series(0.8)]
    both = jl.LocalRegression(0.04).fit(X, ys).predict_interval(X[::40])
    for j, variance in enumerate(["robust", "correlated"]):
        alone = jl.LocalRegression(0.04).fit(X, ys[:, j]).predict_interval(X[::40], variance=variance)
        assert_allclose(np.array(both)[..., j], alone)


def test_labels_in_runs_widen_the_band():
    noise = series(0.9) - TREND
    runs, shuffled = (
        np.ptp(jl.LocalLogisticRegression(0.2).fit(X, labels).predict_interval([[0.5]]))
        for labels in (noise > 0, np.random.default_rng(0).permutation(noise) > 0)
    )
    assert runs > 1.7 * shuffled


def test_the_variance_is_near_the_true_one_and_ignores_order_units_and_copies():
    y, order = series(0.6), np.random.default_rng(0).permutation(400)
    rows, covariance = (
        textbook.smoother_matrix(X, X[::40], tau=0.04),
        0.09 * 0.6 ** abs(np.arange(400) - np.c_[:400]),
    )
    stderr = jl.LocalRegression(0.04).fit(X, y).predict(X[::40], True)[1]
    # The size of the noise is measured from some 40 rows around each query.
    ratios = stderr / np.sqrt(np.diag(rows @ covariance @ rows.T))
    assert ratios.mean() == pytest.approx(1, abs=0.2)
    assert_allclose(ratios, 1, atol=0.45)
    model = jl.LocalRegression(0.04).fit(np.tile(X[order], (2, 1)), np.tile(1e6 + 10 * y[order], 2), 5.0)
    assert_allclose(model.predict(X[::40], True, variance="correlated")[1], 10 * stderr, rtol=1e-6)


def test_outliers_do_not_hide_the_correlation_from_robust_passes():
    y = series(0.8) + 30 * (np.arange(400) % 57 == 20)
    model = jl.LocalRegression(robust_passes=3).fit(X, y)
    assert np.mean((model.predict(X) - TREND) ** 2) < 0.04


@pytest.mark.parametrize(
    ("rows", "message"), [(np.c_[X, X**2], "one predictor"), (X.round(1), "at least 20")]
)
def test_it_needs_a_series(rows, message):
    with pytest.raises(ValueError, match=message):
        jl.LocalRegression(criterion="correlated").fit(rows, series(0))


def test_a_series_that_thins_out_is_measured_in_parts():
    steps = np.r_[np.arange(400), 400 + 20 * np.arange(100)]
    noise = lfilter([0.6], [1, -0.8], np.random.default_rng(0).normal(size=2500))[100:][steps]
    at = np.array([[200.0], [1400.0]])
    rows = textbook.smoother_matrix(steps, at, tau=50)
    expected = np.sqrt(np.diag(rows @ 0.8 ** abs(steps - steps[:, None]) @ rows.T))
    assert_allclose(
        jl.LocalRegression(50).fit(steps[:, None], noise).predict(at, True)[1], expected, rtol=0.3
    )


def test_correlated_noise_may_change_its_size():
    y = (1 + 4 * (X[:, 0] > 0.5)) * (series(0.6) - TREND)
    quiet, loud = jl.LocalRegression(0.04).fit(X, y).predict([[0.25], [0.75]], True)[1]
    assert 3.5 < loud / quiet < 7


def test_a_new_row_at_a_site_of_many_that_share_their_noise():
    y = np.repeat(series(0.6), 10) + 0.2 * np.random.default_rng(1).normal(size=4000)
    fit = jl.LocalRegression(0.04).fit(np.repeat(X, 10, axis=0), y).local_fit(X, "auto")
    assert_allclose(fit.noise.mean(), np.hypot(0.3, 0.2), rtol=0.15)
