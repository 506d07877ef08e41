"""What the two local estimators share: their columns, their neighbourhoods and the choice of smoothing."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._core.checks import BOOLEANS, check_choice, positive_number
from .._core.status import Status
from ..local import selection
from ..local.bands import critical_values, for_band, path_length
from ..local.geometry import Points
from ..local.regression import LocalFit, Regression
from ..local.robust import Passes
from ..local.serial import FEWEST_SITES, Serial, measure_serial
from ..local.settings import check_settings, column_scales
from ..local.smoother import Smoother
from .bandwidths import find_coordinates, find_slope, read_tau, time_metric
from .base import Estimator
from .boundary import encoding_of, query_data, run, warn, warn_statuses

_REMEDIES = {
    "largest": "so a global fit describes these data as well, or there are too few rows to tell",
    "smallest": "so the data may be free of noise, or have repeated or correlated rows; set it yourself",
}


class LocalEstimator(Estimator):
    """Keeps the training set as plain arrays, so that a pickle holds none of the engine's classes."""

    tau: Any
    span: Any
    degree: int
    kernel: Any
    scale: str | None
    coordinates: Any
    _metric: np.ndarray | None  # what a span divides each coordinate by, where some are times
    _criterion = "loo"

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
        self._coordinate_columns = find_coordinates(self.coordinates, encoding := encoding_of(self))
        self._options = {"degree": self.degree, "kernel": self.kernel, "scale": self.scale, **options}
        self._check_settings(self.tau, self.span)
        self._criterion = criterion
        if criterion == "correlated":
            self._warn_of_spacing()
        self.tau_ = self.span_ = self.curve_ = self.irrelevant_ = None
        at, measured = self._points(X).at, self._points(np.arange(X.shape[1])[None, :]).at[0]
        columns = [encoding.columns[j] for j in encoding.sources[measured]]
        shared = self.scale is None and self.tau is None
        self._metric = time_metric(columns, at, self._weights) if shared else None
        if isinstance(self.span, str):
            check_choice("span", self.span, ("auto",))
            self._choose("span", selection.choose_span, criterion)
        elif self.span is not None:
            self.span_ = positive_number("span", self.span)
        elif self.tau is None or (isinstance(self.tau, str) and self.tau == "each"):
            each = self.tau and criterion != "correlated"
            self._choose("tau", selection.choose_each_tau if each else selection.choose_tau, criterion)
        else:
            scales = None if self.scale is None else column_scales(at, self._weights, self.scale)
            tau = read_tau(self.tau, encoding, measured, scales)
            self.tau_ = tau if tau.ndim else float(tau)
        self._derived: dict[str, Any] = {"regression": run(self._build)}

    def _choose(self, name: str, choose: Any, criterion: str) -> None:
        setattr(self, f"{name}_", 1.0)
        smoother, weights, y = self._smoother(), self._weights, self._y.reshape(len(self._X), -1)
        scale = self._scales(smoother.points, self._metric)
        self._check_size(len(y))
        with jax.enable_x64(True):
            # The passes' own y has no outlier so huge that its square overflows.
            y = Passes(smoother, y, weights).y if smoother.settings.robust_passes else y
            # Outliers would sway the criterion, so a second choice is made with them weighted down.
            for again in range(2 if smoother.settings.robust_passes else 1):
                robust = self._build().robust if again else None
                weights = weights if robust is None else weights * robust
                noise = self._serial(robust, y) if criterion == "correlated" else ()
                choice = choose(trial := selection.Trial.of(smoother, scale, y, weights, criterion, noise))
                in_ticks = name == "tau" and self._metric is not None
                setattr(
                    self,
                    f"{name}_",
                    self._scales(smoother.points, self._metric) * choice.value if in_ticks else choice.value,
                )
            suspect = criterion != "correlated" and hasattr(self, "criterion") and choice.end != "largest"
            serial = trial.misled_by(name, float(np.max(choice.value))) if suspect else None
        self.curve_, self.irrelevant_ = choice.curve, choice.irrelevant
        if serial:
            warn(
                f"the noise looks serially correlated (ρ = {serial.rho:.2f}), so the chosen {name} "
                "follows it and the bands are too narrow; use criterion='correlated'"
            )
        elif choice.end:
            warn(f"the best {name} is the {choice.end}, at the end of the range, {_REMEDIES[choice.end]}")

    def _serial(self, robust: np.ndarray | None, y: np.ndarray | None = None) -> list[Serial]:
        """Each response's serially correlated noise, without the rows that robust passes all but dropped."""
        if self._X.shape[1] > 1:
            raise ValueError(
                f"correlated noise runs along one predictor, but X has {self._X.shape[1]} columns"
            )
        weights = self._weights if robust is None else self._weights * (robust > 0.05)
        noise = measure_serial(self._X[:, 0], self._y.reshape(len(weights), -1) if y is None else y, weights)
        if not noise:
            raise ValueError(
                f"correlated noise takes at least {FEWEST_SITES} different values of X to measure"
            )
        return noise

    def _warn_of_spacing(self) -> None:
        """One ρ from each row to the next cannot describe both rows that are close and rows that are far."""
        self._serial(None)
        quarters = np.array_split(np.diff(np.unique(self._X[self._weights > 0, 0])), 4)
        if max(steps := list(map(np.median, quarters))) > 4 * min(steps) and len(quarters[-1]) >= 20:
            warn(
                "the rows are much closer in one part of X than in another, and the noise is given one "
                "correlation, so bands may be too narrow where they are close; fit the parts separately"
            )

    def _band_smoother(self, correct_bias: bool, simultaneous: bool, derivative: Any) -> Smoother:
        """The smoother behind a band with these options."""
        check_is_fitted(self)
        check_choice("correct_bias", correct_bias, BOOLEANS)
        check_choice("simultaneous", simultaneous, BOOLEANS)
        encoding = encoding_of(self)
        predictors = self._points(np.arange(len(encoding.sources))[None, :]).x[0]
        return for_band(self._regression.smoother, correct_bias, find_slope(derivative, encoding, predictors))

    def _critical(
        self, level: float, df: np.ndarray, smoother: Smoother | None, points: Points
    ) -> np.ndarray:
        """A band's width in standard errors. With a smoother, it holds at all the points at once."""
        path = None if smoother is None else run(path_length, smoother, self._weights, points)
        return critical_values(level, df, path)

    def _warn_of_band(self, status: np.ndarray, points: Points, smoother: Smoother) -> None:
        """`_warn`, but a correction's own want of neighbours is named as that."""
        short = status == Status.RANK_DEFICIENT
        if smoother.settings.degree == self._options["degree"] or not short.any():
            return self._warn(status, points)
        self._warn(np.where(short, self._fit_at(points).status, status), points)
        # A column of two values has no curvature to correct.
        if all(len(np.unique(column)) > smoother.settings.degree for column in smoother.points.x.T):
            warn(
                f"{short.sum()} of {len(short)} queries have too few different neighbours to correct all "
                f"of the bias; {self._widen}"
            )

    def _check_settings(self, tau: Any, span: Any) -> Any:
        points = self._points(self._X[:1])
        return check_settings(points.x.shape[1], points.at.shape[1], tau=tau, span=span, **self._options)

    def _smoother(self) -> Smoother:
        points, settings = self._points(self._X), self._check_settings(self.tau_, self.span_)
        settings = settings if self.span_ is None else settings.with_span(self.span_, *points.x.shape)
        scales = self._scales(points, None if self.span_ is None else self._metric)
        return Smoother.of(points, settings, scales, self.tau_)

    def _scales(self, points: Points, metric: np.ndarray | None) -> np.ndarray:
        return column_scales(points.at, self._weights, self._options["scale"]) if metric is None else metric

    def _check_size(self, queries: int) -> None:
        settings, predictors = (
            self._check_settings(self.tau_, self.span_),
            self._points(self._X[:1]).x.shape[1],
        )
        settings.check_size(queries, predictors, self._y[0].size, self._X.dtype)

    def _build(self) -> Regression:
        return Regression.of(self._smoother(), self._y.reshape(len(self._X), -1), self._weights)

    @property
    def _regression(self) -> Regression:
        return self._once("regression", self._build)

    def _points(self, X: np.ndarray) -> Points:
        if not len(self._coordinate_columns):
            return Points(X, None)
        return Points(np.delete(X, self._coordinate_columns, axis=1), X[:, self._coordinate_columns])

    def _queries(self, X: Any) -> Points:
        rows = query_data(self, X)
        self._check_size(len(rows))
        return self._points(rows.astype(self._X.dtype, copy=False))

    def _unshifted(self, points: Points) -> np.ndarray:
        """The predictors from the user's origin, about which θ is reported."""
        origins = self._points(encoding_of(self).origins[None, :]).x
        return points.x + origins if origins.any() else points.x

    @property
    def _widen(self) -> str:
        return "widen tau" if self.span_ is None else "raise span"

    def _warn(self, status: np.ndarray, points: Points) -> None:
        """One warning for the queries that are not OK, with remedies for this neighbourhood."""
        lower = " or lower the degree" * (self._options["degree"] > 0)
        messages = {
            Status.RANK_DEFICIENT: "the neighbours are too few, tied or collinear to determine every term; "
            f"{self._widen}{lower}, or drop a column that the others determine",
            Status.ONE_CLASS: "the neighbourhood holds one class, so the ridge sets the probability; "
            + self._widen,
            Status.SEPARATED: "the neighbours' classes are separated, so the ridge sets the slope; "
            + self._widen,
            Status.MAX_STEPS: f"Newton's method did not converge; raise ridge or {self._widen}",
        }
        if (empty := status == Status.NO_NEIGHBOURS).any():
            messages[Status.NO_NEIGHBOURS] = self._why_empty(points.at[empty])
        warn_statuses(status, messages=messages)

    def _why_empty(self, queries: np.ndarray) -> str:
        rows = self._regression
        weights = rows.weights if rows.robust is None else rows.weights * rows.robust
        lost = "robust passes left the nearest rows no weight"
        if self.span_ is None:
            also = "" if rows.robust is None else f", or {lost}"
            return f"no row with weight is within the kernel's reach{also}; widen tau or use a span"
        # The radius must pass the nearest row that has weight, and every row that is tied with it.
        at, tau, needed, cause = rows.smoother.points.at, rows.smoother.geometry.tau, 0, ""
        for query in np.unique(queries, axis=0)[:: len(queries) * at.size // 2**26 + 1]:
            distances = np.linalg.norm((at - query[None, :]) / tau[None, :], axis=1)
            nearest = distances[weights > 0].min(initial=distances.max())
            within = distances <= nearest * (1 + 64 * np.finfo(at.dtype).eps)
            if (count := int(within.sum())) > needed:
                needed, cause = count, lost if rows.weights[within & (weights == 0)].any() else ""
                if weights[within].all():
                    cause = f"the {count:,} nearest rows are tied, and the neighbourhood ends at them"
        span = math.ceil(1e3 * (needed + 1) / len(at)) / 1e3
        advice = f"use a larger span, at least {span:g}" if span > self.span_ else "use a larger span"
        return f"{cause or 'the nearest rows have weight 0'}; {advice}"
