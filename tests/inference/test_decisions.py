import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jlinear as jl

P = np.array([0.05, 0.15, 0.25, 0.5, 0.95])
MISS_COSTS_FOUR = [[0, 1], [4, 0]]


@pytest.mark.slow
def test_equal_losses_give_direct_prediction():
    decision = jl.decide(P)
    assert_array_equal(decision.action, P >= 0.5)
    assert_allclose(decision.risk, np.minimum(P, 1 - P))


def test_unequal_losses_move_the_threshold():
    assert_array_equal(jl.decide(P, MISS_COSTS_FOUR).action, P > 1 / 5)


def test_rejection_takes_the_doubtful_rows():
    decision = jl.decide(P, reject=0.25)
    assert_array_equal(decision.action, [0, 0, 0, -1, 1])
    assert_allclose(decision.risk, [0.05, 0.15, 0.25, 0.25, 0.05])


@pytest.mark.slow
def test_any_number_of_classes_and_actions():
    rng = np.random.default_rng(0)
    p, loss = rng.dirichlet(np.ones(3), 20), rng.random((3, 4))
    risks = [[sum(row[k] * loss[k, a] for k in range(3)) for a in range(4)] for row in p]
    assert_array_equal(jl.decide(p, loss).action, np.argmin(risks, axis=1))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_transforms(dtype):
    def risk(p):
        return jl.decide(p, MISS_COSTS_FOUR).risk.sum()

    p = P.astype(dtype)
    slopes = jax.jit(jax.vmap(jax.grad(risk)))(p[None])[0]
    assert slopes.dtype == dtype
    assert_allclose(slopes, [4, 4, -1, -1, -1])
    assert_allclose(jax.jvp(risk, (p,), (np.ones_like(p),))[1], 5)


def test_bad_values_under_jit_get_a_status():
    decision = jax.jit(jl.decide)(np.array([0.9, np.nan, 1.5]))
    assert_array_equal(decision.status, [jl.Status.OK, jl.Status.NON_FINITE, jl.Status.INVALID_INPUT])
    assert_array_equal(decision.action, [1, -1, -1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((P, np.ones((3, 2))), "loss must have a row for each of the 2 classes"),
        ((P, [1, 4]), "loss must have 2 axes"),
        ((P, [[0, np.nan], [1, 0]]), "loss holds NaN"),
        ((2 * P,), "probability must lie from 0 to 1"),
        ((np.c_[P, P],), "sum to 1"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        jl.decide(*arguments)
