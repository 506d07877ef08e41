"""Sparse and very wide fits, held against the dense solver and the conditions for a minimum."""

import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.experimental.sparse import BCOO, BCSR
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import lsq_linear
from scipy.special import expit
from sklearn.linear_model import lasso_path

import jlinear as jl

rng = np.random.default_rng(0)
ROWS, COLUMNS = 120, 12
DENSE = rng.normal(1, 1, (ROWS, COLUMNS)) * (rng.random((ROWS, COLUMNS)) < 0.3)
X = sparse.csr_array(DENSE)
Z = DENSE @ rng.normal(size=COLUMNS) / 2
WEIGHTS = rng.integers(0, 4, ROWS).astype(float)
LABELS = (rng.random(ROWS) < expit(Z)).astype(float)
TARGETS = {
    jl.linear: Z + rng.normal(size=ROWS),
    jl.logistic: LABELS,
    jl.poisson: rng.poisson(np.exp(Z / 2)).astype(float),
    jl.softmax: rng.integers(0, 3, ROWS).astype(float),
}
NET = jl.Prior(0.5, 0.125, l1=2.0, lower=-0.25, upper=0.5)


def assert_same_fit(model, X, y, **options):
    ours = jl.fit(model, X, y, **options)
    dense = jl.fit(model, X.toarray(), y, **options)
    assert ours.status == dense.status == jl.Status.OK
    assert_allclose(ours.theta, dense.theta, atol=1e-7)
    assert np.array_equal(ours.theta == 0, dense.theta == 0)


@pytest.mark.slow
@pytest.mark.parametrize("prior", [None, jl.Prior(2.0), jl.Prior(l1=3.0), NET], ids=range(4))
@pytest.mark.parametrize("model", [jl.linear, jl.logistic], ids=repr)
def test_a_sparse_fit_is_the_dense_one(model, prior):
    assert_same_fit(model, X, TARGETS[model], prior=prior, intercept=True, weights=WEIGHTS, offset=Z / 4)


@pytest.mark.slow
@pytest.mark.parametrize("prior", [jl.Prior(2.0), NET], ids=["ridge", "net"])
@pytest.mark.parametrize("model", [jl.poisson, jl.softmax], ids=repr)
def test_other_models_too(model, prior):
    assert_same_fit(model, X.tocoo(), TARGETS[model], prior=prior, intercept=model is jl.softmax)


@pytest.mark.slow
@pytest.mark.parametrize("design", [DENSE, X], ids=["dense", "sparse"])
def test_bounds_agree_with_scipy(design):
    y = TARGETS[jl.linear]
    upper = np.linspace(0, 1, COLUMNS) + 0.01
    theta = np.asarray(jl.fit(jl.linear, design, y, prior=jl.Prior(lower=0.0, upper=upper)).theta)
    assert_allclose(theta, lsq_linear(DENSE, y, (0, upper), "bvls").x, atol=1e-10)
    assert (theta == 0).any() and (theta == upper).any()
    assert np.isfinite(jl.Prior(lower=0.0, upper=upper).cost(theta))


@pytest.mark.parametrize(
    "prior", [jl.Prior(lower=1.0, upper=0.0), jl.Prior(lower=np.nan), jl.Prior(upper=-np.inf)]
)
def test_bounds_with_nothing_between_are_refused(prior):
    with pytest.raises(ValueError, match="lower must not exceed upper"):
        jl.fit(jl.linear, X, LABELS, prior=prior)


@pytest.mark.slow
def test_a_wide_lasso_path_agrees_with_scikit_learn_and_keeps_its_tolerance():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(40, 300)) + rng.normal(size=(40, 1))
    y = X[:, :5].sum(axis=1) + rng.normal(size=40)
    strengths = np.abs(y @ X).max() * np.geomspace(1.01, 1e-3, 6)
    exact = jl.path(jl.linear, X, y, strengths, prior=jl.Prior(l1=1.0))
    expected = lasso_path(X, y, alphas=strengths / 40, tol=1e-13, max_iter=10**6)[1].T
    assert not exact.status.any()
    assert_allclose(exact.theta, expected, atol=1e-7)

    loose = jl.path(jl.linear, X, y, strengths, prior=jl.Prior(l1=1.0), tolerance=1e-2)
    best, found = (path.cost + strengths * np.abs(path.theta).sum(axis=1) for path in (exact, loose))
    assert loose.steps.sum() < exact.steps.sum()
    assert (found - best <= 1e-2 * found).all()


