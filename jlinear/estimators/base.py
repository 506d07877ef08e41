"""The estimators' base class: a fit that is whole or absent, results that wait to be read, and pickling."""

import functools
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

from sklearn.base import BaseEstimator

from . import stored

Params = ParamSpec("Params")
Fitted = TypeVar("Fitted", bound="Estimator")


class Unavailable(AttributeError, ValueError):
    """This fit has no such result, so `hasattr` is false."""


class Estimator(BaseEstimator):
    """An estimator whose properties may take long to compute."""

    # The options at the last fit. Whatever describes that fit reads these, since `set_params` may follow it.
    _fitted_with: dict[str, Any]

    def __dir__(self) -> list[str]:
        # To list or show an estimator, scikit-learn reads every name in here. The class still lists them all.
        lazy = property | functools.cached_property
        names = [n for n in object.__dir__(self) if not isinstance(getattr(type(self), n, None), lazy)]
        return [name for name in names if hasattr(self, name)]

    def __getstate__(self) -> dict[str, Any]:
        return stored.stamp(super().__getstate__())

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(stored.upgrade(type(self), state))


def fitting(
    method: Callable[Concatenate[Fitted, Params], Fitted],
) -> Callable[Concatenate[Fitted, Params], Fitted]:
    """A method that fits. It records the options, and if it fails it leaves the estimator as it was."""

    @functools.wraps(method)
    def call(self: Fitted, /, *args: Params.args, **kwargs: Params.kwargs) -> Fitted:
        before = dict(vars(self))
        try:
            self._fitted_with = self.get_params(deep=False)
            return method(self, *args, **kwargs)
        except BaseException:
            self.__dict__ = before
            raise

    return call
