"""The sizes and code paths that a GPU takes, run on any device for their answers and their memory."""

import tracemalloc

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jlinear as jl
from jlinear._core.platforms import assuming
from tests.local import textbook
from tests.local.hard import hard
from tests.problems import newton, problem

pytestmark = pytest.mark.usefixtures("as_on_a_gpu")
slow = pytest.mark.slow


@pytest.mark.slow
def test_a_short_stream_takes_little_memory():
    X, y, _ = problem("linear", rows=1000)
    tracemalloc.start()
    theta = jl.fit(jl.linear, [(X[:600], y[:600]), (X[600:], y[600:])]).theta
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(theta, newton("linear", X, y), atol=1e-12)
    assert peak < 300e6


@slow
def test_a_global_fit_is_one_program_whose_arrays_stay_on_the_device(caplog):
    X, y, weights = problem("logistic", rows=2000)
    arrays = jax.device_put((X, y))
    with jax.log_compiles():
        theta = jl.fit(jl.logistic, *arrays, weights=jax.device_put(weights)).theta
    compiled = [
        record.message.split()[1] for record in caplog.records if record.message.startswith("Compiling")
    ]
    assert_allclose(theta, newton("logistic", X, y, weights), atol=1e-10)
    assert "jit(optimise_traced)" in compiled and len(compiled) <= 3


@slow
@pytest.mark.parametrize("options", [{"prior": jl.Prior(l1=2.0)}, {"firth": True}], ids=["lasso", "Firth"])
def test_batched_careful_resamples_equal_single_fits(options):
    X, y, _ = problem("logistic")
    weights = np.random.default_rng(0).poisson(1, (len(y), 5)).astype(float)
    found = jl.fit_many(jl.logistic, X, y, weights=weights, **options)
    with assuming(None):
        expected = [jl.fit(jl.logistic, X, y, weights=w, **options).theta for w in weights.T]
    assert_allclose(found.theta, np.array(expected), atol=1e-8)


@slow
def test_plain_resamples():
    X, y, _ = problem("logistic", rows=300)
    weights = np.random.default_rng(0).poisson(1, (len(y), 70)).astype(float)
    found = jl.fit_many(jl.logistic, X, y, weights=weights).theta
    assert_allclose(found, [newton("logistic", X, y, w) for w in weights.T], atol=1e-9)


@slow
@pytest.mark.parametrize(
    ("method", "d", "options"),
    [("tiled", 3, {"tau": 0.2}), ("grid", 1, {"tau": 0.1}), ("tree", 1, {"span": 0.3})],
    ids=str,
)
def test_each_local_method_and_its_fallback(method, d, options):
    X, y, queries, _, _ = hard("gapped", 20_000, d, 5000)
    fit = jl.lwr(*jax.device_put((X, y, queries)), method=method, **options)
    assert_allclose(fit.value[:60], textbook.values(X, y, queries[:60], **options), rtol=0, atol=1e-9)
    assert_allclose(fit.value[-60:], textbook.values(X, y, queries[-60:], **options), rtol=0, atol=1e-9)


@slow
def test_the_grids_temporaries_are_bounded():
    X, y, queries, tau, _ = hard("uniform", 20_000, 2, 20_000)
    call = (
        jax.jit(lambda *data: jl.lwr(*data, tau=tau, degree=2, method="grid").value)
        .lower(X, y, queries)
        .compile()
    )
    assert call.memory_analysis().temp_size_in_bytes < 1.5e9
    expected = textbook.values(X, y, queries[:40], tau=tau, degree=2)
    assert_allclose(call(X, y, queries)[:40], expected, rtol=0, atol=1e-9)
