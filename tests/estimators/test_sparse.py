"""The global estimators on sparse columns and on very many levels, held against their own dense fits."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model
from sklearn.base import clone

import jlinear as jl

rng = np.random.default_rng(0)
DENSE = rng.normal(size=(400, 70)) * (rng.random((400, 70)) < 0.2)
X = sparse.csr_array(DENSE)
Y = DENSE[:, :5].sum(axis=1) + rng.normal(size=400) * (1 + abs(DENSE[:, 0]))
WIDE = sparse.random_array((300, 20_000), density=1e-3, random_state=np.random.default_rng(0), format="csr")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "y"),
    [
        (jl.LinearRegression(), Y),
        (jl.LinearRegression(prior=jl.Prior(l1=5.0)), np.column_stack([Y, -Y])),
        pytest.param(jl.LogisticRegression(errors="HC1"), Y > 0, marks=pytest.mark.slow),
        pytest.param(jl.BayesianLinearRegression(prior=jl.Prior(2.0)), Y, marks=pytest.mark.slow),
    ],
    ids=["linear", "responses", "logistic", "bayesian"],
)
def test_a_sparse_fit_answers_as_the_dense_one(model, y):
    ours = pickle.loads(pickle.dumps(clone(model).fit(sparse.coo_matrix(X), y)))
    dense = clone(model).fit(DENSE, y)
    assert_allclose(ours.coef_, dense.coef_, atol=1e-6)
    assert_allclose(ours.predict(X), dense.predict(DENSE), atol=1e-6)
    if y.ndim == 1:
        assert_allclose(ours.stderr_, dense.stderr_, rtol=1e-5)
        assert_allclose(ours.predict_interval(X[:9]), dense.predict_interval(DENSE[:9]), atol=1e-6)


@pytest.mark.slow
def test_the_evidence_chooses_the_same_strength():
    options = {"intercept": True, "weights": np.arange(400.0) % 3}
    ours, dense = (jl.best_strength(jl.linear, design[:, :8], Y, **options) for design in (X, DENSE))
    assert_allclose(ours.log_evidence, dense.log_evidence, atol=1e-6)
    assert_allclose(ours.strength, dense.strength, rtol=1e-3)  # Each is the best point of its own grid.


@pytest.mark.filterwarnings("ignore::jlinear.FitWarning")
@pytest.mark.parametrize(
    "rule", ["averaged", *(pytest.param(rule, marks=pytest.mark.slow) for rule in ("last", "pocket"))]
)
def test_the_perceptron_makes_the_same_mistakes(rule):
    model = jl.Perceptron(max_epochs=3, rule=rule, shuffle=rule != "last")
    weights = np.arange(400) % 3
    ours, dense = (clone(model).fit(design, Y > 0, weights) for design in (X, DENSE))
    assert ours.updates_ == dense.updates_
    assert_allclose(ours.decision_function(X), dense.decision_function(DENSE), atol=1e-10)
    with pytest.raises(ValueError, match=r"X holds NaN.*row 3"):
        model.fit(X + sparse.csr_array(([np.nan], ([3], [0])), X.shape), Y > 0, weights)


def test_sparse_columns_of_a_frame_keep_their_places_among_others():
    frame = pd.DataFrame(DENSE[:, :4], columns=list("abcd"))
    frame.insert(1, "town", np.array(["Bern", "Chur", "Sion"])[np.arange(400) % 3])
    thin = frame.astype(dict.fromkeys("acd", pd.SparseDtype(float, 0)))
    ours, dense = (jl.LinearRegression(errors="classical").fit(design, Y) for design in (thin, frame))
    assert_allclose(ours.coef_, dense.coef_)
    assert_allclose(ours.predict(thin), dense.predict(frame))
    pd.testing.assert_frame_equal(ours.marginal_effects(thin), dense.marginal_effects(frame))
    with pytest.raises(ValueError, match="what it leaves out is NaN"):
        ours.fit(frame.assign(a=pd.arrays.SparseArray(frame["a"].where(Y > 0))), Y)


def test_a_wide_frame_is_never_made_dense():
    frame = pd.DataFrame.sparse.from_spmatrix(
        sparse.random_array((20_000, 300), density=1e-3, random_state=np.random.default_rng(0))
    )
    y = np.arange(20_000) % 7.0
    model = jl.LinearRegression(prior=jl.Prior(1.0)).fit(frame, y)
    tracemalloc.start()
    model.fit(frame, y).predict(frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < frame.size * 8 / 5


def test_a_wide_fit_agrees_with_scikit_learn_and_refuses_its_covariance():
    y = np.arange(300) % 3 == 0
    ours = jl.LogisticRegression(prior=jl.Prior(1.0), class_weight="balanced").fit(WIDE, y)
    theirs = linear_model.LogisticRegression(class_weight="balanced", solver="newton-cg", tol=1e-12)
    assert_allclose(ours.predict_proba(WIDE), theirs.fit(WIDE, y).predict_proba(WIDE), atol=1e-7)
    with pytest.raises(ValueError, match="too large for 20,001 coefficients"):
        _ = ours.covariance_
    with pytest.raises(ValueError, match="posterior=True needs the whole covariance"):
        ours.predict_proba(WIDE, posterior=True)
    with pytest.raises(ValueError, match="a number for each pair"):
        jl.BayesianLinearRegression().fit(WIDE, y)


def test_with_no_prior_an_undetermined_fit_says_so():
    with pytest.warns(jl.FitWarning, match="RANK_DEFICIENT: the data do not determine"):
        model = jl.LinearRegression().fit(WIDE, Y[:300])
    assert_allclose(model.predict(WIDE), Y[:300], atol=1e-6)
    with pytest.raises(ValueError, match="RANK_DEFICIENT, so it has no standard errors"):
        model.summary()
    with pytest.warns(jl.FitWarning, match="SEPARATED"):
        jl.LogisticRegression().fit(WIDE, Y[:300] > 0)


@pytest.mark.slow
def test_a_dependent_sparse_column_is_aliased_as_a_dense_one_is():
    with pytest.warns(jl.FitWarning, match="earlier columns explain 'x70'"):
        model = jl.LinearRegression(errors="classical").fit(sparse.hstack([X, X[:, [3]]]), Y)
    assert_allclose(model.coef_, np.append(linear_model.LinearRegression().fit(DENSE, Y).coef_, 0))


@pytest.mark.parametrize("formula", [None, "y ~ x + C(county)"])
def test_a_category_of_very_many_levels(formula):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"x": rng.normal(size=4400), "county": pd.Categorical(np.arange(4400) % 1100)})
    frame["y"] = frame["x"] + rng.normal(size=1100)[frame["county"]] + rng.normal(size=4400)
    design = frame[["x", "county"]]
    model = jl.LinearRegression(formula=formula).fit(frame if formula else design, frame["y"])
    within = frame[["x", "y"]] - frame.groupby("county", observed=True)[["x", "y"]].transform("mean")
    slope = within["x"] @ within["y"] / (within["x"] @ within["x"])
    assert_allclose(frame["y"] - model.predict(design), within["y"] - slope * within["x"], atol=1e-6)
    with pytest.raises(ValueError, match="pickled or copied before"):
        _ = pickle.loads(pickle.dumps(model)).stderr_
    with pytest.raises(ValueError, match="1,100 levels, and the most is 1,000"):
        jl.LocalRegression().fit(design, frame["y"])
