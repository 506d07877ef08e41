"""Every method against the per-query oracle, on easy and on hard data."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jlinear as jl
from jlinear.local import smoother, tiled, tiles
from tests.local import textbook


def hard(kind, rows=2000, d=1):
    """Rows, responses, queries and a τ."""
    rng = np.random.default_rng(0)
    uniform, side = rng.uniform(0, 1, (rows, d)), rng.integers(0, 2, (rows, 1))
    X, tau = {
        "uniform": (uniform, 0.1),
        "unix": (1.7e9 + np.round(1e5 * uniform), 5e3),
        "skewed": (rng.lognormal(0, 1, (rows, d)), 1.0),
        "clusters": (uniform + 1e6 * side, 0.1),
        "sparse": (uniform * np.where(np.arange(rows)[:, None] < 100, 1, 0.01), 0.15),
        "tied": (np.round(10 * uniform), 1.5),
        "gapped": (uniform + 1.8 * side, 0.1),
    }[kind]
    y = np.sin((X - X.min()) / (3 * tau)).sum(axis=1) + 0.1 * rng.standard_normal(rows)
    queries = X[:1000] + 0.2 * tau * rng.standard_normal((1000, d))
    queries = np.minimum(queries, 6) if kind == "skewed" else queries
    if kind == "gapped":
        queries[:20] = np.linspace(1, 1.4, 20)[:, None]
    return X, y, queries, tau


KINDS = ["uniform", "unix", "skewed", "clusters", "sparse", "tied", "gapped"]
CHECKED = slice(0, 160)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("d", "degree"), [(1, 1), (2, 2)])
def test_the_direct_method_on_hard_data(kind, d, degree):
    X, y, queries, tau = hard(kind, d=d)
    expected = textbook.coefficients(X, y, queries[CHECKED], tau=tau, degree=degree)
    fit = jl.LocalRegression(tau, degree=degree).fit(X, y).local_fit(queries)
    assert not fit.status.any()
    assert_allclose(fit.value[CHECKED], expected[:, 0], atol=1e-9)
    assert_allclose(fit.slope[CHECKED] * tau, expected[:, 1 : 1 + d] * tau, atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["unix", "skewed", "clusters", "sparse"])
def test_float32_is_centred_before_it_is_narrowed_or_else_warns(kind, recwarn):
    X, y, queries, tau = hard(kind)
    with jax.enable_x64(False):
        fit = jl.lwr(X, y, queries, tau=tau)
    error = np.abs(np.asarray(fit.value)[CHECKED] - textbook.values(X, y, queries[CHECKED], tau=tau)).max()
    assert fit.value.dtype == np.float32
    assert [w.category for w in recwarn] == [jl.FitWarning] * (kind == "clusters")
    assert kind == "clusters" or error < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("d", "rows", "options"), [(1, 4000, {}), (2, 30_000, {}), (1, 4000, {"span": 0.3, "degree": 2})], ids=str
)
def test_the_fast_methods_on_hard_data(kind, d, rows, options, fast_methods):
    X, y, queries, tau = hard(kind, rows, d)
    options = options or {"tau": tau}
    queries = np.vstack([queries, X[:3096]])
    fit = jl.lwr(X, y, queries, **options)
    # Tied neighbours may not determine a parabola, and then the oracle has no answer.
    reach = options.get("tau"), options.get("span")
    sites = [np.unique(X[textbook.neighbour_weights(X, query, *reach) > 1e-30]) for query in queries[:60]]
    (sound,) = np.nonzero([len(distinct) > 2 for distinct in sites])
    assert np.array_equal(np.flatnonzero(np.asarray(fit.status[:60]) == jl.Status.OK), sound)
    assert_allclose(fit.value[sound], textbook.values(X, y, queries[sound], **options), atol=1e-9)
    assert_allclose(fit.value, jl.lwr(X, y, queries, method="direct", **options).value, atol=1e-9)
    (share,) = fast_methods
    assert share > (0.99 if kind == "uniform" else 0.3)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"tau": 0.1}, {"span": 0.3}], ids=str)
def test_standard_errors_use_the_fast_methods(options, fast_methods):
    X, y, queries, _ = hard("gapped", 4000)
    fast = jl.lwr(X, y, queries, stderr="constant", **options)
    assert len(fast_methods) == 2
    assert min(fast_methods) > 0.8
    rows = textbook.smoother_matrix(X, queries[:60], **options)
    assert_allclose(fast.stderr[:60] / fast.noise[:60], np.linalg.norm(rows, axis=1), rtol=1e-8)


def test_fast_lowess_equals_direct_lowess(monkeypatch, fast_methods):
    X, y, _, _ = hard("skewed", 4000)
    y[::50] += 5
    fast = jl.lowess(X.round(2), y, frac=0.3)
    assert len(fast_methods) == 4
    monkeypatch.setattr(smoother, "MANY_PAIRS", np.inf)
    assert_allclose(fast, jl.lowess(X.round(2), y, frac=0.3), atol=1e-8)


@pytest.mark.parametrize(("kernel", "tau"), [("gaussian", 0.03), ("epanechnikov", 0.2)])
def test_a_narrow_kernel_skips_most_tiles(kernel, tau, monkeypatch):
    X, y, queries = textbook.sample(60_000, 3, 16_384)
    shares = []

    def counted(term, inputs, rows, needed):
        jax.debug.callback(lambda visited: shares.append(np.mean(np.asarray(visited))), needed)
        return tiles.sum_tiles(term, inputs, rows, needed)

    monkeypatch.setattr(tiled, "sum_tiles", counted)
    fit = jl.lwr(X, y, queries, tau=tau, kernel=kernel, degree=0)
    assert_allclose(fit.value[:20], textbook.values(X, y, queries[:20], tau=tau, kernel=kernel, degree=0))
    assert np.mean(shares) < 0.3


@pytest.mark.slow
def test_groups_of_many_sizes_compile_few_shapes(caplog):
    with jax.log_compiles():
        for rows in range(5, 1000, 5):
            X, y, _ = textbook.sample(rows, 1)
            jl.lwr(X, y, X, tau=0.3)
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
