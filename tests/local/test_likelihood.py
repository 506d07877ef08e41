"""`lwr(model=)` is the model's own fit, with the kernel for weights."""

import jax
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize

import jlinear as jl
from tests.local import work
from tests.problems import differences

RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 1, 120)
Y = RNG.poisson(np.exp(1 + np.sin(3 * X))).astype(float)
QUERIES = np.array([-0.9, 0.1, 0.7])


def weights(query, tau=0.3):
    return np.exp(-(((X - query) / tau) ** 2) / 2)


def test_local_poisson_is_a_weighted_glm():
    found = jl.lwr(X, Y, QUERIES, tau=0.3, model=jl.poisson)
    for query, value, slope in zip(QUERIES, found.value, found.slope, strict=True):
        peer = sm.GLM(Y, sm.add_constant(X - query), sm.families.Poisson(), freq_weights=weights(query))
        assert_allclose([value, slope], peer.fit(tol=1e-13).params, rtol=1e-8)
    assert not found.status.any()


@pytest.mark.slow
def test_a_users_squared_loss_is_least_squares_with_every_option():
    squared = jl.Model("squared", lambda z: z, lambda z, y: (z - y) ** 2 / 2)
    options = {"span": 0.4, "degree": 2, "ridge": 0.3, "leave_out": True, "causal": True, "weights": 2 + X}
    found, expected = jl.lwr(X, Y, X, model=squared, **options), jl.lwr(X, Y, X, **options)
    assert np.array_equal(found.status, expected.status)
    assert_allclose(found.coefficients, expected.coefficients, atol=1e-8)


@pytest.mark.slow
def test_local_softmax_and_its_statuses():
    labels = np.minimum(Y // 2, 2)
    found = jl.lwr(X, labels, [0.1, 5.0], tau=0.9, kernel="tricube", model=jl.softmax)
    design, w = sm.add_constant(X - 0.1), np.maximum(1 - abs((X - 0.1) / 0.9) ** 3, 0) ** 3

    def cost(theta):
        z = np.c_[0 * X, design @ theta.reshape(2, 2)]
        return w @ (np.logaddexp.reduce(z, axis=1) - z[np.arange(120), labels.astype(int)])

    assert_allclose(
        found.coefficients[0].ravel(), optimize.minimize(cost, np.zeros(4), tol=1e-9).x, atol=1e-4
    )
    assert found.status.tolist() == [jl.Status.OK, jl.Status.NO_NEIGHBOURS]
    assert jl.lwr(X, X > 0, 0.0, tau=0.3, model=jl.logistic).status == jl.Status.SEPARATED


@pytest.mark.slow
def test_the_gradient_outlasts_a_query_that_sees_no_row():
    def total(tau):
        return jl.lwr(X, Y, [*QUERIES, 9.0], tau=tau, kernel="tricube", model=jl.poisson).value[:3].sum()

    tau = np.array([0.6])
    assert_allclose(jax.jit(jax.grad(total))(tau), differences(total, tau), rtol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": jl.perceptron}, "needs a likelihood"),
        ({"stderr": "constant"}, "least squares only"),
        ({"y": -Y}, "y must hold counts"),
        ({"y": np.c_[Y, Y]}, "one response"),
    ],
)
def test_bad_options_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        jl.lwr(**{"X": X, "y": Y, "queries": QUERIES, "tau": 0.3, "model": jl.poisson} | change)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("query", "status"), [(-0.9, jl.Status.ONE_CLASS), (0.0, jl.Status.SEPARATED)], ids=["one class", "apart"]
)
def test_both_faces_agree_where_the_labels_do_not_determine_the_fit(query, status):
    labels = 1.0 * (X > 0)
    pure = jl.lwr(X, labels, query, tau=0.1, model=jl.logistic)
    estimated = jl.LocalLogisticRegression(tau=0.1).fit(X[:, None], labels).local_fit([[query]])
    assert pure.status == estimated.status == status
    assert_allclose(pure.coefficients, estimated.coefficients, rtol=1e-9)


@pytest.mark.slow
def test_a_line_takes_few_fits_under_jit_too():
    x = np.random.default_rng(1).uniform(-1, 1, 4096)
    counts = np.random.default_rng(2).poisson(np.exp(1 + np.sin(3 * x))).astype(float)

    @jax.jit
    def fit(x, counts, queries):
        return jl.lwr(x, counts, queries, tau=0.3, kernel=work.GAUSSIAN, model=jl.poisson).value

    found, pairs = work.measure(fit, x, counts, x)
    few, pairs_of_few = work.measure(fit, x, counts, x[:16])
    assert_allclose(found[:16], few, atol=1e-6)
    assert pairs < 0.1 * len(x) * pairs_of_few / 16
