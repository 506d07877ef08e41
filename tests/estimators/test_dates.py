"""Dates and durations count days, in whatever unit they are stored."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone, is_classifier

import jlinear as jl

T = np.arange(40.0)
DAYS = pd.date_range("2024-03-01", periods=40)
Y = 5 + T + np.random.default_rng(0).normal(size=40)
LABELS = (T + 9 * np.sin(3 * T) > 20).astype(int)
UNITS = ["s", "us", "ns"]


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("formula", [None, "~ day"])
def test_the_slope_is_per_day_and_the_intercept_is_at_the_first_date(unit, formula):
    model = jl.LinearRegression(formula=formula).fit(pd.DataFrame({"day": DAYS.as_unit(unit)})[::-1], Y[::-1])
    assert_allclose([*model.coef_, model.intercept_], np.polyfit(T, Y, 1))
    summary = model.summary()
    assert "The slope of 'day' is per day, and the intercept is at 2024-03-01." in summary
    assert summary.data["times"] == {"day": {"unit": "day", "origin": "2024-03-01"}}


@pytest.mark.filterwarnings("ignore:MAX_STEPS")
@pytest.mark.parametrize(
    "estimator",
    [
        jl.LinearRegression(prior=jl.Prior(1e3)),
        jl.LogisticRegression(prior=jl.Prior(1e2)),
        jl.BayesianLinearRegression(prior=jl.Prior(1e3)),
        jl.Perceptron(max_epochs=2),
    ],
    ids=repr,
)
def test_a_prior_and_the_perceptron_see_days(estimator):
    y = LABELS if is_classifier(estimator) else Y
    expected = clone(estimator).fit(T[:, None], y)
    for times in DAYS.as_unit("s"), DAYS.as_unit("ns"), (DAYS - DAYS[0]).as_unit("us"):
        model = clone(estimator).fit(pd.DataFrame({"t": times}), y)
        assert_allclose(model.coef_, expected.coef_)
        assert_allclose(model.intercept_, expected.intercept_)
        assert "The slope of 't' is per day" in model.summary()


@pytest.mark.parametrize("unit", UNITS)
def test_responses_and_weights_count_days(unit):
    waits = pd.Series(pd.to_timedelta(T + 1, "D")).dt.as_unit(unit)
    assert_allclose(jl.LinearRegression().fit(T[:, None], waits).predict(T[:, None]), T + 1)
    assert_allclose(jl.lowess(T, waits), T + 1)
    weighted, expected = (jl.LogisticRegression().fit(T[:, None], LABELS, w) for w in (waits, T + 1))
    assert_allclose(weighted.stderr_, expected.stderr_)


def test_the_pure_functions_refuse_times():
    waits = T.astype("m8[s]")
    for y in waits, np.array(list(waits), object), DAYS.to_numpy():
        with pytest.raises(ValueError, match=r"^y must .*(count its times|dates or durations)"):
            jl.fit(jl.linear, T[:, None], y)
    with pytest.raises(ValueError, match="count its times"):
        jl.lwr(waits, Y, waits, tau=7.0)
