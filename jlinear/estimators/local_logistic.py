"""Locally weighted logistic regression as a scikit-learn estimator."""

from typing import Any, Self

import jax
import numpy as np
from scipy.special import expit

from .._core.checks import check_choice, positive_number
from .._core.status import Status
from ..inference.student import check_level
from ..local.bands import Band
from ..local.geometry import Points
from ..local.likelihood import fit_likelihood
from ..local.regression import LocalFit, describe
from ..local.smoother import Smoother
from ..models.logistic import logistic
from .base import fitting
from .boundary import Classifier, class_data, run
from .local_base import LocalEstimator


class LocalLogisticRegression(Classifier, LocalEstimator):
    """At each query, logistic regression on the rows weighted by their distance from it.

    The arguments are those of `LocalRegression`. A bandwidth that is not given is chosen as for a local
    least-squares fit to the labels. The work is done in float64.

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
        scale: str | None = "auto",
        *,
        ridge: float = 1e-6,
        coordinates: Any = None,
    ) -> None:
        self.tau, self.span, self.degree, self.kernel = tau, span, degree, kernel
        self.scale, self.ridge, self.coordinates = scale, ridge, coordinates

    @fitting
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Keep the rows, and choose the smoothing if it was not given. Weights are counts."""
        self._ridge = positive_number("ridge", self.ridge)
        X, y, weights = jax.tree.map(lambda array: array.astype(float), class_data(self, X, y, sample_weight))
        self._learn(X, y, weights, "auto")
        return self

    def local_fit(self, X: Any) -> LocalFit:
        """The log-odds, with its slope, coefficients and status, at each row of X, with no warning."""
        return self._fit_at(self._queries(X))

    def decision_function(self, X: Any) -> np.ndarray:
        """The log-odds of the second class. It is NaN where there are no neighbours."""
        return self._decisions(X)

    def _scores(self, X: Any, **options: Any) -> np.ndarray:
        fit = self._fit_at(points := self._queries(X))
        self._warn(fit.status, points)
        return fit.value

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`."""
        return self._log_probabilities(X)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each class, in the order of `classes_`."""
        z = self.decision_function(X)
        return np.column_stack([expit(-z), expit(z)])

    def predict(self, X: Any) -> np.ndarray:  # type: ignore[override]
        """The likelier class. Where there are no neighbours, the commoner one."""
        z = self._scores(X)
        overall = np.average(self._y, weights=self._weights) - 0.5
        return self._likeliest(np.where(np.isnan(z), overall, z))

    def predict_interval(
        self,
        X: Any,
        level: float = 0.95,
        kind: str = "confidence",
        *,
        correct_bias: bool = True,
        simultaneous: bool = False,
        derivative: Any = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper ends of a band for the second class's probability.

        The options are those of `LocalRegression.predict_interval`. A `derivative` is that of the log-odds.
        """
        band = self._band(X, level, kind, correct_bias, simultaneous, derivative)
        return band.lower, band.upper

    def _band(
        self,
        X: Any,
        level: float,
        kind: str = "confidence",
        correct_bias: bool = True,
        simultaneous: bool = False,
        derivative: Any = None,
    ) -> Band:
        check_level(level)
        check_choice("kind", kind, ("confidence",))
        smoother, points = self._band_smoother(correct_bias, simultaneous, derivative), self._queries(X)
        found, status = self._solve(smoother, points, errors=True)
        unbounded = self._unbounded(status, points, smoother)
        target, empty = smoother.geometry.target, status == Status.NO_NEIGHBOURS
        z, stderr = np.where(empty, np.nan, found[:, target].T)
        stderr = stderr * np.sqrt(self._inflation(smoother))
        # Where the ridge sets the fit, the data put no bound on it that a standard error could show.
        unbounded |= np.isin(status, (Status.ONE_CLASS, Status.SEPARATED, Status.MAX_STEPS))
        if target and not self._has_indicators:
            unbounded |= status == Status.RANK_DEFICIENT
        critical = self._critical(level, np.full(len(z), np.inf), smoother if simultaneous else None, points)
        half = np.where(unbounded, np.inf, critical * stderr)
        if target:
            return Band(z, stderr, z - half, z + half)
        return Band(expit(z), expit(z) * expit(-z) * stderr, expit(z - half), expit(z + half))

    def _inflation(self, smoother: Smoother) -> float:
        """How many times the binomial variance is too small, for rows that are copies or in runs."""
        inflation = float(self._copies.counts.mean())
        for series in self._series:
            if series.evident:
                noise = run(self._regression._replace(smoother=smoother.for_values()).noise)
                inflation *= series.inflation(noise.leverage.sum() / 2)
        return inflation

    def _solve(
        self, smoother: Smoother, points: Points, errors: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        rows = self._regression
        data = smoother.for_values(), rows.y, rows.weights, points
        return run(fit_likelihood, logistic, *data, self._ridge, errors)

    def _fit_at(self, points: Points) -> LocalFit:
        smoother, x = self._regression.smoother, self._unshifted(points)
        fit = describe(*self._solve(smoother, points), x, x.shape[1], smoother.settings.degree)
        return fit.squeeze(response=True, predictor=False)
