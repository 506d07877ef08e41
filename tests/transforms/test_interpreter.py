"""The NumPy interpreter against XLA, one rule at a time, on awkward values."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy import special
from numpy.testing import assert_allclose

from jlinear._core.compiled import jit

AWKWARD = np.array(
    [[0, -0.0, 0.5, -2.5], [1.5, 3e9, -3e9, 7], [np.inf, -np.inf, np.nan, -80], [1e-3, 2, -1, 60]]
)
INDEX = np.array([3, -9, 1, 1, 12], np.int32)


def numbers(x, _):
    unary = [
        jnp.sqrt,
        jnp.log,
        jnp.log1p,
        jnp.expm1,
        jnp.exp,
        jnp.tanh,
        jnp.sign,
        jnp.floor,
        jnp.ceil,
        lax.rsqrt,
    ]
    unary += [jnp.round, lax.round, special.erfc, jax.nn.sigmoid, jnp.isfinite, lambda x: x.astype(jnp.int32)]
    exponent = jnp.finfo(x.dtype).nexp
    rounded = [lax.reduce_precision(x, exponent, bits) for bits in (11, 52)]
    # With no mantissa, versions of XLA differ on what NaN becomes.
    rounded.append(lax.reduce_precision(jnp.where(x == x, x, 0), exponent, 0))
    return (
        [f(x) for f in unary],
        rounded,
        x**3,
        x**-2,
        jnp.maximum(x, x.T),
        jnp.clip(x, -1, 2),
    )


def whole_numbers(_, i):
    return (
        lax.div(i, i[::-1]),
        lax.rem(i, i[::-1]),
        i // 2,
        i >> 1,
        i << 2,
        lax.shift_right_logical(i, jnp.int32(3)),
    )


def reductions(x, _):
    long = jnp.full((20_000, 2), x[3, 0])
    finite = jnp.nan_to_num(x, posinf=9, neginf=-9)
    return (
        x.max(0),
        x.argmax(1),
        x.argmin(0),
        jnp.sort(x),
        lax.cummax(finite, reverse=True),
        long.sum(0),
        long.cumsum(0)[-1],
    )


def indexing(x, i):
    reads = x[i], x.at[i].get(mode="fill", fill_value=7), lax.dynamic_slice(x, i[:2], (2, 3)), jnp.diagonal(x)
    writes = x.at[i].add(1), x.at[i, 0].max(1, mode="clip"), lax.dynamic_update_slice(x, x[:2, :2], i[:2])
    return (
        reads,
        writes,
        lax.pad(x, x[0, 2], [(-1, 2, 1), (0, -1, 0)]),
        jax.vmap(lambda row, k: row[k])(x, i[:4]),
    )


def algebra(x, _):
    a = jnp.cos(jnp.clip(jnp.nan_to_num(x), -9, 9)) + 4 * jnp.eye(4, dtype=x.dtype)
    solves = [
        lax.linalg.triangular_solve(a, a.T, left_side=s, lower=s, transpose_a=not s) for s in (False, True)
    ]
    return (
        [solved + 9 for solved in solves],
        jnp.linalg.cholesky(a @ a.T),
        jnp.isnan(jnp.linalg.cholesky(-a))[0, 0],
        jnp.linalg.slogdet(a),
        abs(jnp.linalg.qr(a)[1]),
    )


def loops(x, i):
    halvings = jax.vmap(
        lambda v: lax.while_loop(lambda s: s[0] > 1, lambda s: (s[0] / 2, s[1] + 1), (v, 0))[1]
    )(x[1])
    scanned = lax.scan(lambda total, row: (total + row, total), x[0], x, reverse=True)
    return (
        halvings,
        scanned,
        lax.switch(i[4], [jnp.sin, jnp.cos], x[0]),
        lax.fori_loop(0, 3, lambda k, v: v * 2, x),
    )


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("function", [numbers, whole_numbers, reductions, indexing, algebra, loops])
def test_each_rule_gives_what_xla_does(function, dtype):
    found, expected = (
        jax.tree.leaves(wrap(function)(AWKWARD.astype(dtype), INDEX)) for wrap in (jit, jax.jit)
    )
    for k, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        assert not isinstance(ours, jax.Array)  # or else it was compiled
        assert np.asarray(ours).dtype == theirs.dtype
        assert_allclose(ours, theirs, rtol=3e-5 if dtype is np.float32 else 1e-12, atol=1e-36, err_msg=str(k))


def test_a_long_loop_is_compiled_after_all():
    count = jit(lambda n: lax.while_loop(lambda i: i < n, lambda i: i + 1, 0 * n))
    short, long = count(np.int32(5)), count(np.int32(10**8))
    assert (isinstance(short, jax.Array), isinstance(long, jax.Array), long) == (False, True, 10**8)


def test_jaxs_debugging_is_honoured():
    with jax.debug_nans(True), pytest.raises(FloatingPointError):
        jit(jnp.log)(-np.ones(2))
