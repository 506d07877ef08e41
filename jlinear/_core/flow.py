"""Control flow that runs in Python on concrete values, and is compiled under a trace.

So one solver serves both. From Python it can read a stream, answers Ctrl-C between passes, and compiles
only the branches that it takes.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.dtypes import float0
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from . import progress
from .checks import is_concrete
from .interpreter.program import EXPANSIONS
from .types import Numbers, PyTree

State = TypeVar("State")


def while_loop(going: Callable[[State], PyTree], advance: Callable[[State], State], state: State) -> State:
    """Apply `advance` for as long as `going` holds."""
    while not isinstance(again := going(state), jax.core.Tracer):
        if not again:
            return state
        state = advance(state)
        progress.report()
    with named_loop(advance.__name__):
        return jax.lax.while_loop(going, advance, state)


def repeat(
    advance: Callable[[State], State], state: State, count: int, going: Callable[[State, State], PyTree]
) -> State:
    """Apply `advance` this many times, in a way that has derivatives.

    Python stops once `going(previous, state)` is false, which must mean that more steps would change nothing.
    """
    if not is_concrete(state):
        return jax.lax.scan(lambda state, _: (advance(state), None), state, length=count)[0]
    for _ in range(count):
        previous = state
        state = advance(state)
        if not going(previous, state):
            break
    return state


def scan(
    advance: Callable[[State, PyTree], tuple[State, PyTree]], state: State, items: PyTree
) -> tuple[State, PyTree]:
    """`lax.scan` over the rows of an array. Python drives it if that is NumPy's and nothing is traced."""
    if not (isinstance(items, np.ndarray) and is_concrete(state)):
        return jax.lax.scan(advance, state, items)
    results = []
    for item in items:
        state, result = advance(state, item)
        results.append(result)
    return state, jax.tree.map(lambda *parts: np.stack(parts), *results)


def on_both(function: Callable[[PyTree], State], first: PyTree, second: PyTree) -> tuple[State, State]:
    """A function's results for two arrays. A trace holds the function once."""
    if not isinstance(first, jax.core.Tracer):
        return function(first), function(second)
    both = jax.lax.map(function, jnp.stack([first, second]))
    return jax.tree.map(lambda leaf: leaf[0], both), jax.tree.map(lambda leaf: leaf[1], both)


def fetched(tree: State) -> State:
    """Concrete arrays as NumPy's, on which Python's steps compile nothing. Under a trace, all as JAX's."""
    if is_concrete(tree):
        return jax.tree.map(np.asarray, tree)
    return jax.tree.map(jnp.asarray, tree)


def named_loop(name: str) -> AbstractContextManager:
    """Names a loop of unknown length, for profiles and for counting a compiled program's launches."""
    return jax.named_scope(f"loop:{name}")


def when(condition: Numbers, compute: Callable[[], State], otherwise: State, name: str = "when") -> State:
    """`compute()` if the condition holds. Unlike `lax.cond`, `vmap` skips it if no member needs it."""
    if not isinstance(condition, jax.core.Tracer):
        if condition:
            return compute()
        return otherwise
    done = jnp.zeros((), bool)
    start = (jnp.asarray(condition), otherwise)
    with named_loop(name):
        return jax.lax.while_loop(lambda s: s[0], lambda _: (done, compute()), start)[1]


def no_derivatives(reason: str, tree: State) -> State:
    """The same arrays. Differentiating through them raises, where it would otherwise give a silent zero."""

    @jax.custom_jvp
    def same(tree: State) -> State:
        return tree

    @same.defjvp
    def refuse(primals: PyTree, tangents: PyTree) -> PyTree:
        raise NotImplementedError(reason)

    return same(tree)


def is_differentiated(tree: PyTree) -> Array:
    """Whether a derivative is taken in any of these arrays, which `jit` cannot know while it traces."""
    return _differentiated.bind(*jax.tree.leaves(tree))


_differentiated = Primitive("is_differentiated")
_differentiated.def_impl(lambda *_: jnp.zeros((), bool))
_differentiated.def_abstract_eval(lambda *_: jax.core.ShapedArray((), np.dtype(bool)))
mlir.register_lowering(_differentiated, mlir.lower_fun(_differentiated.impl, multiple_results=False))
EXPANSIONS[_differentiated.name] = _differentiated.impl
ad.primitive_jvps[_differentiated] = lambda *_: (
    jnp.ones((), bool),
    ad.Zero(jax.core.ShapedArray((), float0)),
)
batching.fancy_primitive_batchers[_differentiated] = lambda _, arrays, __: (
    _differentiated.bind(*arrays),
    None,
)
