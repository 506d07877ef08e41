"""How often the default 95% bands cover, for local models and for varying coefficients."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy.special import expit

import jlinear as jl

from .bands import CURVES, Bands, autoregressive

ROWS = 500
HUBER = jl.Model(
    "huber",
    lambda z: z,
    lambda z, y: jnp.where(jnp.abs(z - y) < 1, (z - y) ** 2 / 2, jnp.abs(z - y) - 0.5),
)


def counts(rng, z):
    return {"y": rng.poisson(np.exp(z))}


def overdispersed(rng, z):
    exposure = rng.uniform(1, 20, len(z))
    return {"y": rng.poisson(exposure * np.exp(z) * rng.gamma(3, 1 / 3, len(z))), "offset": np.log(exposure)}


def serial_counts(rng, z):
    return {"y": rng.poisson(np.exp(z + 0.4 * autoregressive(rng, len(z), 0.7) - 0.4**2 / 2))}


def proportions(rng, z):
    trials = rng.integers(5, 40, len(z))
    chance = rng.beta(8 * expit(z), 8 * expit(-z))
    return {"y": rng.binomial(trials, chance) / trials, "sample_weight": trials}


def long_tails(rng, z):
    return {"y": z + np.linspace(0.3, 2, len(z)) * rng.standard_t(2, len(z))}


class Case(NamedTuple):
    name: str
    model: jl.Model
    z: Callable  # of x
    draw: Callable  # the arguments of `fit`, from a generator and z


CASES = [
    Case("counts near 5, bump", jl.poisson, lambda x: 1 + CURVES["bump"](x), counts),
    Case("counts near 0.5, sine", jl.poisson, lambda x: CURVES["sine"](x) - 1, counts),
    Case("overdispersed counts with exposures, bump", jl.poisson, CURVES["bump"], overdispersed),
    Case("counts with AR 0.7 noise, sine", jl.poisson, lambda x: 2 + CURVES["sine"](x), serial_counts),
    Case("proportions with a row effect, bump", jl.logistic, CURVES["bump"], proportions),
    Case("Huber, uneven t₂ noise, sine", HUBER, lambda x: 3 * CURVES["sine"](x), long_tails),
]


def simulate(case: Case, draws: int) -> list[str]:
    rng = np.random.default_rng(0)
    x = np.sort(rng.random(ROWS))
    at = np.linspace(x.min(), x.max(), 51)
    truth = np.asarray(case.model.h(case.z(at)))
    bands = [Bands(truth, offset=0), Bands(truth, offset=0, correct_bias=False)]
    for _ in range(draws):
        model = jl.LocalRegression(model=case.model).fit(x[:, None], **case.draw(rng, case.z(x)))
        for band in bands:
            band.add(model, at[:, None])
    return [case.name, *(band.cell() for band in bands)]


def simulate_varying(axes: int, model: jl.Model | None, draws: int) -> list[str]:
    """The band of one of two coefficients, at 51 rows."""
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(2 * ROWS, 2)), rng.random((2 * ROWS, axes))])
    slope = np.sin(5 * X[:, 2:].mean(axis=1)) / 2
    z = 1 + X[:, 2] + slope * X[:, 0] + X[:, 1] / 4
    bands = [Bands(slope[:51], derivative=0), Bands(slope[:51], derivative=0, correct_bias=False)]
    for _ in range(draws):
        y = rng.poisson(np.exp(z))
        if model is None:
            y = z + (0.2 + 0.2 * np.abs(X[:, 0])) * rng.normal(size=len(z))
        fitted = jl.LocalRegression(coordinates=list(range(2, 2 + axes)), model=model).fit(X, y)
        for band in bands:
            band.add(fitted, X[:51])
    noise = "uneven noise" if model is None else "counts"
    return [f"a coefficient that varies in {axes}-D, {noise}", *(band.cell() for band in bands)]


def main(draws: int = 100) -> None:
    print("| case | default | `correct_bias=False` |\n|---|---|---|")
    with warnings.catch_warnings(action="ignore", category=jl.FitWarning):
        for case in CASES:
            print("| " + " | ".join(simulate(case, draws)) + " |", flush=True)
        for axes, model in [(1, None), (2, None), (1, jl.poisson)]:
            print("| " + " | ".join(simulate_varying(axes, model, draws)) + " |", flush=True)
