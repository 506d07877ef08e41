"""`jlinear gradcheck`: check the library's costs, or a user's function."""

import functools
import pkgutil
import runpy
import sys
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

import jlinear as jl

from .._core.limits import check_memory
from ..gradcheck.report import Report


def run(args: Namespace) -> int:
    with jax.enable_x64(args.dtype == "float64"):
        if args.function:
            report = _check_function(args)
            print(report)
            return int(not report)
        if args.theta or args.size or args.inputs or args.gradient or args.hessian:
            raise ValueError("those options describe a function of yours; name it, as in mycosts:cost")
        print(f"{'cost':<26}{'checked against':<32}verdict")
        failed = False
        for name, against, report in _check_library(args.seed):
            print(f"{name:<26}{against:<32}{report.verdict}{', consistent' if report.consistent else ''}")
            if not report:
                print(report)
            failed |= not report
        return int(failed)


def _check_library(seed: int) -> Iterator[tuple[str, str, Report]]:
    rng = np.random.default_rng(seed)
    X, theta, weights = rng.normal(size=(40, 3)), rng.normal(size=3), rng.uniform(0.5, 2, 40)
    data = X, 1.0 * (rng.random(40) < 0.5), weights
    costs = {"J_l": jl.linear, "-J_c": jl.logistic, "J_p": jl.perceptron}
    for name, model in (costs | {m.name: m for m in (jl.poisson, jl.probit, jl.softmax)}).items():
        at = np.c_[theta, theta[::-1] / 2] if model is jl.softmax else theta
        for where, point in [("", at), (" at theta = 0", 0 * at)]:
            hand: dict[str, Any] = {
                "gradient": model.gradient,
                "hessian": model.hessian if model is not jl.perceptron else None,
            }
            against = "autodiff, gradient" + ", Hessian" * bool(hand["hessian"])
            yield name + where, against, jl.check_gradient(model.cost, point, *data, **hand)
    likelihood = jl.check_gradient(lambda p, *a: jl.log_likelihood(*p, *a), (theta, 0.7), *data)
    yield "Gaussian log-likelihood", "autodiff", likelihood
    ridge = jl.Prior(weights[:3], 0.5)
    yield (
        "Gaussian prior",
        "autodiff, gradient",
        jl.check_gradient(ridge.cost, theta, gradient=ridge.gaussian_gradient),
    )
    yield "Laplace prior", "autodiff", jl.check_gradient(jl.Prior(l1=1.0).cost, theta)


def _check_function(args: Namespace) -> Report:
    # θ, a few directions, and the gradient from each source.
    check_memory(20 * 8 * (args.size or 0), "a theta of that size", "lower --size")
    sys.path.insert(0, "")
    _run_file.cache_clear()  # A file may have been edited since an earlier command in this process.
    f, inputs, gradient, hessian = map(_load, (args.function, args.inputs, args.gradient, args.hessian))
    try:
        if inputs is None:
            inputs = (np.array(args.theta or np.random.default_rng(args.seed).normal(size=args.size or 3)),)
        inputs = inputs() if callable(inputs) else inputs
        if not isinstance(inputs, tuple) or not inputs:
            raise ValueError("--inputs must give a tuple (theta, *args)")
        return jl.check_gradient(f, *inputs, gradient=gradient, hessian=hessian, seed=args.seed)
    except Exception as error:  # The user's code may raise anything.
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        if "gradient=" in cause:
            raise ValueError(f"{args.function}: {error}".replace("gradient=", "--gradient")) from None
        raise ValueError(f"{args.function} raised {cause}; see --size, --theta and --inputs") from None


def _load(name: str | None) -> Any:
    if name is None:
        return None
    module, _, attribute = name.rpartition(":")
    if not module or not attribute:
        raise ValueError(f"{name!r} must have the form MODULE:NAME, as in mycosts:cost")
    try:
        return _run_file(module)[attribute] if module.endswith(".py") else pkgutil.resolve_name(name)
    except Exception as error:
        raise ValueError(f"cannot load {name}: {type(error).__name__}: {error}") from None


_run_file = functools.cache(runpy.run_path)
