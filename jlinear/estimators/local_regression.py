"""Locally weighted regression as a scikit-learn estimator."""

from typing import Any, Self

import jax
import numpy as np
from sklearn.base import MultiOutputMixin
from sklearn.utils.validation import check_is_fitted

from .._core.checks import check_choice
from .._core.labels import check_indexes
from ..frames.responses import row_values
from ..inference.student import check_level
from ..local.bands import Band, local_df, row_variances
from ..local.generalized import hypothesis
from ..local.geometry import Points
from ..local.inputs import check_local_model, read_local_model
from ..local.regression import LocalFit
from ..local.smoother import Smoother
from ..local.uncertainty import Noise, residual_df
from ..models import binomial
from ..models.model import Model
from .base import fitting
from .boundary import Regressor, feature_names, query_weights, regression_data, run, warn
from .linear_base import WANTS_OFFSET
from .local_bands import BandedEstimator
from .local_summary import summarise
from .summary import Summary

_VARIANCES = "auto", "constant", "robust", "correlated"
# For the usual kernels, tr LLᵀ is at least this share of tr L.
_SQUARED_SHARE = 0.7


class LocalRegression(MultiOutputMixin, Regressor, BandedEstimator):
    """Locally weighted regression, which with a `span` is R's `loess(surface="direct")`.

    `fit` takes X (m, d), and y (m,) or (m, r). `predict` takes queries (q, d), and returns (q,) or (q, r).

    Args:
        tau: A fixed bandwidth: one number, or one for each column. Dates count days. "each" tunes one
            for each predictor. With neither `tau` nor `span`, one τ is chosen by the criterion.
        span: The share of rows in each neighbourhood, or "auto" to choose it.
        degree: 0, 1 or 2.
        kernel: "gaussian" (the default with `tau`), "tricube" (the default with `span`), "epanechnikov",
            "triangular", "uniform", a `Kernel`, or a JAX function of the distance in bandwidths.
        robust_passes: How many times to refit with outliers weighted down. R's "symmetric" family is 3.
        scale: What each column is divided by, for distances: its SD ("std"), R's trimmed SD ("trimmed"), or
            nothing (None). "auto" is "trimmed", unless you give `tau` or `coordinates`.
        criterion: "loo", "gcv", "aicc", or "correlated" for a series whose noise is serially correlated.
            "auto" is "correlated" where the data show such noise, and otherwise "loo".
        coordinates: Names or positions of the columns in which distance is measured. The other columns are
            then the predictors, whose coefficients vary over the coordinates.
        method: As in `lwr`.
        model: A `Model`, such as `jl.poisson`, whose loss takes the place of the squared error. The work is
            then done in float64, and predictions are the model's h.

    Attributes:
        tau_, span_: The one in use. The other is None. For dates, τ is in days.
        curve_: The criterion that was used, and its score at each candidate, if the smoothing was chosen.
        irrelevant_: With `tau="each"`, whether the fit is as good without each predictor.

    `status_`, `leverage_`, `effective_df_`, `residual_df_` and `residual_scale_` are computed when read.

    Examples:
        >>> x = np.linspace(0, 1, 50)
        >>> print(jl.LocalRegression(tau=0.1).fit(x[:, None], 2 * x).predict([[0.25]]).round(3))
        [0.5]
    """

    __metadata_request__fit = __metadata_request__score = __metadata_request__predict = WANTS_OFFSET

    def __init__(
        self,
        tau: Any = None,
        span: Any = None,
        degree: int = 1,
        kernel: Any = None,
        robust_passes: int = 0,
        scale: str | None = "auto",
        *,
        criterion: str = "auto",
        coordinates: Any = None,
        method: str = "auto",
        model: Model | None = None,
    ) -> None:
        self.tau = tau
        self.span = span
        self.degree = degree
        self.kernel = kernel
        self.robust_passes = robust_passes
        self.scale = scale
        self.criterion = criterion
        self.coordinates = coordinates
        self.method = method
        self.model = model

    @fitting
    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """Keep the rows, and choose the smoothing if it was not given.

        For least squares, weights are precisions, as in R. With a `model`, they are the sizes of proportions
        or the exposures of rates, and an offset is added to each row's θᵀx.
        """
        check_indexes(X=X, offset=offset)
        model = check_local_model(self.model, offset)
        X, y, weights = regression_data(self, X, y, sample_weight, multi_output=model is None, copy=True)
        self._model = None
        self._offset = None
        if model is not None:
            X, y, weights = jax.tree.map(lambda array: array.astype(float), (X, y, weights))
            self._model = run(read_local_model, model, y, offset, self.robust_passes, self.method)
            self._offset = row_values("offset", offset, X)
        self._learn(X, y, weights, self.criterion, robust_passes=self.robust_passes, method=self.method)
        return self

    def summary(self) -> Summary:
        """The bandwidth and how it was chosen, the degrees of freedom, the noise and the statuses."""
        check_is_fitted(self)
        return summarise(self)

    def local_fit(self, X: Any, variance: str | None = None) -> LocalFit:
        """The value, slope, coefficients and status at each row of X, with no warning.

        A `variance`, as for `band`, adds standard errors and effective sample sizes. With a `model`, the
        value is θᵀx, before any offset and before h.
        """
        check_choice("variance", variance, (None, *_VARIANCES))
        points = self._queries(X)
        if variance and self._model is not None:
            raise ValueError("a model's standard errors come from band(X), or predict(X, return_std=True)")
        return self._fit_at(points, variance and self._variance(variance))

    def predict(
        self, X: Any, return_std: bool = False, *, variance: str | None = "auto", offset: Any = None
    ) -> Any:
        """The fit at each row of X, and with `return_std` its standard error."""
        if return_std and getattr(self, "_model", None) is not None:
            return self.band(X, variance=variance, correct_bias=False, offset=offset)[:2]
        variance = self._variance(variance)
        points = self._queries(X)
        offset = self._offsets(offset, X, points)
        fit = self._fit_at(points, variance if return_std else None, theta=False)
        self._warn(fit.status, points)
        self._warn_of_no_noise(fit)
        if self._model is not None:
            return hypothesis(fit.value + offset, self._local_model.model)[0]
        if return_std:
            return (fit.value, fit.stderr)
        return fit.value

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None) -> float:
        """R² of the predictions on these rows."""
        return self._r_squared(X, y, sample_weight, offset=offset)

    def predict_interval(
        self,
        X: Any,
        level: float = 0.95,
        kind: str = "confidence",
        *,
        variance: str | None = "auto",
        sample_weight: Any = None,
        correct_bias: bool = True,
        simultaneous: bool = False,
        derivative: Any = None,
        offset: Any = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper ends that `band` gives for the same arguments."""
        band = self.band(
            X,
            level,
            kind,
            variance=variance,
            sample_weight=sample_weight,
            correct_bias=correct_bias,
            simultaneous=simultaneous,
            derivative=derivative,
            offset=offset,
        )
        return band.lower, band.upper

    def band(
        self,
        X: Any,
        level: float = 0.95,
        kind: str = "confidence",
        *,
        variance: str | None = "auto",
        sample_weight: Any = None,
        correct_bias: bool = True,
        simultaneous: bool = False,
        derivative: Any = None,
        offset: Any = None,
    ) -> Band:
        """At each row of X: the bias-corrected estimate, its standard error, and the ends of a band.

        Args:
            kind: "confidence" for the curve, or "prediction" for a new row.
            variance: "constant" as in R, "robust" if the size of the noise may vary, or "correlated" if it is
                also serially correlated. "auto" chooses between the last two by the data.
            sample_weight: Each new row's precision.
            correct_bias: Allow for the bias of smoothing, without which a band misses peaks and troughs.
            simultaneous: Cover the whole curve over the range of X, and not each point alone.
            derivative: The band is for the slope in this column, by name or position. True is the only one.
                With `coordinates`, that slope is the column's varying coefficient.
            offset: Each new row's, for a fit that had one.
        """
        check_level(level)
        check_choice("kind", kind, ("confidence", "prediction"))
        target = self._target_of(derivative)
        smoother = self._band_smoother(correct_bias, simultaneous, target)
        points = self._queries(X)
        if self._model is not None and (kind, variance or "auto") != ("confidence", "auto"):
            raise ValueError("a model's band is for its curve, and takes no variance and no other kind")
        if kind == "prediction" and (simultaneous or target):
            raise ValueError(
                "a prediction band is for one new row, so it is neither simultaneous nor for a slope"
            )
        if target:
            offset = 0.0
        else:
            offset = self._offsets(offset, X, points)
        if self._model is not None:
            return self._model_band(points, offset, level, smoother, simultaneous)
        weights = query_weights(sample_weight, X, points.x)
        if kind == "confidence":
            weights = np.full_like(weights, np.inf)  # The curve is a new row that has no noise.
        return self._linear_band(points, level, smoother, simultaneous, self._variance(variance), weights)

    def _linear_band(
        self,
        points: Points,
        level: float,
        smoother: Smoother,
        simultaneous: bool,
        variance: str,
        weights: np.ndarray,
    ) -> Band:
        target = smoother.geometry.target
        fit = self._fit_with(smoother, points, variance)
        unbounded = self._unbounded(fit.status, points, smoother)
        self._warn_of_no_noise(fit)
        plain = not (self._corrects(smoother) or simultaneous or target)
        df = self._degrees_of_freedom(smoother, points, variance, fit, plain)
        critical = self._critical(level, df, smoother, points, simultaneous)
        stderr = np.where(unbounded[:, None], np.inf, fit.stderr)
        spread = np.hypot(stderr, fit.noise / np.sqrt(weights)[:, None])
        centre = fit.coefficients[:, target]
        half = (spread * critical).astype(spread.dtype)
        band = Band(centre, stderr, centre - half, centre + half)
        if self._y.ndim == 2:
            return band
        return Band(*(part[:, 0] for part in band))

    def _offsets(self, offset: Any, X: Any, points: Points) -> Any:
        if offset is None and self._offset is not None:
            raise ValueError(
                "the model was fitted with an offset and this call has none; pass offset=, or offset=0 for "
                "the fit without one, such as the rate for a unit of exposure"
            )
        if offset is None:
            return 0.0
        check_local_model(self._model, offset)
        check_indexes(X=X, offset=offset)
        return row_values("offset", offset, points.x)

    @property
    def _takes_labels(self) -> bool:
        return getattr(self._fitted_with["model"], "allows", None) is binomial.allows

    @property
    def _coefficient_names(self) -> list[str]:
        names = feature_names(self)
        return ["intercept", *(names[j] for j in self._distances.predictors)]

    def _coefficient_band(self, points: Points, term: int, level: float) -> Band:
        """The default band of one varying coefficient. The intercept is the fit where x is 0."""
        check_level(level)
        smoother = self._band_smoother(True, False, term)
        points = points._replace(x=points.x - self._unshifted(points))
        if self._model is None:
            return self._linear_band(points, level, smoother, False, "auto", np.full(len(points.x), np.inf))
        z, stderr, half = self._band_of_z(points, level, smoother, False)
        return Band(z, stderr, z - half, z + half)

    def _variance(self, variance: str | None) -> str:
        check_choice("variance", variance, (None, *_VARIANCES))
        check_is_fitted(self)
        if variance == "correlated":
            self._need_series()
        if variance in (None, "auto") and self._criterion == "correlated":
            return "correlated"
        return variance or "auto"

    def _correlated(self, smoother: Smoother, variance: str) -> dict[int, tuple[np.ndarray, float]]:
        """For each response whose noise counts as correlated, its `Series.powers` under this smoother."""
        if variance not in ("auto", "correlated"):
            return {}
        leverage = _SQUARED_SHARE * self._noise_at(smoother).leverage
        return {
            j: series.powers(self._X[:, 0], leverage)
            for j, series in enumerate(self._series)
            if variance == "correlated" or series.evident
        }

    def _degrees_of_freedom(
        self, smoother: Smoother, points: Points, variance: str, fit: LocalFit, plain: bool
    ) -> np.ndarray:
        """Those of each standard error, by query and response."""
        df = np.empty(fit.stderr.shape)
        correlated = self._correlated(smoother, variance)
        if variance == "constant":
            own = smoother.settings.degree == self._options["degree"]
            if own:
                df[:] = self.residual_df_
            else:
                df[:] = float(self._noise_at(smoother).delta1)
        elif plain:  # A local estimate of the noise rests on the neighbours alone.
            df[:] = 0.75 * np.maximum(fit.effective_size[:, None] / self._copies.counts.mean() - 1, 1)
        elif len(correlated) < df.shape[1]:
            regression = self._regression._replace(smoother=smoother)
            df[:] = run(local_df, regression, points, self._copies.counts)[:, None]
        for j, (_, serial_df) in correlated.items():
            df[:, j] = serial_df
        return df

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
        return self._once(
            "df", lambda: residual_df(self._neighbourhood, self._regression.weights, self._noise)
        )

    @property
    def residual_scale_(self) -> Any:
        """The SD of the noise at unit weight, for each response."""
        if self._y.ndim == 2:
            return self._noise.scale
        return float(self._noise.scale[0])

    @property
    def _noise(self) -> Noise:
        return self._noise_at(self._neighbourhood)

    def _fit_at(self, points: Points, variance: str | None = None, theta: bool = True) -> LocalFit:
        if self._model is not None:
            return self._model_fit(points)
        smoother = self._neighbourhood
        if variance and theta and len(self._coordinate_columns) and smoother.settings.degree:
            smoother = smoother.for_slopes_too()
        fit = self._fit_with(smoother, points, variance, self._unshifted(points) if theta else None)
        return fit.squeeze(response=self._y.ndim == 1, predictor=False)

    def _fit_with(self, smoother: Smoother, points: Points, variance: str | None, x: Any = None) -> LocalFit:
        at = self._regression._replace(smoother=smoother).at
        if variance is None:
            return run(at, points, x)
        noise = self._noise_at(smoother)
        if variance == "constant":
            return run(at, points, x, variance, noise)

        copies = self._copies.counts
        hc3 = self._corrects(smoother) and not smoother.geometry.target
        variances = row_variances(noise, copies, hc3)
        scale = noise.scale.copy()
        correlated = self._correlated(smoother, variance)
        for j, (powers, _) in correlated.items():
            variances[:, j] = copies * powers / np.where(self._weights > 0, self._weights, 1)
            scale[j] = 1  # This noise is known even where the fit leaves no residuals.
        fit = run(at, points, x, "robust", noise._replace(scale=scale, variances=variances))

        # A new row has no copies, and no neighbours whose noise adds to its own.
        new_row = fit.noise / np.sqrt(copies.mean())
        for j in correlated:
            new_row[:, j] = np.sqrt(self._series[j].variances(points.x[:, 0])) + 0 * new_row[:, j]
        return fit._replace(noise=new_row)

    def _warn_of_no_noise(self, fit: LocalFit) -> None:
        if fit.stderr is not None and not fit.status.any() and np.isnan(fit.stderr).any():
            warn(f"the fit passes through every row, so the standard errors are NaN; {self._widen}")
