"""Kernels that count the distances they are given, which shows how much work a fit did without timing it.

The grid evaluates a kernel a few times in all, and the tree only at its leaves. What either passes on goes to
the tiled method, which evaluates it for each pair of a row and a query that it cannot skip.
"""

import jax
import jax.numpy as jnp

import jlinear as jl

_sizes = []


def counting(weight, **description):
    """A `Kernel` whose evaluations `measure` can see."""

    def counted(u):
        size = u.size
        jax.debug.callback(lambda: _sizes.append(size))
        return weight(u)

    return jl.Kernel(counted, **description)


def measure(function, *args, **options):
    """The function's result, and how many distances the counting kernels weighed for it."""
    jax.effects_barrier()
    _sizes.clear()
    result = jax.device_get(function(*args, **options))
    jax.effects_barrier()
    return result, sum(_sizes)


GAUSSIAN = counting(lambda u2: jnp.exp(-u2 / 2), separable=True, squared=True)
TRICUBE = counting(lambda u: (1 - u**3) ** 3, support=1, polynomial=(1, 0, 0, -3, 0, 0, 3, 0, 0, -1))
