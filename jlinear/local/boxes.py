"""Sorting points into the boxes of a sparse grid, in chunks of equal length that suit matrix products."""

from typing import NamedTuple

import numpy as np

CHUNK = 128


class Boxes(NamedTuple):
    """The occupied boxes of a grid, numbered in the order of their cells."""

    axes: list[np.ndarray]  # for each axis, the occupied cells
    keys: np.ndarray  # for each box, its flat index among the products of those
    box: np.ndarray  # for each point
    position: list[np.ndarray]  # for each axis, where each point lies in its box, from 0 to 1

    @property
    def cells(self) -> np.ndarray:
        """Each box's cell on each axis, (boxes, axes)."""
        ranks = np.unravel_index(self.keys, [len(axis) for axis in self.axes])
        return np.column_stack([axis[rank] for axis, rank in zip(self.axes, ranks, strict=True)])

    def find(self, corners: np.ndarray, side: int) -> np.ndarray:
        """The boxes of the square with each corner, (corners, side, …). An empty cell gives the box count."""
        key, found = np.zeros(len(corners), int), np.ones(len(corners), bool)
        for j, axis in enumerate(self.axes):
            cells = (corners[:, j, None] + np.arange(side)).reshape(-1, *[1] * j, side)
            rank = np.searchsorted(axis[:-1], cells)
            key, found = key[..., None] * len(axis) + rank, found[..., None] & (axis[rank] == cells)
        box = np.searchsorted(self.keys[:-1], key)
        return np.where(found & (self.keys[box] == key), box, len(self.keys))


def _distinct(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct integers and each value's rank among them, by counting where that beats sorting."""
    low = values.min()
    if values.max() - low > 4 * len(values):
        return np.unique(values, return_inverse=True)
    values = values - low
    present = np.bincount(values) > 0
    return np.flatnonzero(present) + low, (np.cumsum(present) - 1).take(values)


def find_boxes(points: np.ndarray, widths: np.ndarray) -> Boxes:
    """Place each point. The widths have few binary digits, so that a position is exact at any origin."""
    axes, ranks, position = [], [], []
    for column, width in zip(points.T, widths, strict=True):
        column = np.ascontiguousarray(column, float)
        cell = np.floor(column / width)
        position.append((column - cell * width) / width)
        axis, rank = _distinct(cell.astype(np.int64))
        axes.append(axis)
        ranks.append(rank)
    if len(axes) == 1:
        return Boxes(axes, np.arange(len(axes[0])), ranks[0], position)
    return Boxes(axes, *_distinct(np.ravel_multi_index(ranks, [len(axis) for axis in axes])), position)


class Chunks(NamedTuple):
    """A layout of points in which each chunk holds points of one box."""

    box: np.ndarray  # for each chunk
    slot: np.ndarray  # for each point, its flat place in the layout; -1 if its box was not chosen
    length: int  # chunks, with spare ones at the end

    def spread(self, columns: list[np.ndarray], dtype: np.dtype) -> np.ndarray:
        """The points' values as (columns, chunks, CHUNK), with zeros in the unused slots."""
        out = np.zeros((len(columns), self.length * CHUNK), dtype)
        for row, column in zip(out, columns, strict=True):
            row[self.slot] = column
        out[:, -1] = 0
        return out.reshape(len(columns), self.length, CHUNK)


def lay_out(boxes: Boxes, chosen: np.ndarray, spare: int) -> Chunks:
    """Give the chosen boxes their chunks, in the order given. `box` then counts among the chosen."""
    counts = np.bincount(boxes.box)
    chunks = -(-counts[chosen] // CHUNK)
    first_slot = np.full(len(counts), -len(boxes.box))
    first_slot[chosen] = (np.cumsum(chunks) - chunks) * CHUNK
    # A stable sort of narrow integers is a radix sort.
    order = np.argsort(boxes.box.astype(np.min_scalar_type(len(counts))), kind="stable")
    slot = np.empty_like(order)
    slot[order] = np.maximum(
        np.arange(len(order)) + np.repeat(first_slot - (np.cumsum(counts) - counts), counts), -1
    )
    box = np.concatenate(
        [np.repeat(np.arange(len(chosen), dtype=np.int32), chunks), np.zeros(spare, np.int32)]
    )
    return Chunks(box, slot, len(box))
