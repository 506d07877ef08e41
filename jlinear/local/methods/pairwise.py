"""Sums of a function over all pairs of a row and a query, as GPU kernels that write no term to memory.

Each thread keeps the sums of a few queries in its registers, and reads the rows one by one. Those are plain
float32 operations, so nothing is rounded to TF32. A derivative of such a sum is another one, over the rows or
over the queries. KeOps (Charlier and others, 2021) works in the same way.
"""

import functools
import warnings
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Primitive, primitives
from jax.interpreters import ad, batching, mlir

from ..._core import platforms

NO_GPU = "method='fused' is a GPU kernel, and this call runs on a CPU; use method='auto'"
BLOCK = 512  # rows or queries. A thread adds up one block at a time, which bounds the rounding.
_ROWS = 0
_QUERIES = 1
_THREADS = 128  # one warp group
_MOST_SUMS = 32  # in one kernel
_REGISTERS = 160  # of a thread's 255, for the numbers that it keeps throughout
_PROGRAMS = 2**13  # An H100 runs a few hundred at once. With this many, the last round wastes little.
_TRITON = "jax.experimental.pallas.triton"


class _Sum(NamedTuple):
    """A sum over flat lists of vectors."""

    term: Callable[[Sequence[Array]], Sequence[Array]]  # from each operand's entries, those of each result
    sides: tuple[int, ...]  # whether each operand belongs to the rows or to the queries
    kept: int  # the side for which there are results. The sum is over the other.
    results: int
    emulated: bool  # whether a CPU may stand in, as when a GPU is assumed for a test


def sum_over_rows(term: Callable, rows: object, queries: object, needed: Array) -> list[Array]:
    """For each query, the sum over the rows of each entry in the list `term(row, query)`.

    Args:
        term: A function that acts on its arguments entry by entry, and closes over no array.
        rows: A pytree of vectors, whose length is a multiple of BLOCK.
        queries: Likewise.
        needed: (blocks of rows, blocks of queries) flags. The other pairs of blocks are passed over.
    """
    leaves, tree = jax.tree.flatten((rows, queries))
    sides = (_ROWS,) * len(jax.tree.leaves(rows)) + (_QUERIES,) * len(jax.tree.leaves(queries))

    def flat_term(entries: Sequence[Array]) -> Sequence[Array]:
        return term(*jax.tree.unflatten(tree, entries))

    results = len(jax.eval_shape(flat_term, [jax.ShapeDtypeStruct((1,), leaf.dtype) for leaf in leaves]))
    total = _Sum(flat_term, sides, _QUERIES, results, platforms.current().emulated)
    return _sums.bind(needed, *leaves, total=total)


def _result_like(operands: Sequence[Array], total: _Sum) -> Array:
    """An operand with the shape and the type of each result."""
    pairs = zip(operands, total.sides, strict=True)
    return next(vector for vector, side in pairs if side == total.kept and vector.dtype.kind == "f")


class _Layout(NamedTuple):
    """How one kernel's work is shared among its programs."""

    chosen: slice  # the results that it finds
    lanes: int  # entries of the kept side in a program
    blocks: int  # of the other side, which a program adds up


def _with_plain_adds(term: Callable, entries: Sequence[Array]) -> list[Array]:
    """`term(entries)`. Derivatives are added with a primitive of their own, which Mosaic does not have."""
    with jax.disable_jit():
        traced = jax.make_jaxpr(term)(entries)
    equations = []
    for equation in traced.jaxpr.eqns:
        if equation.primitive is primitives.add_jaxvals_p:
            equation = equation.replace(primitive=jax.lax.add_p)
        equations.append(equation)
    return jax.core.eval_jaxpr(traced.jaxpr.replace(eqns=equations), traced.consts, *entries)


