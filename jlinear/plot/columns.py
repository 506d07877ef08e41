"""A user's arrays, series and frames, as named columns of numbers to draw."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib import dates

from .._core.checks import as_array


class Column(NamedTuple):
    """One variable: its name, the numbers that the model sees, and the numbers that its axis shows."""

    name: str
    values: np.ndarray
    shown: np.ndarray
    is_date: bool

    def show(self, grid: np.ndarray) -> np.ndarray:
        """Where other values of the variable lie on the axis."""
        sites, first = np.unique(self.values, return_index=True)
        if len(sites) == 1:
            return self.shown[0] + grid - sites[0]
        slope = (self.shown[first[-1]] - self.shown[first[0]]) / (sites[-1] - sites[0])
        return np.interp(grid, sites, self.shown[first]) + slope * (grid - np.clip(grid, sites[0], sites[-1]))


def read_columns(argument: str, table: Any, count: int, names: Any) -> list[Column]:
    """The columns of a frame, a series or an array, under `names` if they have none of their own."""
    if hasattr(table, "columns"):
        parts = [table[name] for name in table.columns]
    elif np.ndim(table) == 2:
        parts = list(np.asarray(table).T)
    else:
        parts = [table]
    if len(parts) != count:
        raise ValueError(
            f"{argument} must have {count} column{'s' * (count > 1)} for this plot, not {len(parts)}"
        )
    columns = []
    for part, default in zip(parts, names, strict=False):
        array = np.atleast_1d(part)
        if array.size == 0:
            raise ValueError(f"{argument} is empty")
        is_date = array.dtype.kind == "M" or hasattr(array[0], "toordinal")
        shown = dates.date2num(array) if is_date else as_array(argument, array, (1,)).astype(float)
        values = array.astype(float) if array.dtype.kind == "M" else shown
        columns.append(Column(str(getattr(part, "name", None) or default), values, shown, is_date))
    return columns


def read_predictors(model: Any, X: Any, count: int, shown: Any) -> list[Column]:
    columns = read_columns(
        "X", X, count, getattr(model, "feature_names_in_", ["x"] if count == 1 else ["x0", "x1"])
    )
    if shown is None:
        return columns
    labels = read_columns("shown", shown, count, [column.name for column in columns])
    check_length("shown", labels[0], X)
    return [label._replace(values=column.values) for label, column in zip(labels, columns, strict=True)]


def read_target(model: Any, y: Any, X: Any) -> Column:
    """y as numbers. For a classifier it is 1 for the second class, else 0."""
    if hasattr(model, "classes_"):
        if not np.isin(y, model.classes_).all():
            raise ValueError(f"y holds labels other than the model's classes, {model.classes_.tolist()}")
        (column,) = read_columns("y", np.asarray(y) == model.classes_[1], 1, [f"P({model.classes_[1]})"])
    else:
        (column,) = read_columns("y", y, 1, ["y"])
    check_length("y", column, X)
    return column


def check_length(argument: str, column: Column, X: Any) -> None:
    if len(column.values) != len(X):
        raise ValueError(f"{argument} has {len(column.values)} rows, but X has {len(X)}")
