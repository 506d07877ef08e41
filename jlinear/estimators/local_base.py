"""What the two local estimators share: their columns, their neighbourhoods and the choice of smoothing."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from .._core.checks import check_choice, positive_number
from .._core.status import Status
from ..local import selection
from ..local.geometry import Points
from ..local.regression import LocalFit, Regression
from ..local.settings import check_settings, check_tau, column_scales
from ..local.smoother import Smoother
from .boundary import feature_names, query_data, run, warn

_REMEDIES = {
    "largest": "so a global fit describes these data as well, or there are too few rows to tell",
    "smallest": "so the data may be free of noise, or have repeated or correlated rows; set it yourself",
}


class LocalEstimator(BaseEstimator):
    """Keeps the training set as plain arrays, so that a pickle holds none of the engine's classes."""

    tau: Any
    span: Any
    degree: int
    kernel: Any
    scale: str | None
    coordinates: Any

    @property
    def status_(self) -> Status:
        """OK if the fit at every training row is, and otherwise the commonest other status."""
        check_is_fitted(self)
        status = self._fit_at(self._points(self._X)).status
        return Status(int(np.argmax(np.bincount(status, status != Status.OK))))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_derived"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"_derived": {}})

    def _once(self, name: str, compute: Callable[[], Any]) -> Any:
        """Something that follows from the training set, found when it is first needed."""
        check_is_fitted(self)
        if name not in self._derived:
            self._derived[name] = run(compute)
        return self._derived[name]

    def _fit_at(self, points: Points) -> LocalFit:
        raise NotImplementedError

    def _learn(
        self, X: np.ndarray, y: np.ndarray, weights: Any, criterion: str = "loo", **options: Any
    ) -> None:
        """Keep the rows, and settle the neighbourhood."""
        check_choice("criterion", criterion, selection.CRITERIA)
        self._X, self._y, self._weights = X, y, np.ones(len(X), X.dtype) if weights is None else weights
        self._coordinate_columns = self._find_coordinates()
        self._options = {"degree": self.degree, "kernel": self.kernel, "scale": self.scale, **options}
        self._check_settings(self.tau, self.span)
        self.tau_ = self.span_ = self.curve_ = self.irrelevant_ = None
        if isinstance(self.span, str):
            check_choice("span", self.span, ("auto",))
            self._choose("span", selection.choose_span, criterion)
        elif self.span is not None:
            self.span_ = positive_number("span", self.span)
        elif self.tau is None or isinstance(self.tau, str):
            check_choice("tau", self.tau, (None, "each"))
            self._choose("tau", selection.choose_each_tau if self.tau else selection.choose_tau, criterion)
        else:
            tau = np.array(check_tau(self.tau, self._points(X).at.shape[1]), float)
            self.tau_ = tau if tau.ndim else float(tau)
        self._derived: dict[str, Any] = {"regression": run(self._build)}

    def _choose(self, name: str, choose: Any, criterion: str) -> None:
        setattr(self, f"{name}_", 1.0)
        smoother, weights, y = self._smoother(), self._weights, self._y.reshape(len(self._X), -1)
        scale = column_scales(smoother.points.at, weights, smoother.settings.scale)
        with jax.enable_x64(True):
            # Outliers would sway the criterion, so a second choice is made with them weighted down.
            for again in range(2 if smoother.settings.robust_passes else 1):
                weights = weights * self._build().robust if again else weights
                choice = choose(selection.Trial.of(smoother, scale, y, weights, criterion))
                setattr(self, f"{name}_", choice.value)
        self.curve_, self.irrelevant_ = choice.curve, choice.irrelevant
        if choice.end:
            warn(f"the best {name} is the {choice.end}, at the end of the range, {_REMEDIES[choice.end]}")

    def _check_settings(self, tau: Any, span: Any) -> Any:
        points = self._points(self._X[:1])
        return check_settings(points.x.shape[1], points.at.shape[1], tau=tau, span=span, **self._options)

    def _smoother(self) -> Smoother:
        points, settings = self._points(self._X), self._check_settings(self.tau_, self.span_)
        settings = settings if self.span_ is None else settings.with_span(self.span_, *points.x.shape)
        return Smoother.of(
            points, settings, column_scales(points.at, self._weights, settings.scale), self.tau_
        )

    def _build(self) -> Regression:
        return Regression.of(self._smoother(), self._y.reshape(len(self._X), -1), self._weights)

    @property
    def _regression(self) -> Regression:
        return self._once("regression", self._build)

    def _find_coordinates(self) -> np.ndarray:
        """The positions of the columns that are coordinates, in the order given."""
        if self.coordinates is None:
            return np.zeros(0, int)
        names = feature_names(self)
        given = np.atleast_1d(np.array(self.coordinates, object)).tolist()
        positions: dict[Any, int] = {
            **{name: j for j, name in enumerate(names)},
            **{j: j % len(names) for j in range(-len(names), len(names))},
        }
        if unknown := [column for column in given if isinstance(column, bool) or column not in positions]:
            raise ValueError(f"coordinates names {unknown[0]!r}, but the columns of X are {names}")
        found = [positions[column] for column in given]
        if not 0 < len(set(found)) == len(found) < len(names):
            raise ValueError(
                "coordinates must name some columns of X once each, and leave at least one as a predictor"
            )
        return np.array(found)

    def _points(self, X: np.ndarray) -> Points:
        if not len(self._coordinate_columns):
            return Points(X, None)
        return Points(np.delete(X, self._coordinate_columns, axis=1), X[:, self._coordinate_columns])

    def _queries(self, X: Any) -> Points:
        return self._points(query_data(self, X).astype(self._X.dtype, copy=False))
