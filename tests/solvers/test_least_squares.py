import json

import jax
import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.linear_model import ElasticNet, Ridge

import jlinear as jl
from tests.problems import newton, problem


def digits(found, true):
    error = np.abs(np.asarray(found) - true) / np.where(np.equal(true, 0), 1, np.abs(true))
    return -np.log10(max(error.max(), 1e-15))


def exact(X, y):
    with mpmath.workdps(80):
        A = mpmath.matrix(X.tolist())
        return np.array(mpmath.lu_solve(A.T * A, A.T * mpmath.matrix(y.tolist())).tolist(), float)[:, 0]


@pytest.mark.parametrize("name", ["Norris", "Pontius", "NoInt1", "Filip", "Longley", "Wampler1", "Wampler4"])
def test_the_nist_sets(name, reference, table):
    certified = json.loads((reference / "nist/certified.json").read_text())[name]
    data = table(f"nist/{name}.csv").astype(float)
    X = data.drop(columns="y").to_numpy()
    X = X ** np.arange(1, certified["degree"] + 1) if X.shape[1] == 1 else X
    model = jl.LinearRegression(certified["intercept"], errors="classical").fit(X, data.y)
    theta = np.append(model.intercept_, model.coef_)[1 - certified["intercept"] :]
    assert digits(theta, certified["coef"]) >= certified["attainable_digits"] - 1
    assert digits(model.stderr_, certified["stderr"]) >= (5 if name == "Filip" else 7)
    assert digits(model.summary().data["sigma"], certified["residual_sd"]) >= 7
    assert digits(model.summary().data["r_squared"], certified["r2"]) >= 9


