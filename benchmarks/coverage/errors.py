"""How often the 95% intervals of global fits cover, with the default errors.

Each draw has its own design. Coverage is that of the worst coefficient, the intercept included.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.signal import lfilter
from scipy.special import expit, ndtr, softmax

import jlinear as jl

THETA = np.array([0.5, 0.5, -0.3])


def huber_loss(z, y):
    size = abs(y - z)
    return jnp.where(size < 1.345, size**2 / 2, 1.345 * (size - 1.345 / 2))


HUBER = jl.Model("Huber", lambda z: z, huber_loss)


class Case(NamedTuple):
    """`draw(rng)` gives the arguments of `jl.infer`, but for the model. θ starts with the intercept."""

    name: str
    model: jl.Model
    draw: Callable[[np.random.Generator], dict]
    errors: str = "auto"
    theta: np.ndarray = THETA


def margins(X):
    return THETA[0] + X[:, :2] @ THETA[1:]


def linear(rows, spread=lambda x: 1, column="normal", noise=None, columns=2):
    """The noise's SD is a function of the first column, which has the named distribution."""

    def draw(rng):
        X = rng.normal(size=(rows, columns))
        X[:, 0] = 1.0 * (np.arange(rows) < 5) if column == "rare" else getattr(rng, column)(size=rows)
        shocks = rng.normal(size=rows) if noise is None else noise(rng, rows)
        return {"X": X, "y": margins(X) + spread(X[:, 0]) * shocks}

    return draw


def weighted_linear(rows, precisions):
    def draw(rng):
        X = rng.normal(size=(rows, 2))
        weights = rng.lognormal(size=rows)
        noise = rng.normal(size=rows) / np.sqrt(weights) ** precisions
        return {"X": X, "y": margins(X) + noise, "weights": weights}

    return draw


def counts(rows, shape=None, exposure=1.0, uneven=False):
    """Poisson counts, whose rate has a gamma factor of this shape."""

    def draw(rng):
        X = rng.normal(size=(rows, 2))
        offset = np.log(exposure) + uneven * rng.normal(size=rows)
        factor = 1 if shape is None else rng.gamma(shape, 1 / shape, rows)
        return {"X": X, "y": 1.0 * rng.poisson(factor * np.exp(margins(X) + offset)), "offset": offset}

    return draw


def proportions(rows, correlation=0.0):
    """Shares of 5 to 100 trials, which are correlated within a row."""

    def draw(rng):
        X = rng.normal(size=(rows, 2))
        trials = rng.integers(5, 101, rows)
        chance = expit(margins(X))
        if correlation:
            chance = rng.beta(chance * (1 / correlation - 1), (1 - chance) * (1 / correlation - 1))
        return {"X": X, "y": rng.binomial(trials, chance) / trials, "weights": 1.0 * trials}

    return draw


def labels(rows, link=expit, survey=False):
    def draw(rng):
        X = rng.normal(size=(rows, 2))
        data = {"X": X, "y": 1.0 * (rng.random(rows) < link(margins(X)))}
        if survey:
            data["weights"] = np.ceil(2000 * rng.lognormal(0, 0.7, rows))
        return data

    return draw


def frequency_table(rng):
    cells = np.array([[a, b] for a in (-1.0, 0, 1) for b in (-1.0, 0, 1)])
    people = rng.integers(20, 200, len(cells))
    ones = rng.binomial(people, expit(margins(cells)))
    y = np.repeat([1.0, 0.0], len(cells))
    return {"X": np.vstack([cells, cells]), "y": y, "weights": 1.0 * np.append(ones, people - ones)}


CLASS_THETA = np.column_stack([THETA, -THETA])


def classes(rows, groups=None):
    """Three classes. The rows of a group often repeat one random number."""

    def draw(rng):
        data = {"X": rng.normal(size=(rows, 2))}
        uniform = rng.random(rows)
        if groups:
            data["groups"] = np.arange(rows) % groups
            uniform = np.where(rng.random(rows) < 0.5, rng.random(groups)[data["groups"]], uniform)
        z = margins(data["X"])
        chances = softmax(np.column_stack([0 * z, z, -z]), axis=1)
        return data | {"y": 1.0 * np.sum(chances.cumsum(axis=1) < uniform[:, None], axis=1)}

    return draw


