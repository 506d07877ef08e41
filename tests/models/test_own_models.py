"""A model that is only a hypothesis and a loss gets the whole toolkit, and honest statuses."""

import dataclasses
import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize

import jlinear as jl
from tests.problems import differences, problem

COUNTS = jl.Model(name="counts", h=jnp.exp, loss=lambda z, y: jnp.exp(z) - y * z)
CAUCHY = jl.Model(name="Cauchy", h=lambda z: z, loss=lambda z, y: jnp.log1p((y - z) ** 2))
CLOGLOG = jl.Model(
    name="cloglog",
    h=lambda z: -jnp.expm1(-jnp.exp(z)),
    loss=lambda z, y: (1 - y) * jnp.exp(z) - y * jnp.log(-jnp.expm1(-jnp.exp(z))),
)
GAMMA = jl.Model("gamma", jnp.exp, lambda z, y: y * jnp.exp(-z) + z - jnp.log(y), allows=lambda y: y > 0)


def huber(delta):
    def loss(z, y):
        size = abs(y - z)
        return jnp.where(size < delta, (y - z) ** 2 / 2, delta * (size - delta / 2))

    return jl.Model(name="Huber", h=lambda z: z, loss=loss)


def glm(X, y, family, **options):
    return sm.GLM(y, X, family, **options).fit(method="newton", tol=1e-13, maxiter=200, scale=1.0)


@pytest.mark.parametrize("level", [5, 25, -20])
def test_counts_far_from_the_start(level):
    X, y, _ = problem("poisson")
    found, expected = jl.fit(COUNTS, X, np.exp(level) * y), glm(X, y, sm.families.Poisson())
    assert found.status == jl.Status.OK
    assert_allclose(found.theta, expected.params + np.array([level, 0, 0, 0]), rtol=1e-9)


def test_what_the_model_does_not_give_is_nan():
    X, y, w = problem("poisson")
    found = jl.infer(COUNTS, X, y, weights=w, errors="classical")
    expected = glm(X, y, sm.families.Poisson(), freq_weights=w)
    assert_allclose(found.stderr, expected.bse, rtol=1e-8)
    assert np.isnan([found.deviance, found.null_deviance, found.log_likelihood, found.aic]).all()
    with pytest.raises(ValueError, match="for logistic regression"):
        jl.fit(COUNTS, X, y, firth=True)


@pytest.mark.slow
def test_a_saturated_loss_brings_the_deviance():
    X, y, _ = problem("poisson")
    model = dataclasses.replace(COUNTS, saturated=lambda y: y - jax.scipy.special.xlogy(y, y))
    found, expected = jl.infer(model, X, y), glm(X, y, sm.families.Poisson())
    assert_allclose([found.deviance, found.null_deviance], [expected.deviance, expected.null_deviance])


def test_a_link_that_is_not_canonical():
    X, y, _ = problem("logistic")
    found = jl.infer(CLOGLOG, X, y, errors="classical")
    expected = glm(X, y, sm.families.Binomial(sm.families.links.CLogLog()))
    assert_allclose(found.theta, expected.params, rtol=1e-8)
    assert_allclose(found.stderr, expected.bse, rtol=1e-7)
    assert jl.fit(CLOGLOG, X, X[:, 1] > 0).status == jl.Status.SEPARATED