@pytest.mark.slow
@given(st.integers(0, 999), st.floats(0, 11))
def test_ill_conditioned_designs_are_solved_exactly(seed, closeness):
    X, y, _ = problem("linear", seed)
    X[:, 3] = X[:, 2] + 10**-closeness * X[:, 3]
    result = jl.fit(jl.linear, X, y)
    assert result.status == 0
    assert_allclose(result.theta, exact(X, y), rtol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("closeness", [0, 7])
def test_many_rows(closeness):
    X, y, _ = problem("linear", rows=20_001)
    X[:, 3] = X[:, 2] + 10**-closeness * X[:, 3]
    assert_allclose(jl.fit(jl.linear, X, y).theta, np.linalg.lstsq(X, y)[0], rtol=1e-13 * 10**closeness)


@pytest.mark.parametrize("model", [jl.linear, jl.logistic], ids=repr)
@given(st.integers(0, 999), st.integers(-100, 100), st.floats(0, 7))
def test_units_and_origins_change_nothing(model, seed, exponent, shift):
    X, y, w = problem(model.name, seed)
    moved = X * [1, 10.0**exponent, 1, 1] + [0, 0, 10**shift, 0]
    theta = jl.fit(model, moved, y, weights=w).theta
    assert_allclose(theta[1:] * np.array([10.0**exponent, 1, 1]), newton(model.name, X, y, w)[1:], atol=1e-7)


def test_microsecond_timestamps_keep_their_intercept():
    X = jl.add_intercept(1.7e15 + 86_400e6 * np.arange(12))
    y = [20.1, 20.4, 21.2, 21.4, 22.1, 22.4, 23.2, 23.3, 24.1, 24.6, 24.9, 25.6]
    assert_allclose(jl.fit(jl.linear, X, y).theta, [-9797.293110593113, 5.774896399896401e-12], rtol=1e-9)


@pytest.mark.parametrize("model", [jl.linear, jl.logistic], ids=repr)
def test_an_aliased_column_is_given_up(model):
    X, y, _ = problem(model.name)
    X[:, 3] = 0.1 * X[:, 1] - 3 * X[:, 2] + 7
    result = jl.fit(model, X, y)
    assert (int(result.status), result.aliased.tolist()) == (jl.Status.RANK_DEFICIENT, [0, 0, 0, 1])
    assert_allclose(result.theta, [*newton(model.name, X[:, :3], y), 0])


def test_a_wide_design_is_interpolated():
    X, y, _ = problem("linear", rows=3)
    result = jl.fit(jl.linear, X, y)
    assert int(result.status) == jl.Status.RANK_DEFICIENT
    assert_allclose(X @ result.theta, y)


@pytest.mark.slow
@pytest.mark.parametrize("weightless", [0, 5])
def test_a_very_wide_design_keeps_the_first_independent_columns(weightless):
    rng = np.random.default_rng(0)
    X, y, w = rng.normal(size=(20, 300)), rng.normal(size=20), 1.0 * (np.arange(20) >= weightless)
    X[:, 2], X[:, 3], X[:, 5:200] = 7, 1e9 + 1e3 * X[:, 3], X[:, :2] @ rng.normal(size=(2, 195))
    result = jl.fit(jl.linear, X, y, weights=w, intercept=True, curvature=True)
    kept = [0, 1, 2, 4, 5, *range(201, 216 - weightless)]
    assert int(result.status) == jl.Status.RANK_DEFICIENT
    assert np.flatnonzero(~result.aliased).tolist() == np.flatnonzero(result.theta).tolist() == kept
    assert_allclose(w * (jl.add_intercept(X) @ result.theta - y), 0, atol=1e-8)
    assert result.factor.shape == (301, 301)
    X[:, 0] += 1e7
    X[:, 1] = 1.8 * X[:, 0] + 32  # Its rounding must not take a real column's place.
    assert jl.fit(jl.linear, X, y, weights=w, intercept=True, curvature=True).cost < 1e-12
    X[4, -1] = np.nan
    with pytest.raises(ValueError, match="first in row 4"):
        jl.fit(jl.linear, X, y, weights=w, intercept=True, curvature=True)


@pytest.mark.slow
@pytest.mark.parametrize(("order", "skip"), [("C", 0), ("C", 3), ("F", 5)])
def test_a_large_matrix_is_read_where_it_lies(order, skip):
    rng = np.random.default_rng(0)
    buffer = np.full(70_001 * 16 + 8, np.nan)
    X = buffer[skip : skip - 8].reshape((70_001, 16), order=order)
    X[:] = rng.normal(size=X.shape)
    y = rng.normal(size=len(X))
    assert_allclose(jl.fit(jl.linear, X, y).theta, np.linalg.lstsq(X, y)[0], rtol=1e-10)


@pytest.mark.parametrize("model", [jl.linear, jl.logistic], ids=repr)
@pytest.mark.parametrize("precision", [2.0, np.array([0, 1.0, 2, 3]), np.eye(4) + 0.5])
def test_gaussian_priors_and_offsets(model, precision):
    X, y, w = problem(model.name)
    mean = np.array([0.0, 1, 2, -1])
    theta = jl.fit(model, X, y, weights=w, offset=w, prior=jl.Prior(precision, mean)).theta
    assert_allclose(theta, newton(model.name, X, y, w, precision, mean, w), rtol=1e-10)


@pytest.mark.parametrize(("ridge", "l1"), [(5.0, 0.0), (0.0, 5.0), (0.0, 40.0), (10.0, 35.0)])
def test_ridge_and_lasso_agree_with_scikit_learn(ridge, l1):
    X, y, _ = problem("linear")
    peer = ElasticNet((ridge + l1) / 60, l1_ratio=l1 / (ridge + l1), tol=1e-14) if l1 else Ridge(ridge)
    ours, peer = jl.LinearRegression(prior=jl.Prior(ridge, l1=l1)).fit(X[:, 1:], y), peer.fit(X[:, 1:], y)
    assert_allclose([ours.intercept_, *ours.coef_], [peer.intercept_, *peer.coef_], rtol=1e-10)
    assert (ours.coef_ == 0).any() == (l1 > 30)


@pytest.mark.slow
def test_the_logistic_lasso_meets_its_optimality_conditions():
    X, y, _ = problem("logistic")
    theta = np.asarray(jl.fit(jl.logistic, X, y, prior=jl.Prior(l1=5.0)).theta)
    slope = np.asarray(jl.logistic.gradient(theta, X, y))
    assert 0 < np.count_nonzero(theta) < 4
    assert_allclose(slope[theta != 0], -5 * np.sign(theta[theta != 0]), rtol=1e-9)
    assert np.all(np.abs(slope[theta == 0]) <= 5)


def spoil(array, value):
    return np.where(np.arange(len(array)).reshape(-1, *[1] * (array.ndim - 1)) == 7, value, array)


X, Y, W = problem("logistic")
BAD_VALUES = [
    ({"X": spoil(X, np.nan)}, "X holds NaN or infinity, first in row 7", "NON_FINITE"),
    ({"X": spoil(X, np.inf)}, "X holds NaN or infinity, first in row 7", "NON_FINITE"),
    ({"y": spoil(Y, np.nan)}, "y holds NaN", "NON_FINITE"),
    ({"y": spoil(Y, 2)}, "y must hold", "INVALID_INPUT"),
    ({"weights": spoil(W, -1)}, "weights must not be negative, but row 7", "INVALID_INPUT"),
    ({"weights": 0 * W}, "weights are all zero", "INVALID_INPUT"),
]
TRACED = jax.jit(jl.fit)


@pytest.mark.slow
@pytest.mark.parametrize("model", [jl.logistic, jl.perceptron], ids=repr)
@pytest.mark.parametrize(("change", "message", "status"), BAD_VALUES)
def test_bad_values_raise_or_under_jit_get_a_status(model, change, message, status):
    data = {"X": X, "y": Y, "weights": W} | change
    with pytest.raises(ValueError, match=message):
        jl.fit(model, **data)
    result = TRACED(model, **data)
    assert jl.Status(int(result.status)).name == status
    assert np.isnan(result.theta).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": X[:0], "y": Y[:0]}, "X is empty"),
        ({"y": Y[:5]}, "y has 5 rows"),
        ({"y": Y[:, None]}, "y must have 1 axes"),
        ({"X": np.broadcast_to(0.0, (60, 10**6)), "curvature": True}, "the most is 8,192"),
        ({"model": "linear"}, "model must be"),
        ({"prior": 1.0}, "prior must be a jl.Prior"),
        ({"prior": jl.Prior(-1.0)}, "precision must be finite, symmetric and positive semi-definite"),
        ({"prior": jl.Prior(1 - np.eye(4))}, "positive semi-definite"),
        ({"prior": jl.Prior(np.ones(3))}, "precision has shape"),
        ({"firth": True}, "firth=True is for logistic"),
        ({"rule": "pocket"}, "for jl.perceptron"),
    ],
)
def test_bad_shapes_and_options_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        jl.fit(**{"model": jl.linear, "X": X, "y": Y} | change)


def test_narrowing_that_does_damage_is_refused():
    with jax.enable_x64(False), pytest.raises(ValueError, match="X would keep under three digits"):
        jl.add_intercept(1.7e9 + np.arange(1000.0))
