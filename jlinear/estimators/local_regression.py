"""Locally weighted regression as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
from scipy.special import stdtrit
from sklearn.base import MultiOutputMixin
from sklearn.utils.validation import check_is_fitted

from .._core.checks import check_choice
from ..inference.student import check_level
from ..local.geometry import Points
from ..local.regression import LocalFit
from ..local.uncertainty import Noise, residual_df
from .boundary import Regressor, query_weights, regression_data, run, warn
from .local_base import LocalEstimator


class LocalRegression(MultiOutputMixin, Regressor, LocalEstimator):
    """Locally weighted regression, which with a `span` is R's `loess(surface="direct")`.

    Args:
        tau: A fixed bandwidth: one number, or one for each column, and for dates a duration. "each" tunes one
            for each predictor. With neither `tau` nor `span`, one τ is chosen by the criterion.
        span: The share of rows in each neighbourhood, or "auto" to choose it.
        degree: 0, 1 or 2.
        kernel: "gaussian" (the default with `tau`), "tricube" (the default with `span`), "epanechnikov",
            "triangular", "uniform", a `Kernel`, or a JAX function of the distance in bandwidths.
        robust_passes: How many times to refit with outliers weighted down. R's "symmetric" family is 3.
        scale: Divide each column by its SD ("std"), or by R's trimmed SD ("trimmed"), for distances.
        criterion: "loo", "gcv" or "aicc".
        coordinates: Names or positions of the columns in which distance is measured. The other columns are
            then the predictors, whose coefficients vary over the coordinates.
        method: As in `lwr`.

    Attributes:
        tau_, span_: The one in use. The other is None. For dates, τ is in the column's ticks.
        curve_: The criterion at each candidate, if the smoothing was chosen.
        irrelevant_: With `tau="each"`, whether the fit is as good without each predictor.

    `status_`, `leverage_`, `effective_df_`, `residual_df_` and `residual_scale_` are computed when read.
    """

    def __init__(
        self,
        tau: Any = None,
        span: Any = None,
        degree: int = 1,
        kernel: Any = None,
        robust_passes: int = 0,
        scale: str | None = None,
        *,
        criterion: str = "loo",
        coordinates: Any = None,
        method: str = "auto",
    ) -> None:
        self.tau, self.span, self.degree, self.kernel = tau, span, degree, kernel
        self.robust_passes, self.scale, self.criterion = robust_passes, scale, criterion
        self.coordinates, self.method = coordinates, method

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Keep the rows, and choose the smoothing if it was not given. Weights are precisions, as in R."""
        data = regression_data(self, X, y, sample_weight, multi_output=True, copy=True)
        self._learn(*data, self.criterion, robust_passes=self.robust_passes, method=self.method)
        return self

    def local_fit(self, X: Any, variance: str | None = None) -> LocalFit:
        """The value, slope, coefficients and status at each row of X, with no warning.

        `variance="constant"` or `"robust"` adds standard errors and effective sample sizes.
        """
        check_choice("variance", variance, (None, "constant", "robust"))
        return self._fit_at(self._queries(X), variance)

    def predict(self, X: Any, return_std: bool = False, *, variance: str = "constant") -> Any:
        """The fit at each row of X, and with `return_std` its standard error."""
        check_choice("variance", variance, ("constant", "robust"))
        fit = self._warned(self._queries(X), variance if return_std else None)
        return (fit.value, fit.stderr) if return_std else fit.value

    def predict_interval(
        self,
        X: Any,
        level: float = 0.95,
        kind: str = "confidence",
        *,
        variance: str = "constant",
        sample_weight: Any = 1.0,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper ends of a pointwise band: for the curve, or for a new row ("prediction").

        `variance="robust"` lets the size of the noise vary. `sample_weight` is each new row's precision.
        Neither band allows for smoothing bias.
        """
        check_level(level)
        check_choice("kind", kind, ("confidence", "prediction"))
        check_choice("variance", variance, ("constant", "robust"))
        points = self._queries(X)
        weights, fit = query_weights(sample_weight, X, points.x), self._warned(points, variance)
        df = np.full(len(fit.value), self.residual_df_ if variance == "constant" else 0.0)
        if variance == "robust":  # A local estimate of the noise rests on the neighbours alone.
            df = np.maximum(fit.effective_size - 1, 1) * 0.75
        spread = (
            fit.stderr if kind == "confidence" else np.hypot(fit.stderr, (fit.noise.T / np.sqrt(weights)).T)
        )
        half = (spread.T * stdtrit(df, (1 + level) / 2)).T.astype(spread.dtype)
        return fit.value - half, fit.value + half

    @property
    def leverage_(self) -> np.ndarray:
        """Each training row's weight in its own fit: the diagonal of the smoother matrix L."""
        return self._noise.leverage

    @property
    def effective_df_(self) -> float:
        """The effective number of parameters, tr L."""
        return float(self.leverage_.sum())

    @property
    def residual_df_(self) -> float:
        """The degrees of freedom of the residual scale: R's δ₁² / δ₂ up to 2,048 rows, and δ₁ beyond."""
        return self._once("df", lambda: residual_df(self._regression.smoother, self._weights, self._noise))

    @property
    def residual_scale_(self) -> Any:
        """The SD of the noise at unit weight, for each response."""
        return self._noise.scale if self._y.ndim == 2 else float(self._noise.scale[0])

    @property
    def _noise(self) -> Noise:
        check_is_fitted(self)
        self._check_size(len(self._X))
        return self._once("noise", lambda: self._regression.noise())

    def _fit_at(self, points: Points, variance: str | None = None, theta: bool = True) -> LocalFit:
        x = self._unshifted(points) if theta else None
        fit = run(self._regression.at, points, x, variance, variance and self._noise)
        return fit.squeeze(response=self._y.ndim == 1, predictor=False)

    def _warned(self, points: Points, variance: str | None) -> LocalFit:
        fit = self._fit_at(points, variance, theta=False)
        self._warn(fit.status, points)
        if fit.stderr is not None and not fit.status.any() and np.isnan(fit.stderr).any():
            warn(f"the fit passes through every row, so the standard errors are NaN; {self._widen}")
        return fit
