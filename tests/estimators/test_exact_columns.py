"""How a column is stored changes no answer: its unit, its size, or the names of its levels."""

import datetime
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import jlinear as jl

T = np.arange(48)
Y = np.sin(T / 6) + 0.1 * np.random.default_rng(0).normal(size=48)
DAYS = pd.DataFrame({"day": pd.date_range("2024-03-01", periods=48)})
HUGE = 1_700_000_000_000_000_001 + T


def line(x):
    return np.polyval(np.polyfit(x, Y, 1), x)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["m8", "M8"])
def test_several_responses_are_scored_in_any_unit(kind):
    y = np.c_[60 * T, 7 * T + 5].astype(f"{kind}[s]")
    mixed = pd.DataFrame({"a": y[:, 0], "b": y[:, 1].astype(f"{kind}[ms]")})
    for fitted in (y, mixed):
        model = jl.LinearRegression().fit(T[:, None], fitted)
        for given in (y, y.astype(f"{kind}[ns]"), mixed, pl.from_pandas(mixed)):
            assert model.score(T[:, None], given) == pytest.approx(1)
    assert_allclose(86_400 * model.coef_[:, 0], [60, 7])


def test_lowess_keeps_the_digits_of_huge_integers():
    expected = jl.lowess(T, Y, frac=0.3)
    for x in (HUGE, -HUGE, HUGE.tolist(), HUGE.astype(object), HUGE.astype(np.uint64) + 2**63):
        assert_allclose(jl.lowess(x, Y, frac=0.3), expected, atol=1e-9)
    assert_allclose(jl.lowess(HUGE, Y, HUGE[::-1], frac=0.3), expected[::-1], atol=1e-9)


@pytest.mark.parametrize(
    "X",
    [
        HUGE[:, None],
        pd.DataFrame({"t": HUGE}),
        pd.DataFrame({"t": HUGE}, dtype="Int64"),
        pl.DataFrame({"t": HUGE}),
    ],
)
def test_estimators_keep_the_digits_of_huge_integers(X):
    model = jl.LinearRegression().fit(X, Y)
    assert_allclose(model.predict(X), line(T), atol=1e-9)
    assert_allclose(model.intercept_, -model.coef_[0] * HUGE[0])
    local = jl.LocalRegression(4.0).fit(T[:, None], Y).predict(T[:, None])
    assert_allclose(jl.LocalRegression(4.0).fit(X, Y).predict(X), local, atol=1e-9)
    with pytest.raises(ValueError, match="subtract the first number"):
        jl.LinearRegression(fit_intercept=False).fit(X, Y)


@pytest.mark.parametrize("unit", ["M", "Y", "3M"])
def test_months_and_years_count_in_days(unit):
    dates = T.astype(f"M8[{unit}]")
    days = dates.astype("M8[D]").astype(float)
    model = jl.LinearRegression().fit(dates[:, None], Y)
    assert_allclose(model.predict(dates[:, None]), line(days), atol=1e-10)
    assert_allclose(jl.lowess(dates, Y, frac=0.3), jl.lowess(days, Y, frac=0.3), atol=1e-10)
    assert_allclose(jl.LinearRegression().fit(days[:, None], dates).coef_, 1)


def test_a_column_that_mixes_zones_is_refused():
    tokyo = datetime.timezone(datetime.timedelta(hours=9))
    times = [datetime.datetime(2024, 3, 1 + i % 9, tzinfo=tokyo if i else None) for i in range(48)]
    with pytest.raises(ValueError, match=r"with and without a time zone.*row 0"):
        jl.LinearRegression().fit(pd.DataFrame({"day": times}), Y)


@pytest.mark.parametrize("hold", [list, np.array, pd.Series, pd.Categorical, pl.Series])
@pytest.mark.parametrize("labels", [["b", "b", ""], ["a", "b", " "]])
def test_blank_labels_are_missing(hold, labels):
    with pytest.raises(ValueError, match=r"y has missing entries \(blank text\), first in row 2"):
        jl.LogisticRegression().fit(T[:, None], hold(labels * 16))
    with pytest.raises(ValueError, match=r"'g' of X has missing entries \(blank text\), first in row 2"):
        jl.LinearRegression().fit(pd.DataFrame({"g": pd.Categorical(labels * 16)}), Y)


def test_coordinates_free_a_local_fit_from_the_order_of_levels():
    frames = [pd.DataFrame({"t": T, "g": list(names) * 16}) for names in ("abc", "zbc")]
    fits = [jl.LocalRegression(6.0, coordinates=["t"]).fit(X, Y + T % 3).predict(X) for X in frames]
    assert_allclose(*fits, atol=1e-9)


with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # NumPy 2.5 deprecates these.
    UNITLESS = np.timedelta64(5), np.array([5], "m8")


@pytest.mark.filterwarnings("ignore:The 'generic' unit")
@pytest.mark.parametrize("tau", ["5D", ["5D"], pd.offsets.Day(5), *UNITLESS])
def test_a_tau_that_is_no_duration_names_one(tau):
    with pytest.raises(ValueError, match=r"pandas.Timedelta\(days=5\)|no unit; give one"):
        jl.LocalRegression(tau).fit(DAYS, Y)


def test_lowess_says_how_to_convert_date_strings():
    with pytest.raises(ValueError, match=r"x holds '2024-03-01' in row 0.*pandas.to_datetime"):
        jl.lowess(DAYS.day.astype(str), Y)
