"""Any byte order and any float type fits, and the widest type wins."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone, is_classifier

import jlinear as jl
from tests.problems import problem

DESIGN, Y, W = problem("linear")
X = np.round(8 * DESIGN[:, 1:]) / 8  # Every float type holds these exactly.
SINGLE = X.astype(np.float32)
LABELS = problem("logistic")[1]
ESTIMATORS = [
    jl.LinearRegression(),
    jl.LogisticRegression(),
    jl.GeneralizedLinearRegression(),
    jl.BayesianLinearRegression(prior=jl.Prior(1.0)),
    jl.Perceptron(max_epochs=2),
    jl.LocalRegression(9.0),
    jl.LocalLogisticRegression(9.0),
]
TYPES = [">f8", ">f4", np.float16, np.longdouble, jnp.bfloat16]


def answers(estimator, X, y, weights):
    model = clone(estimator).fit(X, y, weights)
    return model.decision_function(X) if is_classifier(model) else model.predict(X)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:MAX_STEPS")
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_any_byte_order_and_float_type_fits(estimator):
    expected = answers(estimator, X, LABELS, W)
    for dtype in TYPES:
        assert_allclose(answers(estimator, X.astype(dtype), LABELS.astype(dtype), W.astype(">f8")), expected)
    frame = pd.DataFrame(X.astype(">f8"))
    assert_allclose(answers(estimator, frame, pd.Series(LABELS.astype(">i4")), W), expected)


def test_frames_in_the_other_byte_order_take_formulas_dates_and_groups():
    columns = {"x": X[:, 0], "y": Y, "k": np.arange(60) % 3}
    swapped = {name: array.astype(array.dtype.newbyteorder()) for name, array in columns.items()}
    model = jl.LinearRegression(formula="y ~ x + C(k)", errors="cluster")
    expected = clone(model).fit(pd.DataFrame(columns), groups=np.arange(60)).stderr_
    assert_allclose(model.fit(pd.DataFrame(swapped), groups=np.arange(60, dtype=">i8")).stderr_, expected)
    days = np.arange(60).astype(">M8[D]")[:, None]
    assert_allclose(jl.LinearRegression().fit(days, np.arange(60.0)).coef_, 1)


@pytest.mark.parametrize("dtype", TYPES)
def test_the_pure_functions_take_them_too(dtype):
    given = X.astype(dtype)
    assert_allclose(jl.fit(jl.linear, given, Y).theta, np.linalg.lstsq(X, Y)[0])
    assert_allclose(jl.lwr(given, Y, given, tau=9.0).value, jl.lwr(X, Y, X, tau=9.0).value)
    assert_allclose(jl.J_l(np.ones(3), given, Y), ((X.sum(axis=1) - Y) ** 2).sum() / 2)
    assert_allclose(jl.lowess(given[:, 0], Y), jl.lowess(X[:, 0], Y))


@pytest.mark.parametrize("estimator", [ESTIMATORS[0], ESTIMATORS[3], ESTIMATORS[5]], ids=repr)
def test_a_wider_response_is_not_narrowed(estimator):
    for y in 1e9 + Y, 10**9 + np.round(3 * Y).astype(np.int32):
        assert_allclose(
            answers(estimator, SINGLE, y, None) - 1e9, answers(estimator, X, y, None) - 1e9, atol=1e-5
        )


def test_float32_stays_only_if_everything_is():
    y = LABELS.astype(np.float32)
    model = jl.GeneralizedLinearRegression()
    assert model.fit(SINGLE, y, W.astype(np.float32), offset=0).coef_.dtype == np.float32
    assert model.fit(SINGLE, y, W).coef_.dtype == np.float64
    assert model.fit(SINGLE, y, offset=Y).coef_.dtype == np.float64


def test_narrowing_that_would_ruin_the_data_is_refused():
    with jax.enable_x64(False):
        for rows in (X, 1e9 + Y), (X, 10**9 + LABELS.astype(np.int32)), ([(X + 1e9, Y)], None):
            with pytest.raises(ValueError, match="under three digits of its variation in float32"):
                jl.fit(jl.linear, *rows)
        found = jl.fit(jl.linear, X, Y, weights=1 + 1e-6 * W)
    assert_allclose(found.theta, np.linalg.lstsq(X, Y)[0], atol=1e-4)
    with pytest.raises(ValueError, match="in chunk 1: it holds wider floats"):
        jl.fit(jl.linear, [(SINGLE, Y.astype(np.float32)), (X, 1e9 + Y)])


@pytest.mark.slow
def test_a_memory_map_is_an_array_unless_it_is_too_large(tmp_path, monkeypatch):
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")

    def first(y):
        return jl.fit(jl.linear, mapped, y).theta[0]

    assert_allclose(jax.grad(first)(Y), np.linalg.pinv(X)[0], atol=1e-12)
    monkeypatch.setenv("JLINEAR_MEMORY_LIMIT_GB", "1e-6")
    assert_allclose(first(Y), np.linalg.lstsq(X, Y)[0][0])
    with pytest.raises(ValueError, match="in the rows from 0 on: y holds NaN"):
        first(np.nan * Y)
