"""The fast local methods as programs: mapped, lowered for a GPU, and measured for memory."""

import re

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jlinear as jl
from tests.local import textbook
from tests.local.hard import hard

pytestmark = pytest.mark.slow


def shapes(*sizes):
    return [jax.ShapeDtypeStruct(size, float) for size in sizes]


@pytest.mark.parametrize(("method", "name", "widen"), [("grid", "gaussian", 1), ("tree", "tricube", 5)])
def test_vmap_over_data_sets_that_need_different_methods(method, name, widen):
    def values(X, y, queries, tau, weights):
        return jl.lwr(X, y, queries, tau=widen * tau, weights=weights, method=method, kernel=name).value

    cases = [hard(kind, 2048, 1, 256) for kind in ("uniform", "gapped", "tied", "weight 1e12", "tiny tau")]
    found = jax.jit(jax.vmap(values))(*map(np.stack, zip(*cases, strict=True)))
    for row, (X, y, queries, tau, weights) in zip(found, cases, strict=True):
        expected = textbook.values(X, y, queries[:40], tau=widen * tau, weights=weights, kernel=name)
        assert_allclose(row[:40], expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize(("d", "span"), [(3, None), (1, 0.3)], ids=["grid", "tree"])
def test_a_fit_and_its_gradient_lower_for_cuda_with_no_callback(d, span):
    def total(X, y, queries, tau):
        options = {"span": span, "method": "tree"} if span else {"tau": tau, "method": "grid"}
        return jl.lwr(X, y, queries, **options).value.sum()

    traced = jax.jit(jax.value_and_grad(total, range(4))).trace(*shapes((2**16, d), (2**16,), (2**16, d), ()))
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert "stablehlo.while" in text
    assert not re.findall(r"custom_call @\w*(?:callback|lapack)\w*", text)


@pytest.mark.parametrize("layer", ["causal", "leave_out"])
def test_a_layers_gradient_holds_no_array_of_rows_by_queries(layer):
    def loss(X, y, tau, ridge):
        return jl.lwr(X, y, X, tau=tau, ridge=ridge, leave_out=True, causal=layer == "causal").value[1:].sum()

    rows = 2**17
    given = shapes((rows, 1), (rows,), (rows, 1) if layer == "causal" else (), ())
    memory = jax.jit(jax.grad(loss, range(4))).lower(*given).compile().memory_analysis()
    assert memory.temp_size_in_bytes < rows**2 / 64  # Even one bit for each pair would be eight times this.
