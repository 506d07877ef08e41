"""A small call is interpreted with NumPy and a large one is compiled. Nothing but the time may differ."""

import subprocess
import sys

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jlinear as jl
from jlinear._core import platforms
from tests.local import textbook
from tests.problems import newton, problem

X, LABELS, WEIGHTS = problem("logistic")
ROWS, CURVE, QUERIES = textbook.sample(200, 1, 200)
FAR = np.vstack([QUERIES[2:], [[1.3], [50.0]]])
CALLS = {
    "dependent": lambda: jl.fit(
        jl.linear, np.c_[X, X[:, 1] - X[:, 2]], LABELS, weights=WEIGHTS, curvature=True
    ),
    "separated": lambda: jl.fit(jl.logistic, X, 1.0 * (X[:, 1] > 0))[1:],
    "far queries": lambda: jl.lwr(ROWS, CURVE, FAR, tau=0.4, kernel="tricube"),
    "lasso": lambda: jl.fit(jl.logistic, X, LABELS, prior=jl.Prior(l1=3.0)),
    "probit, HC3": lambda: jl.infer(jl.probit, X, LABELS, errors="HC3"),
    "softmax, HAC": lambda: jl.infer(jl.softmax, *problem("softmax")[:2], errors="HAC"),
    "posterior": lambda: jl.posterior(jl.linear, X, LABELS, prior=jl.Prior(2.0)),
    "perceptron": lambda: jl.fit(jl.perceptron, X, LABELS, max_steps=3, rule="pocket"),
    "loess": lambda: jl.lwr(ROWS, CURVE, FAR[:-1], span=0.3, degree=2, robust_passes=2, stderr="robust"),
    "local Poisson": lambda: jl.lwr(ROWS, np.round(CURVE**2), QUERIES[:9], tau=0.5, model=jl.poisson),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CALLS)
def test_interpreted_and_compiled_calls_agree(name):
    small = CALLS[name]()
    with platforms.assuming(platforms.current()):
        compiled = CALLS[name]()
    if name == "separated":
        small, compiled = (
            (status, np.sign(direction)) for status, _, _, _, direction, *_ in (small, compiled)
        )
    for (path, a), b in zip(jax.tree.leaves_with_path(small), jax.tree.leaves(compiled), strict=True):
        assert (type(a), a.dtype) == (type(b), b.dtype)
        assert "steps" in str(path) or np.allclose(a, b, rtol=1e-8, atol=1e-10, equal_nan=True), path


@pytest.mark.slow
@pytest.mark.parametrize("rows", [2**14, 2**14 + 1], ids=["interpreted", "compiled"])
def test_both_sides_of_the_size_limit(rows):
    X, y, weights = problem("linear", rows=rows)
    fit = jl.fit(jl.linear, X, y, weights=weights)
    assert fit.status == jl.Status.OK
    assert_allclose(fit.theta, newton("linear", X, y, weights), rtol=1e-12)


@pytest.mark.parametrize("count", [128, 129], ids=["exact", "tiled"])
def test_both_sides_of_the_limit_on_pairs(count):
    fit = jl.lwr(ROWS[:128], CURVE[:128], FAR[-count:], tau=0.4, kernel="tricube")
    assert fit.status.tolist() == [jl.Status.OK] * (count - 1) + [jl.Status.NO_NEIGHBOURS]
    assert_allclose(
        fit.value[:-1],
        textbook.values(ROWS[:128], CURVE[:128], FAR[-count:-1], tau=0.4, kernel="tricube"),
        atol=1e-10,
    )


FIRST_CALLS = """
import warnings, jax, numpy as np, jlinear as jl
compiled = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, _, **about: compiled.append(about) if "backend_compile" in event else None
)
warnings.simplefilter("ignore")
X = np.random.default_rng(0).normal(size=(100, 2))
y, x = np.arange(100) % 2, X[:, :1]
for name in "Linear", "Logistic", "GeneralizedLinear", "BayesianLinear":
    getattr(jl, name + "Regression")().fit(X, y).summary()
jl.Perceptron(max_epochs=3).fit(X, y).summary()
jl.LocalRegression().fit(x, y).predict_interval(x, correct_bias=True)
jl.LocalLogisticRegression(1.0).fit(x, y).predict_interval(x)
jl.lowess(x, y)
print(compiled)
jax.jit(abs)(1.0)
print(len(compiled))
"""


@pytest.mark.slow
def test_small_first_calls_compile_nothing():
    done = subprocess.run([sys.executable, "-c", FIRST_CALLS], capture_output=True, text=True)
    assert done.stdout.split("\n")[:2] == ["[]", "1"], done.stdout + done.stderr


@pytest.mark.slow
def test_a_first_use_inside_jit_is_traced_once():
    program = """
import jax, jlinear as jl
@jax.jit
def cost(x):
    print("traced")
    return jl.J_l(x[0], x, x[0])
cost(x := jax.numpy.eye(2)), cost(x)
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).stdout.split() == [b"traced"]
