"""Poisson, probit and softmax: their closed forms, their tails, and statsmodels' answers on its own data."""

import jax
import mpmath
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, special

import jlinear as jl
from tests.problems import problem

CASES = {
    "poisson": (sm.Poisson, sm.datasets.randhie),
    "probit": (sm.Probit, sm.datasets.spector),
    "softmax": (sm.MNLogit, sm.datasets.anes96),
}


def outside(name, **options):
    """The data, and statsmodels' fit."""
    peer, source = CASES[name]
    data = source.load_pandas()
    X, y = data.exog.to_numpy(float), data.endog.to_numpy(float)
    return X, y, peer(y, sm.add_constant(X)).fit(method="newton", tol=1e-13, disp=0, **options)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_statsmodels_data_sets(name):
    X, y, expected = outside(name)
    found = jl.infer(getattr(jl, name), X, y, intercept=True, errors="classical")
    assert found.status == jl.Status.OK
    assert_allclose(found.theta, expected.params, rtol=1e-8)
    assert_allclose(found.stderr, expected.bse, rtol=1e-8)
    assert_allclose(found.p_value, expected.pvalues, rtol=1e-6, atol=1e-300)
    assert_allclose(
        [found.log_likelihood, found.aic, found.bic], [expected.llf, expected.aic, expected.bic], 1e-10
    )
    assert_allclose(found.null_deviance - found.deviance, expected.llr, rtol=1e-6)
    assert_allclose(
        getattr(jl, name).hypothesis(found.theta, sm.add_constant(X)), expected.predict(), rtol=1e-8
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_robust_errors(name):
    X, y, expected = outside(name, cov_type="HC0")
    found = jl.infer(getattr(jl, name), X, y, intercept=True, errors="HC0")
    assert_allclose(found.covariance, expected.cov_params(), rtol=1e-7, atol=1e-14)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_the_closed_forms_are_autodiffs(name):
    model, data = getattr(jl, name), problem(name)
    theta = np.random.default_rng(0).normal(size=(4, 2) if name == "softmax" else 4)

    @jax.jit
    def both(theta):
        by_hand = model.gradient(theta, *data), model.hessian(theta, *data)
        return by_hand, (jax.grad(model.cost)(theta, *data), jax.hessian(model.cost)(theta, *data))

    for size in (0, 1, 5):
        for found, expected in zip(*both(size * theta), strict=True):
            assert_allclose(found, expected, rtol=1e-10, atol=1e-12)


@pytest.mark.slow
def test_the_probit_tails_keep_their_digits():
    z = np.array([-1e8, -1e3, -40, -20, -7.01, -6.99, -4, -1, 0, 2, 8, 30])
    with mpmath.workdps(400):
        ratio = [mpmath.npdf(v) / mpmath.ncdf(v) for v in z]
        expected = [[-mpmath.log(mpmath.ncdf(v)), -r, r * (r + v)] for v, r in zip(z, ratio, strict=True)]
    model = jl.probit
    parts = model.loss, model.error, model.curvature, jax.grad(model.loss), jax.hessian(model.loss)
    found = jax.jit(jax.vmap(lambda z: [f(z, 1.0) for f in parts]))(z)
    assert_allclose(np.transpose(found), np.array(expected, float)[:, [0, 1, 2, 1, 2]], rtol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("z", [[600.0, 550.0], [-600.0, -40.0], [40.0, 0.0]])
@pytest.mark.parametrize("y", [0, 1])
def test_the_softmax_tails_keep_their_digits(z, y):
    with mpmath.workdps(400):
        odds = [mpmath.exp(v) for v in [0, *z]]
        p = [v / sum(odds) for v in odds]
        expected = [-mpmath.log(p[y]), p[1] - (y == 1), p[1] * (1 - p[1])]
    row = np.array(z), np.float64(y)
    found = jl.softmax.loss(*row), jl.softmax.error(*row)[0], jl.softmax.curvature(*row)[0, 0]
    assert_allclose(found, np.array(expected, float), rtol=1e-12)


@pytest.mark.slow
def test_a_ridge_singles_out_no_class():
    X, y, _ = problem("softmax")

    def scores(flat):
        return X @ flat.reshape(4, 3)

    def cost(flat):
        """Every class has its own coefficients, and all are penalised alike."""
        return -special.log_softmax(scores(flat), 1)[np.arange(60), y.astype(int)].sum() + np.sum(
            flat[3:] ** 2
        )

    expected = special.softmax(scores(optimize.minimize(cost, np.zeros(12), tol=1e-9).x), 1)
    theta = jl.fit(jl.softmax, X[:, 1:], y, intercept=True, prior=jl.Prior(2.0)).theta
    assert_allclose(jl.softmax.hypothesis(theta, X), expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("apart", [0, 1, 2])
def test_one_separated_class_is_found(apart):
    X, y, _ = problem("softmax")
    X[:, 1] += 20 * (y == apart)
    assert jl.fit(jl.softmax, X, y).status == jl.Status.SEPARATED


def test_a_group_of_zero_counts_has_no_finite_rate():
    X, y, _ = problem("poisson")
    X[:, 3] = np.arange(60) < 5
    result = jl.fit(jl.poisson, X, np.where(X[:, 3], 0, y))
    assert (int(result.status), np.sign(result.separating).tolist()) == (jl.Status.SEPARATED, [0, 0, 0, -1])


@pytest.mark.parametrize("size", [1e-12, 1e12])
def test_the_unit_of_a_rate_moves_only_the_intercept(size):
    X, y, _ = problem("poisson")
    plain, scaled = jl.fit(jl.poisson, X, y), jl.fit(jl.poisson, X, size * y)
    assert scaled.status == jl.Status.OK
    assert_allclose(scaled.theta, plain.theta + np.log([size, 1, 1, 1]), rtol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X, y: jl.fit(jl.poisson, X, y - 1), "y must hold counts"),
        (lambda X, y: jl.fit(jl.softmax, X, y + 1), "class 0 has no rows"),
        (lambda X, y: jl.fit(jl.softmax, X, y / 2), "y must hold class numbers"),
        (lambda X, y: jl.fit(jl.softmax, X, y * 1e4), "y must hold class numbers"),
        (lambda X, y: jl.fit(jl.softmax.with_classes(2), X, y), "y must hold class numbers"),
        (lambda X, y: jl.fit(jl.softmax, X, y, offset=y), "takes no offset"),
        (lambda X, y: jax.jit(lambda y: jl.fit(jl.softmax, X, y))(y), "with_classes"),
        (lambda X, y: jl.fit(jl.probit, X, y > 0, firth=True), "for logistic regression"),
        (lambda X, y: jl.fit(jl.softmax, X, y, start=np.zeros(4)), r"theta has \(4, 2\)"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(*problem("softmax")[:2])


@pytest.mark.slow
def test_many_classes_keep_their_digits_and_have_statsmodels_errors():
    rng = np.random.default_rng(0)
    X = np.round(64 * rng.normal(size=(9000, 2))) / 64
    y = np.argmax(X @ rng.normal(size=(2, 12)) / 2 + rng.gumbel(size=(9000, 12)), axis=1)
    expected = sm.MNLogit(y, sm.add_constant(X)).fit(disp=0, tol=1e-12, cov_type="HC0")
    nearly = np.array([[1, 1], [0, 2.0**-20]])  # The second column becomes almost the first.
    model = jl.LogisticRegression(errors="HC0").fit(X @ nearly, y)
    assert_allclose(model.coef_[1:] @ nearly.T, expected.params[1:].T, atol=1e-7)
    assert_allclose(model.stderr_[:, 2] * 2.0**-20, expected.bse[2], rtol=1e-6)

    row = np.array([[0.5, -1.0]])
    lower, upper = model.predict_interval(row @ nearly)
    plain = jl.LogisticRegression(errors="HC0").fit(X, y)
    odds = plain.delta(lambda theta: jax.scipy.special.logit(jl.softmax.hypothesis(theta, np.append(1, row))))
    assert_allclose([lower[0], upper[0]], special.expit([odds.lower, odds.upper]), rtol=1e-3)