def clustered(sizes, logistic=False, treated=None, shared=0.5):
    """The first column is the same throughout a cluster. The second, and the noise, are so in part."""
    groups = np.repeat(np.arange(len(sizes)), sizes)

    def draw(rng):
        def mixed(share):
            common = rng.normal(size=len(sizes))[groups]
            return share**0.5 * common + (1 - share) ** 0.5 * rng.normal(size=len(groups))

        X = np.column_stack([mixed(1) if treated is None else groups < treated, mixed(0.5)])
        noise = mixed(shared)
        y = 1.0 * (ndtr(noise) < expit(margins(X))) if logistic else margins(X) + noise
        return {"X": X, "y": y, "groups": groups}

    return draw


def series(rows, rho, trend=False, logistic=False, window=None, columns=2):
    """The columns and the noise are AR(1), or moving averages over a window."""

    def draw(rng):
        shocks = rng.normal(size=(rows + 100, columns + 1))
        if window:
            paths = lfilter(np.ones(window) / window**0.5, [1], shocks, axis=0)[100:]
        else:
            paths = lfilter([np.sqrt(1 - rho**2)], [1, -rho], shocks, axis=0)[100:]
        X = paths[:, :-1]
        noise = paths[:, -1]
        if trend:
            X[:, 0] = np.linspace(-1, 1, rows)
        y = 1.0 * (ndtr(noise) < expit(margins(X))) if logistic else margins(X) + noise
        return {"X": X, "y": y}

    return draw


def heavy_tails(rng, rows):
    return rng.standard_t(3, rows)


def skewed(rng, rows):
    return rng.exponential(size=rows) - 1


UNEQUAL = np.ceil(np.geomspace(1, 300, 50)).astype(int)
TEN_COLUMNS = np.pad(THETA, (0, 8))
SOFTMAX = jl.softmax.with_classes(3)

MODEL_HOLDS = [
    Case("least squares, 15 rows", jl.linear, linear(15)),
    Case("least squares, 200 rows", jl.linear, linear(200)),
    Case("least squares, 10 columns", jl.linear, linear(200, columns=10), theta=TEN_COLUMNS),
    Case("least squares, log-normal x", jl.linear, linear(200, column="lognormal")),
    Case("least squares, t₃ noise", jl.linear, linear(200, noise=heavy_tails)),
    Case("least squares, skewed noise", jl.linear, linear(200, noise=skewed)),
    Case("least squares, weights that are precisions", jl.linear, weighted_linear(200, True)),
    Case("Poisson, 30 rows", jl.poisson, counts(30)),
    Case("Poisson, uneven exposures", jl.poisson, counts(200, exposure=10, uneven=True)),
    Case("Poisson, rare events", jl.poisson, counts(200, exposure=0.1)),
    Case("proportions, 40 rows", jl.logistic, proportions(40)),
    Case("logistic", jl.logistic, labels(200)),
    Case("logistic, a frequency table", jl.logistic, frequency_table),
    Case("probit", jl.probit, labels(200, ndtr)),
    Case("softmax", SOFTMAX, classes(200), theta=CLASS_THETA),
]
MODEL_FAILS = [
    Case("noise ∝ x, log-normal", jl.linear, linear(200, abs, "lognormal")),
    Case("noise ∝ x, log-normal, 30 rows", jl.linear, linear(30, abs, "lognormal")),
    Case("noise ∝ x, normal", jl.linear, linear(200, abs)),
    Case("noise ∝ x, normal, 30 rows", jl.linear, linear(30, abs)),
    Case("noise ∝ x, uniform, 30 rows", jl.linear, linear(30, abs, "uniform")),
    Case("noise ∝ x, one of 10 columns", jl.linear, linear(200, abs, columns=10), theta=TEN_COLUMNS),
    Case(
        "5 of 200 rows treated, with 3 times the noise", jl.linear, linear(200, lambda x: 1 + 2 * x, "rare")
    ),
    Case("noise that is only a little uneven", jl.linear, linear(200, lambda x: np.hypot(1, x / 2))),
    Case("least squares, survey weights", jl.linear, weighted_linear(200, False)),
    Case("overdispersed counts, uneven exposures", jl.poisson, counts(200, 1, 10, uneven=True)),
    Case("overdispersed counts, 30 rows", jl.poisson, counts(30, 1, 5)),
    Case("slightly overdispersed counts", jl.poisson, counts(200, 5)),
    Case("proportions with a row effect, 40 rows", jl.logistic, proportions(40, 0.2)),
    Case("logistic, survey weights", jl.logistic, labels(200, survey=True)),
    Case("Huber, noise of SD 5", HUBER, linear(200, lambda x: 5)),
    Case("Huber, noise of SD 5, 50 rows", HUBER, linear(50, lambda x: 5)),
]
CORRELATED = [
    Case("6 clusters", jl.linear, clustered([30] * 6), "cluster"),
    Case("6 clusters, logistic", jl.logistic, clustered([30] * 6, True, shared=0.3), "cluster"),
    Case("10 clusters", jl.linear, clustered([20] * 10), "cluster"),
    Case("10 clusters, logistic", jl.logistic, clustered([20] * 10, True, shared=0.3), "cluster"),
    Case("50 clusters", jl.linear, clustered([4] * 50), "cluster"),
    Case("50 clusters of 1 to 300 rows", jl.linear, clustered(UNEQUAL), "cluster"),
    Case("50 clusters, one with half the rows", jl.linear, clustered([200] + [4] * 49), "cluster"),
    Case("50 clusters, 3 treated", jl.linear, clustered([4] * 50, treated=3), "cluster"),
    Case("10 clusters, softmax", SOFTMAX, classes(200, 10), "cluster", CLASS_THETA),
    Case("HAC, independent rows", jl.linear, series(200, 0), "HAC"),
    Case("HAC, AR(1) of 0.5, 50 rows", jl.linear, series(50, 0.5), "HAC"),
    Case("HAC, AR(1) of 0.8", jl.linear, series(200, 0.8), "HAC"),
    Case("HAC, AR(1) of 0.8, a trend", jl.linear, series(200, 0.8, trend=True), "HAC"),
    Case("HAC, AR(1) of 0.8, logistic", jl.logistic, series(200, 0.8, logistic=True), "HAC"),
    Case("HAC, AR(1) of 0.8, 10 columns", jl.linear, series(200, 0.8, columns=10), "HAC", TEN_COLUMNS),
    Case("HAC, AR(1) of 0.9", jl.linear, series(200, 0.9), "HAC"),
    Case("HAC, means of 12 rows", jl.linear, series(200, 0, window=12), "HAC"),
]


