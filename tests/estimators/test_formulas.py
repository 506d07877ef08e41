"""Formulas, against statsmodels' own."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from sklearn.model_selection import cross_val_score

import jlinear as jl


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"age": rng.uniform(20, 60, 200), "tenure": rng.uniform(0, 9, 200)})
    frame = frame.assign(region=rng.integers(1, 4, 200), sex=rng.choice(["f", "m"], 200), note=None)
    frame["wage"] = np.exp(0.02 * frame["age"] + 0.1 * frame["region"] + 0.3 * rng.normal(size=200))
    return frame.assign(rich=np.where(frame["wage"] > 2.7, "yes", "no")).set_axis(range(500, 700))


@pytest.mark.parametrize(
    "formula",
    [
        "wage ~ C(region) + age * tenure",
        "np.log(wage) ~ sex * age + I(age**2) - 1",
        "wage ~ bs(age, df=4) + center(tenure)",
    ],
)
def test_the_fit_and_new_rows_are_statsmodels(frame, formula):
    model, peer = jl.LinearRegression(formula=formula).fit(frame), smf.ols(formula, frame).fit()
    new = frame.drop(columns="wage").iloc[[7, 3], ::-1]
    assert_allclose(sorted(model.stderr_), sorted(peer.bse), rtol=1e-8)
    assert_allclose(pickle.loads(pickle.dumps(model)).predict(new), peer.predict(new), rtol=1e-10)
    assert_allclose(
        model.predict(pl.DataFrame(new.drop(columns="note").to_dict("list"))), peer.predict(new), rtol=1e-10
    )
    assert_allclose(model.predict_interval(new), peer.get_prediction(new).conf_int().T, rtol=1e-8)
    assert_allclose(model.score(frame), 1 - peer.ssr / peer.centered_tss)


def test_every_global_estimator_takes_one(frame):
    X, y = pd.DataFrame({"a": frame["age"] / 10, "b": frame["sex"] == "m"}), frame["rich"]
    for estimator, response in [
        (jl.LogisticRegression, "rich"),
        (jl.GeneralizedLinearRegression, "region"),
        (jl.BayesianLinearRegression, "wage"),
    ]:
        found = estimator(formula=f"{response} ~ I(age / 10) + sex").fit(frame)
        assert_allclose(found.coef_, estimator().fit(X, frame[response]).coef_, rtol=1e-6)
    with pytest.warns(jl.FitWarning, match="MAX_STEPS"):
        found, expected = (
            jl.Perceptron(max_epochs=2, formula="rich ~ I(age / 10) + sex").fit(frame),
            jl.Perceptron(max_epochs=2).fit(X, y),
        )
    assert found.predict(frame).tolist() == expected.predict(X).tolist()
    assert_allclose(
        cross_val_score(jl.LogisticRegression(formula="~ I(age / 10) + sex"), frame, y, cv=2),
        cross_val_score(jl.LogisticRegression(), X, y, cv=2),
    )


def test_effects_and_tests_go_by_the_frames_columns(frame):
    model = jl.LinearRegression(formula="wage ~ C(region) + age * tenure + log(age)").fit(frame)
    theta = {row["name"]: row["estimate"] for row in model.summary().data["coefficients"]}
    slope = theta["age"] + theta["age:tenure"] * frame["tenure"] + theta["log(age)"] / frame["age"]
    effects = model.marginal_effects(frame)["estimate"]
    assert_allclose(effects[["age", "region[3]"]], [slope.mean(), theta["C(region)[T.3]"]], rtol=1e-6)
    assert (
        model.joint_test("C(region)")
        == model.joint_test("region")
        == model.joint_test("region[2]", "region[3]")
    )
    with pytest.warns(jl.FitWarning, match="jumps at some value of 'age'"):
        jl.LinearRegression(formula="wage ~ age + I(age > 40)").fit(frame).marginal_effects(frame)
    with pytest.warns(jl.FitWarning, match="jumps at some value of 'region'"):
        assert (
            jl.LinearRegression(formula="wage ~ I(region > 2)")
            .fit(frame)
            .marginal_effects(frame)
            .isna()
            .all(axis=None)
        )


def test_column_names_are_looked_up_and_never_run(frame, tmp_path):
    names = [f"open({str(tmp_path / 'ran')!r}, 'w')", "a`b + c", "scale", "x.1"]
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 4)), frame.index, names)
    model = jl.LinearRegression(formula="log(`y.1`) ~ .").fit(X.assign(**{"y.1": frame["wage"]}))
    assert_allclose(model.coef_, jl.LinearRegression().fit(X, np.log(frame["wage"])).coef_)
    assert [row["name"] for row in model.summary().data["coefficients"]] == ["intercept", *names]
    assert not list(tmp_path.iterdir())


def test_dates_keep_their_meaning_in_another_unit(frame):
    days = pd.date_range("2020-01-01", periods=200)
    model = jl.LinearRegression(formula="wage ~ day * sex").fit(frame.assign(day=days.as_unit("s")))
    assert_allclose(*(model.predict(frame.assign(day=days.as_unit(unit))) for unit in ("s", "ns")))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("wage ~ agee", "reads the column 'agee', which X lacks"),
        ("wage ~ log(agee) + age", "name 'agee' is not defined"),
        ("wage ~ age +* ", "cannot be worked out"),
        ("wage ~ I(age - age.mean())", "depends on other rows"),
        ("wage ~ I(age > age.median())", "depends on other rows"),
        ("wage ~ I(age^2)", "write a power"),
        ("wage ~ age | sex", "several parts"),
        ("wage ~ note", "column 'note' of X has missing entries"),
        ("wage ~ log(age - 30)", r"NaN or infinity, first in row \d+, column 'log\(age - 30\)'"),
        ("~ age", "requires y to be passed"),
        ("wage ~ 1", "reads no column"),
    ],
)
def test_a_bad_formula_is_explained(frame, formula, message):
    with pytest.raises(ValueError, match=message):
        jl.LinearRegression(formula=formula).fit(frame)


def test_new_levels_another_y_and_plain_arrays_are_refused(frame):
    model = jl.LinearRegression(formula="log(wage) ~ C(region) + sex").fit(frame)
    for call, message in [
        (lambda: model.predict(frame.assign(region=9)), "has not seen: 9"),
        (lambda: model.predict(frame.assign(sex="x")), "has not seen"),
        (lambda: model.score(frame, frame["wage"]), "y differs"),
        (lambda: jl.LinearRegression(formula="~ . - note").fit(frame, frame["wage"]), "is y itself"),
        (lambda: model.predict(np.ones((2, 2))), "must be a data frame"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