def _kernel(total: _Sum, layout: _Layout, place: Sequence[Array], *refs: jax.Ref) -> None:
    from jax.experimental import pallas as pl  # slow to load

    lengths, *operands, out = refs
    program, part = place
    here = pl.ds(program * layout.lanes, layout.lanes)
    own = {k: ref[here] for k, ref in enumerate(operands) if total.sides[k] == total.kept}
    own_block = jax.lax.div(program, np.int32(BLOCK // layout.lanes))
    zeros = [jnp.zeros(layout.lanes, out.dtype)] * out.shape[1]

    def add_block(step: Array, _: None) -> None:
        block = part * layout.blocks + step

        def add_pair(i: Array, sums: list[Array]) -> list[Array]:
            entries = []
            for k, ref in enumerate(operands):
                if k in own:
                    entries.append(own[k])
                else:
                    entries.append(jnp.full(layout.lanes, ref[block * BLOCK + i]))
            return list(map(jnp.add, sums, _with_plain_adds(total.term, entries)[layout.chosen]))

        sums = jax.lax.fori_loop(np.int32(0), lengths[own_block, block], add_pair, zeros)
        for column, found in enumerate(sums):
            out[part, column, here] += found

    for column, zero in enumerate(zeros):
        out[part, column, here] = zero
    jax.lax.fori_loop(np.int32(0), np.int32(layout.blocks), add_block, None)


def _over_grid(
    kernel: Callable, out: jax.ShapeDtypeStruct, grid: tuple[int, int], interpret: bool
) -> Callable:
    """The kernel on Triton, which serves more cards, or on Mosaic where JAX has dropped Triton."""
    from jax.experimental import pallas as pl

    def placed(*refs: jax.Ref) -> None:
        kernel([pl.program_id(0), pl.program_id(1)], *refs)

    if interpret:
        return pl.pallas_call(placed, out, grid=grid, interpret=True)
    if find_spec(_TRITON):
        options = import_module(_TRITON).CompilerParams(num_warps=_THREADS // 32, num_stages=1)
        return pl.pallas_call(placed, out, grid=grid, compiler_params=options)
    axes = "program", "part"
    return import_module("jax.experimental.pallas.mosaic_gpu").kernel(
        lambda *refs: kernel(list(map(jax.lax.axis_index, axes)), *refs),
        out_type=out,
        grid=grid,
        grid_names=axes,
    )


def _launch(needed: Array, *operands: Array, total: _Sum, interpret: bool) -> list[Array]:
    like = _result_like(operands, total)
    if total.kept == _QUERIES:
        needed = needed.T
    kernels = -(-total.results // _MOST_SUMS)
    columns = -(-total.results // kernels)
    lanes = BLOCK
    while lanes > _THREADS and lanes // _THREADS * (columns + total.sides.count(total.kept)) > _REGISTERS:
        lanes //= 2

    # The other side is cut into parts, each with sums of its own, until there are programs enough.
    programs = len(like) // lanes
    blocks = -(-needed.shape[1] // -(-_PROGRAMS // programs))
    lengths = jnp.pad(BLOCK * needed.astype(jnp.int32), ((0, 0), (0, -needed.shape[1] % blocks)))
    parts = lengths.shape[1] // blocks

    results: list[Array] = []
    for first in range(0, total.results, columns):
        count = min(columns, total.results - first)
        kernel = functools.partial(_kernel, total, _Layout(slice(first, first + count), lanes, blocks))
        shape = jax.ShapeDtypeStruct((parts, count, len(like)), like.dtype)
        results += list(_over_grid(kernel, shape, (programs, parts), interpret)(lengths, *operands).sum(0))
    return results


def _lower(interpret: bool, context: mlir.LoweringRuleContext, *operands: object, total: _Sum) -> Sequence:
    if interpret and not total.emulated:
        raise ValueError(NO_GPU)
    launch = functools.partial(_launch, total=total, interpret=interpret)
    with warnings.catch_warnings():  # The caller can do nothing about it.
        warnings.filterwarnings("ignore", "The Pallas Triton backend", DeprecationWarning)
        return mlir.lower_fun(launch)(context, *operands)


def _pick(items: Sequence, chosen: Sequence[int]) -> list:
    return [items[k] for k in chosen]


def _jvp(primals: Sequence[Array], tangents: Sequence[Array], *, total: _Sum) -> tuple[list, list]:
    count = len(total.sides)
    moving = [k for k, tangent in enumerate(tangents[1:]) if not isinstance(tangent, ad.Zero)]

    def term(entries: Sequence[Array]) -> Sequence[Array]:
        def of_moving(varied: list[Array]) -> Sequence[Array]:
            replaced = dict(zip(moving, varied, strict=True))
            return total.term([replaced.get(k, entries[k]) for k in range(count)])

        return jax.jvp(of_moving, (_pick(entries, moving),), (list(entries[count:]),))[1]

    linear = total._replace(term=term, sides=(*total.sides, *_pick(total.sides, moving)))
    return _sums.bind(*primals, total=total), _sums.bind(*primals, *_pick(tangents[1:], moving), total=linear)


def _transpose(cotangents: Sequence[Array], needed: Array, *operands: Array, total: _Sum) -> list:
    """The rows' cotangents are a sum over the queries, and the queries' a sum over the rows."""
    known = [k for k, operand in enumerate(operands) if not ad.is_undefined_primal(operand)]
    given = [k for k, cotangent in enumerate(cotangents) if not isinstance(cotangent, ad.Zero)]
    sides = (*_pick(total.sides, known), *[total.kept] * len(given))

    def term(wanted: list[int], entries: Sequence[Array]) -> Sequence[Array]:
        pulled = list(entries[len(known) :])
        zero = jnp.zeros_like(pulled[0])

        def forward(varied: list[Array]) -> list[Array]:
            placed = dict(zip(known + wanted, [*entries[: len(known)], *varied], strict=True))
            return _pick(total.term([placed.get(k, zero) for k in range(len(operands))]), given)

        return jax.vjp(forward, [zero] * len(wanted))[1](pulled)[0]

    found: dict[int, Array] = {}
    for side in _ROWS, _QUERIES:
        wanted = [k for k in range(len(operands)) if k not in known and total.sides[k] == side]
        if wanted and given:
            backward = _Sum(functools.partial(term, wanted), sides, side, len(wanted), total.emulated)
            sums = _sums.bind(needed, *_pick(operands, known), *_pick(cotangents, given), total=backward)
            found.update(zip(wanted, sums, strict=True))
    return [None, *map(found.get, range(len(operands)))]


def _batch(operands: Sequence[Array], axes: Sequence[int | None], *, total: _Sum) -> tuple[list, list]:
    """Each member of the batch has its own launch."""
    mapped = {k: jnp.moveaxis(operands[k], axis, 0) for k, axis in enumerate(axes) if axis is not None}

    def of_member(own: dict[int, Array]) -> list[Array]:
        return _sums.bind(*(own.get(k, operand) for k, operand in enumerate(operands)), total=total)

    return jax.lax.map(of_member, mapped), [0] * total.results


_sums = Primitive("pairwise_sums")
_sums.multiple_results = True
_sums.def_impl(lambda *operands, total: jax.jit(functools.partial(_sums.bind, total=total))(*operands))
_sums.def_abstract_eval(lambda _, *operands, total: [_result_like(operands, total)] * total.results)
mlir.register_lowering(_sums, functools.partial(_lower, False))
mlir.register_lowering(_sums, functools.partial(_lower, True), "cpu")
ad.primitive_jvps[_sums] = _jvp
ad.primitive_transposes[_sums] = _transpose
batching.primitive_batchers[_sums] = _batch
