"""A function with its own rule for `vmap`, which can still be differentiated in reverse.

`jax.custom_batching.custom_vmap` has no reverse mode. Here a derivative simply opens the function up, so the
rule serves every `vmap` that lies inside the innermost derivative.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from . import platforms
from .interpreter.program import EXPANSIONS
from .types import PyTree


class AxisData(Protocol):
    """What JAX tells a batching rule of the mapped axis."""

    size: int


class _Call(NamedTuple):
    function: Callable
    shapes: Callable
    rule: Callable
    arguments: jax.tree_util.PyTreeDef
    results: jax.tree_util.PyTreeDef
    platform: platforms.Platform | None  # if it was known when the call was written


def with_vmap_rule(function: Callable, shapes: Callable, rule: Callable) -> Callable:
    """`function`, of pytrees of arrays. It is traced only once every `vmap` has given it its final shapes.

    Args:
        function: It may not close over traced values.
        shapes: From the arguments, the shapes and types of the result.
        rule: `rule(size, *mapped, *args)` is given a flag for each leaf of the arguments, and the mapped
            axis comes first in the flagged ones. It returns the result with such flags of its own, or None
            to leave the work to `vmap`.
    """

    def call(*args: PyTree) -> PyTree:
        leaves, arguments = jax.tree.flatten(args)
        results = jax.tree.structure(shapes(*args))
        description = _Call(function, shapes, rule, arguments, results, platforms.assuming.value)
        return jax.tree.unflatten(results, _ruled.bind(*map(jnp.asarray, leaves), call=description))

    return call


def _run(*leaves: Array, call: _Call, lowered_for: platforms.Platform | None = None) -> list[Array]:
    with platforms.assuming(call.platform or lowered_for or platforms.assuming.value):
        return jax.tree.leaves(call.function(*call.arguments.unflatten(leaves)))


def _result_types(*avals: jax.core.ShapedArray, call: _Call) -> list[jax.core.ShapedArray]:
    shapes = jax.tree.leaves(call.shapes(*call.arguments.unflatten(avals)))
    return [jax.core.ShapedArray(leaf.shape, leaf.dtype) for leaf in shapes]


def _jvp(primals: Sequence[Array], tangents: Sequence, *, call: _Call) -> tuple[list, list]:
    moving = [k for k, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]

    def of_moving(*varied: Array) -> list[Array]:
        leaves = list(primals)
        for k, leaf in zip(moving, varied, strict=True):
            leaves[k] = leaf
        return _run(*leaves, call=call)

    values, changes = jax.jvp(of_moving, [primals[k] for k in moving], [tangents[k] for k in moving])
    for k, change in enumerate(changes):
        if change.dtype == jax.dtypes.float0:
            changes[k] = ad.Zero(jax.typeof(values[k]).to_tangent_aval())
    return values, changes


def mapped_axis_first(arrays: Sequence[Array], axes: Sequence[int | None]) -> list[Array]:
    """The arrays, with the axis that `vmap` maps over in front wherever there is one."""
    arrays = list(arrays)
    for k, place in enumerate(axes):
        if place is not None:
            arrays[k] = jnp.moveaxis(arrays[k], place, 0)
    return arrays


def _batch(axis: AxisData, leaves: Sequence[Array], axes: Sequence, *, call: _Call) -> tuple[list, list]:
    mapped = [place is not None for place in axes]
    if not any(mapped):
        return _ruled.bind(*leaves, call=call), [None] * call.results.num_leaves
    leaves = mapped_axis_first(leaves, axes)

    with platforms.assuming(call.platform):
        found = call.rule(axis.size, *call.arguments.unflatten(mapped), *call.arguments.unflatten(leaves))
    if found is None:
        results = jax.vmap(functools.partial(_run, call=call), _axes(mapped))(*leaves)
        return results, [0] * len(results)
    results, flags = found
    return jax.tree.leaves(results), _axes(jax.tree.leaves(flags))


def _axes(flags: Sequence[bool]) -> list[int | None]:
    return [0 if flag else None for flag in flags]


_ruled = Primitive("with_vmap_rule")
_ruled.multiple_results = True
_ruled.def_impl(lambda *leaves, call: jax.jit(functools.partial(_run, call=call))(*leaves))
_ruled.def_abstract_eval(_result_types)
mlir.register_lowering(_ruled, mlir.lower_fun(functools.partial(_run, lowered_for=platforms.GPU)))
mlir.register_lowering(_ruled, mlir.lower_fun(functools.partial(_run, lowered_for=platforms.CPU)), "cpu")
EXPANSIONS[_ruled.name] = _run
ad.primitive_jvps[_ruled] = _jvp
batching.fancy_primitive_batchers[_ruled] = _batch
