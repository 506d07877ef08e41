"""Small functions with custom rules, for the checker's tests."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np

X = np.array([0.3, -0.7, 1.2])


def with_vjp(function, backward):
    """`function` of one array, whose VJP is `backward(x, g)`."""
    wrapped = jax.custom_vjp(function)
    wrapped.defvjp(lambda x: (function(x), x), lambda x, g: (backward(x, g),))
    return wrapped


def line_of(function, below=0):
    """How a report's file:line ends for a line of this function."""
    function = inspect.unwrap(function)
    return f"{function.__code__.co_filename.rpartition('/')[2]}:{function.__code__.co_firstlineno + below}"


@jax.custom_vjp
def scaled(x, weights):
    return jnp.sin(x) * weights["gain"]


def scaled_forward(x, weights):
    return scaled(x, weights), (x, weights["gain"])


def scaled_backward(saved, g):
    x, gain = saved
    return g * jnp.cos(x) * gain, {"gain": 2 * g * jnp.sin(x)}


scaled.defvjp(scaled_forward, scaled_backward)
right_sine = with_vjp(lambda x: jnp.sin(x), lambda x, g: g * jnp.cos(x))
