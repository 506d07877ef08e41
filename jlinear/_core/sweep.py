"""A *sweep* is a sum whose terms are chosen at run time, and which every JAX transform accepts.

A `while_loop` skips what is not needed but has no reverse mode, and a `scan` pays for every step. Here a
step reads parts of some arrays, and adds its results into parts of others. The derivative of such a loop is
another one, with the reads and the writes swapped. So nothing is stored, and nothing skipped is paid for.

Its caller gives three things. The *walk* is the loop, which says where each step reads and adds. The *plan*
is the arrays that steer the walk. The *term* is what one step computes.

The loop is traced only when the program is lowered, so its sizes can suit the platform at no cost.
"""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from . import platforms
from .interpreter.program import EXPANSIONS
from .sorting import gather
from .types import PyTree
from .vmap_rule import AxisData, mapped_axis_first


class At(NamedTuple):
    """Parts of an array, on its leading axes.

    A window must lie inside the array. An entry that lies outside reads as zero, and is not written.
    """

    starts: Array  # (..., k)
    sizes: tuple[int | None, ...]  # for each of the k axes, a window's length, or None for one entry
    inside: bool = False  # a promise that every entry lies inside, which spares the test


WHOLE = None


def entries(index: Array, inside: bool = False) -> At:
    """What `array[index]` holds."""
    return At(index.astype(jnp.int32)[..., None], (None,), inside)


def sweep(walk: Callable, plan: PyTree, term: Callable, inputs: dict, outputs: dict) -> dict:
    """Add up `term` over the steps of a `walk`. Neither function may close over traced values.

    Args:
        walk: `walk(plan, visit, totals)` loops as it likes, with `totals = visit(totals, places, hint)` at
            each step. `places` has an `At`, or WHOLE, for each name in `inputs` and `outputs`.
        plan: The arrays that steer the walk. They have no derivatives.
        term: `term(hint, **parts)` gives a part for each name in `outputs`.
        inputs: Pytrees of arrays, by name.
        outputs: What the totals start from, likewise.
    """
    plan_leaves, plan_tree = jax.tree.flatten(lax.stop_gradient(plan))
    leaves, in_tree = jax.tree.flatten(inputs)
    starts, out_tree = jax.tree.flatten(outputs)

    def flat_walk(plan: Sequence[Array], visit: Callable, totals: list[Array]) -> list[Array]:
        def by_name(totals: list[Array], places: dict[str, At | None], hint: PyTree = ()) -> list[Array]:
            return visit(totals, places.__getitem__, hint)

        return walk(jax.tree.unflatten(plan_tree, plan), by_name, totals)

    def flat_term(hint: PyTree, parts: Sequence[Array], _: object) -> list[Array]:
        return jax.tree.leaves(term(hint, **jax.tree.unflatten(in_tree, parts)))

    loop = _Loop(
        walk=flat_walk,
        term=flat_term,
        steering=len(plan_leaves),
        reads=_name_of_each_leaf(inputs),
        writes=_name_of_each_leaf(outputs),
        platform=platforms.assuming.value,
    )
    operands = map(jnp.asarray, (*plan_leaves, *leaves, *starts))
    return jax.tree.unflatten(out_tree, _sweep.bind(*operands, loop=loop))


def _name_of_each_leaf(trees: dict) -> tuple[str, ...]:
    return tuple(path[0].key for path, _ in jax.tree.leaves_with_path(trees))


def zeros(shapes: PyTree) -> PyTree:
    """A pytree of zeros, from one of shapes and types."""
    return jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)


class _Loop(NamedTuple):
    """A sweep over flat lists. The operands are the plan's `steering` arrays, the inputs and the totals."""

    walk: Callable
    term: Callable  # (hint, the inputs' parts, the shapes of the outputs' parts) -> those parts
    steering: int
    reads: tuple[Hashable, ...]  # the name of each input's place
    writes: tuple[Hashable, ...]
    platform: platforms.Platform | None  # if it was known when the sweep was written

    def split(self, operands: Sequence) -> tuple[Sequence, Sequence, Sequence]:
        totals = self.steering + len(self.reads)
        return operands[: self.steering], operands[self.steering : totals], operands[totals:]


