"""What an index or an ordered type says of the rows is followed, or the rows are refused."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import get_scorer
from sklearn.model_selection import FixedThresholdClassifier

import jlinear as jl

rng = np.random.default_rng(0)
X = pd.DataFrame({"x": rng.normal(size=60).cumsum()})
Y = 2 * X["x"] + rng.normal(size=60).cumsum()
HIGH = X["x"] + 2 * rng.normal(size=60) > X["x"].median()
SHUFFLE = rng.permutation(60)
DAYS = pd.date_range("2024-03-01", periods=60)
L = jl.LinearRegression


@pytest.mark.parametrize(
    "call",
    [
        L().fit,
        L().partial_fit,
        jl.BayesianLinearRegression().fit,
        jl.Perceptron().fit,
        jl.LocalRegression(1.0).fit,
        jl.LocalLogisticRegression(1.0).fit,
        lambda X, y: L().fit(X, y.to_numpy()).score(X, y),
        lambda X, y: L().fit(X, y.to_numpy(), y),
        lambda X, y: L(errors="cluster").fit(X, y.to_numpy(), groups=y),
        lambda X, y: jl.LogisticRegression().fit(X.to_numpy(), HIGH.to_numpy(), X["x"] ** 2, offset=y),
        lambda X, y: jl.fit(jl.linear, X, y),
        lambda X, y: jl.fit(jl.linear, [(X, y)]),
        lambda X, y: jl.lwr(X, y, X, tau=1.0),
        lambda X, y: jl.lowess(X["x"], y),
    ],
)
def test_rows_in_another_order_are_refused(call):
    with pytest.raises(ValueError, match=r"the indexes of \w+ and \w+ differ.*\.loc\["):
        call(X.sort_values("x"), 1.0 * HIGH)


def test_indexes_that_overlap_or_have_gained_a_level_are_refused():
    with pytest.raises(ValueError, match="differ, first in row 3"):
        L().fit(X.drop(index=3), Y.drop(index=40))
    with pytest.raises(ValueError, match="the indexes of X and y differ"):
        L().fit(X, Y.groupby(HIGH).apply(lambda part: part - part.mean()))


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (X.index, X.index + 60),
        (X.index.astype(str), SHUFFLE),
        (DAYS.tz_localize("UTC"), DAYS[SHUFFLE]),
        (DAYS.to_period("D"), DAYS[SHUFFLE]),
        (pd.MultiIndex.from_product([["Bern"], DAYS]), pd.MultiIndex.from_product([DAYS[SHUFFLE], ["Bern"]])),
    ],
)
def test_indexes_that_share_no_label_are_refused(left, right):
    with pytest.raises(ValueError, match="the indexes of X and y differ"):
        L().fit(X.set_axis(left), Y.set_axis(right))


def test_indexes_that_agree_or_only_count_the_rows_pair_by_position():
    expected = np.polyfit(X["x"], Y, 1)[:1]
    utc = DAYS.tz_localize("UTC")
    for left, right in (X.index, DAYS), (utc, utc.tz_convert("Asia/Tokyo")), (DAYS.as_unit("s"), DAYS):
        assert_allclose(L().fit(X.set_axis(left), Y.set_axis(right)).coef_, expected)


@pytest.mark.parametrize(
    "index",
    [DAYS, DAYS.to_period("D"), DAYS.date, DAYS.astype(str), pd.MultiIndex.from_product([["Bern"], DAYS])],
)
def test_hac_follows_a_date_index(index):
    expected = L(errors="HAC", lags=5).fit(X, Y).stderr_
    frame = X.assign(y=Y).set_axis(index).iloc[SHUFFLE]
    assert_allclose(L(errors="HAC", lags=5).fit(frame[["x"]], frame["y"]).stderr_, expected)
    assert_allclose(L(errors="HAC", lags=5).fit(frame[["x"]].to_numpy(), frame["y"]).stderr_, expected)
    assert_allclose(L(errors="HAC", lags=5, formula="y ~ x").fit(frame).stderr_, expected)


def test_hac_refuses_rows_whose_order_in_time_is_in_doubt():
    with pytest.raises(ValueError, match="repeat and are out of order"):
        L(errors="HAC").fit(X.set_axis(DAYS[SHUFFLE // 2]), Y.to_numpy())
    dated = X.assign(day=DAYS[SHUFFLE])
    for frame in dated, pl.from_pandas(dated):
        with pytest.raises(ValueError, match="not in the order of the dates in 'day'"):
            L(errors="HAC").fit(frame, Y.to_numpy())


WORDS = np.where(HIGH, "high", "low")
ORDERED = pd.Series(pd.Categorical(WORDS, ["low", "high"], ordered=True))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:MAX_STEPS")
@pytest.mark.parametrize(
    "estimator",
    [jl.LogisticRegression(), jl.Perceptron(max_epochs=2), jl.LocalLogisticRegression(9.0)],
    ids=repr,
)
def test_ordered_labels_keep_their_order(estimator):
    expected = clone(estimator).fit(X, HIGH)
    for y in ORDERED, ORDERED.array, pl.Series(WORDS).cast(pl.Enum(["low", "high"])):
        model = clone(estimator).fit(X, y)
        assert model.classes_.tolist() == ["low", "high"]
        assert_allclose(model.decision_function(X), expected.decision_function(X))
        assert ((model.predict(X) == "high") == expected.predict(X)).all()
    for name in "roc_auc", "accuracy":
        assert get_scorer(name)(model, X, ORDERED) == pytest.approx(get_scorer(name)(expected, X, HIGH))


def test_tools_that_sort_the_classes_give_what_they_do_for_plain_text():
    inner = jl.LogisticRegression(prior=jl.Prior(1.0))
    for tool in CalibratedClassifierCV(inner, cv=2), FixedThresholdClassifier(inner, threshold=0.3):
        found = clone(tool).fit(X, ORDERED)
        expected = clone(tool).fit(X, WORDS)
        assert_allclose(found.predict_proba(X), expected.predict_proba(X), atol=1e-6)
        assert found.predict(X).tolist() == expected.predict(X).tolist()


def test_options_that_name_the_columns_or_classes_in_another_order_are_refused():
    prior = jl.Prior(1.0, mean=pd.Series({"y": 5.0, "x": 1.0}))
    with pytest.raises(ValueError, match="column 0 of the prior's mean is 'y'"):
        L(prior=prior).fit(X.assign(y=Y), HIGH)
    with pytest.raises(ValueError, match="the rows of loss"):
        jl.LogisticRegression().fit(X, ORDERED).decide(X, pd.DataFrame([[0, 1], [9, 0]], ["high", "low"]))


def test_the_summary_names_the_class():
    for model in jl.LogisticRegression(), jl.GeneralizedLinearRegression(jl.probit):
        assert "The coefficients are for 'high' against 'low'." in model.fit(X, ORDERED).summary()
        assert model.coef_.item() > 0
        assert "The coefficients are for 'low' against 'high'." in model.fit(X, WORDS).summary()
        assert model.coef_.item() < 0


@pytest.mark.slow
def test_three_ordered_classes_are_scored_as_their_codes_are():
    y = pd.qcut(Y, 3, ["low", "mid", "high"])
    model = jl.LogisticRegression().fit(X, y)
    expected = jl.LogisticRegression().fit(X, y.cat.codes)
    assert model.classes_.tolist() == ["low", "mid", "high"]
    assert_allclose(model.predict_proba(X), expected.predict_proba(X))
    for name in "neg_log_loss", "roc_auc_ovr":
        assert get_scorer(name)(model, X, y) == pytest.approx(get_scorer(name)(expected, X, y.cat.codes))
