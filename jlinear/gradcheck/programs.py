"""Reading a jaxpr: one walker, and what can be told of an equation."""

import sysconfig
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, jaxprs_in_params

from .layout import is_inexact

Program = ClosedJaxpr | Jaxpr
Value = TypeVar("Value")

# These primitives only call the program in the parameter named here.
_CALLS = {"jit": "jaxpr", "remat2": "jaxpr", "closed_call": "call_jaxpr", "custom_vmap_call": "call"}
# These call a program too, but their derivative comes from the rule in the parameter named here.
RULES = {"custom_vjp_call": "bwd", "custom_jvp_call": "jvp_jaxpr_fun"}
# These hand their arrays to code that is not a plain jaxpr.
KERNELS = {"pure_callback", "io_callback", "ffi_call", "pallas_call", "shard_map"}
_STAIRCASES = {"round", "floor", "ceil", "sign"}

NO_LINE = "an unknown line"
_JAX = Path(jax.__file__).parent
_CHECKER = Path(__file__).parent
_INSTALLED = [Path(sysconfig.get_path(name)) for name in ("purelib", "stdlib")]


def walk(
    program: Program,
    inputs: Sequence[Value],
    constant: Callable[..., Value],
    step: Callable[[JaxprEqn, list[Value]], Sequence[Value]],
    consts: Sequence | None = None,
) -> list[Value]:
    """Run a program, with `step` in place of each equation and `constant` applied to each constant."""
    jaxpr = _open(program)
    if consts is None:
        consts = getattr(program, "consts", ())
    values = dict(zip(jaxpr.constvars, map(constant, consts), strict=True))
    values.update(zip(jaxpr.invars, inputs, strict=True))

    def read(variable: object) -> Value:
        if isinstance(variable, Literal):
            return constant(np.asarray(variable.val, variable.aval.dtype))  # type: ignore[attr-defined]
        return values[variable]  # type: ignore[index]

    for equation in jaxpr.eqns:
        outputs = step(equation, list(map(read, equation.invars)))
        values.update(zip(equation.outvars, outputs, strict=True))
    return list(map(read, jaxpr.outvars))


def bind(equation: JaxprEqn, inputs: Sequence, params: dict | None = None) -> list:
    """Run one equation as JAX would, or with other parameters."""
    primitive = equation.primitive
    with equation.ctx.manager:
        outputs = primitive.bind(*inputs, **primitive.get_bind_params(params or equation.params))
    if primitive.multiple_results:
        return list(outputs)
    return [outputs]


def callee(equation: JaxprEqn) -> Program | None:
    """The program that gives this equation's value, if it is just a call."""
    name = equation.primitive.name
    if name in RULES:
        return equation.params["call_jaxpr"]
    return equation.params.get(_CALLS.get(name, ""))


def equations(program: Program) -> Iterator[JaxprEqn]:
    """Every equation, at any depth."""
    for equation in _open(program).eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from equations(inner)


def float_types(variables: Sequence) -> list[np.dtype]:
    return [variable.aval.dtype for variable in variables if is_inexact(variable.aval)]


def has_jumps(program: Program) -> bool:
    """Whether the program rounds or compares floats, so that its value may climb like a staircase."""
    for equation in equations(program):
        discrete = float_types(equation.invars) and equation.outvars and not float_types(equation.outvars)
        if discrete or equation.primitive.name in _STAIRCASES:
            return True
    return False


def is_part_of_jax(program: Program) -> bool:
    """Whether the program was traced from one of JAX's own functions, such as `jnp.linalg.norm`."""
    return Path(_open(program).debug_info.func_filename or "").is_relative_to(_JAX)


def function_name(program: Program) -> str:
    return _open(program).debug_info.func_name


def definition(function: object) -> str:
    """The file and line at which a traced program, or a rule, was defined."""
    info = getattr(function, "jaxpr", function).debug_info  # type: ignore[attr-defined]
    if info.func_filename is None:
        return NO_LINE
    return _location(info.func_filename, info.func_lineno)


def call_site(equation: JaxprEqn) -> str:
    """The innermost line that led to this equation: in the user's own code, or else in a library's."""
    frames = _frames(equation)
    own = [frame for frame in frames if _is_users(frame.file)]
    for frame in own or frames:
        return _location(frame.file, frame.line)
    return NO_LINE


def wrapped_function(equation: JaxprEqn) -> tuple[str, str] | None:
    """The name and a line of the user's function, if a wrapper like `custom_gradient` made its rule."""
    body = _open(equation.params["call_jaxpr"])
    if _is_users(body.debug_info.func_filename or ""):
        return None
    outside = _frames(equation)
    for inner in body.eqns:
        for frame in reversed(_frames(inner)):
            if _is_users(frame.file) and frame not in outside:
                return frame.function.rpartition(".")[2], _location(frame.file, frame.line)
    return None


class _Frame(NamedTuple):
    file: str
    line: int
    function: str


def _frames(equation: JaxprEqn) -> list[_Frame]:
    """The calls within f and outside JAX that led to this equation, the innermost first."""
    frames = []
    for frame in getattr(equation.source_info.traceback, "frames", []):
        path = Path(frame.file_name)
        if path.is_relative_to(_CHECKER):
            break
        if not path.is_relative_to(_JAX):
            frames.append(_Frame(frame.file_name, frame.line_num, frame.function_name))
    return frames


def _is_users(file: str) -> bool:
    return not any(map(Path(file).is_relative_to, [_JAX, *_INSTALLED]))


def _location(file: str, line: int) -> str:
    path = Path(file)
    if path.is_relative_to(Path.cwd()):
        path = path.relative_to(Path.cwd())
    return f"{path}:{line}"


def _open(program: Program) -> Jaxpr:
    return getattr(program, "jaxpr", program)  # type: ignore[arg-type]
