"""Small data: warm calls beside their peers, and first calls beside the imports that come before them."""

import subprocess
import sys

import numpy as np

import jlinear as jl
from jlinear.bench.definitions import Contender, Target, Trial, Workload
from jlinear.bench.local_problem import LocalProblem, uniform

from ..global_problem import GlobalProblem, coefficients, correlated, newton
from .smoothers import lowess, lowess_reference
from .start_up import IMPORTS, ROOT


def fit_and_predict(name: str, make) -> Contender:
    def prepare(problem: GlobalProblem) -> Trial:
        def call():
            model = make().fit(*problem)
            model.predict(problem.X)
            return model

        return Trial(call, coefficients)

    return Contender(name, prepare)


def scikit(name: str, **options):
    def make():
        from sklearn import linear_model

        return getattr(linear_model, name)(**options)

    return fit_and_predict("scikit-learn", make)


def warm(model: str, estimator: str, peer: Contender) -> Workload:
    return Workload(
        f"small-{model}",
        f"{estimator} fit and predict, 5 columns",
        200,
        lambda size, dtype: correlated(size, 5, dtype, model),
        [fit_and_predict("jlinear", lambda: getattr(jl, estimator)()), peer],
        lambda problem: newton(problem, model),
        target=Target(["scikit-learn"], 1 / 2, 1e-9),
    )


def statsmodels(problem: LocalProblem) -> Trial:
    from statsmodels.nonparametric.smoothers_lowess import lowess

    return Trial(lambda: lowess(problem.y, problem.X[:, 0], problem.tau, return_sorted=False))


_DATA = """
import sys, time, warnings
import numpy as np
import jlinear as jl
warnings.simplefilter("ignore")
rng, rows = np.random.default_rng(0), int(sys.argv[1])
X, x = rng.normal(size=(rows, 5)), rng.uniform(size=(rows, 1))
y, curve = X.sum(axis=1) + rng.logistic(size=rows), np.sin(8 * x[:, 0]) + 0.3 * rng.normal(size=rows)
"""


def fresh(name: str, before: str, timed: str) -> Contender:
    """The CPU time, over all threads, of one statement in a new process."""
    program = (
        f"import time\n{before}\nstart = time.process_time()\n{timed}\nprint(time.process_time() - start)"
    )

    def prepare(rows: int) -> Trial:
        spent = []

        def call() -> None:
            command = [sys.executable, "-c", program, str(rows)]
            spent.append(float(subprocess.run(command, cwd=ROOT, check=True, capture_output=True).stdout))

        return Trial(call, lambda _: None, clock=lambda: sum(spent))

    return Contender(name, prepare, note="CPU time")


def first(name: str, timed: str, before: str = "") -> Workload:
    return Workload(
        f"first-{name}",
        f"{timed} in a fresh process" + f", after {before}" * bool(before),
        1000,
        lambda size, dtype: size,
        [fresh("jlinear", f"{IMPORTS}{_DATA}{before}", timed), fresh("imports", "", IMPORTS)],
        target=Target(["imports"], 2),
        devices=["cpu"],
    )


WORKLOADS = [
    warm("linear", "LinearRegression", scikit("LinearRegression")),
    warm(
        "logistic",
        "LogisticRegression",
        scikit("LogisticRegression", C=np.inf, solver="newton-cholesky", tol=1e-8),
    ),
    Workload(
        "small-lowess",
        "exact lowess, frac 0.3, 3 robust passes",
        200,
        lambda size, dtype: uniform(size, 1, 1, 0.3, dtype),
        [Contender("jlinear", lowess), Contender("statsmodels", statsmodels, ["statsmodels"])],
        lowess_reference,
        target=Target(["statsmodels"], 1 / 2, 1e-7),
    ),
    first("linear", "jl.LinearRegression().fit(X, y).summary()"),
    first("logistic", "jl.LogisticRegression().fit(X, y > 0).summary()"),
    first(
        "new-shape",
        "jl.LogisticRegression().fit(X, y > 0).summary()",
        "jl.LogisticRegression().fit(X[:, 1:], y > 0)",
    ),
    first("poisson", "jl.GeneralizedLinearRegression().fit(X, abs(y).round()).summary()"),
    first("bayesian", "jl.BayesianLinearRegression().fit(X, y).summary()"),
    first("perceptron", "jl.Perceptron().fit(X, y > 0).summary()"),
    first("lowess", "jl.lowess(x, curve)"),
    first("local", "jl.LocalRegression().fit(x, curve).predict_interval(x)"),
    first("local-logistic", "jl.LocalLogisticRegression().fit(x, curve > 0.3 * y).predict_interval(x)"),
]
