"""XLA's slices, gathers and scatters. A window that starts outside its array is moved inside, or dropped."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


def _window(shape: Sequence[int], sizes: Sequence[int]) -> Callable[[Sequence], tuple[slice, ...]]:
    limits = [(length - size, size) for length, size in zip(shape, sizes, strict=True)]

    def at(starts: Sequence) -> tuple[slice, ...]:
        found = []
        for start, (most, size) in zip(starts, limits, strict=True):
            start = min(max(int(start), 0), most) if most else 0
            found.append(slice(start, start + size))
        return tuple(found)

    return at


def dynamic_slice(operand: Any, *_: Any, slice_sizes: Sequence[int]) -> Callable:
    at = _window(operand.shape, slice_sizes)
    return lambda array, *starts: array[at(starts)]


def dynamic_update_slice(operand: Any, update: Any, *_: Any) -> Callable:
    at = _window(operand.shape, update.shape)

    def run(array: np.ndarray, part: np.ndarray, *starts: Any) -> np.ndarray:
        array = np.array(array)
        array[at(starts)] = part
        return array

    return run


def _places(operand: Any, indices: Any, numbers: Sequence[Sequence[int]], sizes: Sequence[int]) -> Callable:
    """From the starts: an index on each of the operand's axes, and which windows lie inside it."""
    window_axes, dropped, indexed, batched, batches = numbers
    if not indexed:
        raise TypeError("no index")
    ndim, kept = indices.ndim - 1 + len(window_axes), np.delete(range(operand.ndim), [*dropped, *batched])
    outer = [axis for axis in range(ndim) if axis not in window_axes]
    layout = [indices.shape[outer.index(axis)] if axis in outer else 1 for axis in range(ndim)]

    def along(axis: int, length: int) -> np.ndarray:
        return np.arange(length).reshape([length if other == axis else 1 for other in range(ndim)])

    offsets = [np.zeros([1] * ndim, int)] * operand.ndim
    for axis, there in zip(kept, window_axes, strict=True):
        offsets[axis] = along(there, sizes[axis])
    for axis, there in zip(batched, batches, strict=True):
        offsets[axis] = along(outer[there], operand.shape[axis])

    def places(starts: np.ndarray) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
        index, inside = list(offsets), np.ones(layout, bool)
        for k, axis in enumerate(indexed):
            start = starts[..., k].reshape(layout).astype(int)
            moved = np.minimum(np.maximum(start, 0), operand.shape[axis] - sizes[axis])
            index[axis], inside = index[axis] + moved, inside & (moved == start)
        return tuple(index), inside

    return places


class Gather:
    def __init__(
        self,
        operand: Any,
        indices: Any,
        *,
        dimension_numbers: Any,
        slice_sizes: Any,
        mode: Any,
        fill_value: Any = None,
    ) -> None:
        self._places = _places(operand, indices, dimension_numbers, slice_sizes)
        self._fill = operand.dtype.type(fill_value) if mode.name == "FILL_OR_DROP" else None

    def at(self, starts: np.ndarray) -> Callable:
        """The gather from these starts, which a program often knows before it runs."""
        index, inside = self._places(starts)
        if self._fill is None or inside.all():
            return operator.itemgetter(index)
        return lambda array: np.where(inside, array[index], self._fill)

    def __call__(self, array: np.ndarray, starts: np.ndarray) -> np.ndarray:
        return self.at(starts)(array)


def _scatter(
    combine: np.ufunc | None,
    operand: Any,
    indices: Any,
    updates: Any,
    *,
    dimension_numbers: Any,
    mode: Any,
    update_jaxpr: Any = None,
    update_consts: Any = (),
) -> Callable:
    if combine is None and update_jaxpr is not None and update_jaxpr.eqns:
        raise TypeError("a scatter that applies a function")
    window_axes, dropped, _, batched, _ = dimension_numbers
    lengths = iter(updates.shape[axis] for axis in window_axes)
    sizes = [1 if axis in (*dropped, *batched) else next(lengths) for axis in range(operand.ndim)]
    places = _places(operand, indices, dimension_numbers, sizes)

    def run(array: np.ndarray, starts: np.ndarray, parts: np.ndarray) -> np.ndarray:
        array, (index, inside) = np.array(array), places(starts)
        if mode.name != "CLIP" and not inside.all():
            *spread, inside = np.broadcast_arrays(*index, inside)
            index, parts = tuple(axis[inside] for axis in spread), np.asarray(parts)[inside]
        if combine is None:
            array[index] = parts
        else:
            combine.at(array, index, parts)
        return array

    return run


SCATTERS = {
    name: functools.partial(_scatter, combine)
    for name, combine in [("scatter", None), ("scatter-add", np.add), ("scatter-max", np.maximum)]
}
