"""The search inside f: the faulty rule, the start of a NaN, and `stop_gradient`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jlinear as jl
from tests.gradcheck.rules import X, line_of, right_sine, scaled, scaled_backward, with_vjp

slow = pytest.mark.slow


def faulty(x):
    return scaled(right_sine(x), {"gain": x})


@pytest.mark.slow
@pytest.mark.parametrize(
    "f",
    [
        jax.jit(faulty),
        pytest.param(jax.checkpoint(faulty), marks=slow),
        pytest.param(jax.vmap(faulty), marks=slow),
        pytest.param(lambda x: jax.lax.cond(x[0] > 0, faulty, jnp.cos, x), marks=slow),
        pytest.param(lambda x: jax.lax.scan(lambda h, a: (faulty(h + a), h), x, x, reverse=True), marks=slow),
    ],
    ids=["jit", "checkpoint", "vmap", "cond", "scan"],
)
def test_the_faulty_rule_is_named_with_its_lines_and_its_argument(f):
    report = jl.check_gradient(f, X)
    (cause,) = report.causes
    assert (cause.kind, cause.name, cause.arguments) == ("rule", "scaled", ("weights['gain']",))
    assert cause.line.endswith(line_of(scaled))
    for words in (line_of(scaled_backward), line_of(faulty, 1), "constant factor of 2"):
        assert words in cause.note
    assert cause.note in str(report)


@slow
def test_a_rule_is_tested_only_where_it_is_used():
    @jax.custom_jvp
    def size(x):
        return jnp.abs(x)

    size.defjvps(lambda t, _, x: t)  # Right for a positive x.

    def reversible(x):
        positive = size(x * x) + scaled(x, {"gain": jax.lax.stop_gradient(1 + 0 * x)})
        return positive + size(x), scaled(x, {"gain": x})

    (cause,) = jl.check_gradient(reversible, X, has_aux=True).causes
    assert cause.name == "size"
    assert f"{line_of(reversible, 2)}." in cause.note

    def looped(x):
        return jax.lax.while_loop(lambda v: v[0] < 1, lambda v: v + size(v), x)

    assert [cause.name for cause in jl.check_gradient(looped, X).causes] == ["size"]


@slow
def test_a_rule_made_by_a_wrapper_has_the_name_of_the_users_function():
    def square(x):
        return x**2, lambda g: g * x

    (cause,) = jl.check_gradient(lambda x: right_sine(jax.custom_gradient(square)(x)), X).causes
    assert cause.name == "square"
    assert cause.line.endswith(line_of(square, 1))


def hidden_root(x):
    return jnp.where(x > 0, jnp.sqrt(x), 0.0)


def entropy(x):
    return jnp.where(x > 0, x * jnp.log(x), 0.0)


def distance(x):
    return jnp.linalg.norm(x - X)


def overflow(x):
    return jnp.where(x > 0, x, jnp.log1p(jnp.exp(1e3 * x)))


def logarithm(x):
    return jnp.log(x) + 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("f", "name", "remedy"),
    [
        (hidden_root, "sqrt", "Give it a safe input too"),
        pytest.param(distance, "sqrt (in norm)", "A norm has no slope at 0", marks=slow),
        (entropy, "log", "Give it a safe input too"),
        (overflow, "exp", "Give it a safe input too"),
        (logarithm, "log", "in the value starts"),
    ],
)
def test_the_start_of_a_nan_is_named(f, name, remedy):
    def harmless(x):  # Its NaN never reaches x.
        return jnp.sqrt(jax.lax.stop_gradient(0 * x))

    report = jl.check_gradient(lambda x: (f(x), harmless(x)), X)
    (cause,) = report.causes
    assert (report.verdict, cause.kind, cause.name) == ("fail", "nan", name)
    assert cause.line.endswith(line_of(f, 1))
    assert remedy in str(report)


def frozen(x):
    return jax.nn.softmax(x) * jax.lax.stop_gradient(x)


def straight_through(x):
    return x + jax.lax.stop_gradient(jnp.round(16 * x) / 16 - x)


@pytest.mark.slow
@pytest.mark.parametrize("f", [frozen, straight_through])
def test_a_stop_gradient_is_named(f):
    report = jl.check_gradient(f, X)
    (cause,) = report.causes
    assert (report.verdict, cause.kind) == ("fail", "stop_gradient")
    assert f"{line_of(f, 1)} causes the difference" in cause.note


@pytest.mark.parametrize("x", [X, pytest.param(np.linspace(-9.1, 9.2, 200), marks=slow)], ids=["few", "many"])
def test_a_straight_through_rule_is_named(x):
    report = jl.check_gradient(with_vjp(lambda x: jnp.round(x), lambda x, g: g), x)
    assert report.verdict == "fail"
    assert "straight-through" in report.causes[0].note


def test_the_report_says_where_the_search_cannot_see():
    def branching(x):
        if x[0] > 0:
            return faulty(x)
        return x

    report = jl.check_gradient(branching, X)
    assert (report.verdict, report.causes) == ("fail", [])
    assert "cannot see inside f" in str(report)


@slow
def test_a_faulty_part_that_cannot_be_entered_is_tested_whole():
    matrix = np.triu(np.ones((3, 3)))

    def f(b):
        def solve(_, b):
            return jnp.linalg.solve(matrix, b)

        return jax.lax.custom_linear_solve(lambda x: matrix @ x, b, solve, symmetric=True)

    (cause,) = jl.check_gradient(f, X).causes
    assert cause.name == "custom_linear_solve"
    assert "cannot see inside it" in cause.note
