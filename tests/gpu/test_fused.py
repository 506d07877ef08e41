"""The Pallas kernel against the exact method. A CPU interprets it, and a GPU runs it."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jlinear as jl
from jlinear.local import lecture
from tests.local import textbook

slow = pytest.mark.slow


def ragged(d=3):
    """Sizes that no tile divides, a third of the weights zero, and the first queries far from every row."""
    X, y, queries = textbook.sample(1301, d, 517)
    weights = np.random.default_rng(1).uniform(-0.5, 1, len(y)).clip(0)
    queries[:3] = np.array([[1.6], [4.0], [-300.0]])
    return [array.astype(np.float32) for array in (X, y, queries, weights)]


def exact(*arrays, **options):
    return jl.lwr(*(array.astype(float) for array in arrays), method="exact", **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"tau": 0.5},
        {"tau": 0.9, "kernel": "tricube", "stderr": "robust"},
        {"span": 0.4, "ridge": 0.1, "degree": 2},
    ],
    ids=str,
)
def test_ragged_sizes_zero_weights_and_far_queries(as_on_a_gpu, options):
    *data, weights = ragged(2)
    found = jl.lwr(*data, weights=weights, method="fused", **options)
    expected = exact(*data, weights=weights.astype(float), **options)
    assert found.value.dtype == np.float32
    assert np.array_equal(found.status[3:], expected.status[3:])
    assert np.array_equal(np.isnan(found.value), np.isnan(expected.value))
    assert_allclose(found.value[3:], expected.value[3:], atol=1e-4)
    assert_allclose(found.value[:1], expected.value[:1], atol=2e-3)
    if "stderr" in options:
        assert_allclose(found.stderr[3:], expected.stderr[3:], rtol=2e-3)


@slow
def test_the_kernel_gives_the_lectures_values(as_on_a_gpu):
    X, y, queries = textbook.sample(300, 2)
    found = jl.lwr(*map(np.float32, (X, y, queries)), tau=0.3, method="fused")
    assert_allclose(
        found.value, lecture.lwr(jl.add_intercept(X), y, jl.add_intercept(queries), 0.3), atol=1e-4
    )


@pytest.mark.slow
def test_the_kernel_itself_gives_the_answers(as_on_a_gpu, monkeypatch):
    """One whose sums were all doubted would pass the other tests, by the exact method's work."""
    monkeypatch.setattr("jlinear.local.engine._add_exact", lambda *given: given[-1])
    X, y, queries, weights = ragged(2)
    found = jl.lwr(X, y, queries[3:], tau=0.5, weights=weights, method="fused")
    assert_allclose(found.value, textbook.values(X, y, queries[3:], tau=0.5, weights=weights), atol=1e-4)


@slow
@pytest.mark.parametrize("mask", [{"leave_out": True}, {"causal": True}], ids=str)
def test_rows_that_a_query_may_not_see(as_on_a_gpu, mask):
    X, y, *_ = ragged(1)
    found, expected = jl.lwr(X, y, X, tau=0.3, method="fused", **mask), exact(X, y, X, tau=0.3, **mask)
    assert_allclose(found.value[20:], expected.value[20:], atol=2e-4)


@slow
def test_the_backward_pass_in_every_array(as_on_a_gpu):
    def total(method, X, y, queries, weights, tau):
        fit = jl.lwr(X, y, queries, tau=tau, weights=weights, method=method)
        return (fit.value[3:] ** 2).sum()

    arrays = [*ragged(2), np.array([0.4, 0.6], np.float32)]
    gradient = jax.jit(jax.grad(total, range(1, 6)), static_argnums=0)
    found, expected = gradient("fused", *arrays), gradient("exact", *(a.astype(float) for a in arrays))
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, atol=1e-3 * np.abs(theirs).max())


@slow
def test_it_maps_over_data_sets(as_on_a_gpu):
    X, y, queries, _ = ragged(2)
    responses = np.stack([y, y**2])
    found = jax.vmap(lambda y: jl.lwr(X, y, queries[3:], tau=0.5, method="fused").value)(responses)
    assert_allclose(found.T, exact(X, responses.T, queries[3:], tau=0.5).value, atol=2e-4)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="it is about a machine with no GPU")
@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_off_a_gpu_it_says_so(transform):
    with pytest.raises(ValueError, match="method='fused' is a GPU kernel"):
        transform(lambda *data: jl.lwr(*data, tau=0.5, method="fused"))(*ragged()[:3])


def test_float64_is_refused(as_on_a_gpu):
    with pytest.raises(ValueError, match="needs float32"):
        jl.lwr(*textbook.sample(50, 1), tau=0.5, method="fused")


@slow
def test_it_lowers_for_cuda_on_this_jax():
    def total(X, y, queries):
        return jl.lwr(X, y, queries, tau=0.5, method="fused").value.sum()

    card = jax.sharding.AbstractDevice("NVIDIA H100", None, "cuda")
    with (
        jax.enable_x64(False),
        jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), (), abstract_device=card)),
    ):
        text = jax.jit(jax.grad(total)).trace(*ragged()[:3]).lower(lowering_platforms=("cuda",)).as_text()
    assert "triton" in text or "mosaic_gpu" in text
