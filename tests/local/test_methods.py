"""Every method against the per-query oracle, on easy and on hard data."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jlinear as jl
from tests.local import textbook, work
from tests.local.hard import KINDS, hard

CHECKED = slice(0, 160)
COUNTING = {"grid": work.GAUSSIAN, "tree": work.TRICUBE}


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("d", "degree"), [(1, 1), (2, 2)])
def test_the_direct_method_on_hard_data(kind, d, degree):
    X, y, queries, tau, _ = hard(kind, d=d)
    expected = textbook.coefficients(X, y, queries[CHECKED], tau=tau, degree=degree)
    fit = jl.LocalRegression(tau, degree=degree).fit(X, y).local_fit(queries)
    assert not fit.status.any()
    assert_allclose(fit.value[CHECKED], expected[:, 0], atol=1e-9)
    assert_allclose(fit.slope[CHECKED] * tau, expected[:, 1 : 1 + d] * tau, atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["unix", "skewed", "clusters", "sparse"])
def test_float32_is_centred_before_it_is_narrowed_or_else_not_narrowed(kind):
    X, y, queries, tau, _ = hard(kind)
    with jax.enable_x64(False):
        fit = jl.lwr(X, y, queries, tau=tau)
    error = np.abs(np.asarray(fit.value)[CHECKED] - textbook.values(X, y, queries[CHECKED], tau=tau)).max()
    assert fit.value.dtype == np.float32
    assert error < 1e-4


def test_a_trace_refuses_rows_that_float32_would_blur():
    X, y, queries, tau, _ = hard("clusters")
    with jax.enable_x64(False), pytest.raises(ValueError, match="turn on jax_enable_x64"):
        jax.jit(lambda y: jl.lwr(X, y, queries, tau=tau).value)(y)


@pytest.mark.slow
@pytest.mark.parametrize(("method", "options"), [("grid", {"tau": 0.1}), ("tree", {"span": 0.3})], ids=str)
def test_each_fast_method_does_the_work_and_passes_on_the_rest(method, options):
    X, y, queries, _, _ = hard("gapped", 4000, 1, 4000)
    fit, pairs = work.measure(jl.lwr, X, y, queries, method=method, kernel=COUNTING[method], **options)
    assert not fit.status.any()
    assert_allclose(fit.value[CHECKED], textbook.values(X, y, queries[CHECKED], **options), rtol=0, atol=1e-9)
    assert pairs < 0.1 * len(X) * len(queries)  # At least 0.3 of the pairs have weight.


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("method", "d", "rows", "options"),
    [("grid", 1, 4000, {}), ("grid", 2, 30_000, {}), ("tree", 1, 4000, {"span": 0.3, "degree": 2})],
    ids=str,
)
def test_the_fast_methods_on_hard_data(kind, method, d, rows, options):
    X, y, queries, tau, _ = hard(kind, rows, d)
    options = options or {"tau": tau}
    queries = np.vstack([queries, X[:3096]])
    (fit, pairs), (direct, direct_pairs) = (
        work.measure(jl.lwr, X, y, queries, method=name, kernel=COUNTING[method], **options)
        for name in (method, "direct")
    )
    # Tied neighbours may not determine a parabola, and then the oracle has no answer.
    sites = textbook.count_sites(X, queries[:60], tau=options.get("tau"), span=options.get("span"))
    (sound,) = np.nonzero(sites > 2)
    assert np.array_equal(np.flatnonzero(fit.status[:60] == jl.Status.OK), sound)
    assert_allclose(fit.value[sound], textbook.values(X, y, queries[sound], **options), atol=1e-9)
    assert_allclose(fit.value, direct.value, atol=1e-9)
    assert pairs / direct_pairs < ({"grid": 0.01, "tree": 0.2}[method] if kind == "uniform" else 0.75)


@pytest.mark.slow
@pytest.mark.parametrize(("method", "options"), [("grid", {"tau": 0.1}), ("tree", {"span": 0.3})], ids=str)
def test_standard_errors_use_the_fast_methods(method, options):
    X, y, queries, _, _ = hard("gapped", 4000)
    chosen = {"method": method, "kernel": COUNTING[method], "stderr": "constant"}
    fast, pairs = work.measure(jl.lwr, X, y, queries, **chosen, **options)
    assert pairs < 0.15 * len(X) ** 2  # The noise comes from a fit at every row.
    rows = textbook.smoother_matrix(X, queries[:60], **options)
    assert_allclose(fast.stderr[:60] / fast.noise[:60], np.linalg.norm(rows, axis=1), rtol=1e-8)


@pytest.mark.slow
def test_robust_passes_use_the_tree():
    X, y, queries, _, _ = hard("skewed", 4000, 1, 4000)
    y[::50] += 5
    options = {"span": 0.3, "robust_passes": 3, "kernel": work.TRICUBE}
    (fast, pairs), (direct, direct_pairs) = (
        work.measure(jl.lwr, X, y, queries, method=method, **options) for method in ("tree", "direct")
    )
    assert_allclose(fast.value, direct.value, rtol=0, atol=1e-9)
    assert pairs < direct_pairs / 4


@pytest.mark.slow
def test_lowess_on_enough_rows_for_the_tree():
    X, y, *_ = hard("skewed", 8200)
    y[::50] += 5
    x = X[:, 0].round(2)
    assert_allclose(jl.lowess(x, y, frac=0.3), textbook.lowess(x, y, 0.3), atol=1e-8)


@pytest.mark.parametrize(
    ("method", "d", "change", "message"),
    [
        ("fast", 1, {}, "method must be one of"),
        ("grid", 4, {}, "at most three predictors"),
        ("grid", 1, {"kernel": "tricube"}, "a separable kernel"),
        ("grid", 1, {"tau": None, "span": 0.5, "kernel": "gaussian"}, "no span"),
        ("grid", 1, {"tau": np.ones((100, 1))}, "one tau for all the queries"),
        ("grid", 1, {"causal": True}, "causal=False"),
        ("grid", 1, {"coordinates": (np.eye(100, 4),) * 2}, "three coordinates"),
        ("tree", 1, {}, "a kernel with a polynomial"),
        ("tree", 2, {"kernel": "tricube"}, "one predictor"),
        ("tree", 1, {"kernel": "tricube", "causal": True}, "causal=False"),
    ],
)
def test_a_method_that_cannot_serve_says_what_it_needs(method, d, change, message):
    X, y, _ = textbook.sample(100, d)
    with pytest.raises(ValueError, match=message):
        jl.lwr(X, y, X, method=method, **{"tau": 0.4} | change)


@pytest.mark.slow
def test_groups_of_many_sizes_compile_few_shapes(caplog):
    with jax.log_compiles():
        for rows in range(5, 1000, 5):
            X, y, _ = textbook.sample(rows, 1)
            jl.lwr(X, y, X, tau=0.3)
        jax.jit(lambda x: x + 1)(1.0)  # Small fits may compile nothing, and the log must not be deaf.
    names = [record.message.split()[1] for record in caplog.records if record.message.startswith("Compiling")]
    assert 0 < np.unique(names, return_counts=True)[1].max() <= 8


@pytest.mark.slow
def test_memory_does_not_grow_with_the_pairs():
    def temporary(function, *shapes):
        shapes = [jax.ShapeDtypeStruct(shape, float) for shape in shapes]
        return jax.jit(function).lower(*shapes).compile().memory_analysis().temp_size_in_bytes

    def values(X, y, queries, tau):
        return jl.lwr(X, y, queries, tau=tau).value

    assert temporary(values, (100_000, 4), (100_000,), (4_000_000, 4), ()) < 5e8
    backward = jax.grad(lambda *args: values(*args).sum(), (0, 1, 2, 3))
    assert temporary(backward, (100_000, 4), (100_000,), (10_000, 4), ()) < 5e8
