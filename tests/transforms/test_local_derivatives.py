"""Derivatives of the fast methods, and of the queries that they pass on, against the oracle's differences."""

import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jlinear as jl
from tests.local import textbook
from tests.local.hard import Case, hard

pytestmark = pytest.mark.slow

ROWS, COUNT, CHECKED = 2048, 256, 32
PROGRAMS = {
    "grid": (2, {"method": "grid", "kernel": "gaussian"}),
    "tree": (1, {"method": "tree", "kernel": "tricube"}),
    "span": (1, {"method": "tree", "span": 0.3}),
}
KINDS = ["uniform", "gapped", "tied", "tied queries", "zero weights", "narrow", "at 1e20", "weight 1e12"]


@functools.partial(jax.jit, static_argnums=0)
def both_modes(name, case, move, shares):
    def values(case):
        X, y, queries, tau, weights = case
        return jl.lwr(X, y, queries, tau=tau, weights=weights, **PROGRAMS[name][1]).value[:CHECKED]

    return jax.jvp(values, (case,), (move,))[1], jax.vjp(values, case)[1](shares)[0]


def problem(name, kind):
    case = hard(
        kind if kind not in ("tied queries", "zero weights") else "uniform", ROWS, PROGRAMS[name][0], COUNT
    )
    match kind:
        case "tied queries":  # They sit on a row too, and the second lot lie where the grid passes them on.
            case.queries[:8], case.queries[8:16] = case.X[0], 1.25
        case "gapped" if name == "grid":  # So far from every row, only the exact method answers.
            case.queries[20:24] = [[-1.0, 0.2], [-1.0, 0.7], [0.4, -1.1], [2.3, 3.9]]
        case "zero weights":
            case.weights[::3] = 0
    return case._replace(tau=np.float64(case.tau * (1 if name == "grid" else 5)))


# Where rows are tied, a span's radius has no derivative.
@pytest.mark.parametrize(
    ("name", "kind"), [(n, k) for n in PROGRAMS for k in KINDS if (n, k) != ("span", "tied")]
)
def test_every_argument_in_both_modes(name, kind):
    case, rng = problem(name, kind), np.random.default_rng(1)
    options = {key: value for key, value in PROGRAMS[name][1].items() if key != "method"}
    moves = {
        "X": case.tau * rng.standard_normal(case.X.shape),
        "y": rng.standard_normal(ROWS),
        "queries": case.tau * rng.standard_normal(case.queries.shape),
        "tau": case.tau,
        "weights": rng.uniform(0, 1, ROWS),  # Weights of zero can only grow.
    }
    if name == "span":
        case = case._replace(tau=None)
        del moves["tau"]
    shares, still = rng.standard_normal(CHECKED), jax.tree.map(np.zeros_like, case)

    def oracle(move, t):
        X, y, queries, tau, weights = jax.tree.map(lambda a, b: a + t * b, case, move)
        return textbook.values(X, y, queries[:CHECKED], tau=tau, weights=weights, **options)

    for field, direction in moves.items():
        move = Case(*still)._replace(**{field: direction})
        forward, backward = jax.device_get(both_modes(name, case, move, shares))
        # A span's radius has a kink wherever the last neighbour changes, so those steps are short.
        step = 1e-7 if name == "span" and field in ("X", "queries") else 1e-4
        expected = textbook.derivative(functools.partial(oracle, move), step)
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(backward))
        assert_allclose(forward, expected, rtol=1e-6, atol=1e-6, err_msg=field)
        found = np.sum(getattr(backward, field) * direction)
        assert_allclose(found, shares @ forward, rtol=1e-8, atol=1e-9, err_msg=field)
