"""Locally weighted logistic regression as a scikit-learn estimator."""

from typing import Any, Self

import jax
import numpy as np
from scipy.special import expit

from .._core.checks import positive_number
from ..local.geometry import Points
from ..local.logistic import fit_logistic
from ..local.regression import LocalFit, describe
from .boundary import Classifier, class_data, run
from .local_base import LocalEstimator


class LocalLogisticRegression(Classifier, LocalEstimator):
    """At each query, logistic regression on the rows weighted by their distance from it.

    The arguments are those of `LocalRegression`. A bandwidth that is not given is chosen by the leave-one-out
    error of a local least-squares fit to the labels. The work is done in float64.

    Args:
        ridge: The penalty on ‖θ‖² / 2, beside the neighbours' mean loss. It keeps the probability finite
            where the neighbours are of one class or separated.
    """

    def __init__(
        self,
        tau: Any = None,
        span: Any = None,
        degree: int = 1,
        kernel: Any = None,
        scale: str | None = None,
        *,
        ridge: float = 1e-6,
        coordinates: Any = None,
    ) -> None:
        self.tau, self.span, self.degree, self.kernel = tau, span, degree, kernel
        self.scale, self.ridge, self.coordinates = scale, ridge, coordinates

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Keep the rows, and choose the smoothing if it was not given. Weights are counts."""
        self._ridge = positive_number("ridge", self.ridge)
        data = class_data(self, X, y, sample_weight)
        self._learn(*jax.tree.map(lambda array: array.astype(float), data))
        return self

    def local_fit(self, X: Any) -> LocalFit:
        """The log-odds, with its slope, coefficients and status, at each row of X, with no warning."""
        return self._fit_at(self._queries(X))

    def decision_function(self, X: Any) -> np.ndarray:
        """The log-odds of the second class. It is NaN where there are no neighbours."""
        fit = self._fit_at(points := self._queries(X))
        self._warn(fit.status, points)
        return fit.value

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each class, in the order of `classes_`."""
        z = self.decision_function(X)
        return np.column_stack([expit(-z), expit(z)])

    def predict(self, X: Any) -> np.ndarray:  # type: ignore[override]
        """The likelier class. Where there are no neighbours, the commoner one."""
        z = self.decision_function(X)
        overall = np.average(self._y, weights=self._weights) - 0.5
        return self.classes_[(np.where(np.isnan(z), overall, z) >= 0).astype(int)]

    def _fit_at(self, points: Points) -> LocalFit:
        rows = self._regression
        fit = run(fit_logistic, rows.smoother, rows.y, rows.weights, self._ridge, points)
        x, degree = self._unshifted(points), rows.smoother.settings.degree
        fit = describe(fit.coefficients, fit.status, x, x.shape[1], degree)
        return fit.squeeze(response=True, predictor=False)
