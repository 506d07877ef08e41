"""No false verdict from rounding or from chance."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jlinear as jl
from tests.gradcheck.rules import X, with_vjp

slow = pytest.mark.slow
KEY = jax.random.key(0)


@pytest.mark.slow
def test_a_function_is_checked_on_the_draws_of_its_own_type():
    with jax.enable_x64(False):
        x = jnp.linspace(-1, 1, 12)
        mask = np.asarray(jax.random.bernoulli(KEY, 0.5, x.shape))
        report = jl.check_gradient(lambda x: (jnp.tanh(x) * jax.random.bernoulli(KEY, 0.5, x.shape)).sum(), x)
    assert report.verdict == "pass"
    estimates = {finding.path: finding.estimate for finding in report.findings}
    expected = mask / np.cosh(np.asarray(x, float)) ** 2
    np.testing.assert_allclose([estimates[f"theta[{i}]"] for i in range(12)], expected, atol=1e-8)


def test_a_function_that_changes_between_calls_is_reported():
    rng = np.random.default_rng(0)
    report = jl.check_gradient(lambda x: x * rng.normal(size=3), X)
    assert str(report).startswith("inconclusive: f changes between calls.")
    assert "changes between calls" in report._repr_html_()
    assert not report


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "slip"), [("bfloat16", 0.08), ("float16", 0.01)])
def test_a_half_precision_rule_is_judged_at_its_own_precision(dtype, slip):
    def third(factor):
        return with_vjp(lambda x: jnp.sin(x) / 3, lambda x, g: g * jnp.cos(x) * factor)

    x = jnp.asarray(X, dtype)
    report = jl.check_gradient(third(1 / 3), x)
    assert (report.verdict, f"the precision of {dtype}" in str(report)) == ("pass", True)
    assert jl.check_gradient(third((1 + slip) / 3), x).verdict == "fail"


@slow
def test_a_gradient_that_rounding_spoils_is_inconclusive():
    spoiled = with_vjp(jnp.sin, lambda x, g: g * ((jnp.cos(x) + 1e7) - 1e7))
    report = jl.check_gradient(spoiled, X.astype("float32"))
    assert (report.verdict, "rounding spoils it" in str(report)) == ("inconclusive", True)


@slow
def test_a_kernel_that_takes_only_float32_is_checked_in_float32():
    def kernel(function):
        return lambda x: jax.pure_callback(function, jax.ShapeDtypeStruct(x.shape, "float32"), x)

    x = X.astype("float32")
    report = jl.check_gradient(with_vjp(kernel(np.sin), lambda x, g: g * kernel(np.cos)(x)), x)
    assert (report.verdict, "cannot run under vmap" in str(report)) == ("pass", True)
    assert (
        jl.check_gradient(with_vjp(kernel(np.sin), lambda x, g: 1.05 * g * jnp.cos(x)), x).verdict == "fail"
    )


@slow
def test_a_network_with_a_million_parameters_passes_in_200_evaluations():
    rng = np.random.default_rng(0)
    weights = [(rng.normal(size=(710, 710)) / 20).astype("float32") for _ in range(2)]
    calls = []

    def network(weights, x):
        jax.debug.callback(lambda: calls.append(1))
        for w in weights:
            x = jax.nn.relu(x @ w) * jax.random.bernoulli(KEY, 0.9, x.shape)
        return x

    report = jl.check_gradient(network, weights, rng.normal(size=(4, 710)).astype("float32"))
    jax.effects_barrier()
    assert report.verdict == "pass", report
    assert 20 < len(calls) <= report.evaluations <= 200


@slow
def test_a_product_with_its_own_algorithm_is_widened():
    x = jnp.asarray(np.random.default_rng(0).normal(size=(1, 5, 2, 8)), "bfloat16")
    assert jl.check_gradient(jax.nn.dot_product_attention, x, x, x).verdict == "pass"


@slow
@pytest.mark.parametrize("fill", [-np.inf, -1e9])
def test_masked_scores_may_be_inputs_and_outputs(fill):
    scores = np.append(X, fill)
    assert jl.check_gradient(jax.nn.log_softmax, scores).verdict == "pass"
    wrong = with_vjp(lambda s: jax.nn.log_softmax(s), lambda s, g: g - 0.9 * jax.nn.softmax(s) * g.sum())
    assert jl.check_gradient(wrong, scores).verdict == "fail"


@slow
def test_a_kink_hides_no_fault():
    def layer(factor):
        sine = with_vjp(lambda x: jnp.sin(x), lambda x, g: factor * g * jnp.cos(x))
        return lambda w, bias: (sine(w), jax.nn.relu(bias).sum())

    args = np.linspace(1, 2, 40), np.zeros(100)
    assert jl.assert_gradient(layer(1.0), *args, argnums=(0, 1)).verdict == "kink"
    report = jl.check_gradient(layer(1.001), *args, argnums=(0, 1))
    assert (report.verdict, [cause.kind for cause in report.causes]) == ("fail", ["rule"])


@slow
def test_a_straight_through_estimator_is_named_on_a_tie():
    x = jnp.arange(100, dtype="bfloat16") / 2
    report = jl.check_gradient(lambda x: x + jax.lax.stop_gradient(jnp.round(x) - x), x)
    assert [cause.kind for cause in report.causes] == ["stop_gradient"]
