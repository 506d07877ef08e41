import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import jlinear as jl
from tests.problems import differences, problem

MODELS = [jl.linear, jl.logistic, jl.perceptron]


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS, ids=repr)
@given(seed=st.integers(0, 999), size=st.sampled_from([0.0, 0.1, 1.0, 30.0]))
def test_autodiff_the_closed_forms_and_differences_agree(model, seed, size):
    data = problem(model.name, seed)
    theta = size * np.random.default_rng(seed).normal(size=4)
    gradient, hessian = model.gradient(theta, *data), model.hessian(theta, *data)
    assert_allclose(jax.grad(model.cost)(theta, *data), gradient, rtol=1e-11, atol=1e-12)
    assert_allclose(jax.hessian(model.cost)(theta, *data), hessian, rtol=1e-10, atol=1e-13)
    if size or model is not jl.perceptron:
        assert_allclose(differences(lambda t: model.cost(t, *data), theta), gradient, rtol=1e-5, atol=1e-4)
        assert_allclose(differences(lambda t: model.gradient(t, *data), theta), hessian, rtol=1e-5, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("z", [-700.0, -40.0, -20.0, 0.0, 20.0, 40.0, 700.0])
@pytest.mark.parametrize("y", [0.0, 1.0])
def test_the_logistic_tails_keep_their_digits(z, y):
    data = np.array([z]), np.ones((1, 1)), np.array([y])
    with mpmath.workdps(400):
        h = 1 / (1 + mpmath.exp(-z))
        expected = [float(v) for v in (-mpmath.log(h if y else 1 - h), h - y, h * (1 - h))]
    cost = jl.logistic.cost
    for slope, bend in [(jl.logistic.gradient, jl.logistic.hessian), (jax.grad(cost), jax.hessian(cost))]:
        assert_allclose([cost(*data), slope(*data)[0], bend(*data)[0, 0]], expected, rtol=1e-13)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "theta", "expected", "rtol"),
    [("float32", 1, 1.6489228911534795e-06, 1e-4), ("float64", 2, 3.398683404233271e-15, 1e-10)],
)
def test_confidently_wrong_rows_keep_their_curvature(dtype, theta, expected, rtol):
    data = (np.array(a, dtype) for a in ([theta], [[-20], [20]], [1, 0]))
    hessian = jax.hessian(jl.logistic.cost)(*data)
    assert hessian.dtype == dtype
    assert_allclose(hessian, [[expected]], rtol=rtol)


@pytest.mark.slow
def test_huge_margins_give_a_finite_cost():
    data = np.array([0.0, 1]), jl.add_intercept([-900.0, -1, 0, 2, 800]), np.array([1.0, 0, 1, 1, 0])
    assert_allclose(-jl.J_c(*data), 1701.133336879121, rtol=1e-12)
    assert_allclose(jl.logistic.gradient(*data), [-0.3502615006521224, 1699.4926527345858], rtol=1e-12)
    assert np.isfinite(jl.J_c(np.array([0, 1e300]), *data[1:]))


def test_the_three_forms_of_j_p_are_equal():
    X, y, _ = problem("perceptron")
    theta = np.array([0.1, -1, 0.4, 2])
    z = X @ theta
    h = 1.0 * (z >= 0)
    forms = [z[(y == 0) & (h == 1)].sum() - z[(y == 1) & (h == 0)].sum(), ((1 - y) * h - y * (1 - h)) @ z]
    assert_allclose(forms, jl.J_p(theta, X, y))


def test_j_p_has_the_lectures_gradient_at_zero():
    gradient = jax.grad(jl.J_p)(jnp.zeros(2), jl.add_intercept([1.0, 2, 4]), np.array([0.0, 0, 1]))
    assert gradient.tolist() == [2, 3]


def test_the_chain_rule_gives_the_gradient_of_j_c():
    X, y, _ = problem("logistic")
    theta = np.array([0.1, -1, 0.4, 2])
    h = special.expit(X @ theta)
    assert_allclose(jl.logistic.hypothesis(theta, X), h)
    assert_allclose(jax.grad(jl.J_c)(theta, X, y), ((y / h - (1 - y) / (1 - h)) * h * (1 - h)) @ X)


def test_maximum_likelihood_is_least_squares():
    X, y, w = problem("linear")

    def likelihood(p):
        return stats.norm.logpdf(y, X @ p[:4], np.exp(p[4]) / np.sqrt(w)).sum()

    best = optimize.minimize(lambda p: -likelihood(p), np.zeros(5), tol=1e-9).x
    theta = jl.fit(jl.linear, X, y, weights=w).theta
    assert_allclose(theta, best[:4], atol=1e-6)
    assert_allclose(2 * jl.J_l(theta, X, y, w) / len(y), np.exp(2 * best[4]), rtol=1e-6)
    assert_allclose(jl.log_likelihood(best[:4], np.exp(best[4]), X, y, w), likelihood(best), rtol=1e-13)


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_whole_weights_repeat_rows(model):
    X, y, _ = problem(model.name)
    counts, theta = np.arange(60) % 3, np.array([0.1, -1, 0.4, 2])
    assert_allclose(model.cost(theta, X, y, counts), model.cost(theta, X.repeat(counts, 0), y.repeat(counts)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": np.zeros((60, 1))}, "y must have 1 axes"),
        ({"y": np.full(60, 2.0)}, "y must hold labels"),
        ({"y": np.zeros(5)}, "y has 5 rows"),
        ({"theta": np.zeros(2)}, "theta has 2 entries"),
        ({"weights": -np.ones(60)}, "weights must not be negative"),
        ({"X": np.full((60, 4), np.nan)}, "X holds NaN"),
    ],
)
def test_bad_input_is_named(change, message):
    X, y, _ = problem("logistic")
    with pytest.raises(ValueError, match=message):
        jl.J_c(**{"theta": np.zeros(4), "X": X, "y": y} | change)


@pytest.mark.parametrize("theta", [[1, 2], np.array([1, 2]), jnp.array([1, 2])])
def test_whole_numbers_for_theta_do_not_round_the_prior(theta):
    assert jl.Prior(0.5).cost(theta) == 1.25
    assert jl.Prior(mean=0.5, l1=0.25).cost(theta) == 0.5
    assert jl.Prior(0.5).gaussian_gradient(theta).tolist() == [0.5, 1]
