"""Derivatives of fits, against finite differences of the NumPy oracles."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jlinear as jl
from tests.local import textbook
from tests.problems import differences, newton, problem


def check_each_argument(f, oracle, args, rtol=1e-6):
    """Reverse mode for all the arguments at once, and forward mode along a move of each."""
    rng, gradients = np.random.default_rng(0), jax.jit(jax.grad(f))(args)
    forward = jax.jit(lambda moves: jax.jvp(f, (args,), (moves,))[1])
    for name, value in args.items():
        move = rng.normal(size=np.shape(value))
        expected = differences(lambda t: oracle(args | {name: value + t * move}), 0.0)  # noqa: B023
        moves = {other: np.zeros_like(array) for other, array in args.items()} | {name: move}
        assert_allclose([np.vdot(gradients[name], move), forward(moves)], expected, rtol=rtol, err_msg=name)


@pytest.mark.slow
@pytest.mark.parametrize("model", [jl.linear, jl.logistic], ids=repr)
def test_a_fit_has_derivatives_in_every_argument(model):
    X, y, w = problem(model.name)
    X[:, 1], w[0] = X[:, 1] + 12, 0
    args = {"X": X, "y": y if model is jl.linear else 0.1 + 0.8 * y, "w": w, "offset": w / 3}
    args |= {"precision": np.array([0.0, 1, 2, 3]), "mean": np.full(4, 0.3)}

    def f(a):
        prior = jl.Prior(a["precision"], a["mean"])
        return jnp.sin(
            jl.fit(model, a["X"], a["y"], weights=a["w"], offset=a["offset"], prior=prior).theta
        ).sum()

    def oracle(a):
        theta = newton(model.name, a["X"], a["y"], a["w"], np.diag(a["precision"]), a["mean"], a["offset"])
        return np.sin(theta).sum()

    check_each_argument(f, oracle, args, rtol=1e-5)


@pytest.mark.slow
def test_second_derivatives_and_those_of_standard_errors():
    X, y, w = problem("logistic")

    def both(theta, t, xp):
        h = 1 / (1 + xp.exp(-X @ theta))
        return theta[1] + xp.sqrt(xp.linalg.inv((X.T * (w**t * h * (1 - h))[None]) @ X)[1, 1])

    def f(t):
        fit = jl.infer(jl.logistic, X, y, weights=w**t, errors="classical")
        return fit.theta[1] + fit.stderr[1]

    def oracle(t):
        return both(newton("logistic", X, y, w**t), t, np)

    slope, bend = jax.jvp(jax.grad(f), (1.0,), (1.0,))
    assert_allclose(slope, differences(oracle, 1.0), rtol=1e-6)
    assert_allclose(bend, differences(lambda t: differences(oracle, t, 1e-3), 1.0, 1e-3), rtol=1e-4)


@pytest.mark.slow
def test_the_lasso_moves_only_its_active_coefficients():
    X, y, _ = problem("linear")

    def theta(p):
        return jl.fit(jl.linear, X, y, prior=jl.Prior(mean=p[1], l1=p[0])).theta

    jacobian = jax.jacfwd(theta)(np.array([30.0, 0.01]))
    assert 0 < np.count_nonzero(jacobian[:, 0]) < 4
    assert_allclose(jacobian, differences(theta, [30.0, 0.01]), atol=1e-8)


@pytest.mark.slow
def test_equal_singular_values_give_no_nan():
    X, y = jl.add_intercept([[-1.0, -1], [-1, 1], [1, -1], [1, 1]]), np.array([1.0, 2, 4, 9])
    gradient = jax.grad(lambda w: jl.fit(jl.linear, X, y, weights=w).theta[1])(np.ones(4))
    assert_allclose(gradient, [-0.25, 0.25, -0.25, 0.25], atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "span"), [(50, None), (700, None), (50, 0.6)])
def test_lwr_has_derivatives_in_every_argument_even_on_a_row(rows, span):
    X, y, queries = textbook.sample(rows, 2, rows // 5)
    queries[0] = X[0]
    args = {"X": X, "y": y, "queries": queries, "weights": 1 + y**2} | (
        {} if span else {"tau": np.array([0.3, 0.5])}
    )
    check_each_argument(
        lambda a: jnp.sin(jl.lwr(**a, span=span).value).sum(),
        lambda a: np.sin(textbook.values(**a, span=span)).sum(),
        args,
    )


X, Y, W = problem("logistic")
KEY = jax.random.key(0)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda w: jl.fit(jl.perceptron, X, Y, weights=w).theta[0], "perceptron's solution"),
        (
            lambda w: jl.fit(jl.logistic, X, Y, weights=w, firth=True).theta[0],
            "firth=True has no derivatives",
        ),
        (lambda w: jl.best_strength(jl.logistic, X, Y, weights=w).strength, "best_strength has no"),
        (
            lambda w: jl.permutation_test(KEY, jl.linear, X, w, replicates=9).p_value,
            "permutation test has no",
        ),
    ],
)
def test_what_has_no_derivative_says_so(f, message):
    with pytest.raises(NotImplementedError, match=message):
        jax.eval_shape(jax.grad(f), W)


@pytest.mark.slow
def test_a_compiled_batch_of_bootstraps_keeps_its_axes_when_differentiated():
    """The batch is as long as the replicates, so that swapped axes would raise no error."""
    X, y, weights = problem("linear")

    def thetas(power):
        return jl.bootstrap(jax.random.key(0), jl.linear, X, y, weights=weights**power, replicates=2).theta

    batch, powers = jax.jit(jax.vmap(thetas)), jnp.array([0.5, 2.0])
    value, change = jax.jvp(batch, (powers,), (jnp.ones(2),))
    assert_allclose(value, batch(powers), rtol=1e-9)
    assert_allclose(change, (batch(powers + 1e-5) - batch(powers - 1e-5)) / 2e-5, atol=1e-7)
