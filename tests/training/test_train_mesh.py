import contextlib
import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_allclose

import jlinear as jl

rng = np.random.default_rng(0)
X = rng.normal(size=(403, 3))
Y = X @ [1.0, -2.0, 0.5] + rng.normal(size=403)
ZERO = np.zeros(3)
SGD = optax.sgd(0.1)
MINIBATCH = {"batch_size": 50, "key": jax.random.key(0)}


def penalised_mean(theta, X, y):
    """Not a sum over rows, so neither padding nor adding up the devices' costs would do."""
    return jnp.mean(jnp.log1p(jnp.exp(X @ theta - y))) + jnp.sum(theta**2)


def run(X, y, **options):
    return jl.train(penalised_mean, ZERO, X, y, optimizer=SGD, epochs=5, **options)


def explicit():
    return jax.make_mesh((2, 2), ("a", "b"))


def auto():
    return Mesh(jax.devices(), ("rows",))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make_mesh", "ambient", "options"),
    [(explicit, False, {"tolerance": 1e-9}), (explicit, True, MINIBATCH), (auto, False, MINIBATCH)],
)
def test_uneven_shards_give_the_one_device_run(make_mesh, ambient, options):
    mesh = make_mesh()
    with jax.set_mesh(mesh) if ambient else contextlib.nullcontext():
        sharded = run(X, Y, mesh=mesh, **options)
    assert len(sharded.theta.devices()) == 4
    single = run(X, Y, **options)
    assert_allclose(sharded.theta, single.theta, rtol=1e-12)
    assert_allclose(sharded.history, single.history, rtol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(("options", "most"), [({"tolerance": 1e-9}, 3), (MINIBATCH, 50 * 3)])
def test_rows_that_arrive_sharded_stay_where_they_are(options, most):
    data = jax.device_put((X[:400], Y[:400]), NamedSharding(explicit(), P(("a", "b"))))
    program = jax.jit(lambda X, y: run(X, y, **options).theta).lower(*data).compile()
    moved = re.findall(r"= (.*) (?:all-\w+|all-to-all|collective-permute)\(", program.as_text())
    shapes = re.findall(r"\[([\d,]+)\]", " ".join(moved))
    assert max(np.prod([int(size) for size in shape.split(",")]) for shape in shapes) == most
    assert_allclose(program(*data), run(X[:400], Y[:400], **options).theta, rtol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("make_mesh", [explicit, auto])
def test_gradients_through_a_sharded_run_agree(make_mesh):
    def slope(mesh):
        return jax.jit(jax.grad(lambda y: run(X, y, mesh=mesh).theta.sum()))(Y)

    assert_allclose(slope(make_mesh()), slope(None), atol=1e-15)


@pytest.mark.slow
def test_a_bad_row_is_named_on_a_mesh():
    with pytest.raises(ValueError, match="y holds NaN or infinity, first in row 402"):
        run(X, np.r_[Y[:-1], np.nan], mesh=auto(), **MINIBATCH)
