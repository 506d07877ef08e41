"""XLA's CPU compiler takes about as long for one fusion as for another, so their count measures a first call.

The count is exact where a time is not, but only for one compiler with its optimiser on. `.ci/run fusions`
provides that. Each budget is just above the count that was reached.
"""

import os

import jax
import pytest

import jlinear as jl

pytestmark = pytest.mark.fusions

ROWS = 1000
DESIGN = ((ROWS, 5), (ROWS,))


def fitted(model, **options):
    return lambda X, y: jl.fit(model, X, y, **options).theta


def smoothed(X, y, queries, tau):
    return jl.lwr(X, y, queries, tau=tau).value


def local(rows, predictors):
    return (rows, predictors), (rows,), (rows, predictors), ()


def gradient(function):
    return jax.grad(lambda *arrays: function(*arrays).sum())


# Each row has a function, the shapes of its arguments, and the most fusions.
BUDGETS = {
    "lwr, 1 predictor": (smoothed, local(ROWS, 1), 112),
    "lwr, 2 predictors": (smoothed, local(4000, 2), 126),
    "lwr, 2 predictors, gradient": (gradient(smoothed), local(4000, 2), 215),
    "lwr, 6 predictors": (smoothed, local(ROWS, 6), 128),
    "lwr, a million rows": (smoothed, local(2**20, 1), 376),
    "least squares": (fitted(jl.linear), DESIGN, 57),
    "least squares, gradient": (gradient(fitted(jl.linear)), DESIGN, 77),
    "logistic": (fitted(jl.logistic), DESIGN, 87),
    "logistic, gradient": (gradient(fitted(jl.logistic)), DESIGN, 110),
    "logistic with a prior": (fitted(jl.logistic, prior=jl.Prior(1.0), intercept=True), DESIGN, 99),
    "poisson": (fitted(jl.poisson), DESIGN, 86),
    "quantile, gradient": (gradient(fitted(jl.quantile(0.9))), DESIGN, 205),
}


@pytest.mark.parametrize("name", BUDGETS)
def test_a_traced_call_stays_within_its_budget(name):
    assert not os.environ.get("XLA_FLAGS"), "the budgets hold for XLA's default settings"
    function, shapes, budget = BUDGETS[name]
    arguments = [jax.ShapeDtypeStruct(shape, float) for shape in shapes]
    program = jax.jit(function).lower(*arguments).compile().as_text()
    assert program.count(" fusion(") <= budget
