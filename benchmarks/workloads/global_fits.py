"""Least squares, logistic regression, the perceptron and the bootstrap."""

import functools

import jax
import numpy as np

import jlinear as jl

from ..definitions import Contender, Target, Trial, Workload
from ..global_problem import GlobalProblem, coefficients, correlated, newton
from ..peers import scikit


def estimator(name: str) -> Contender:
    def prepare(problem: GlobalProblem) -> Trial:
        model = getattr(jl, name)()
        return Trial(lambda: model.fit(*problem), coefficients)

    return Contender("jlinear", prepare)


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
        return np.array([newton(problem, True, np.bincount(d, minlength=len(d))) for d in draws])

    return Workload(
        name,
        f"{replicates:,} logistic resamples, 10 columns",
        rows,
        lambda size, dtype: correlated(size, 10, dtype, labels=True),
        [Contender("jlinear", prepare, compiles=rows < 10_000), scikit.resampling(replicates)],
        reference,
        **options,
    )


def tall(name: str, about: str, rows: int, contenders: list[Contender], reference, **options) -> Workload:
    return Workload(
        name,
        f"{about}, 64 correlated columns",
        rows,
        lambda size, dtype: correlated(size, 64, dtype, labels=name != "least-squares"),
        contenders,
        reference,
        flops=lambda problem: problem.X.size * (2 if name == "perceptron" else 64),
        bytes_read=lambda problem: problem.X.nbytes,
        **options,
    )


WORKLOADS = [
    tall(
        "least-squares",
        "LinearRegression",
        2**20,
        [
            estimator("LinearRegression"),
            scikit.LEAST_SQUARES,
            on_device("jl.fit", jl.linear, intercept=True),
        ],
        lambda problem: newton(problem, False),
        target=Target(["scikit-learn"], 5, 1e-9),
    ),
    tall(
        "logistic",
        "LogisticRegression with no penalty",
        2**20,
        [
            estimator("LogisticRegression"),
            scikit.LOGISTIC,
            scikit.GLUM,
            on_device("jl.fit", jl.logistic, intercept=True),
        ],
        lambda problem: newton(problem, True),
        target=Target(["scikit-learn", "glum"], 2.5, 1e-7),
    ),
    tall(
        "logistic-large",
        "logistic regression",
        2**24,
        [on_device("jlinear", jl.logistic, intercept=True)],
        lambda problem: newton(problem, True),
        devices=["gpu"],
    ),
    tall(
        "perceptron",
        "one epoch in order",
        2**20,
        [on_device("jlinear", jl.perceptron, max_steps=1), scikit.PERCEPTRON],
        one_epoch,
        target=Target(["scikit-learn"], 1, 1e-12),
    ),
    bootstrap("bootstrap", 1000, 2048, target=Target(["scikit-learn loop"], 30, 1e-7)),
    bootstrap("bootstrap-large", 100_000, 10_000, target=Target(error=1e-7, megabytes=1000), devices=["gpu"]),
]
