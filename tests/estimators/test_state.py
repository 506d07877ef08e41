"""An estimator describes the fit that it holds, whatever has been tried on it since."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import jlinear as jl
from tests.problems import problem

DESIGN, Y, _ = problem("linear")
X = pd.DataFrame(DESIGN[:, 1:], columns=list("abc"))
LABELS = problem("logistic")[1]
L = jl.LinearRegression


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:MAX_STEPS")
@pytest.mark.parametrize(
    ("estimator", "bad"),
    [
        (L(), {"errors": "cluster"}),
        (jl.LogisticRegression(), {"prior": 3}),
        (jl.GeneralizedLinearRegression(), {"start": [0.0]}),
        (jl.BayesianLinearRegression(prior=jl.Prior(1.0)), {"noise_variance": -1}),
        (jl.Perceptron(max_epochs=2), {"rule": "best"}),
        (jl.LocalRegression(9.0), {"tau": -1}),
        (jl.LocalLogisticRegression(9.0), {"degree": 7}),
    ],
    ids=repr,
)
def test_a_refused_fit_leaves_the_old_one_or_none(estimator, bad):
    unfitted = clone(estimator).set_params(**bad)
    model = clone(estimator).fit(X, LABELS)
    expected = model.predict(X)
    for refused in unfitted, model.set_params(**bad):
        with pytest.raises(ValueError):
            refused.fit(X[["c", "b", "a"]], 1 - LABELS)
    assert model.feature_names_in_.tolist() == ["a", "b", "c"]
    assert_allclose(model.predict(X), expected)
    with pytest.raises(NotFittedError):
        unfitted.predict(X)


@pytest.mark.filterwarnings("ignore:MAX_STEPS")
@pytest.mark.parametrize(
    ("estimator", "later"),
    [
        (L(errors="classical"), {"errors": "HC3"}),
        (L(errors="HAC", lags=2), {"errors": "classical", "lags": None, "fit_intercept": False}),
        (jl.LogisticRegression(), {"errors": "HC1", "firth": True, "prior": jl.Prior(1.0)}),
        (jl.GeneralizedLinearRegression(), {"model": jl.probit, "formula": "~ a"}),
        (jl.Perceptron(max_epochs=2), {"rule": "pocket"}),
    ],
    ids=repr,
)
def test_set_params_relabels_nothing(estimator, later):
    expected = clone(estimator).fit(X, LABELS).summary()
    model = clone(estimator).fit(X, LABELS).set_params(**later)
    assert model.summary() == pickle.loads(pickle.dumps(model)).summary() == expected


def test_partial_fit_refuses_to_change_its_columns_midway():
    with pytest.raises(ValueError, match="changed after the first rows"):
        L().partial_fit(X, Y).set_params(fit_intercept=False).partial_fit(X, Y)


def test_a_fit_with_an_offset_refuses_to_go_without():
    offset = 0.3 * Y
    counts = jl.GeneralizedLinearRegression().fit(X, LABELS, offset=offset)
    odds = jl.LogisticRegression().fit(X, LABELS, offset=offset)
    for call in [
        counts.predict,
        counts.predict_interval,
        counts.marginal_effects,
        lambda X: counts.score(X, LABELS),
        lambda X: counts.bootstrap(X, LABELS),
        odds.predict,
        odds.predict_proba,
        odds.predict_log_proba,
        odds.decide,
    ]:
        with pytest.raises(ValueError, match="fitted with an offset and this call has none"):
            call(X)
    assert_allclose(counts.predict(X, offset=0), np.exp(X @ counts.coef_ + counts.intercept_))
    assert counts.fit(X, LABELS).predict(X).mean() == pytest.approx(LABELS.mean())


@pytest.mark.parametrize(
    "options",
    [{"errors": "nonsense"}, {"errors": "HAC", "lags": -3}, {"lags": 2}, {"fit_intercept": "no"}],
    ids=str,
)
def test_options_are_checked_for_several_responses_and_in_partial_fits(options):
    name = list(options)[-1]
    with pytest.raises(ValueError, match=name):
        L(**options).fit(X, np.c_[Y, -Y])
    with pytest.raises(ValueError, match=next(iter(options))):
        L(**options).partial_fit(X, Y)
