"""Coefficients that vary over coordinates, by each method, against the per-query oracle."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jlinear as jl
from tests.local import textbook, work

slow = pytest.mark.slow
ROWS = 4000
CHECKED = slice(40)
FAST = {"grid": {"tau": 0.15, "kernel": work.GAUSSIAN}, "tree": {"span": 0.3, "kernel": work.TRICUBE}}


def survey(axes, kind="normal", rows=ROWS):
    rng = np.random.default_rng(0)
    place = rng.uniform(0, 1, (rows, axes))
    X = rng.standard_normal((rows, 3))
    match kind:
        case "skewed":
            X = np.exp(2 * X) * [1e4, 1, 1e-4] + [0, 2020, 0]
        case "one huge row":
            X[-1, 0] = 1e7
        case "regional":  # It hardly varies within a neighbourhood.
            X[:, 0] = 1e-4 * X[:, 0] + (place[:, 0] > 0.5)
    slopes = np.sin(3 * place.sum(axis=1))[:, None] / np.median(np.abs(X), axis=0)
    return X, np.tanh((slopes * X).sum(axis=1)) + 0.1 * rng.standard_normal(rows), place


def operators(X, place, options, **more):
    neighbourhood = {name: value for name, value in options.items() if name != "kernel"}
    rows = textbook.operators(X, X[CHECKED], coordinates=(place, place[CHECKED]), **neighbourhood, **more)
    return np.array(list(rows))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["normal", "skewed", "one huge row", "regional"])
@pytest.mark.parametrize(("method", "axes"), [("grid", 2), ("tree", 1)])
def test_a_fast_method_sums_the_products(method, axes, kind):
    X, y, place = survey(axes, kind)
    fit, pairs = work.measure(jl.lwr, X, y, X, coordinates=(place, place), method=method, **FAST[method])
    expected = operators(X, place, FAST[method]) @ y
    assert not fit.status.any()
    assert_allclose(fit.coefficients[CHECKED], expected, rtol=1e-7, atol=1e-10)
    assert pairs < 0.1 * ROWS**2 or kind in ("one huge row", "regional")


@pytest.mark.parametrize(
    "method", ["tiled", pytest.param("grid", marks=slow), pytest.param("exact", marks=slow)]
)
def test_each_slope_has_its_standard_error(method):
    X, y, place = survey(2, rows=600)
    fit = jl.lwr(
        X, y, X[CHECKED], tau=0.2, coordinates=(place, place[CHECKED]), stderr="constant", method=method
    )
    expected = fit.noise[:, None] * np.linalg.norm(operators(X, place, {"tau": 0.2}), axis=2)
    assert_allclose(fit.stderr, expected[:, 0], rtol=1e-8)
    assert_allclose(fit.slope_stderr, expected[:, 1:], rtol=1e-8)


@slow
def test_the_grid_takes_the_other_options_and_has_derivatives():
    X, y, place = survey(1, rows=1000)
    weights = np.where(np.arange(len(y)) == 5, 1e9, 1.0)

    def loss(method, X, place, tau):
        options = {"weights": weights, "degree": 2, "ridge": 0.1, "leave_out": True, "method": method}
        fit = jl.lwr(X[:, :2], y, X[:, :2], tau=tau, coordinates=(place, place), **options)
        return ((fit.value - y) ** 2).mean()

    both = jax.jit(jax.value_and_grad(loss, (1, 2, 3)), static_argnums=0)
    for found, expected in zip(
        *(jax.tree.leaves(both(name, X, place, 0.1)) for name in ("grid", "exact")), strict=True
    ):
        assert_allclose(found, expected, rtol=1e-7, atol=1e-10)


def test_a_coefficients_band_is_centred_on_a_fit_that_is_quadratic_in_the_coordinates():
    X, y, place = survey(2, rows=600)
    table = np.hstack([X, place])
    model = jl.LocalRegression(0.2, coordinates=[3, 4]).fit(table, y)
    band = model.band(table[:5], derivative=1, variance="constant")
    for k in range(5):
        u, v = ((place - place[k]) / 0.2).T
        drift = np.column_stack([u**0, u, v, u * u, u * v, v * v])
        terms = np.hstack([drift * column[:, None] for column in (u**0, *X.T)])
        root = np.exp(-(u**2 + v**2) / 4)
        weights = np.linalg.pinv(root[:, None] * terms)[12] * root
        assert_allclose(band.centre[k], weights @ y, rtol=1e-8)
        assert_allclose(band.stderr[k], model.residual_scale_ * np.linalg.norm(weights), rtol=1e-8)
    assert [row["name"] for row in model.summary().data["coefficients"]] == ["intercept", "x0", "x1", "x2"]
