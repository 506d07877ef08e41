"""Least squares, logistic, Poisson and softmax regression, the perceptron and the bootstrap."""

import functools
import warnings

import jax
import numpy as np

import jlinear as jl
from jlinear.bench.definitions import Contender, Target, Trial, Workload

from ..global_problem import GlobalProblem, coefficients, correlated, newton
from ..peers import quantiles, scikit

LEVEL = 0.9


def estimator(name: str) -> Contender:
    def prepare(problem: GlobalProblem) -> Trial:
        model = getattr(jl, name)()
        return Trial(lambda: model.fit(*problem), coefficients)

    return Contender("jlinear", prepare)


def quantile_estimator(problem: GlobalProblem) -> Trial:
    model = jl.GeneralizedLinearRegression(jl.quantile(LEVEL))
    return Trial(lambda: model.fit(*problem), coefficients)


def on_device(name: str, model, **options) -> Contender:
    def prepare(problem: GlobalProblem) -> Trial:
        fit, (X, y) = jl.fit, jax.block_until_ready(jax.device_put(problem))
        return Trial(lambda: fit(model, X, y, **options).theta)

    return Contender(name, prepare, note="from JAX arrays")


def one_epoch(problem: GlobalProblem) -> np.ndarray:
    """The lectures' rule."""
    theta = np.zeros(problem.X.shape[1])
    for x, label in zip(problem.X, problem.y.tolist(), strict=True):
        if error := label - float(theta @ x >= 0):
            theta += error * x
    return theta


def bootstrap(name: str, rows: int, replicates: int, **options) -> Workload:
    def prepare(problem: GlobalProblem) -> Trial:
        resample = functools.partial(jl.bootstrap, jax.random.key(0), jl.logistic, intercept=True)
        return Trial(lambda: resample(*problem, replicates=replicates).theta)

    def reference(problem: GlobalProblem) -> np.ndarray:
        """The first replicates, on the rows that the same keys draw."""
        keys = [jax.random.fold_in(jax.random.key(0), i) for i in range(min(64, 2**19 // len(problem.y) + 1))]
        draws = [
            np.asarray(jax.random.bits(key, problem.y.shape, np.uint32)) % len(problem.y) for key in keys
        ]
        return np.array([newton(problem, "logistic", np.bincount(d, minlength=len(d))) for d in draws])

    return Workload(
        name,
        f"{replicates:,} logistic resamples, 10 columns",
        rows,
        lambda size, dtype: correlated(size, 10, dtype, "logistic"),
        [Contender("jlinear", prepare, compiles=rows < 10_000), scikit.resampling(replicates)],
        reference,
        **options,
    )


def tall(
    name: str, about: str, model: str, shape: tuple[int, int], *contenders: Contender, **options
) -> Workload:
    rows, columns = shape
    return Workload(
        name,
        f"{about}, {columns} correlated columns",
        rows,
        lambda size, dtype: correlated(size, columns, dtype, model),
        contenders,
        options.pop("reference", lambda problem: newton(problem, model)),
        flops=lambda problem: problem.X.size * (2 if name == "perceptron" else columns),
        bytes_read=lambda problem: problem.X.nbytes,
        **options,
    )


def interpolate(problem: GlobalProblem) -> Trial:
    model = jl.LinearRegression()

    def call():
        with warnings.catch_warnings(action="ignore", category=jl.FitWarning):
            return model.fit(*problem)

    return Trial(call, lambda fitted: fitted.predict(problem.X))


def wide(rows: int, dtype: np.dtype) -> GlobalProblem:
    rng = np.random.default_rng(0)
    return GlobalProblem(rng.standard_normal((rows, 25 * rows), dtype), rng.standard_normal(rows, dtype))


WORKLOADS = [
    tall(
        "least-squares",
        "LinearRegression",
        "linear",
        (2**20, 64),
        estimator("LinearRegression"),
        scikit.RIDGE,
        target=Target(["scikit-learn"], 1.5, 1e-9, 300),
    ),
    tall(
        "logistic",
        "LogisticRegression with no penalty",
        "logistic",
        (2**20, 64),
        estimator("LogisticRegression"),
        scikit.LOGISTIC,
        scikit.glum("binomial"),
        target=Target(["scikit-learn", "glum"], 3.5, 1e-7, 300),
    ),
    tall(
        "poisson",
        "GeneralizedLinearRegression",
        "poisson",
        (2**20, 64),
        estimator("GeneralizedLinearRegression"),
        scikit.POISSON,
        scikit.glum("poisson"),
        target=Target(["scikit-learn", "glum"], 3, 1e-7, 300),
    ),
    tall(
        "softmax",
        "LogisticRegression of 8 classes",
        "softmax",
        (2**18, 32),
        estimator("LogisticRegression"),
        scikit.LOGISTIC,
        scikit.NEWTON_CG,
        target=Target(["scikit-learn", "scikit-learn, CG"], 2, 1e-7, 500),
    ),
    tall(
        "quantile",
        "GeneralizedLinearRegression for the 0.9 quantile",
        "linear",
        (100_000, 10),
        Contender("jlinear", quantile_estimator),
        quantiles.statsmodels(LEVEL),
        quantiles.scikit(LEVEL),
        reference=lambda problem: quantiles.linear_program(problem, LEVEL),
        target=Target(["QuantReg", "scikit-learn"], 5, 1e-9),
    ),
    Workload(
        "wide",
        "LinearRegression with 25 columns for each row; the error is in the fitted values",
        200,
        wide,
        [Contender("jlinear", interpolate), scikit.LSTSQ],
        lambda problem: problem.y,
        target=Target(["lstsq"], 1 / 5, 1e-9, 500),
    ),
    tall(
        "perceptron",
        "one epoch in order",
        "logistic",
        (2**20, 64),
        on_device("jlinear", jl.perceptron, max_steps=1),
        scikit.PERCEPTRON,
        reference=one_epoch,
        target=Target(["scikit-learn"], 1, 1e-12),
    ),
    bootstrap("bootstrap", 1000, 2048, target=Target(["scikit-learn loop"], 30, 1e-7)),
    bootstrap("bootstrap-large", 100_000, 10_000, target=Target(error=1e-7, megabytes=1000), devices=["gpu"]),
]
