import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import jlinear as jl
from tests.problems import newton, problem
from tests.solvers.test_logistic import is_separated

KEY = jax.random.key(0)


def counts(replicates, rows):
    """How often each replicate draws each row."""
    draws = (jax.random.bits(jax.random.fold_in(KEY, i), (rows,), np.uint32) for i in range(replicates))
    return np.array([np.bincount(np.asarray(draw) % rows, minlength=rows) for draw in draws], float)


@pytest.mark.slow
def test_ordinary_replicates_take_a_few_steps_from_the_whole_fit():
    """A replicate that those steps fail is fitted afresh, which is right but twenty times as slow."""
    X, y, _ = problem("logistic", rows=2000)
    fits = jl.bootstrap(KEY, jl.logistic, X, y, replicates=20)
    assert fits.steps.max() < jl.fit(jl.logistic, X, y).steps


@pytest.mark.slow
def test_each_replicate_is_the_fit_to_its_resample_or_says_why_not():
    X, y, w = problem("logistic", rows=24)
    fits, drawn = jl.bootstrap(KEY, jl.logistic, X, y, weights=w, replicates=150), counts(150, 24)
    assert (drawn.sum(axis=1) == 24).all()
    assert stats.chisquare(drawn.sum(axis=0)).pvalue > 0.01
    separated = np.array([is_separated(X[c > 0], y[c > 0]) for c in drawn])
    assert 0 < separated.sum() < 100
    assert fits.status.tolist() == np.where(separated, jl.Status.SEPARATED, 0).tolist()
    expected = np.array([newton("logistic", X, y, w * c) for c in drawn[~separated]])
    assert_allclose(fits.theta[~separated], expected, rtol=1e-8)
    summary = fits.summary(0.9)
    assert_allclose(summary.stderr, expected.std(axis=0, ddof=1))
    assert_allclose([summary.lower, summary.upper], np.quantile(expected, [0.05, 0.95], axis=0))
    assert f"{separated.sum()} left out as SEPARATED" in str(summary)


@pytest.mark.slow
def test_a_rare_column_leaves_replicates_rank_deficient():
    X, y, _ = problem("linear")
    X[:, 3] = np.arange(60) == 5
    with pytest.warns(jl.FitWarning, match="of 100 replicates are RANK_DEFICIENT"):
        summary = jl.LinearRegression().bootstrap(X[:, 1:], y, replicates=100)
    assert 20 < summary.counts[jl.Status.RANK_DEFICIENT] < 55


@pytest.mark.parametrize("model", [jl.linear, jl.logistic], ids=repr)
def test_many_responses_with_their_own_weights(model):
    X = problem(model.name)[0]
    Y, W = (np.column_stack([problem(model.name, seed)[k] for seed in range(5)]) for k in (1, 2))
    fits = jl.fit_many(model, X, Y, weights=W, offset=X[:, 1] ** 2, prior=jl.Prior(2.0, 0.5))
    expected = [newton(model.name, X, y, w, 2.0, 0.5, X[:, 1] ** 2) for y, w in zip(Y.T, W.T, strict=True)]
    assert_allclose(fits.theta, expected, rtol=1e-10)


@pytest.mark.slow
def test_cross_validation():
    X, y, w = problem("logistic")
    found = jl.cross_validate(KEY, jl.logistic, X, y, weights=w, folds=7)
    fold, z = np.asarray(found.fold), np.zeros(60)
    assert sorted(set(np.bincount(fold))) == [8, 9]
    for k in range(7):
        z[fold == k] = X[fold == k] @ newton("logistic", X, y, w * (fold != k))
    assert_allclose(found.loss, np.average(-special.log_expit((2 * y - 1) * z), weights=w))
    assert "7 of 7 fits were used" in str(found)


@pytest.mark.slow
def test_the_permutation_test_agrees_with_the_f_test():
    X, y, _ = problem("linear")
    noise = np.random.default_rng(3).normal(size=60)
    for target in (noise, noise + 0.2 * y, y):
        found = jl.permutation_test(KEY, jl.linear, X, target, replicates=1999)
        f_test = jl.LinearRegression().fit(X[:, 1:], target).summary().data["f_p_value"]
        assert found.p_value == pytest.approx(f_test, abs=0.03)
    assert str(found).startswith("p = 0.0005")


@pytest.mark.slow
def test_memory_does_not_grow_with_the_replicates():
    def compiled(X, y):
        return jl.bootstrap(KEY, jl.logistic, X, y, replicates=10_000)

    shapes = jax.ShapeDtypeStruct((100_000, 10), float), jax.ShapeDtypeStruct((100_000,), float)
    assert jax.jit(compiled).lower(*shapes).compile().memory_analysis().temp_size_in_bytes < 3e8


@pytest.mark.slow
def test_bad_input_is_named():
    X, y, _ = problem("linear")
    for call, message in [
        (lambda: jl.bootstrap(KEY, jl.linear, X, y, replicates=0), "replicates must be"),
        (lambda: jl.bootstrap(0, jl.linear, X, y, replicates=5), "key must be"),
        (lambda: jl.bootstrap(KEY, jl.perceptron, X, y, replicates=5), "needs a likelihood"),
        (
            lambda: jl.bootstrap(KEY, jl.linear, X[:, 1:], y * np.nan, replicates=100, intercept=True),
            "y holds NaN",
        ),
        (lambda: jl.cross_validate(KEY, jl.linear, X, y, folds=61), "only 60 rows"),
        (lambda: jl.fit_many(jl.linear, X, y), "a column for each fit"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
