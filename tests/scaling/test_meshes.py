import re

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_allclose

import jlinear as jl
from tests.local import textbook
from tests.local.hard import hard
from tests.problems import newton, problem


@pytest.fixture(params=["explicit", "auto"])
def mesh(request):
    devices = jax.devices("cpu")
    if request.param == "auto":
        return Mesh(np.array(devices).reshape(2, 2), ("a", "b"))
    return jax.make_mesh((4,), ("rows",), devices=devices)


def split(mesh, *arrays):
    return jax.device_put(arrays, NamedSharding(mesh, P(mesh.axis_names)))


@pytest.mark.slow
@pytest.mark.parametrize("model", [jl.linear, jl.logistic], ids=repr)
def test_uneven_shards_give_the_one_device_fit(model, mesh):
    X, y, _ = problem(model.name, rows=61)
    assert_allclose(jl.fit(model, X, y, mesh=mesh).theta, newton(model.name, X, y), rtol=1e-11)


@pytest.mark.slow
def test_a_quantile_on_shards_is_the_one_device_fit(mesh):
    X, y, w = problem("linear", rows=61)
    alone = jl.fit(jl.quantile(0.7), X, y, weights=w).theta
    assert_allclose(jl.fit(jl.quantile(0.7), X, y, weights=w, mesh=mesh).theta, alone, rtol=1e-11)


@pytest.mark.slow
def test_gradients_through_a_sharded_fit(mesh):
    X, y, w = problem("linear", rows=61)
    with jax.set_mesh(mesh):
        gradient = jax.grad(lambda w: jl.fit(jl.linear, X, y, weights=w, mesh=mesh).theta[1])(w)
    expected = np.linalg.solve((X.T * w) @ X, X.T)[1] * (y - X @ newton("linear", X, y, w))
    assert_allclose(gradient, expected, rtol=1e-10)


@pytest.mark.slow
def test_a_sharded_fit_exchanges_nothing_the_size_of_its_rows(mesh):
    X, y, _ = problem("logistic", rows=40_000)
    compiled = jax.jit(lambda X, y: jl.fit(jl.logistic, X, y, mesh=mesh)).lower(*split(mesh, X, y)).compile()
    moved = re.findall(
        r"= (.*) (?:all-\w+|all-to-all|collective-\w+|reduce-scatter)(?:-start)?\(", compiled.as_text()
    )
    shapes = [shape for line in moved for shape in re.findall(r"\[([\d,]+)\]", line)]
    assert 0 < max(np.prod([int(n) for n in shape.split(",")]) for shape in shapes) <= 4 * 4**2
    assert_allclose(compiled(*split(mesh, X, y)).theta, newton("logistic", X, y), rtol=1e-10)


@pytest.mark.slow
def test_the_bootstrap_splits_its_replicates(mesh):
    X, y, _ = problem("linear")
    one, many = (jl.bootstrap(jax.random.key(0), jl.linear, X, y, replicates=7, mesh=m) for m in (None, mesh))
    assert_allclose(many.theta, one.theta, rtol=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"tau": 0.3}, {"span": 0.4}], ids=str)
def test_lwr_splits_its_queries_or_its_rows(options, mesh):
    X, y, queries = textbook.sample(100, 1, 41)
    rows = (X, y) if ("tau" in options) == bool(mesh.explicit_axes) else split(mesh, X, y)
    found = jl.lwr(*rows, queries, mesh=mesh, **options)
    assert_allclose(found.value, textbook.values(X, y, queries, **options), atol=1e-11)


@pytest.mark.slow
@pytest.mark.parametrize(("method", "options"), [("grid", {"tau": 0.1}), ("tree", {"span": 0.3})], ids=str)
def test_the_fast_methods_split_their_queries_or_their_rows(method, options, mesh):
    X, y, queries, _, _ = hard("gapped", 2048, 1, 301)
    rows = (X, y) if (method == "grid") == bool(mesh.explicit_axes) else split(mesh, X, y)
    found = jl.lwr(*rows, queries, mesh=mesh, method=method, **options)
    assert_allclose(found.value, textbook.values(X, y, queries, **options), rtol=0, atol=1e-9)


def test_the_perceptron_points_to_the_batch_rule(mesh):
    with pytest.raises(ValueError, match=r"one row after another.*jl\.train"):
        jl.fit(jl.perceptron, *problem("perceptron")[:2], mesh=mesh)
