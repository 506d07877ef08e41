"""The tiled method's products as one GPU kernel, in which no weight is ever written to memory.

Each thread keeps the sums of a few queries in its registers, and reads the rows one by one. Those are plain
float32 multiply-adds, so nothing is rounded to TF32.

The kernel finds S[c, j] = Σᵢ A[c, i] · W(i, j) · (PᵀQ)[i, j]. A change of the distances has the form PᵀQ, and
S is linear in each of A, P and Q. So its derivatives, forward and backward, are the same kernel again.
"""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, mlir

from ..._core import platforms
from ..distances import expand
from ..geometry import Geometry, Sample, sees
from ..kernels import Kernel
from .tiled import QueryTile

NO_GPU = "method='fused' is a GPU kernel, and this call runs on a CPU; use method='auto'"
_MOST_COLUMNS = 64  # whose sums one thread keeps
_RUN = 512  # terms that one thread adds up, which also bounds the rounding
_THREADS = 128


@dataclasses.dataclass(frozen=True)
class _Weight:
    """W: a power of the kernel, differentiated `order` times in u²."""

    kernel: Kernel
    power: int
    leave_out: bool
    causal: bool
    emulated: bool  # whether a CPU may stand in, as when a GPU is assumed for a test
    order: int = 0
    flipped: bool = False  # whether the sum is over the queries, with a result for each row

    def __call__(self, row: Sequence[Array], query: Sequence[Array], numbers: Sequence[Array]) -> Array:
        """From a row's coordinates, and a query's coordinates and then its sharpness."""
        far = float(jnp.finfo(row[0].dtype).max) ** 0.45
        u2 = sum(((r - q) * s) ** 2 for r, q, s in zip(row, query, query[len(row) :], strict=False))
        weight = self._derivative(jnp.minimum(u2, far**2), self.order)
        if not (self.leave_out or self.causal):
            return weight
        return jnp.where(sees(numbers[1], numbers[0], self.leave_out, self.causal), weight, 0)

    def _derivative(self, u2: Array, order: int) -> Array:
        if not order:
            return functools.reduce(jnp.multiply, [self.kernel.of_square(u2)] * self.power)
        return jax.jvp(lambda u2: self._derivative(u2, order - 1), (u2,), (jnp.ones_like(u2),))[1]


def product(geometry: Geometry, rows: Sample, tile: QueryTile, *columns: Array) -> tuple[Array, ...]:
    """The first columns (count, rows) times the weights, and the second times their squares."""
    queries = tile.queries
    sharpness = geometry.sharpness(queries)
    masked, emulated = rows.number is not None and queries.number is not None, platforms.current().emulated
    numbers = [part.number if masked else np.zeros(len(part.x), np.int32) for part in (rows, queries)]
    gates = [jnp.zeros((0, len(part.x)), sharpness.dtype) for part in (rows, queries)]

    def times(power: int, A: Array) -> Array:
        if not len(A):
            return gates[1]
        masks = geometry.leave_out and masked, geometry.causal and masked
        weight = _Weight(geometry.kernel, power, *masks, emulated)
        return _sums.bind(A, *gates, rows.at.T, queries.at.T, sharpness.T, *numbers, weight=weight)

    return tuple(times(power, A) for power, A in enumerate(columns, start=1))


def _kernel(
    weight: _Weight, columns: int, gates: int, lanes: int, run: int, place: Sequence, *refs: Any
) -> None:
    from jax.experimental import pallas as pl

    (summed, summed_numbers, A, kept, kept_numbers, out), (block, part, group) = refs, place
    here = pl.ds(block * lanes, lanes)
    own, own_numbers = [kept[k, here] for k in range(kept.shape[0])], kept_numbers[here]

    def add(i: Array, sums: list[Array]) -> list[Array]:
        i = part * run + i
        other = [summed[i, k] for k in range(summed.shape[1])]
        sides, numbers = (other[gates:], own[gates:]), (summed_numbers[i], own_numbers)
        w = weight(*sides[::-1], numbers[::-1]) if weight.flipped else weight(*sides, numbers)
        if gates:
            w *= sum(p * q for p, q in zip(other[:gates], own, strict=False))
        return [total + A[i, group * columns + c] * w for c, total in enumerate(sums)]

    sums = jax.lax.fori_loop(np.int32(0), np.int32(run), add, [jnp.zeros(lanes, out.dtype)] * columns)
    for c, total in enumerate(sums):
        out[part, group * columns + c, here] = total


def _over_grid(
    kernel: Callable, out: jax.ShapeDtypeStruct, grid: tuple[int, ...], interpret: bool
) -> Callable:
    """The kernel on Triton, which serves more cards, or on Mosaic where JAX has dropped Triton."""
    from jax.experimental import pallas as pl  # slow to load

    call = functools.partial(
        pl.pallas_call, lambda *refs: kernel(list(map(pl.program_id, range(3))), *refs), out, grid=grid
    )
    if interpret:
        return call(interpret=True)
    if find_spec(triton := "jax.experimental.pallas.triton"):
        return call(compiler_params=import_module(triton).CompilerParams(num_warps=4, num_stages=1))
    axes = "block", "part", "group"
    return import_module("jax.experimental.pallas.mosaic_gpu").kernel(
        lambda *refs: kernel(list(map(jax.lax.axis_index, axes)), *refs),
        out_type=out,
        grid=grid,
        grid_names=axes,
    )


