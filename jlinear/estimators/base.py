"""The estimators' base class, for results that are computed when they are read."""

import functools

from sklearn.base import BaseEstimator


class Unavailable(AttributeError, ValueError):
    """This fit has no such result, so `hasattr` is false."""


class Estimator(BaseEstimator):
    """An estimator whose properties may take long to compute."""

    def __dir__(self) -> list[str]:
        # To list or show an estimator, scikit-learn reads every name in here. The class still lists them all.
        lazy = property | functools.cached_property
        names = [n for n in object.__dir__(self) if not isinstance(getattr(type(self), n, None), lazy)]
        return [name for name in names if hasattr(self, name)]