@pytest.mark.slow
def test_padding_does_not_meet_a_loss_that_is_undefined_at_zero():
    X, y, _ = problem("poisson")
    expected = glm(X, y + 1, sm.families.Gamma(sm.families.links.Log())).params
    mesh = jax.sharding.Mesh(jax.devices(), ("rows",))
    for found in jl.fit(GAMMA, X, y + 1), jl.fit(GAMMA, [(X, y + 1)]):
        assert_allclose(found.theta, expected, rtol=1e-8)
    slope = jax.grad(lambda y: jl.fit(GAMMA, X[:59], y, mesh=mesh).theta[1])(y[:59] + 1)
    assert_allclose(slope, differences(lambda y: jl.fit(GAMMA, X[:59], y).theta[1], y[:59] + 1), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(("unit", "delta"), [(1, 1), (1e-9, 1), (1e9, 1), (1, 1e-3)])
def test_huber_in_any_unit(unit, delta):
    X, y, _ = problem("linear")
    y = y + 50 + 1e6 * (np.arange(60) < 3)
    found = jl.fit(huber(unit * delta), X, unit * y)
    assert found.status == jl.Status.OK
    assert_allclose(X.T @ np.clip(y - X @ found.theta / unit, -delta, delta), 0, atol=1e-9)


def test_negative_curvature():
    X, y, _ = problem("linear")
    y[:6] += 4
    found = jl.fit(CAUCHY, X, y, curvature=True)
    expected = optimize.least_squares(lambda t: X @ t - y, np.zeros(4), loss="cauchy", xtol=1e-14, ftol=1e-15)
    assert found.status == jl.Status.OK
    assert_allclose(found.theta, expected.x, atol=1e-6)
    r = y - X @ np.asarray(found.theta)
    hessian = (X.T * 2 * (1 - r**2) / (1 + r**2) ** 2) @ X
    assert_allclose(found.factor @ found.factor.T, np.linalg.inv(hessian), rtol=1e-7)


def test_a_stationary_point_that_is_no_minimum():
    X, y, _ = problem("linear")
    X, y = np.vstack([X[:30]] * 2), np.repeat([-5.0, 5.0], 30)
    assert jl.fit(CAUCHY, X, y).status == jl.Status.INDEFINITE
    found = jl.fit(CAUCHY, X, y, start=[3, 0, 0, 0])
    assert found.status == jl.Status.OK
    assert_allclose(found.theta, [24**0.5, 0, 0, 0], atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("loss", [lambda z, y: -z * y, lambda z, y: -((z - y) ** 2), lambda z, y: jnp.exp(z)])
def test_a_cost_with_no_minimum_is_never_ok(loss):
    X, y, _ = problem("poisson")
    status = jl.fit(jl.Model("unbounded", lambda z: z, loss), X, y).status
    assert status in (jl.Status.SEPARATED, jl.Status.MAX_STEPS, jl.Status.NON_FINITE, jl.Status.INDEFINITE)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "kind"), [(CAUCHY, "linear"), (jl.softmax.with_classes(3), "softmax")], ids=repr
)
def test_derivatives_through_the_fit(model, kind):
    X, y, w = problem(kind)

    def summary(w):
        found = jl.fit(model, X, y, weights=w, prior=jl.Prior(0.5), curvature=True)
        return jnp.sum(found.theta**2) + jnp.sum(found.factor**2) + found.cost

    assert_allclose(jax.grad(summary)(w), differences(summary, w), rtol=1e-5, atol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize(("model", "kind"), [(COUNTS, "poisson"), (jl.softmax, "softmax")], ids=repr)
def test_the_toolkit_agrees_with_single_fits(model, kind):
    X, y, w = problem(kind)
    single, key = jl.fit(model, X, y, weights=w).theta, jax.random.key(0)
    assert_allclose(jl.fit(model, [(X[:20], y[:20], w[:20]), (X[20:], y[20:], w[20:])]).theta, single)
    assert_allclose(jl.fit(model, X, y, weights=w, mesh=jax.make_mesh((4,), ("rows",))).theta, single)
    ridge = jl.fit(model, X[:, 1:], y, intercept=True, prior=jl.Prior(3.0)).theta
    assert_allclose(jl.path(model, X[:, 1:], y, [3.0], intercept=True).theta[0], ridge)

    l1 = 6.0 if model.name == "softmax" else 150.0
    lasso = jl.fit(model, X, y, prior=jl.Prior(l1=l1)).theta
    slope = np.asarray(model.gradient(lasso, X, y))
    assert 0 < np.sum(lasso == 0) < lasso.size
    assert_allclose(np.where(lasso == 0, np.clip(slope, -l1, l1), -l1 * np.sign(lasso)), slope, atol=1e-8)

    counts = np.bincount(
        np.asarray(jax.random.bits(jax.random.fold_in(key, 1), (60,), np.uint32)) % 60, None, 60
    )
    fits = jl.bootstrap(key, model, X, y, replicates=8)
    assert_allclose(fits.theta[1], jl.fit(model, X, y, weights=counts).theta, rtol=1e-8)
    assert fits.summary().stderr.shape == single.shape
    assert "fits were used" in str(fits.summary())
    held = model.cost(jl.fit(model, X[20:], y[20:]).theta, X[:20], y[:20]) / 20
    assert_allclose(jl.cross_validate(None, model, X, y, folds=3).losses[0], held, rtol=1e-8)

    laplace = jl.posterior(model, X, y, weights=w)
    assert_allclose(
        laplace.sample(key, 20_000).std(axis=0),
        jl.infer(model, X, y, weights=w, errors="classical").stderr,
        rtol=0.03,
    )
    with pytest.raises(ValueError, match=r"for jl\.logistic"):
        laplace.probability(X)


def test_a_start_and_a_path():
    X, y, _ = problem("poisson")
    theta = np.array([1.0, 0.8, -0.5, 0.3])
    found = jl.fit(jl.poisson, X[:, 1:], y, intercept=True, start=theta, record_path=True)
    assert len(found.path) == found.steps + 1
    for iterate in found.path:
        assert_allclose(iterate, theta, atol=1e-12)
        h = np.exp(X @ theta)
        theta = theta - np.linalg.solve((X.T * h) @ X, X.T @ (h - y))
    assert_allclose(found.theta, theta)


@pytest.mark.slow
def test_a_wrong_closed_form_is_found_in_one_call():
    X, y, _ = problem("poisson")
    right = dataclasses.replace(COUNTS, error=lambda z, y: jnp.exp(z) - y, curvature=lambda z: jnp.exp(z))
    assert jl.check_gradient(right, np.full(4, 0.1), X, y)
    assert not jl.check_gradient(dataclasses.replace(right, curvature=lambda z, y: y), np.full(4, 0.1), X, y)


@pytest.mark.slow
def test_a_loss_that_has_changed_is_compiled_again():
    model = jl.Model("shifted", lambda z: z, lambda z, y: (z - y - shift) ** 2)
    for shift in (0.0, 2.0):
        assert_allclose(jl.fit(model, np.ones((3, 1)), [1.0, 2, 3]).theta, 2 + shift)


@pytest.mark.slow
def test_every_model_pickles():
    ours = [
        jl.linear,
        jl.logistic,
        jl.perceptron,
        jl.poisson,
        jl.probit,
        jl.softmax,
        jl.softmax.with_classes(3),
    ]
    assert pickle.loads(pickle.dumps(ours)) == ours
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).error(0.0, 3.0))"
    done = subprocess.run([sys.executable, "-c", code], input=pickle.dumps(huber(2.0)), capture_output=True)
    assert float(done.stdout) == -2


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda z, y: np.exp(z), r"jax\.numpy"),
        (lambda z, y: z if z else y, "jnp.where"),
        (lambda z, y: z[None], "one row"),
    ],
)
def test_a_loss_that_cannot_serve_says_why(loss, message):
    with pytest.raises(ValueError, match=message):
        jl.fit(jl.Model("bad", jnp.exp, loss), *problem("poisson")[:2])