def _launch(A: Array, P: Array, Q: Array, *where: Array, weight: _Weight, interpret: bool) -> Array:
    rows, queries, sharpness, *numbers = where
    sides = [rows, jnp.vstack([queries, jnp.broadcast_to(sharpness, queries.shape)])]
    (summed, kept), numbers = (sides[::-1], numbers[::-1]) if weight.flipped else (sides, numbers)
    (count, m), n, groups = A.shape, kept.shape[1], -(-len(A) // _MOST_COLUMNS)
    columns, run = -(-count // groups), min(_RUN, m)
    lanes = _THREADS * (4 if columns + len(P) + len(kept) <= 40 else 2)

    def padded(array: Array, size: int, mode: str = "edge") -> Array:
        return jnp.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, -array.shape[-1] % size)], mode)

    grid = -(-n // lanes), -(-m // run), groups
    kernel = functools.partial(_kernel, weight, columns, len(P), lanes, run)
    shape = jax.ShapeDtypeStruct((grid[1], groups * columns, grid[0] * lanes), A.dtype)
    parts = _over_grid(kernel, shape, grid, interpret)(
        padded(jnp.vstack([P, summed]), run).T,
        padded(numbers[0], run),
        padded(padded(A, run, "constant").T, columns, "constant"),
        padded(jnp.vstack([Q, kept]), lanes),
        padded(numbers[1], lanes),
    )
    return parts.sum(axis=0)[:count, :n]


def _lower(interpret: bool, context: Any, *operands: Any, weight: _Weight) -> Any:
    if interpret and not weight.emulated:
        raise ValueError(NO_GPU)
    launch = functools.partial(_launch, weight=weight, interpret=interpret)
    with warnings.catch_warnings():  # The caller can do nothing about it.
        warnings.filterwarnings("ignore", "The Pallas Triton backend", DeprecationWarning)
        return mlir.lower_fun(launch, multiple_results=False)(context, *operands)


def _jvp(primals: Sequence[Array], tangents: Sequence, *, weight: _Weight) -> tuple[Array, Array]:
    (A, P, Q), where, changes = primals[:3], primals[3:], []
    for k, tangent in enumerate(tangents[:3]):
        if not isinstance(tangent, ad.Zero) and tangent.size:
            changes.append(_sums.bind(*primals[:k], tangent, *primals[k + 1 :], weight=weight))
    if not all(isinstance(tangent, ad.Zero) for tangent in tangents[3:6]):
        about_middle = functools.partial(expand, middle=jnp.sort(where[1])[:, where[1].shape[1] // 2])
        sides, moves = jax.jvp(
            about_middle, tuple(where[:3]), tuple(map(ad.instantiate_zeros, tangents[3:6]))
        )
        for pair in (moves[0], sides[1]), (sides[0], moves[1]):  # u² is sides[0].T @ sides[1].
            gates = map(_each_product, (P, Q), pair[::-1] if weight.flipped else pair)
            changes.append(
                _sums.bind(A, *gates, *where, weight=dataclasses.replace(weight, order=weight.order + 1))
            )
    value = _sums.bind(*primals, weight=weight)
    return value, functools.reduce(jnp.add, changes) if changes else jnp.zeros_like(value)


def _each_product(gate: Array, factor: Array) -> Array:
    return jax.lax.collapse(gate[:, None] * factor[None], 0, 2) if len(gate) else factor


def _transpose(pulled: Any, A: Any, P: Any, Q: Any, *where: Array, weight: _Weight) -> list:
    found: list[Array | None] = [None] * (3 + len(where))
    pulled, flipped = ad.instantiate_zeros(pulled), dataclasses.replace(weight, flipped=not weight.flipped)
    if ad.is_undefined_primal(A):
        found[0] = _sums.bind(pulled, Q, P, *where, weight=flipped)
    elif ad.is_undefined_primal(P):
        found[1] = _sums.bind(Q, pulled, A, *where, weight=flipped)
    else:
        found[2] = _sums.bind(P, A, pulled, *where, weight=weight)
    return found


_sums = Primitive("fused_moments")
_sums.def_impl(lambda *operands, weight: jax.jit(functools.partial(_sums.bind, weight=weight))(*operands))
_sums.def_abstract_eval(lambda A, P, Q, *_, weight: A.update(shape=(A.shape[0], Q.shape[1])))
mlir.register_lowering(_sums, functools.partial(_lower, False))
mlir.register_lowering(_sums, functools.partial(_lower, True), "cpu")
ad.primitive_jvps[_sums] = _jvp
ad.primitive_transposes[_sums] = _transpose
