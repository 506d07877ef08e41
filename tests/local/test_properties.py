"""What must hold of any local fit, and the options. Most share one small shape."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

import jlinear as jl
from tests.local import textbook

SEEDS = st.integers(0, 999)
NEIGHBOURHOODS = pytest.mark.parametrize("options", [{"tau": 0.4}, {"span": 0.5}], ids=str)
X, Y, QUERIES = textbook.sample(100, 2)


@pytest.mark.slow
@NEIGHBOURHOODS
@pytest.mark.parametrize("degree", [0, 1, 2])
@given(SEEDS)
def test_a_polynomial_of_the_fits_degree_is_reproduced(options, degree, seed):
    X, y, queries = textbook.sample(100, 2, seed=seed)
    theta = y[: textbook.design(X, degree).shape[1]]
    fit = jl.lwr(X, textbook.design(X, degree) @ theta, queries, degree=degree, **options)
    assert_allclose(fit.theta, np.tile(theta, (40, 1)), atol=1e-10)
    assert_allclose(fit.value, textbook.design(queries, degree) @ theta, atol=1e-11)


@pytest.mark.slow
@NEIGHBOURHOODS
@given(SEEDS, st.integers(-30, 30))
def test_order_batching_and_units_change_nothing(options, seed, exponent):
    X, y, queries = textbook.sample(100, 2, seed=seed)
    expected, order = jl.lwr(X, y, queries, scale="std", **options).value, np.argsort(y)
    unit = np.array([10.0**exponent, 3.0])
    parts = [
        jl.lwr((X[order] + 9) * unit, y[order], (q + 9) * unit, scale="std", **options)
        for q in (queries[:7], queries[7:])
    ]
    assert_allclose(np.concatenate([part.value for part in parts]), expected, atol=1e-11)


def test_a_huge_tau_gives_the_global_fit():
    theta = np.linalg.lstsq(textbook.design(X, 1), Y)[0]
    assert_allclose(jl.lwr(X, Y, QUERIES, tau=1e30).theta, np.tile(theta, (40, 1)))


@given(SEEDS)
def test_whole_weights_repeat_rows(seed):
    counts = np.random.default_rng(seed).integers(0, 3, 50)
    weighted = jl.lwr(X[:50], Y[:50], QUERIES, tau=0.4, weights=counts)
    assert_allclose(
        weighted.value, jl.lwr(X[:50].repeat(counts, 0), Y[:50].repeat(counts), QUERIES, tau=0.4).value
    )


@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["epanechnikov", "uniform", lambda u: 1 / (1 + u**2)])
def test_kernels_with_a_tau_for_each_predictor(kernel):
    options = {"tau": np.array([0.7, 1.1]), "kernel": kernel}
    assert_allclose(jl.lwr(X, Y, QUERIES, **options).value, textbook.values(X, Y, QUERIES, **options))


def test_seven_predictors_and_two_responses():
    X, y, queries = textbook.sample(100, 7)
    both = np.column_stack([y, y**2])
    assert_allclose(
        jl.lwr(X, both, queries, span=0.8).coefficients, textbook.coefficients(X, both, queries, span=0.8)
    )


def test_coefficients_vary_over_separate_coordinates():
    time, when = np.linspace(0, 1, 100)[:, None], np.linspace(0, 1, 40)[:, None]
    expected = textbook.coefficients(X, Y, QUERIES, tau=0.2, coordinates=(time, when))
    assert_allclose(jl.lwr(X, Y, QUERIES, tau=0.2, coordinates=(time, when)).coefficients, expected)
    model = jl.LocalRegression(0.2, coordinates=[0]).fit(np.hstack([time, X]), Y)
    assert_allclose(model.local_fit(np.hstack([when, QUERIES])).slope, expected[:, 1:])


def test_a_zero_radius_gives_the_mean_of_the_tied_rows():
    sites = [[0, 0]] * 5 + [[1, 0], [0, 1], [1, 1], [2, 1], [1, 2], [2, 2], [3, 1]]
    fit = jl.lwr(sites, [1, 2, 3, 4, 5, 4, 5, 7, 8, 9, 11, 10], [[0, 0]], span=5 / 12)
    assert (float(fit.value[0]), int(fit.status[0])) == (
        pytest.approx(3, abs=1e-12),
        jl.Status.RANK_DEFICIENT,
    )


def test_tricube_gives_no_weight_beyond_its_radius():
    fit = jl.lwr(
        np.arange(12), [0, 1, 4, 6, 5, 3, 0, -2, -3, -1, 2, 6], [2.5, 7, 99], tau=3, kernel="tricube"
    )
    assert_allclose(fit.value, [4.074709765372955, -1.143290592680116, np.nan], rtol=1e-9)
    assert fit.status.tolist() == [0, 0, jl.Status.NO_NEIGHBOURS]


def test_far_weights_do_not_underflow():
    assert_allclose(jl.lwr(np.arange(12), 1 + 2 * np.arange(12), [200], tau=4).value, [401], rtol=1e-6)


def test_lowess_stops_when_most_residuals_are_zero():
    fit = jl.lowess(np.arange(24), np.repeat([0, 4], 12), frac=0.6)
    assert_allclose(fit, [0] * 11 + [1.8416598261359605, 2.1583401738640395] + [4] * 11, atol=1e-8)


def test_lowess_at_new_points_and_in_input_order():
    x = X[:, 0]
    assert_allclose(jl.lowess(x, Y, x[:9]), jl.lowess(x, Y)[:9])
    assert_allclose(
        jl.lowess(x, Y, QUERIES[:, 0], frac=0.5, iterations=0),
        textbook.values(x, Y, QUERIES[:, 0], span=0.5),
        atol=1e-7,
    )


@pytest.mark.parametrize("second", [np.full(100, 5.0), 2 * X[:, 0] + 1], ids=["constant", "collinear"])
def test_a_degenerate_column_costs_its_slope_and_not_the_value(second):
    both = np.column_stack([X[:, 0], second])
    with pytest.warns(jl.FitWarning, match="100 of 100 queries are RANK_DEFICIENT") as caught:
        values = jl.LocalRegression(tau=[0.3, 1e9]).fit(both, Y).predict(both)
    assert len(caught) == 1
    assert_allclose(values, textbook.values(X[:, 0], Y, X[:, 0], tau=0.3))


def test_one_row():
    fit = jl.lwr([2.0], [7.0], [2.0, 5.0], tau=1.0)
    assert (fit.value.tolist(), fit.status.tolist()) == ([7, 7], [jl.Status.RANK_DEFICIENT] * 2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": [], "y": []}, "X is empty"),
        ({"y": Y[:5]}, "y has 5 rows"),
        ({"y": Y * np.inf}, "y holds NaN"),
        ({"X": sparse.csr_array(X)}, "X is sparse"),
        ({"queries": np.zeros((4, 3))}, "queries has shape"),
        ({"tau": 0}, "tau must be finite and above 0"),
        ({"tau": None}, "give tau"),
        ({"span": 0.5}, "tau and span were both given"),
        ({"tau": None, "span": 0.02}, "raise span to 0.04"),
        ({"degree": 3}, "degree must be one of"),
        ({"kernel": lambda u: 1 - u}, "kernel must give"),
        ({"weights": -np.ones(100)}, "weights must not be negative"),
        ({"X": np.zeros((100, 30)), "queries": np.zeros((1, 30)), "degree": 2}, "at most 257"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        jl.lwr(**{"X": X, "y": Y, "queries": QUERIES, "tau": 0.4} | change)


@pytest.mark.slow
def test_under_jit_bad_values_get_a_status_and_spoil_no_other_query():
    traced = jax.jit(lambda y, queries, tau: jl.lwr(X, y, queries, tau=tau))
    fit = traced(Y, jnp.asarray(QUERIES).at[0, 0].set(jnp.nan), 0.4)
    assert fit.status.tolist() == [jl.Status.NON_FINITE] + [0] * 39
    assert_allclose(fit.value[1:], textbook.values(X, Y, QUERIES[1:], tau=0.4))
    assert set(traced(Y * np.nan, QUERIES, 0.4).status.tolist()) == {jl.Status.NON_FINITE}
    assert set(traced(Y, QUERIES, -1.0).status.tolist()) == {jl.Status.INVALID_INPUT}
