"""Outliers, weightless rows, ties and labels, which must not give a wrong number in silence."""

import re

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jlinear as jl
from tests.local import textbook


def wave(rows=120, seed=1):
    rng = np.random.default_rng(seed)
    x = np.sort(rng.uniform(0, 1, rows))
    return x, np.sin(3 * x) + 0.1 * rng.normal(size=rows)


def spoiled(y, outliers):
    y = y.copy()
    y[list(outliers)] = list(outliers.values())
    return y


def loess_passes(x, y, **options):
    """R's three passes, with nothing added."""
    robust = np.ones(len(x))
    for _ in range(3):
        size = np.abs(y - textbook.values(x, y, x, weights=robust, **options))
        u = size / (6 * np.median(size))
        robust = np.where(u <= 0.001, 1, np.where(u <= 0.999, (1 - u**2) ** 2, 0))
    return textbook.values(x, y, x, weights=robust, **options)


OUTLIERS = {
    "one": {60: 999999999},
    "negative": {40: -1e4},
    "first": {0: 1e9},
    "largest float": {7: 1.7e308},
    "every size": {3: 1e30, 25: -1e12, 50: 1e9, 70: 1e6, 90: 1e4, 118: -300},
    "a run": dict.fromkeys(range(20, 24), 1e9),
    "a fifth": dict.fromkeys(range(2, 120, 5), 1e9),
}


@pytest.mark.parametrize("outliers", OUTLIERS.values(), ids=OUTLIERS)
@pytest.mark.parametrize("options", [{"span": 0.3}, {"span": 0.2, "degree": 2}, {"tau": 0.05}], ids=str)
def test_huge_responses_leave_the_curve_near_the_truth(outliers, options):
    x, y = wave()
    model = jl.LocalRegression(robust_passes=3, **options).fit(x[:, None], spoiled(y, outliers))
    assert_allclose(model.predict(x[:, None]), np.sin(3 * x), atol=0.15)


@pytest.mark.slow
def test_huge_responses_under_jit():
    x, y = wave()
    fit = jax.jit(lambda y: jl.lwr(x, y, x, span=0.3, robust_passes=3).value)
    for outliers in [{}, *OUTLIERS.values()]:
        given = spoiled(y, outliers)
        assert_allclose(fit(given), jl.lwr(x, given, x, span=0.3, robust_passes=3).value, atol=1e-8)


@pytest.mark.parametrize("slope", [0, 2])
def test_a_huge_response_among_exact_ones(slope):
    x = wave()[0]
    fit = jl.lwr(x, spoiled(1 + slope * x, {60: 1e9}), x, span=0.3, robust_passes=3)
    assert_allclose(fit.value, 1 + slope * x, atol=1e-9)


@pytest.mark.parametrize(("size", "span"), [(3, 0.3), (15, 0.5), (1e4, 0.75), (1e9, 0.75)])
def test_where_r_gets_over_an_outlier_the_result_is_rs(size, span):
    x, y = wave()
    y[60] = size
    assert_allclose(
        jl.lwr(x, y, x, span=span, robust_passes=3).value, loess_passes(x, y, span=span), atol=1e-8
    )


def test_an_exact_kink_is_no_outlier():
    x = np.linspace(-1, 1, 101)
    fit = jl.lwr(x, np.abs(x), x, span=0.2, robust_passes=3)
    assert_allclose(fit.value, textbook.values(x, np.abs(x), x, span=0.2), atol=1e-12)


