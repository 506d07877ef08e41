import os
import signal
import threading
import time

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import jlinear as jl

rng = np.random.default_rng(0)
X = np.c_[np.ones(23), rng.normal(size=(23, 2))]
Y = X @ [1.0, -2.0, 0.5] + rng.normal(size=23)
LABELS = (Y + rng.normal(size=23) > 1).astype(float)
BEST = np.linalg.lstsq(X, Y)[0]
ZERO = np.zeros(3)
SGD = optax.sgd(0.01)
KEY = jax.random.key(0)


def lectures_rule(h, X, y, rate, epochs, size):
    theta = np.zeros(X.shape[1])
    for _ in range(epochs):
        for i in range(0, len(y), size):
            theta = theta + rate * (y[i : i + size] - h(X[i : i + size] @ theta)) @ X[i : i + size]
    return theta


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "h", "y", "size"),
    [
        (jl.linear, lambda z: z, Y, None),
        (jl.logistic, expit, LABELS, 5),
        (jl.perceptron, lambda z: 1.0 * (z >= 0), LABELS, 1),
    ],
)
def test_sgd_is_the_lectures_update(model, h, y, size):
    result = jl.train(model.cost, ZERO, X, y, optimizer=SGD, epochs=4, batch_size=size, record_path=True)
    path = [lectures_rule(h, X, y, 0.01, epochs, size or 23) for epochs in range(5)]
    assert_allclose(result.path, path, atol=1e-15)
    assert_allclose(result.history, [model.cost(theta, X, y) for theta in path], atol=1e-13)
    assert_array_equal(result.theta, result.path[-1])
    assert (result.status, result.steps) == (jl.Status.OK, 4 * -(-23 // (size or 23)))


@pytest.mark.slow
def test_an_epoch_of_many_batches_runs_in_pieces_to_the_same_answer():
    X_long, y_long = np.tile(X, (91, 1)), np.tile(Y, 91)
    result = jl.train(jl.J_l, ZERO, X_long, y_long, optimizer=SGD, epochs=2, batch_size=2)
    assert_allclose(result.theta, lectures_rule(lambda z: z, X_long, y_long, 0.01, 2, 2), rtol=1e-12)
    assert result.history.shape == (3,)


@pytest.mark.slow
def test_shuffled_batches_use_each_row_once_an_epoch():
    def visits(theta, rows, _):
        return -jnp.sum(theta[rows])

    options = {"optimizer": optax.sgd(1.0), "epochs": 3, "batch_size": 5, "key": KEY}
    with pytest.warns(jl.FitWarning, match="falls without bound"):
        result = jl.train(visits, np.zeros(23), np.arange(23), Y, **options)
    assert_array_equal(result.theta, np.full(23, 3.0))


@pytest.mark.slow
def test_a_key_fixes_the_run_and_a_state_resumes_it():
    adam = optax.adam(0.05)

    def run(theta=ZERO, key=KEY, **options):
        return jl.train(jl.J_l, theta, X, Y, optimizer=adam, batch_size=5, key=key, **options)

    whole, half = run(epochs=6), run(epochs=2)
    rest = run(half.theta, epochs=4, state=half.state)
    assert_array_equal(rest.theta, whole.theta)
    assert_allclose(rest.history, whole.history[2:], rtol=1e-14)
    assert rest.steps == whole.steps == 30
    assert not np.allclose(run(key=jax.random.key(1), epochs=6).theta, whole.theta, rtol=1e-6)


@pytest.mark.slow
def test_lbfgs_minimises_a_weighted_cost_over_a_pytree():
    def cost(theta, X, y, weights):
        return jnp.mean(weights * (X @ theta["slopes"] + theta["intercept"] - y) ** 2)

    weights, start = np.linspace(1, 3, 23), {"intercept": 0.0, "slopes": np.zeros(2)}
    result = jl.train(
        cost, start, X[:, 1:], Y, weights=weights, optimizer=optax.lbfgs(), epochs=100, tolerance=1e-9
    )
    exact = np.linalg.lstsq(X * np.sqrt(weights)[:, None], Y * np.sqrt(weights))[0]
    assert_allclose(np.r_[result.theta["intercept"], result.theta["slopes"]], exact, atol=1e-8)
    assert result.status == jl.Status.OK
    assert len(result.history) == result.steps + 1 < 30


def to_tolerance(X, y, theta=ZERO, optimizer=SGD):
    return jl.train(jl.J_l, theta, X, y, optimizer=optimizer, epochs=3000, tolerance=1e-9)


def test_the_tolerance_is_not_fooled_by_a_column_in_small_units():
    assert_allclose(to_tolerance(X, Y).theta, BEST, atol=1e-8)
    assert to_tolerance(X * [1, 1, 1e-12], Y).status == jl.Status.MAX_STEPS


def test_the_tolerance_is_met_where_a_gradient_starts_at_zero():
    centred = X - np.r_[0, X.mean(axis=0)[1:]]
    assert to_tolerance(centred, Y - Y.mean()).status == jl.Status.OK
    assert to_tolerance(X, Y, BEST).steps == 1


@pytest.mark.slow
def test_the_perceptron_stops_only_without_mistakes():
    X, y = np.c_[np.ones(8), np.arange(10, 18)], np.repeat([0, 1], 4)
    result = jl.train(
        jl.J_p, [0, 0], X, y, optimizer=optax.sgd(1.0), epochs=500, batch_size=1, tolerance=1e-9
    )
    assert_array_equal(result.theta, [-27, 2])
    assert result.status == jl.Status.OK


@pytest.mark.slow
@pytest.mark.parametrize("epochs", [8, 3000])
def test_divergence_is_a_status_before_and_after_overflow(epochs):
    result = jl.train(jl.J_l, ZERO, 4 * X, Y, optimizer=SGD, epochs=epochs)
    assert result.status == jl.Status.DIVERGED
    assert np.isfinite(result.theta).all()
    assert np.isfinite(result.history).all()


@pytest.mark.slow
def test_vmap_over_rates_and_seeds_gives_each_its_own_status():
    def run(rate, key=None):
        return jl.train(jl.J_l, ZERO, X, Y, optimizer=optax.sgd(rate), epochs=200, batch_size=5, key=key)

    rates, keys = jnp.array([0.01, 5.0]), jax.random.split(KEY, 3)
    grid = jax.vmap(jax.vmap(run, (None, 0)), (0, None))(rates, keys)
    assert_array_equal(grid.status, [[jl.Status.OK] * 3, [jl.Status.DIVERGED] * 3])
    assert_allclose(grid.history[0, 2], run(0.01, keys[2]).history, rtol=1e-12)
    in_order = lectures_rule(lambda z: z, X, Y, 0.01, 200, 5)
    assert_allclose(jax.vmap(run)(rates).theta[0], in_order, rtol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_run_is_differentiable_in_its_rate(dtype):
    data = [array.astype(dtype) for array in (ZERO, X, Y)]

    def slope(rate):
        return jl.train(jl.J_l, *data, optimizer=optax.sgd(rate), epochs=5).theta[1]

    rate = jnp.asarray(0.01, dtype)
    exact = lectures_rule(lambda z: z, X, Y, 0.01 + 1e-20j, 5, 23)[1].imag / 1e-20
    reverse = jax.jit(jax.vmap(jax.grad(slope)))(rate[None])[0]
    forward = jax.jvp(slope, (rate,), (jnp.ones_like(rate),))[1]
    assert reverse.dtype == forward.dtype == dtype
    assert_allclose([reverse, forward], exact, rtol=300 * np.finfo(dtype).eps)


@pytest.mark.slow
def test_bad_values_under_jit_get_a_status_and_the_loop_lowers_for_cuda():
    run = jax.jit(lambda X, w: jl.train(jl.J_l, ZERO, X, Y, weights=w, optimizer=SGD, epochs=2).status)
    ones = np.ones(23)
    assert run(X, ones) == jl.Status.OK
    assert run(X * np.nan, ones) == jl.Status.NON_FINITE
    assert run(X, -ones) == run(X, 0 * ones) == jl.Status.INVALID_INPUT
    assert "HIGHEST" in run.trace(X, ones).lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"cost": jl.linear}, "cost must be a function"),
        ({"optimizer": optax.sgd}, "optimizer must be"),
        ({"epochs": 1.5}, "epochs must be"),
        ({"batch_size": 0}, "batch_size must be"),
        ({"tolerance": -1.0}, "tolerance must be"),
        ({"X": X[:0], "y": Y[:0]}, "X is empty"),
        ({"y": Y[:-1]}, "y has 22 rows"),
        ({"y": Y[:, None]}, "y must have 1 axes"),
        ({"X": np.where(X > 1.2, np.nan, X)}, "X holds NaN"),
        ({"theta": ZERO + np.inf}, "theta"),
        ({"weights": -np.ones(23)}, "weights must not be negative"),
        ({"cost": jl.logistic.cost}, "y must hold labels"),
        ({"cost": jl.J_p}, "y must hold the two classes"),
        ({"epochs": 10**12}, "the limit is 16 GB; lower epochs"),
        ({"optimizer": optax.contrib.dpsgd(0.1, 1.0, 0.1, 0)}, "cannot drive this optimizer"),
        ({"X": {"a": X, "b": X[1:]}}, r"X\['b'\] has 22 rows"),
        ({"cost": lambda *args: (jl.J_l(*args), 0)}, "pass has_aux=True"),
        ({"has_aux": True}, "must return a pair"),
    ],
)
def test_bad_input_is_named(change, message):
    arguments = {"cost": jl.J_l, "theta": ZERO, "X": X, "y": Y, "optimizer": SGD, "epochs": 1}
    with pytest.raises(ValueError, match=message):
        jl.train(**arguments | change)


