"""Unix times in float32: a fit is right, refused or flagged, and never quietly off."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jlinear as jl
from tests.local import textbook

TIMES = 1.7e9 + 60 * np.arange(2000)
WITH_A_ZERO = np.where(np.arange(2000) == 0, 0, TIMES)  # No origin can then be taken from them.
Y = np.sin(np.arange(2000) / 10)
QUERIES = TIMES[105::400]
TAU = 600.0


@pytest.fixture(autouse=True)
def float32():
    with jax.enable_x64(False):
        yield


def assert_right(values):
    rows = (TIMES[1:, None] - TIMES[0]) / TAU
    expected = textbook.values(rows, Y[1:], (QUERIES[:, None] - TIMES[0]) / TAU, tau=1.0)
    assert_allclose(values, expected, atol=1e-4)


def test_rows_that_round_are_fitted_in_float64():
    assert_right(jl.lwr(WITH_A_ZERO, Y, QUERIES, tau=TAU).value)


def test_what_cannot_be_mended_is_refused():
    with pytest.raises(ValueError, match="would round X"):
        jax.jit(lambda weights: jl.lwr(WITH_A_ZERO, Y, QUERIES, tau=TAU, weights=weights))(np.ones(2000))
    with pytest.raises(ValueError, match="subtract one origin"):
        jax.vmap(lambda query: jl.lwr(TIMES, Y, query, tau=TAU))(QUERIES)
    with pytest.raises(ValueError, match="subtract one origin"):
        jl.lwr(TIMES, Y, jnp.array(QUERIES), span=0.02)


@pytest.mark.slow
def test_a_traced_bandwidth_that_is_too_narrow_has_a_status():
    status = jax.jit(lambda tau: jl.lwr(WITH_A_ZERO, Y, QUERIES, tau=tau).status)
    assert (status(TAU) == jl.Status.INVALID_INPUT.value).all()
    assert not status(1e6).any()


@pytest.mark.slow
@pytest.mark.parametrize("kind", [np.int32, np.uint32])
def test_traced_whole_seconds_keep_their_digits(kind):
    assert_right(jax.jit(lambda times: jl.lwr(times, Y, QUERIES, tau=TAU).value)(TIMES.astype(kind)))