@pytest.mark.parametrize("huge", [1e11, 1e300])
def test_lowess_removes_one_huge_y(huge):
    x, y = (a[::-1] for a in wave())
    y = spoiled(y, {50: huge, 20: 5})
    expected = jl.LocalRegression(span=0.3, robust_passes=3).fit(x[:, None], y).predict(x[:, None])
    assert_allclose(jl.lowess(x, y, frac=0.3), expected, atol=1e-4)  # lowess rounds off its kernel.
    assert_allclose(expected, np.sin(3 * x), atol=0.15)
    assert_allclose(jl.lowess(x, 2 * x, frac=0.3), 2 * x, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("scale", ["trimmed", "std"])
def test_weightless_rows_do_not_move_the_scale(scale):
    X, y, queries = textbook.sample(55, 2)
    spread = np.sort(X, axis=0)[6:-6].std(axis=0, ddof=1) if scale == "trimmed" else X.std(axis=0)
    expected = textbook.values(X, y, queries, tau=0.5 * spread)
    X, y = np.r_[np.geomspace([2, 3], [1e18, 50], 20)[::-1], X], np.r_[np.zeros(20), y]

    def fit(weights):
        return jl.lwr(X, y, queries, tau=0.5, scale=scale, weights=weights).value

    for function in fit, jax.jit(fit):
        assert_allclose(function(np.repeat([0.0, 1.0], [20, 55])), expected, atol=1e-10)


def test_ties_are_named_with_a_span_that_works():
    X = np.repeat([1.0, 2, 3], 20)[:, None]
    with pytest.warns(jl.FitWarning, match=r"40 nearest rows are tied.*larger span") as caught:
        assert np.isnan(jl.LocalRegression(span=0.3).fit(X, X[:, 0]).predict([[2.5]])).all()
    span = float(re.search(r"at least ([\d.]+)", str(caught[0].message))[1])
    assert_allclose(jl.LocalRegression(span=span).fit(X, X[:, 0]).predict([[2.5]]), 2.5)


@pytest.mark.parametrize(
    ("options", "query", "message"),
    [
        ({"tau": 0.1, "kernel": "tricube"}, 2.5, "NO_NEIGHBOURS.*widen tau"),
        ({"tau": 0.1, "kernel": "tricube"}, 2.0, "RANK_DEFICIENT.*widen tau or lower the degree"),
        ({"span": 0.3}, 2.0, "RANK_DEFICIENT.*raise span or lower the degree"),
    ],
)
def test_the_remedy_fits_the_call(options, query, message):
    X = np.repeat([1.0, 2, 3], 20)[:, None]
    with pytest.warns(jl.FitWarning, match=message):
        jl.LocalRegression(**options).fit(X, X[:, 0]).predict([[query]])


def test_labels_in_lwr_and_lowess():
    X, y, _ = textbook.sample(30, 2)
    X, y = pd.DataFrame(X, columns=[2020, 2021]), pd.Series(y)
    for queries in X[[2021, 2020]], X.iloc[0].iloc[::-1]:
        with pytest.raises(ValueError, match="column 0 of queries is 2021, but that of X is 2020"):
            jl.lwr(X, y, queries, tau=1.0)
    with pytest.raises(ValueError, match="column 0 of queries is 2021"):
        jl.lwr([(X, y)], None, X[[2021, 2020]], tau=1.0)
    with pytest.raises(ValueError, match=r"column 0 of coordinates\[1\]"):
        jl.lwr(y, y, y, tau=1.0, coordinates=(X, X[[2021, 2020]]))
    with pytest.raises(ValueError, match="indexes of X and y"):
        jl.lwr(X, y.sort_values(), X, tau=1.0)
    with pytest.raises(ValueError, match="indexes of x and y"):
        jl.lowess(X[2020], y.sort_values())


@pytest.mark.parametrize("gap", [np.nan, None, pd.NA, np.ma.masked], ids=str)
def test_missing_entries_are_refused_by_name_and_row(gap):
    x = np.arange(1.0, 13)
    holed = np.ma.array(x, mask=x == 4) if gap is np.ma.masked else [*x[:3], gap, *x[4:]]
    for name in "X", "y", "queries", "weights", "tau":
        with pytest.raises(ValueError, match=f"^{name} .*row 3"):
            jl.lwr(**{"X": x, "y": x, "queries": x, "tau": 1.0, name: holed})
    for side, pair in enumerate([(holed, x), (x, holed)]):
        with pytest.raises(ValueError, match=rf"^coordinates\[{side}\] .*row 3"):
            jl.lwr(x, x, x, tau=1.0, coordinates=pair)
    for name in "x", "y", "queries":
        with pytest.raises(ValueError, match=f"^{name} .*row 3"):
            jl.lowess(**{"x": x, "y": x, name: holed})


def test_a_tiny_gaussian_bandwidth_gives_the_nearest_row():
    x = np.arange(12.0)
    fit = jl.lwr(x, x**2, np.array([3, 3.2, 40]), tau=1e-100)
    assert_allclose(fit.value, [9, 9, 121])
    assert np.all(np.asarray(fit.status) == jl.Status.RANK_DEFICIENT)


def test_impossible_work_is_refused_at_once():
    x, many = np.arange(12.0), np.zeros((12, 10**5))
    with pytest.raises(ValueError, match=r"GB of memory.*fewer responses"):
        jl.lwr(x, many, np.zeros(10**5), tau=1.0)
    with pytest.raises(ValueError, match=r"GB of memory.*fewer responses"):
        jl.LocalRegression(1.0).fit(x[:, None], many).predict(np.zeros((10**5, 1)))
    with pytest.raises(ValueError, match="robust_passes is 1,000,000,000"):
        jl.lwr(x, x, x, tau=1.0, robust_passes=10**9)