def test_a_long_run_shows_progress_and_answers_ctrl_c(capsys):
    jl.train(jl.J_l, ZERO, X, Y, optimizer=SGD, epochs=7, progress=True)
    assert "7/7" in capsys.readouterr().err

    def press_once_running():
        while "cost=" not in capsys.readouterr().err:
            time.sleep(0.05)
        os.kill(os.getpid(), signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=press_once_running, daemon=True).start()
    with pytest.raises(KeyboardInterrupt) as caught:
        jl.train(jl.J_l, ZERO, X, Y, optimizer=SGD, epochs=10**8, progress=True)
    signal.signal(signal.SIGINT, previous)
    partial = caught.value.result
    assert partial.status == jl.Status.MAX_STEPS
    assert partial.history[-1] < partial.history[0]


def shifted(theta, X, y):
    """J_l plus a constant, which rides in X so that one compiled run serves every constant."""
    return jl.J_l(theta, X["design"], y) + X["constant"].mean()


@pytest.mark.slow
@pytest.mark.parametrize("constant", [0, 1e3, 1e9, -1e3, -np.sum((X @ BEST - Y) ** 2) / 2])
def test_a_constant_in_the_cost_does_not_change_the_status(constant):
    def status(theta, design):
        data = {"design": design, "constant": np.full(23, float(constant))}
        result = jl.train(shifted, theta, data, Y, optimizer=SGD, epochs=2, batch_size=12)
        assert result.history[-1] > result.history[0]
        return result.status

    assert status(ZERO, 5 * X) == jl.Status.DIVERGED
    assert status(BEST, X) == jl.Status.OK  # Minibatches jitter about the minimum.


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cost", "rate", "status"),
    [
        (lambda *a: jl.logistic.cost(*a) + 1e4, 30.0, jl.Status.DIVERGED),
        (lambda *a: jl.J_p(*a) + 1e4, 1.0, jl.Status.OK),
        (lambda *a: jl.J_p(*a) + a[0] @ a[0] / 9, 1.0, jl.Status.OK),
        (lambda theta, X, y: jnp.sum((jnp.tanh(X @ theta - 2) - y) ** 2), 0.001, jl.Status.OK),
        (jl.J_c, 0.01, jl.Status.DIVERGED),
        (lambda *a: jl.J_c(*a) / 23, 0.1, jl.Status.DIVERGED),
    ],
)
def test_other_costs_have_their_status_under_jit(cost, rate, status):
    run = jax.jit(lambda X: jl.train(cost, ZERO, X, LABELS, optimizer=optax.sgd(rate), epochs=3))
    assert run(X).status == status


