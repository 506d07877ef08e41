"""Run a traced program with every float in float64.

Calling f again on float64 inputs would give another function: it would make other random draws, and keep any
cast to a narrow type. The program that f traced to has the draws, constants and branches of its own type.
Widening that program changes nothing but the rounding, which is what finite differences need.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn

from . import programs
from .layout import coarsest, is_inexact, wide_type
from .programs import Program

# These mean something else in another type, so they run in their own.
_KEEP_THEIR_TYPE = programs.KERNELS | {"bitcast_convert_type", "nextafter", "random_gamma", "rng_uniform"}


def run_widened(program: Program, inputs: Sequence, consts: Sequence | None = None) -> list:
    """The program's outputs for wide inputs. x64 must be on."""
    return programs.walk(program, inputs, _widen, _run_equation, consts)


def rounding_left(program: Program) -> np.dtype:
    """The coarsest type that numbers still pass through when the program is widened."""
    dtypes = []
    for equation in programs.equations(program):
        taken = programs.float_types(equation.invars)
        given = programs.float_types(equation.outvars)
        if equation.primitive.name in _KEEP_THEIR_TYPE and taken and given:
            dtypes += taken + given
    return coarsest(dtypes)


def _widen(value: jax.Array) -> jax.Array:
    if not is_inexact(value):
        return value
    return value.astype(wide_type(value.dtype))


def _run_equation(equation: JaxprEqn, inputs: list) -> list:
    if (body := programs.callee(equation)) is not None:
        return run_widened(body, inputs)
    if equation.primitive.name == "reduce_precision":
        return inputs
    if equation.primitive.name in _KEEP_THEIR_TYPE:
        for i, variable in enumerate(equation.invars):
            if is_inexact(variable.aval):
                inputs[i] = inputs[i].astype(variable.aval.dtype)  # type: ignore[attr-defined]
        return list(map(_widen, programs.bind(equation, inputs)))
    params = {name: _widen_parameter(value) for name, value in equation.params.items()}
    return list(map(_widen, programs.bind(equation, inputs, params)))


def _widen_parameter(value: object) -> object:
    """A parameter may name a type, or hold programs such as a loop's body."""
    if isinstance(value, np.dtype | type(jnp.float32)):
        return wide_type(value)
    if isinstance(value, jax.lax.DotAlgorithm | jax.lax.DotAlgorithmPreset):
        return None  # It would round a product's inputs to its own type.
    if isinstance(value, ClosedJaxpr):
        return _retrace(value, value.in_avals)
    if isinstance(value, Jaxpr):
        return _retrace(value, [variable.aval for variable in value.invars]).jaxpr
    if isinstance(value, tuple) and any(isinstance(item, ClosedJaxpr) for item in value):
        return getattr(value, "_make", tuple)(map(_widen_parameter, value))
    return value


def _retrace(program: Program, avals: Sequence) -> ClosedJaxpr:
    shapes = [jax.ShapeDtypeStruct(aval.shape, wide_type(aval.dtype)) for aval in avals]
    return jax.make_jaxpr(lambda *inputs: run_widened(program, inputs))(*shapes)
