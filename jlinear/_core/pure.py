"""The way in and out of a public pure function."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax
import numpy as np

Params = ParamSpec("Params")
Result = TypeVar("Result")


def pure(function: Callable[Params, Result]) -> Callable[Params, Result]:
    """A public function: it runs where its arguments are committed, and returns JAX arrays."""

    @functools.wraps(function)
    def call(*args: Params.args, **kwargs: Params.kwargs) -> Result:
        with jax.default_device(_device_of([*args, *kwargs.values()])):
            return jax.tree.map(_as_jax, function(*args, **kwargs))

    call.__dict__["_on_host"] = function
    return call


def _device_of(arguments: list[object]) -> object:
    """The device of the first array that is committed to one, or else the default."""
    for array in arguments:
        if not isinstance(array, jax.Array) or isinstance(array, jax.core.Tracer):
            continue
        if array.committed and len(array.devices()) == 1:
            return next(iter(array.devices()))
    return jax.default_device.value


def _as_jax(leaf: object) -> object:
    if isinstance(leaf, np.ndarray | np.generic):
        return jax.device_put(leaf)
    return leaf


def on_host(function: Callable[Params, Result]) -> Callable[Params, Result]:
    """A `pure` function, for a caller who wants NumPy arrays. Any other comes back as it is."""
    return getattr(function, "_on_host", function)
