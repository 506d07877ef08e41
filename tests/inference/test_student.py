import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from jlinear.inference.student import critical_value, two_sided_tail

DF = np.array([1, 2.5, 7, 29, 31, 300, 9999, 10001, 1e6, 1e9, np.inf])
BOTH = pytest.mark.parametrize(("dtype", "rtol"), [(np.float64, 1e-9), (np.float32, 2e-4)])


@BOTH
def test_tails_match_scipy(dtype, rtol):
    t, df = np.meshgrid([0, 1e-6, -0.3, 0.999, 1.001, 2, 5, -9], DF)
    assert_allclose(two_sided_tail(t.astype(dtype), df.astype(dtype)), 2 * stats.t.sf(abs(t), df), rtol=rtol)


@BOTH
@pytest.mark.parametrize("level", [0.1, 0.95, 0.999999])
def test_critical_values_match_scipy(dtype, rtol, level):
    assert_allclose(
        critical_value(level, jnp.asarray(DF, dtype)), stats.t.isf((1 - level) / 2, DF), rtol=rtol
    )


@pytest.mark.slow
def test_derivatives_are_the_density():
    df = jnp.asarray(DF)
    slope = jax.jacfwd(critical_value)(0.9, df)
    assert_allclose(slope, 0.5 / stats.t.pdf(stats.t.isf(0.05, DF), DF), rtol=1e-7)


def test_no_degrees_of_freedom_gives_nan():
    assert np.isnan(two_sided_tail(jnp.array(1.0), 0.0))
    assert np.isnan(critical_value(0.9, jnp.array(0.0)))
