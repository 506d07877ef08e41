"""The primitives that hold programs of their own. `inner` turns a jaxpr into a function."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


def _while(
    inner: Callable, _: Sequence, *, cond_jaxpr: Any, cond_nconsts: int, body_jaxpr: Any, body_nconsts: int
) -> Callable:
    going, advance, fixed = inner(cond_jaxpr), inner(body_jaxpr), cond_nconsts + body_nconsts
    some: Callable = np.any if cond_jaxpr.out_avals[0].ndim else bool

    def run(*args: Any) -> list:
        tested, used, state = args[:cond_nconsts], args[cond_nconsts:fixed], list(args[fixed:])
        while some(again := going(*tested, *state)[0]):
            new = advance(*used, *state)
            if again.ndim:  # Under `vmap`, a member that has finished stands still.
                new = [np.where(again.T, a.T, b.T).T for a, b in zip(new, state, strict=True)]
            state = new
        return state

    return run


def _scan(
    inner: Callable, avals: Sequence, *, jaxpr: Any, length: int, reverse: bool, unroll: int,
    num_consts: int = 0, num_carry: int = 0, ft_in: Any = None, ft_out: Any = None,
) -> Callable:  # fmt: skip
    if ft_in is not None:  # From jax 0.11, a tree groups the operands.
        num_consts, num_carry, _ = (len(list(group)) for group in ft_in.update(avals).unpack())
    advance, outs = inner(jaxpr), jaxpr.out_avals[num_carry:]

    def run(*args: Any) -> list:
        used, state = args[:num_consts], args[num_consts : num_consts + num_carry]
        given = args[num_consts + num_carry :]
        stacks = [np.empty((length, *aval.shape), aval.dtype) for aval in outs]
        for i in range(length)[:: -1 if reverse else 1]:
            found = advance(*used, *state, *[array[i] for array in given])
            state = found[:num_carry]
            for stack, value in zip(stacks, found[num_carry:], strict=True):
                stack[i] = value
        return [*state, *stacks]

    return run


def _cond(inner: Callable, _: Sequence, *, branches: Sequence) -> Callable:
    programs = list(map(inner, branches))
    return lambda index, *args: programs[min(max(int(index), 0), len(programs) - 1)](*args)


def _reduce(
    inner: Callable, avals: Sequence, *, jaxpr: Any, dimensions: Sequence[int], computation: Any
) -> Callable:
    """A reduction of the caller's own, by halves. Its body works on whole arrays as it does on numbers."""
    combine, (axis,), count = inner(jaxpr), _one(dimensions), len(avals) // 2
    order, length = (axis, *np.delete(range(avals[0].ndim), axis)), avals[0].shape[axis]
    whole = 1 << max(length - 1, 0).bit_length()

    def run(*args: Any) -> list:
        parts, half = [], whole
        for array, neutral in zip(args[:count], args[count:], strict=True):
            array = array.transpose(order)
            parts.append(np.empty((whole, *array.shape[1:]), array.dtype))
            parts[-1][:length], parts[-1][length:] = array, neutral
        while half := half // 2:
            parts = combine(*[part[:half] for part in parts], *[part[half:] for part in parts])
        return [part[0] for part in parts]

    return run


def _one(dimensions: Sequence[int]) -> Sequence[int]:
    if len(dimensions) != 1:
        raise TypeError("several axes")
    return dimensions


RULES: dict[str, Callable[..., Callable]] = {"while": _while, "scan": _scan, "cond": _cond, "reduce": _reduce}