@pytest.mark.slow
def test_driving_a_likelihood_down_is_reported():
    with pytest.warns(jl.FitWarning, match=r"jl\.logistic\.cost"):
        result = jl.train(lambda *a: jl.J_c(*a) / 23, ZERO, X, LABELS, optimizer=SGD, epochs=3)
    assert result.status == jl.Status.DIVERGED


def by_optax(optimizer, theta, **extras):
    """Four steps of a plain optax loop on J_l."""
    state = optimizer.init(theta)
    for _ in range(4):
        value, gradient = jax.value_and_grad(squares)(getattr(theta, "fast", theta))
        given = {name: value if extra is None else extra for name, extra in extras.items()}
        updates, state = optimizer.update(gradient, state, theta, **given)
        theta = optax.apply_updates(theta, updates)
    return getattr(theta, "fast", theta)


def squares(theta):
    return jnp.sum((X @ theta - Y) ** 2) / 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("optimizer", "start", "extras"),
    [
        (optax.MultiSteps(optax.polyak_sgd(0.02), 2), ZERO, {"value": None}),
        (optax.lookahead(SGD, 2, 0.5), optax.LookaheadParams.init_synced(ZERO), {}),
        (optax.contrib.sophia(0.1), ZERO, {"obj_fn": squares}),
        (optax.contrib.sam(SGD, SGD), ZERO, {}),
        (optax.contrib.sam(SGD, SGD, opaque_mode=True), ZERO, {"grad_fn": lambda t, _: jax.grad(squares)(t)}),
    ],
)
def test_optimizers_that_want_more_than_a_gradient(optimizer, start, extras):
    result = jl.train(jl.J_l, ZERO, X, Y, optimizer=optimizer, epochs=4)
    with jax.numpy_dtype_promotion("standard"):
        assert_allclose(result.theta, by_optax(optimizer, start, **extras), rtol=1e-6)