def test_a_lasso_by_products_keeps_a_remote_column_and_odd_units():
    rng = np.random.default_rng(2)
    X = np.round(rng.normal(size=(60, 200)) * 64) / 64
    y = X[:, :3].sum(axis=1) + rng.normal(size=60)
    units = 2.0 ** rng.integers(-30, 30, 200)
    plain = jl.fit(jl.linear, X, y, intercept=True, prior=jl.Prior(l1=5.0))
    odd = jl.fit(jl.linear, (X + 2.0**31) * units, y, intercept=True, prior=jl.Prior(l1=5.0 * units))
    assert odd.status == jl.Status.OK
    assert_allclose(odd.theta[1:] * units, plain.theta[1:], atol=1e-9)


def test_memory_follows_the_stored_entries_beyond_the_limit_on_columns():
    X = sparse.random_array((2000, 30_000), density=3e-4, rng=0, format="csr")
    y = np.arange(2000) % 2
    jl.fit(jl.logistic, X, y, prior=jl.Prior(1.0))
    tracemalloc.start()
    theta = np.asarray(jl.fit(jl.logistic, X, y, prior=jl.Prior(1.0)).theta)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2000 * 30_000 / 4  # A dense X would take 32 times this.
    assert_allclose((y - expit(X @ theta)) @ X, theta, atol=1e-7)
    with pytest.raises(ValueError, match="curvature needs the whole Hessian"):
        jl.fit(jl.logistic, X, y, prior=jl.Prior(1.0), curvature=True)


@pytest.mark.slow
def test_what_the_data_do_not_determine_is_reported():
    twice = sparse.hstack([X, X[:, [2]] - X[:, [5]]])
    fit = jl.fit(jl.logistic, twice, LABELS, intercept=True)
    assert fit.status == jl.Status.RANK_DEFICIENT
    assert np.flatnonzero(fit.aliased).tolist() == [3, 6, 13]
    assert np.flatnonzero(jl.fit(jl.logistic, twice, LABELS, curvature=True).aliased).tolist() == [12]

    marked = sparse.hstack([X, (LABELS * (np.arange(ROWS) < 20))[:, None]])
    fit = jl.fit(jl.logistic, marked, LABELS, intercept=True)
    assert fit.status == jl.Status.SEPARATED
    assert np.flatnonzero(fit.separating[1:]).tolist() == [COLUMNS]
    assert jl.fit(jl.logistic, marked, LABELS, prior=jl.Prior(lower=0.0)).status == jl.Status.SEPARATED
    assert jl.fit(jl.logistic, marked, LABELS, prior=jl.Prior(upper=3.0)).theta[-1] == 3
    assert (
        jl.fit(jl.logistic, X, 0 * LABELS, intercept=True, prior=jl.Prior(1.0)).status == jl.Status.SEPARATED
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"X": sparse.csr_array(np.where(np.arange(ROWS)[:, None] == 7, np.nan, DENSE))},
            "X holds NaN.* row 7",
        ),
        ({"X": X * 1j}, "real numbers"),
        ({"X": X[:5]}, "rows"),
        ({"X": X[:, :0]}, "empty"),
        ({"y": 2 * LABELS}, "y must hold"),
        ({"weights": -WEIGHTS}, "negative"),
        ({"offset": np.full(ROWS, np.inf)}, "offset holds"),
        ({"tolerance": 0}, "tolerance"),
        ({"prior": 1.0}, "jl.Prior"),
    ],
)
def test_bad_input_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        jl.fit(jl.logistic, **{"X": X, "y": LABELS, "prior": jl.Prior(1.0)} | change)


