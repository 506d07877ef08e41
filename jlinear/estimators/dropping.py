"""`drop_missing=True`: a row with a missing entry is left out of every argument that has rows."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np
from sklearn.base import BaseEstimator

from .._core.checks import check_switch
from .._core.labels import check_indexes
from ..frames.formula import columns_read, with_variables
from ..frames.missing import missing_rows, only_rows

Params = ParamSpec("Params")
Result = TypeVar("Result")
Self = TypeVar("Self")

_WITH_ROWS = ("X", "y", "sample_weight", "offset", "groups")


def on_complete_rows(
    method: Callable[Concatenate[Self, Params], Result],
) -> Callable[Concatenate[Self, Params], Result]:
    """A method that learns from rows. If it is a fit, it counts in `n_dropped_` those that it left out."""
    signature = inspect.signature(method)
    adds = method.__name__ == "partial_fit"

    @functools.wraps(method)
    def call(self: Any, /, *args: Params.args, **kwargs: Params.kwargs) -> Result:
        check_switch("drop_missing", self.drop_missing)
        dropped = 0
        if self.drop_missing:
            bound = signature.bind(self, *args, **kwargs)
            dropped = _drop(self, bound.arguments)
            result = method(*bound.args, **bound.kwargs)
        else:
            result = method(self, *args, **kwargs)
        if adds:
            dropped += getattr(self, "n_dropped_", 0)
        if isinstance(result, BaseEstimator):
            self.n_dropped_ = dropped
        return result

    return call


def _drop(estimator: Any, arguments: dict[str, Any]) -> int:
    """Replace the arguments by their complete rows, and count the others."""
    names = None
    if estimator.formula is not None:
        arguments["X"] = with_variables(estimator.formula, arguments["X"])
        names = columns_read(estimator.formula, arguments["X"], getattr(estimator, "absorb", None))
    given = {name: arguments[name] for name in _WITH_ROWS if _has_rows(arguments.get(name))}
    check_indexes(**given)
    missing = missing_rows(arguments["X"], names)
    for name, value in given.items():
        if name == "X":
            continue
        own = missing_rows(value)
        if len(own) != len(missing):
            raise ValueError(f"{name} has {len(own)} rows, but X has {len(missing)}")
        missing |= own
    if not missing.any():
        return 0
    if missing.all():
        raise ValueError("every row has a missing entry, so none is left to fit")
    arguments.update({name: only_rows(value, ~missing) for name, value in given.items()})
    return int(np.sum(missing))


def _has_rows(value: Any) -> bool:
    """One number, such as `offset=0`, serves all rows."""
    return isinstance(value, list | tuple) or len(getattr(value, "shape", ())) > 0
