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
        given = (a for a in (*args, *kwargs.values()) if isinstance(a, jax.Array))
        devices = (a.devices() for a in given if not isinstance(a, jax.core.Tracer) and a.committed)
        device = next((next(iter(d)) for d in devices if len(d) == 1), jax.default_device.value)
        with jax.default_device(device):
            result = function(*args, **kwargs)
            return jax.tree.map(
                lambda leaf: jax.device_put(leaf) if isinstance(leaf, np.ndarray | np.generic) else leaf,
                result,
            )

    call.__dict__["_on_host"] = function
    return call


def on_host(function: Callable[Params, Result]) -> Callable[Params, Result]:
    """A `pure` function, for a caller who wants NumPy arrays. Any other comes back as it is."""
    return getattr(function, "_on_host", function)