def test_a_fit_shows_its_steps_when_asked(capsys):
    jl.fit(jl.logistic, X, LABELS, prior=jl.Prior(1.0))
    assert not capsys.readouterr().err
    jl.fit(jl.logistic, X, LABELS, prior=jl.Prior(1.0), progress=True)
    assert "steps" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("convert", [sparse.csc_matrix, BCOO.fromdense, BCSR.fromdense])
def test_the_costs_take_a_sparse_matrix(convert):
    theta = np.linspace(-1, 1, COLUMNS)
    matrix = convert(DENSE)
    gradient = DENSE.T @ (expit(DENSE @ theta) - LABELS)
    assert_allclose(jl.logistic.hypothesis(theta, matrix), expit(DENSE @ theta))
    assert_allclose(jl.logistic.gradient(theta, matrix, LABELS), gradient)
    assert_allclose(jax.jit(jax.grad(lambda theta: jl.J_c(theta, matrix, LABELS)))(theta), -gradient)


@pytest.mark.slow
@pytest.mark.parametrize("model", [jl.logistic, jl.softmax.with_classes(3)], ids=repr)
def test_a_traced_sparse_fit_has_the_dense_ones_value_and_gradient(model):
    y = TARGETS[jl.logistic if model is jl.logistic else jl.softmax]
    matrix = BCOO.fromdense(DENSE, nse=X.nnz + 3)

    def score(entries, weights, prior, convert):
        X = convert(BCOO((entries, matrix.indices), shape=matrix.shape))
        return jnp.sin(jl.fit(model, X, y, weights=weights, prior=prior, intercept=True).theta).sum()

    both = jax.jit(jax.value_and_grad(score, (0, 1, 2)), static_argnums=3)
    ours, dense = (both(matrix.data, WEIGHTS + 1, NET, convert) for convert in (lambda X: X, BCOO.todense))
    for found, expected in zip(jax.tree.leaves(ours), jax.tree.leaves(dense), strict=True):
        assert_allclose(found, expected, atol=1e-6)


@pytest.mark.slow
def test_each_sparse_fit_under_vmap_has_its_own_status():
    def fit(X, y, strength):
        return jl.fit(jl.logistic, X, y, prior=jl.Prior(strength), intercept=True)

    ys = np.stack([LABELS, LABELS, 0 * LABELS, LABELS * np.nan])
    fits = jax.jit(jax.vmap(fit, (None, 0, 0)))(BCSR.fromdense(DENSE), ys, np.array([1.0, -1, 1, 1]))
    assert [jl.Status(int(s)).name for s in fits.status] == ["OK", "INVALID_INPUT", "SEPARATED", "NON_FINITE"]
    assert_allclose(fits.theta[0], fit(DENSE, LABELS, 1.0).theta, atol=1e-7)


@pytest.mark.slow
def test_training_on_sparse_rows_takes_the_same_steps():
    options = {"batch_size": 50, "key": jax.random.key(0), "tolerance": 1e-9}

    def trained(X):
        start = np.zeros(COLUMNS)
        return jl.train(
            jl.logistic.cost, start, X, LABELS, optimizer=optax.sgd(0.01), epochs=3, **options
        ).theta

    assert_allclose(trained(X), trained(DENSE))


@pytest.mark.slow
def test_training_on_a_traced_sparse_matrix_has_the_dense_gradient():
    matrix = BCOO.fromdense(DENSE, nse=X.nnz + 3)

    def score(entries, convert):
        X = convert(BCOO((entries[::-1], matrix.indices[::-1]), shape=matrix.shape))
        options = {"optimizer": optax.sgd(0.01), "epochs": 2, "batch_size": 60}
        return jl.train(jl.logistic.cost, np.zeros(COLUMNS), X, LABELS, **options).theta.sum()

    gradient = jax.jit(jax.grad(score), static_argnums=1)
    assert_allclose(gradient(matrix.data, lambda X: X), gradient(matrix.data, BCOO.todense), atol=1e-12)