def _axes(array: Array, at: At) -> tuple[tuple[int, ...], ...]:
    """The part's axes that come from the array, the array's axes that are dropped, and those indexed."""
    dropped = tuple(axis for axis, size in enumerate(at.sizes) if size is None)
    first = at.starts.ndim - 1
    return tuple(range(first, first + array.ndim - len(dropped))), dropped, tuple(range(len(at.sizes)))


def _read(array: Array, at: At | None) -> Array:
    if at is None:
        return array
    sizes = (*(size or 1 for size in at.sizes), *array.shape[len(at.sizes) :])
    numbers = lax.GatherDimensionNumbers(*_axes(array, at))
    if at.inside or any(at.sizes):
        mode = "promise_in_bounds"
    else:
        mode = "fill"
    return lax.gather(array, at.starts, numbers, sizes, mode=mode, fill_value=array.dtype.type(0).item())


def _add(array: Array, at: At | None, part: Array) -> Array:
    if at is None:
        return array + part
    # One window is quicker as a slice than as a scatter.
    if at.starts.size == len(at.sizes) and (at.inside or any(at.sizes)):
        corner = [*at.starts.ravel(), *[jnp.int32(0)] * (array.ndim - len(at.sizes))]
        part = part.reshape(*(size or 1 for size in at.sizes), *array.shape[len(at.sizes) :])
        old = lax.dynamic_slice(array, corner, part.shape, allow_negative_indices=False)
        return lax.dynamic_update_slice(array, old + part, corner, allow_negative_indices=False)
    return lax.scatter_add(
        array, at.starts, part, lax.ScatterDimensionNumbers(*_axes(array, at)), mode="drop"
    )


def _run(*operands: Array, loop: _Loop, lowered_for: platforms.Platform | None = None) -> list[Array]:
    plan, inputs, totals = loop.split(operands)

    def visit(totals: list[Array], place: Callable, hint: PyTree) -> list[Array]:
        parts = [_read(array, place(name)) for array, name in zip(inputs, loop.reads, strict=True)]
        targets = list(zip(totals, map(place, loop.writes), strict=True))
        found = loop.term(hint, parts, lambda k: jax.eval_shape(lambda: _read(*targets[k])))
        return [_add(*target, part) for target, part in zip(targets, found, strict=True)]

    with platforms.assuming(loop.platform or lowered_for or platforms.current(*operands)):
        return loop.walk(plan, visit, list(totals))


def _pick(items: Sequence, chosen: Sequence[int]) -> tuple:
    return tuple(items[k] for k in chosen)


def _place(values: Sequence, chosen: Sequence[int], others: Sequence) -> list:
    """`others`, with `values` at the chosen positions."""
    found = dict(zip(chosen, values, strict=True))
    return [found.get(k, other) for k, other in enumerate(others)]


def _jvp(primals: Sequence[Array], tangents: Sequence, *, loop: _Loop) -> tuple[list, list]:
    """The change of the totals is the same walk, with each term's change for its term."""
    plan, inputs, totals = loop.split(primals)
    _, tangents, carried = loop.split(tangents)
    count = len(loop.reads)
    moving = [k for k, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]
    real = [k for k, total in enumerate(totals) if jnp.issubdtype(total.dtype, jnp.floating)]

    def term(hint: PyTree, parts: Sequence[Array], shape: Callable) -> tuple[Array, ...]:
        def of_moving(*varied: Array) -> tuple[Array, ...]:
            return _pick(loop.term(hint, _place(varied, moving, parts[:count]), shape), real)

        return jax.jvp(of_moving, _pick(parts, moving), tuple(parts[count:]))[1]

    linear = loop._replace(
        term=term, reads=loop.reads + _pick(loop.reads, moving), writes=_pick(loop.writes, real)
    )
    starts = map(ad.instantiate_zeros, _pick(carried, real))
    changes = _sweep.bind(*plan, *inputs, *_pick(tangents, moving), *starts, loop=linear)
    return _sweep.bind(*primals, loop=loop), _place(changes, real, carried)