@pytest.mark.slow
def test_a_tiny_z_is_no_sign_of_convergence():
    X, y, _ = problem("poisson")
    X, model = abs(X[:, :2]), jl.Model("inverse", lambda z: z**-0.5, lambda z, y: y * z / 2 - jnp.sqrt(z))
    plain, scaled = (jl.fit(model, X, size * (y + 1), start=[size**-2.0, 0]) for size in (1, 1e6))
    assert plain.status == scaled.status == jl.Status.OK
    assert_allclose(model.gradient(plain.theta, X, y + 1), 0, atol=1e-9)
    assert_allclose(1e12 * scaled.theta, plain.theta, rtol=1e-8)


@pytest.mark.slow
def test_every_refit_begins_at_the_start():
    X, y, _ = problem("linear")
    y, start = 0.1 * y + 20 * (np.arange(60) % 2), [20.0, 0, 0, 0]
    model = jl.GeneralizedLinearRegression(CAUCHY, start=start)
    found = model.bootstrap(X[:, 1:], y, replicates=8).mean, model.path(X[:, 1:], y, [1e-9]).theta[0]
    assert_allclose([*found, jl.infer(CAUCHY, X, y, start=start).theta], [start] * 3, atol=0.5)


@pytest.mark.slow
def test_a_plateau_an_edge_and_a_slow_escape():
    X, y, _ = problem("linear")
    X[:, 3], y[:2] = np.arange(60) < 2, [-10, 30]
    assert jl.fit(huber(1.0), X, y).status == jl.Status.INDEFINITE
    identity = jl.Model("identity", lambda z: z, lambda z, y: z - y * jnp.log(z))
    assert jl.fit(identity, X[:, :1], y**2, start=[1e4], max_steps=1).status == jl.Status.MAX_STEPS
    X, y, _ = problem("logistic")
    X[:, 3] = np.arange(60) < 9
    assert jl.fit(CLOGLOG, X, np.maximum(y, X[:, 3])).status == jl.Status.SEPARATED


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1, 1e4])
def test_a_mean_and_a_spread_far_from_the_start(unit):
    def loss(z, y):
        return z[1] + ((y - z[0]) * jnp.exp(-z[1])) ** 2 / 2

    X, y, _ = problem("linear")
    model, y = jl.Model("normal", lambda z: z[0], loss, width=2), unit * (100 + y)
    found = jl.fit(model, X, y)
    residual, sd = y - X @ np.asarray(found.theta[:, 0]), np.exp(X @ found.theta[:, 1])
    assert found.status == jl.Status.OK
    assert_allclose([X.T @ (unit * residual / sd**2), X.T @ (1 - (residual / sd) ** 2)], 0, atol=1e-8)
