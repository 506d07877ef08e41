"""Control flow that runs in Python on concrete values, and is compiled under a trace.

So one solver serves both. From Python it can read a stream, answers Ctrl-C between passes, and compiles
only the branches that it takes.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

State = TypeVar("State")


def while_loop(going: Callable[[State], Any], advance: Callable[[State], State], state: State) -> State:
    """Apply `advance` for as long as `going` holds."""
    while not isinstance(again := going(state), jax.core.Tracer):
        if not again:
            return state
        state = advance(state)
    return jax.lax.while_loop(going, advance, state)


def when(condition: Any, compute: Callable[[], State], otherwise: State) -> State:
    """`compute()` if the condition holds. Unlike `lax.cond`, `vmap` skips it if no member needs it."""
    if not isinstance(condition, jax.core.Tracer):
        return compute() if condition else otherwise
    done, start = jnp.zeros((), bool), (jnp.asarray(condition), otherwise)
    return jax.lax.while_loop(lambda s: s[0], lambda _: (done, compute()), start)[1]


def no_derivatives(reason: str, tree: State) -> State:
    """The same arrays. Differentiating through them raises, where it would otherwise give a silent zero."""

    @jax.custom_jvp
    def same(tree: State) -> State:
        return tree

    @same.defjvp
    def refuse(primals: Any, tangents: Any) -> Any:
        raise NotImplementedError(reason)

    return same(tree)
