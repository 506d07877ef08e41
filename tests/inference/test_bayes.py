import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats
from sklearn.linear_model import RidgeCV, lasso_path

import jlinear as jl
from jlinear.inference.bayes import mean_probability
from tests.problems import newton, problem


def integrate_grid(log_density, *axes):
    """The log of the integral, the points and their probabilities, by the trapezoid rule."""
    points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))
    logs = log_density(points)
    total = special.logsumexp(logs)
    return total + np.log(np.prod([axis[1] - axis[0] for axis in axes])), points, np.exp(logs - total)


@pytest.mark.slow
@pytest.mark.parametrize("known", [0.7, None])
def test_the_linear_posterior_agrees_with_numerical_integration(known):
    X, y, w = problem("linear", rows=20)
    x = X[:, 1]

    def log_density(p):
        variance = known or np.exp(p[:, 2:])  # p(σ²) ∝ 1 / σ² is flat in log σ².
        likelihood = stats.norm.logpdf(y, p[:, :1] + p[:, 1:2] * x, np.sqrt(variance / w)).sum(axis=1)
        return likelihood + stats.norm.logpdf(p[:, 1], 0.5, np.sqrt(np.ravel(1 if known else variance) / 3))

    axes = [np.linspace(-4, 5, 81)] * 2 + [np.linspace(-1.5, 4, 40)] * (known is None)
    evidence, points, p = integrate_grid(log_density, *axes)
    found = jl.posterior(
        jl.linear, x[:, None], y, weights=w, intercept=True, prior=jl.Prior(3.0, 0.5), noise_variance=known
    )
    covariance = np.cov(points[:, :2].T, aweights=p, ddof=0)
    assert_allclose(found.theta, p @ points[:, :2], rtol=1e-6)
    assert_allclose(found.covariance, covariance, rtol=1e-5)
    assert_allclose(found.log_evidence, evidence, rtol=1e-7)
    spread = np.array([1, 2]) @ covariance @ [1, 2] + (known or p @ np.exp(points[:, 2]))
    assert_allclose(found.predict([[2.0]]).std, np.sqrt(spread), rtol=1e-5)
    draws = np.asarray(found.sample(jax.random.key(0), 200_000))
    assert_allclose(np.cov(draws.T), covariance, atol=0.015 * covariance.max())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "documented"), [(20, [0.086, -0.058, 0.027]), (200, [0.028, -0.0065, 0.0043])]
)
def test_the_laplace_approximation_is_as_near_the_posterior_as_documented(rows, documented):
    X, y, _ = problem("logistic", rows=rows)
    X, queries = X[:, :2], np.column_stack([np.ones(9), np.linspace(-2, 2, 9)])

    def log_density(p):
        return special.log_expit(p @ X.T * (2 * y - 1)).sum(axis=1) + stats.norm.logpdf(p, 0, 2).sum(axis=1)

    evidence, points, p = integrate_grid(log_density, *[np.linspace(-5, 7, 200)] * 2)
    found = jl.posterior(jl.logistic, X, y, prior=jl.Prior(0.25))
    normal = stats.multivariate_normal(found.theta, found.covariance).pdf(points)
    gap = np.abs(found.probability(queries) - p @ special.expit(points @ queries.T)).max()
    variation = np.abs(p - normal / normal.sum()).sum() / 2
    assert_allclose([variation, found.log_evidence - evidence, gap], documented, rtol=0.03)


@pytest.mark.parametrize("sd", [0.0, 0.5, 2.9, 3.1, 40.0])
def test_probabilities_are_averaged_accurately(sd):
    exact = integrate.quad(lambda t: special.expit(1.3 + sd * t) * stats.norm.pdf(t), -9, 9, points=[0])[0]
    assert_allclose(mean_probability(np.array([1.3]), np.array([sd])), exact, rtol=1e-9)


def test_the_predictive_spread_includes_the_intercept():
    model = jl.BayesianLinearRegression(prior=jl.Prior(1.0), noise_variance=0.25)
    model.fit(np.arange(200.0, 208)[:, None], [1, 2.5, 2.5, 4.5, 5, 5.5, 7.5, 8])
    mean, std = model.predict([[0], [203.5], [210]], return_std=True)
    assert_allclose(mean, [-196.52921597633136, 4.5625, 10.985576923076923], rtol=1e-9)
    assert_allclose(std, [15.662826992860644, 0.5303300858899106, 0.7288689868556626], rtol=1e-9)


@pytest.mark.slow
def test_a_flat_prior_gives_the_classical_intervals():
    X, y, w = problem("linear")
    classical = jl.infer(jl.linear, X, y, weights=w, errors="classical").predict_interval(
        X, kind="prediction"
    )
    assert_allclose(jl.posterior(jl.linear, X, y, weights=w).predict(X).interval(), classical)


@pytest.mark.slow
def test_the_strength_maximises_the_marginal_likelihood():
    X, y, _ = problem("linear")
    X = X[:, 1:] + 100

    def evidence(log):
        centred = X - X.mean(axis=0)
        return stats.multivariate_normal(cov=np.eye(60) + centred @ centred.T / np.exp(log)).logpdf(
            y - y.mean()
        )

    best = np.exp(optimize.minimize_scalar(lambda log: -evidence(log)).x)
    model = jl.BayesianLinearRegression(noise_variance=1.0).fit(X, y)
    assert_allclose(model.prior_.precision, best, rtol=1e-3)
    assert "log evidence" in model.summary()
    with pytest.warns(jl.FitWarning, match="strongest prior"):
        model.fit(X, y - jl.LinearRegression().fit(X, y).predict(X))


def test_an_improper_posterior_has_no_numbers():
    X, y, w = problem("linear")
    found = jl.posterior(jl.linear, X[:, [0, 1, 2, 2]], y, weights=w)
    assert int(found.status) == jl.Status.RANK_DEFICIENT
    assert np.isnan(found.covariance).all()
    with pytest.raises(ValueError, match="noise_variance must be"):
        jl.posterior(jl.linear, X, y, noise_variance=0)
    with pytest.raises(ValueError, match="l1 part"):
        jl.posterior(jl.linear, X, y, prior=jl.Prior(l1=1.0))


STRENGTHS = np.array([50.0, 30, 1, 0.01])


def test_the_ridge_path_has_exact_leave_one_out_errors():
    X, y, w = problem("linear")
    found = jl.LinearRegression().path(X[:, 1:], y, STRENGTHS, w)
    for theta, loo, strength in zip(found.theta, found.loo, STRENGTHS, strict=True):
        precision = strength * np.diag([0, 1, 1, 1])
        assert_allclose(theta, newton("linear", X, y, w, precision))
        errors = [
            y[i] - X[i] @ newton("linear", X, y, w * (np.arange(60) != i), precision) for i in range(60)
        ]
        assert_allclose(loo, np.average(np.square(errors), weights=w))
    best = RidgeCV(STRENGTHS).fit(X[:, 1:], y, w).alpha_
    assert STRENGTHS[np.argmin(found.loo)] == best


def test_the_lasso_path_agrees_with_scikit_learn():
    X, y, _ = problem("linear")
    expected = lasso_path(X, y, alphas=STRENGTHS / 60, tol=1e-14)[1].T
    assert (expected == 0).any()
    assert_allclose(jl.path(jl.linear, X, y, STRENGTHS, prior=jl.Prior(l1=1.0)).theta, expected, rtol=1e-9)
    with pytest.raises(ValueError, match="strengths must be"):
        jl.path(jl.linear, X, y, -STRENGTHS)
