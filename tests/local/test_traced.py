"""The grid and the tree under `jit`, with every array traced. Each program meets every kind of data."""

import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jlinear as jl
from tests.local import textbook, work
from tests.local.hard import EXTREMES, KINDS, hard

pytestmark = pytest.mark.slow

ROWS, COUNT, CHECKED = 8192, 2048, 100
# On these, a fast method should leave little to the next.
EASY = ["uniform", "unix", "clusters", "outlier", "at 1e20", "weight 1e12", "huge tau"]

# By the count of predictors, the data that do not fit the grid's table, so that it saves little.
BEYOND = {1: [], 2: ["tiny tau"], 3: ["gapped"]}
# Three predictors run the same code, and take far longer.
IN_THREE = ["uniform", "skewed", "tied", "gapped", "at 1e20"]


@functools.partial(jax.jit, static_argnames=("method", "span"))
def fit(X, y, queries, tau, weights, method, span=None):
    kernel = work.GAUSSIAN if method == "grid" else work.TRICUBE
    return jl.lwr(X, y, queries, tau=tau, span=span, weights=weights, method=method, kernel=kernel)


def check(case, tolerance, method, **options):
    """Hold the fit to the oracle, and give the share of all the pairs that it weighed one by one."""
    found, pairs = work.measure(fit, *case, method=method, **options)
    X, y, queries, tau, weights = jax.tree.map(np.float64, case)
    options |= {"tau": tau, "kernel": "gaussian" if method == "grid" else "tricube"}
    sites = textbook.count_sites(X, queries[:CHECKED], **options)
    (sound,) = np.nonzero(sites > X.shape[1])
    assert len(sound) > CHECKED / 2
    assert found.value.dtype == case.X.dtype
    assert not found.status[sound].any()
    assert np.array_equal(found.status[:CHECKED] == jl.Status.NO_NEIGHBOURS, sites == 0)
    expected = textbook.values(X, y, queries[sound], weights=weights, **options)
    assert_allclose(found.value[sound], expected, rtol=0, atol=tolerance)
    return pairs / (ROWS * COUNT)


@pytest.mark.parametrize(
    ("d", "kind"), [(d, kind) for d in (1, 2) for kind in KINDS + EXTREMES] + [(3, kind) for kind in IN_THREE]
)
def test_the_grid(d, kind):
    share = check(hard(kind, ROWS, d, COUNT), 1e-9, "grid")
    # The grid cannot serve all of these, so there the count must show the next method at work.
    assert (d, kind) not in [(1, "narrow"), (2, "gapped")] or share > 0.001
    assert kind in BEYOND[d] or share < (0.05 if kind in EASY else 0.5)


@pytest.mark.parametrize("kind", KINDS + EXTREMES)
@pytest.mark.parametrize("span", [None, 0.3], ids=["tau", "span"])
def test_the_tree(span, kind):
    case = hard(kind, ROWS, 1, COUNT)
    share = check(case._replace(tau=None if span else 3 * case.tau), 1e-9, "tree", span=span)
    assert share < (0.15 if kind in EASY else 0.5)


@pytest.mark.parametrize(
    "kind", ["uniform", "skewed", "sparse", "tied", "at 1e20", "weight 1e12", "huge tau"]
)
@pytest.mark.parametrize(("method", "d", "widen"), [("grid", 2, 1), ("tree", 1, 3)])
def test_float32(method, d, widen, kind):
    case = hard(kind, ROWS, d, COUNT)
    share = check(jax.tree.map(np.float32, case._replace(tau=widen * case.tau)), 1e-4, method)
    assert kind not in EASY or share < 0.15


@pytest.mark.parametrize(
    ("options", "kernel"), [({"tau": 0.1}, work.GAUSSIAN), ({"span": 0.3}, work.TRICUBE)]
)
def test_standard_errors(options, kernel):
    X, y, queries, _, _ = hard("gapped", 4096, 1, 1024)
    chosen = {"method": "grid" if "tau" in options else "tree", "kernel": kernel, "stderr": "constant"}
    traced = jax.jit(lambda X, y, queries, tau: jl.lwr(X, y, queries, **options | tau, **chosen))
    found, pairs = work.measure(traced, X, y, queries, {"tau": 0.1} if "tau" in options else {})
    L = textbook.smoother_matrix(X, X, **options)
    noise = np.sqrt(np.sum((y - L @ y) ** 2) / np.sum((np.eye(len(y)) - L) ** 2))
    expected = noise * np.linalg.norm(textbook.smoother_matrix(X, queries[:60], **options), axis=1)
    assert_allclose(found.stderr[:60], expected, rtol=1e-9)
    # The noise comes from a fit at every row, which the tiled method could not make in so few pairs.
    assert pairs < 0.15 * len(X) ** 2
