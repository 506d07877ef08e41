"""Dates and codes in a file are read rightly, or the message names a remedy that works."""

import json
from pathlib import Path

import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import jlinear as jl

FIT = "fit in.csv --target y --x x --json"
NAIVE = "x,y\n2024-11-02 12:00:00,1\n2024-11-03 12:00:00,3\n2024-11-05 12:00:00,7.1\n"
ZONED = NAIVE.replace(":00,", ":00-04:00,")


def estimates(done):
    assert done.code == 0, done.err
    return [row["estimate"] for row in json.loads(done.out)["coefficients"]]


@pytest.mark.slow
@pytest.mark.parametrize("fitted", [NAIVE, ZONED])
@pytest.mark.parametrize("new", [NAIVE, ZONED])
@pytest.mark.parametrize("parquet", [False, True])
def test_a_zone_in_one_file_only_is_refused(cli, fitted, new, parquet):
    Path("new").write_text(new)
    if parquet:
        pd.read_csv("new", parse_dates=["x"]).to_parquet("new")
    done = cli(f"{FIT} --predict new", fitted)
    assert (done.code, "time zone, and the fit had" in done.err) == (2 * (fitted != new), fitted != new)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ZONED + "2024-11-06 12:00:00,9\n", "row 5, column 'x': '2024-11-06 12:00:00' has no time zone"),
        (ZONED + "2024-11-06,9\n", "has no time zone"),
        (NAIVE + "2024-11-06T12:00Z,9\n", "has a time zone"),
        (NAIVE.replace(":00,", " EDT,"), "write the offset"),
    ],
)
def test_doubtful_zones_are_refused(cli, text, message):
    done = cli(FIT, text)
    assert done.code == 2
    assert message in done.err


@pytest.mark.parametrize("layout", ["%m/%d/%Y %I:%M %p", "%d/%m/%Y %I:%M:%S%p", "%b %Y", "%B %Y", "%m/%Y"])
def test_clocks_and_months_are_read(cli, layout):
    times = ["2024-03-01 00:00", "2024-03-31 00:00", "2024-04-02 13:30"]
    x = pd.to_datetime(times if "%p" in layout else ["2020-01", "2020-02", "2020-06"])
    table = pd.DataFrame({"x": x, "y": 2 * (x - x[0]) / pd.Timedelta(days=1)})
    assert estimates(cli(FIT, table.to_csv(index=False, date_format=layout)))[1] == pytest.approx(2)


def test_na_can_be_a_category(cli):
    assert "--not-missing NA" in cli(FIT, "x,y\nEU,1\nNA,5\nEU,3\nNA,7\n").err
    assert estimates(cli(f"{FIT} --not-missing NA")) == pytest.approx([2, 4])
    assert "--not-missing" not in cli(FIT, "x,y\n1,1\nNA,5\n2,3\n").err


def test_dates_where_the_fit_had_numbers(cli):
    Path("new").write_text(NAIVE)
    done = cli(f"{FIT} --predict new", "x,y\n1,1\n2,5\n4,6\n")
    assert "the fit had numbers there" in done.err
    assert "--categorical" not in done.err


def test_huge_whole_numbers_keep_their_steps(cli):
    done = cli(FIT, "x,y\n" + "".join(f"{17 * 10**17 + 300 * i},{i}\n" for i in range(3)))
    assert estimates(done)[1] == pytest.approx(1 / 300)
    assert "subtract" not in done.err


@pytest.mark.slow
@pytest.mark.parametrize("unit", ["s", "ns"])
def test_python_and_the_command_line_agree_on_dates_and_categories(cli, rows, unit):
    X = rows[["day", "group"]].astype({"day": f"datetime64[{unit}]"})
    found = json.loads(cli("fit in.csv --target y --x day group --json", rows.to_csv(index=False)).out)
    expected = jl.LinearRegression().fit(X, rows["y"]).summary().data
    pd.testing.assert_frame_equal(pd.DataFrame(found["coefficients"]), pd.DataFrame(expected["coefficients"]))
    assert found["times"] == {"day": {"unit": "day", "origin": str(rows["day"].min().date())}}

    done = cli("smooth in.csv --x day group --y y --tau 40 1 --add slope")
    local = jl.LocalRegression([pd.Timedelta(days=40), 1]).fit(X, rows["y"]).local_fit(X)
    assert_allclose(done.table()[["slope_day", "slope_group[b]", "slope_group[c]"]], local.slope)
    assert "tau 40 days for 'day'" in done.err


def test_hac_errors_follow_the_dates(cli, rows):
    series = rows.assign(day=pd.date_range("2020-01-01", periods=100), y=rows["y"].cumsum())
    expected = smf.ols("y ~ t", series.assign(t=range(100))).fit(
        cov_type="HAC", cov_kwds={"maxlags": 3, "use_correction": True}
    )
    shuffled = series.sample(frac=1, random_state=0).to_csv(index=False)
    found = json.loads(cli("fit in.csv --target y --x day --lags 3 --json", shuffled).out)
    assert_allclose([row["stderr"] for row in found["coefficients"]], expected.bse)


@pytest.mark.slow
@pytest.mark.parametrize("x", ["day", "day x", "group", "x --coordinates x day"])
def test_any_kind_of_predictor_is_drawn(cli, rows, x):
    done = cli(f"smooth in.csv --x {x} --y y --tau 60 --plot p.svg", rows.to_csv(index=False))
    assert done.code == 0, done.err
    assert ("2020" in Path("p.svg").read_text().partition("</metadata>")[2]) == ("day" in x)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["--target level --x x", "--formula level~x"])
def test_ordered_classes_keep_their_order(cli, rows, model):
    level = pd.Categorical.from_codes(1 * (rows["sick"] == "yes"), ["low", "high"], ordered=True)
    done = cli(f"fit in.csv {model} --model logistic", rows.assign(level=level).to_parquet())
    assert "for 'high' against 'low'" in done.out