@pytest.mark.slow
def test_float64_settings_train_float32_data_and_aux_comes_back():
    def cost(theta, X, y):
        errors = X[0] * theta[0] + X[1] @ theta[1:] - y
        return errors @ errors / 2, {"errors": errors}

    theta, design, y = (array.astype("float32") for array in (ZERO, X, Y))
    optimizer = optax.sgd(np.float64(0.01), momentum=np.float64(0.9))
    result = jl.train(
        cost, theta, (design[:, 0], design[:, 1:]), y, optimizer=optimizer, epochs=4, has_aux=True
    )
    velocity = expected = ZERO
    for _ in range(4):
        velocity = 0.9 * velocity + (X @ expected - Y) @ X
        expected = expected - 0.01 * velocity
    assert result.theta.dtype == np.float32
    assert_allclose(result.theta, expected, rtol=1e-5)
    assert_allclose(result.aux["errors"], X @ expected - Y, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("wrapped", [lambda *a: jl.J_c(*a) / 23, lambda *a: jl.J_c(*a) + 5])
def test_a_likelihood_that_starts_far_from_the_boundary_is_reported(wrapped):
    rows, labels = np.array([[1.0], [-1.0]]), np.array([0.0, 1.0])
    with pytest.warns(jl.FitWarning, match="falls without bound"):
        result = jl.train(wrapped, np.array([100.0]), rows, labels, optimizer=SGD, epochs=3)
    assert result.status == jl.Status.DIVERGED
    result = jl.train(jl.logistic.cost, np.array([100.0]), rows, labels, optimizer=SGD, epochs=3)
    assert result.status == jl.Status.OK
