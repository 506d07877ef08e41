"""`LocalRegression(model=)`, against statsmodels' fit with the kernel in its weights."""

import json
import pickle

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import jlinear as jl

slow = pytest.mark.slow
TAU = 0.1
AT = np.array([[0.1], [0.5], [0.8]])


def claims(rows=300, spread=None):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, rows)
    exposure = rng.uniform(1, 10, rows)
    mean = exposure * np.exp(np.sin(6 * x))
    if spread is not None:
        mean *= rng.gamma(1 / spread, spread, rows)
    return x[:, None], rng.poisson(mean), np.log(exposure)


def log_rates(X, y, offset, degree=1):
    def at(query):
        u = (X[:, 0] - query) / TAU
        terms = np.vander(u, degree + 1, increasing=True)
        kernel = np.exp(-(u**2) / 2)
        return sm.GLM(y, terms, sm.families.Poisson(), offset, var_weights=kernel).fit(tol=1e-12).params[0]

    return np.array([at(query) for query in AT[:, 0]])


@pytest.fixture(scope="module")
def fitted():
    X, y, offset = claims()
    return jl.LocalRegression(TAU, model=jl.poisson).fit(X, y, offset=offset)


@pytest.mark.slow
def test_counts_with_an_offset(fitted):
    expected = np.exp(log_rates(*claims()))
    assert_allclose(fitted.predict(AT, offset=0), expected, rtol=1e-8)
    stored = pickle.loads(pickle.dumps(fitted))
    assert_allclose(stored.predict(AT, offset=np.log([1, 2, 3])), expected * [1, 2, 3], rtol=1e-8)
    with pytest.raises(ValueError, match="fitted with an offset"):
        fitted.predict(AT)


@slow
def test_lwr_takes_the_offset_under_jit_and_grad():
    X, y, offset = claims()

    def values(offset):
        return jl.lwr(X, y, AT, tau=TAU, model=jl.poisson, offset=offset).value

    found, change = jax.jit(lambda offset: jax.jvp(values, (offset,), (0 * offset + 1,)))(offset)
    assert_allclose(found, log_rates(X, y, offset), atol=1e-8)
    assert_allclose(change, -1, rtol=1e-8)


@slow
def test_the_band_is_centred_on_a_parabola_and_widens_with_overdispersion(fitted):
    band = fitted.band(AT, offset=0)
    assert_allclose(band.centre, np.exp(log_rates(*claims(), degree=2)), rtol=1e-8)
    assert_allclose(band.lower * band.upper, band.centre**2)
    X, y, offset = claims(spread=1.0)
    wider = jl.LocalRegression(TAU, model=jl.poisson).fit(X, y, offset=offset).band(AT, offset=0)
    assert np.all(wider.stderr / wider.centre > 1.4 * band.stderr / band.centre)


@slow
def test_the_automatic_bandwidth_is_nearly_the_best():
    X, y, offset = claims(600)

    def error(tau):
        model = jl.LocalRegression(tau, model=jl.poisson).fit(X, y, offset=offset)
        return np.mean((model.local_fit(X).value - np.sin(6 * X[:, 0])) ** 2)

    assert error(None) < 1.5 * min(map(error, [0.02, 0.03, 0.045, 0.07, 0.1]))


@slow
def test_a_stretch_of_zeros_has_a_status_and_no_bound():
    X, y, _ = claims()
    y = np.where(X[:, 0] < 0.4, 0, y)
    model = jl.LocalRegression(span=0.2, model=jl.poisson).fit(X, y)
    with pytest.warns(jl.FitWarning, match="1 of 3 queries are SEPARATED"):
        band = model.band(AT, correct_bias=False)
    assert band.upper[0] == np.inf
    assert np.isfinite(band.upper[1:]).all()
    assert model.summary().data["statuses"]["SEPARATED"] > 50


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({}, {"offset": 1.0}, "subtract it from y"),
        ({"model": "poisson"}, {}, "must be a jl.Model"),
        ({"model": jl.perceptron}, {}, "needs a likelihood"),
        ({"model": jl.logistic}, {}, "labels or proportions"),
        ({"model": jl.poisson, "robust_passes": 2}, {}, "least squares only"),
        ({"model": jl.poisson}, {"offset": np.ones(7)}, "offset has 7 rows"),
    ],
)
def test_bad_input_is_refused(options, arguments, message):
    X, y, _ = claims()
    with pytest.raises(ValueError, match=message):
        jl.LocalRegression(TAU, **options).fit(X, y, **arguments)


@pytest.mark.slow
def test_a_summary_says_how_the_fit_was_made():
    nile = pd.read_csv("docs/data/nile.csv")
    model = jl.LocalRegression().fit(nile[["year"]], nile["volume"])
    summary = model.summary()
    data = json.loads(json.dumps(summary.data))
    assert (data["tau"], data["effective_df"]) == (model.tau_, model.effective_df_)
    assert (data["residual_scale"], data["statuses"]) == (model.residual_scale_, {"OK": 100})
    assert "chosen by Cp for correlated noise" in summary
    assert "was given" in jl.LocalRegression(span=0.5).fit(nile[["year"]], nile["volume"]).summary()


@pytest.mark.slow
def test_the_jump_at_a_cutoff_is_rdrobusts():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 2000)
    y = np.sin(3 * x) + 0.5 * (x >= 0) + 0.3 * rng.normal(size=2000)
    sides = [
        jl.LocalRegression(0.4, kernel="triangular").fit(x[side, None], y[side]) for side in (x < 0, x >= 0)
    ]
    left, right = (side.band([[0.0]]) for side in sides)
    # From rdrobust 2.1.1, with h=0.4, b=0.4 and vce="hc3".
    assert_allclose(sides[1].predict([[0.0]]) - sides[0].predict([[0.0]]), 0.4475723807, rtol=1e-8)
    assert_allclose(right.centre - left.centre, 0.3535914922, rtol=1e-8)
    assert_allclose(np.hypot(left.stderr, right.stderr), 0.078202, rtol=0.03)