class Result(NamedTuple):
    coverage: float
    width: float  # the median, over that of an interval that knows the estimate's true spread
    classical: float  # the share of fits whose errors are the classical ones
    false_alarms: float  # how often the joint test of the true slopes rejects at 5%


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _fit_each(model, errors, lags, data, truth, groups):
    def one(arrays):
        options = {"errors": errors, "lags": lags, "groups": groups}
        fit = jl.infer(model, **arrays, **options, intercept=True)
        test = fit.joint_test(lambda theta: (theta - truth)[1:])
        return fit.theta, *fit.interval(), fit.robust, test.p_value

    return jax.lax.map(one, data)


def simulate(case: Case, draws: int, errors: str | None = None, lags: int | None = None) -> Result:
    """An interval that is NaN counts as a miss."""
    rng = np.random.default_rng(0)
    sets = [case.draw(rng) for _ in range(draws)]
    data = {name: np.stack([arrays[name] for arrays in sets]) for name in sets[0] if name != "groups"}
    with jax.enable_x64(True):
        found = _fit_each(case.model, errors or case.errors, lags, data, case.theta, sets[0].get("groups"))
        theta, lower, upper, robust, p_value = map(np.asarray, found)
    truth = case.theta[None]
    covered = np.mean((lower <= truth) & (truth <= upper), axis=0)
    ideal = 2 * np.quantile(np.abs(theta - truth), 0.95, axis=0)
    width = np.mean(np.nanmedian(upper - lower, axis=0) / ideal)
    return Result(covered.min(), width, 1 - robust.mean(), np.mean(p_value < 0.05))


def conventional(case: Case, draws: int) -> Result:
    """With the errors that R or statsmodels would give."""
    if case.errors == "HAC":
        rows = len(case.draw(np.random.default_rng(0))["y"])
        return simulate(case, draws, lags=int(4 * (rows / 100) ** (2 / 9)))
    return simulate(case, draws, "CR1" if case.errors == "cluster" else "classical")


def main(draws: int = 2000) -> None:
    print("\n| case | covers | width | classical | joint test rejects | conventional covers |")
    print("|---|---|---|---|---|---|")
    for case in MODEL_HOLDS + MODEL_FAILS + CORRELATED:
        ours = simulate(case, draws)
        classical = f"{ours.classical:.0%}" if case.errors == "auto" else ""
        cells = [
            case.name,
            f"{ours.coverage:.1%}",
            f"{ours.width:.2f}",
            classical,
            f"{ours.false_alarms:.1%}",
        ]
        print("|", " | ".join(cells), f"| {conventional(case, draws).coverage:.1%} |", flush=True)