def _transpose(cotangents: Sequence, *operands: PyTree, loop: _Loop) -> list:
    """The backward pass is the same walk again. It reads where the totals were, and adds into the inputs."""
    plan, inputs, totals = loop.split(operands)
    linear = [k for k, array in enumerate(inputs) if ad.is_undefined_primal(array)]
    known = [k for k in range(len(inputs)) if k not in linear]
    given = [k for k, cotangent in enumerate(cotangents) if not isinstance(cotangent, ad.Zero)]

    def term(hint: PyTree, parts: Sequence[Array], shape: Callable) -> tuple[Array, ...]:
        fixed = _place(parts[: len(known)], known, inputs)
        pulled = tuple(parts[len(known) :])

        def forward(*varied: Array) -> tuple[Array, ...]:
            found = loop.term(hint, _place(varied, linear, fixed), lambda k: pulled[given.index(k)])
            return _pick(found, given)

        return jax.linear_transpose(forward, *map(shape, range(len(linear))))(pulled)

    reads = _pick(loop.reads, known) + _pick(loop.writes, given)
    starts = zeros([inputs[k].aval for k in linear])
    backward = loop._replace(term=term, reads=reads, writes=_pick(loop.reads, linear))
    found = _sweep.bind(*plan, *_pick(inputs, known), *_pick(cotangents, given), *starts, loop=backward)
    passed_on = [k for k, total in enumerate(totals) if ad.is_undefined_primal(total)]
    carried = _place(_pick(cotangents, passed_on), passed_on, [None] * len(totals))
    return [None] * len(plan) + _place(found, linear, [None] * len(inputs)) + carried


class _OfMember(NamedTuple):
    """The name of a place under `vmap`."""

    name: Hashable
    mapped: bool  # whether its array has a first axis for the members


def _within(member: Array, place: Callable, which: _OfMember) -> At | None:
    """Where one member's part lies."""
    at = place(which.name)
    if not which.mapped:
        return at
    if at is WHOLE:
        return entries(member, inside=True)
    first = jnp.broadcast_to(member, (*at.starts.shape[:-1], 1))
    return At(jnp.concatenate([first, at.starts], axis=-1), (None, *at.sizes), at.inside)


def _batch(axis: AxisData, operands: Sequence[Array], axes: Sequence, *, loop: _Loop) -> tuple[list, list]:
    """Each member of the batch takes its own walk in turn, so none waits for the steps of another."""
    mapped = [place is not None for place in axes]
    if not any(mapped):
        return _sweep.bind(*operands, loop=loop), [None] * len(loop.writes)
    plan, inputs, totals = loop.split(mapped_axis_first(operands, axes))
    plan_mapped, inputs_mapped, totals_mapped = loop.split(mapped)

    def walk(plan: Sequence[Array], visit: Callable, totals: list[Array]) -> list[Array]:
        def of_member(member: Array, totals: list[Array]) -> list[Array]:
            def visit_own(totals: list[Array], place: Callable, hint: object) -> list[Array]:
                return visit(totals, functools.partial(_within, member, place), hint)

            own_plan = list(plan)
            for k in np.flatnonzero(plan_mapped).tolist():
                own_plan[k] = gather(plan[k], member)
            return loop.walk(own_plan, visit_own, totals)

        return lax.fori_loop(jnp.int32(0), jnp.int32(axis.size), of_member, totals)

    totals = list(totals)
    for k, total in enumerate(totals):
        if not totals_mapped[k]:
            totals[k] = jnp.broadcast_to(total, (axis.size, *total.shape))
    reads = tuple(map(_OfMember, loop.reads, inputs_mapped))
    writes = tuple(_OfMember(name, True) for name in loop.writes)
    found = _sweep.bind(*plan, *inputs, *totals, loop=loop._replace(walk=walk, reads=reads, writes=writes))
    return found, [0] * len(found)


_sweep = Primitive("sweep")
_sweep.multiple_results = True
_sweep.def_impl(_run)
_sweep.def_abstract_eval(lambda *operands, loop: [a.update(weak_type=False) for a in loop.split(operands)[2]])
mlir.register_lowering(_sweep, mlir.lower_fun(functools.partial(_run, lowered_for=platforms.GPU)))
mlir.register_lowering(_sweep, mlir.lower_fun(functools.partial(_run, lowered_for=platforms.CPU)), "cpu")
EXPANSIONS[_sweep.name] = _run
ad.primitive_jvps[_sweep] = _jvp
ad.primitive_transposes[_sweep] = _transpose
batching.fancy_primitive_batchers[_sweep] = _batch
