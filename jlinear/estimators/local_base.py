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
from ..local.bands import critical_values, for_band, path_length, undetermined
from ..local.copies import Copies, find_copies
from ..local.geometry import Points
from ..local.regression import LocalFit, Regression
from ..local.robust import Passes
from ..local.serial import FEWEST_SITES, Series, measure_series
from ..local.settings import check_settings
from ..local.smoother import Smoother
from .bandwidths import Distances, find_categories, find_coordinates, find_slope, read_tau, time_metric
from .base import Estimator
from .boundary import encoding_of, query_data, run, warn, warn_statuses

_REMEDIES = {
    "largest": "so a global fit describes these data as well, or there are too few rows to tell",
    "smallest": "so the data may be free of noise, or nearby rows may share theirs; set it yourself",
}


class LocalEstimator(Estimator):
    """Keeps the training set as plain arrays, so that a pickle holds none of the engine's classes."""

    tau: Any
    span: Any
    degree: int
    kernel: Any
    scale: str | None
    coordinates: Any
    tau_: Any
    span_: Any
    curve_: selection.Curve | None
    _metric: np.ndarray | None  # what a span divides each coordinate by, if `scale` names no way
    _categories: list[list[int]]  # as in `Distances`
    _for_band: float  # the τ or span of a bias-corrected band, over the fit's
    _criterion: str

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
        if not hasattr(self, "_X"):
            check_is_fitted(self)
        if name not in self._derived:
            self._derived[name] = run(compute)
        return self._derived[name]

    def _fit_at(self, points: Points) -> LocalFit:
        raise NotImplementedError

    def _learn(self, X: np.ndarray, y: np.ndarray, weights: Any, criterion: str, **options: Any) -> None:
        """Keep the rows, and settle the neighbourhood."""
        check_choice("criterion", criterion, selection.CRITERIA)
        check_choice("scale", self.scale, ("auto", None, "std", "trimmed"))
        encoding = encoding_of(self)
        self._X = X
        self._y = y
        self._weights = np.ones(len(X), X.dtype) if weights is None else weights
        self._derived: dict[str, Any] = {}
        self._coordinate_columns = find_coordinates(self.coordinates, encoding)
        measured = Distances(X.shape[1], self._coordinate_columns).measured
        self._categories = find_categories(encoding, measured)
        scale = None if self.scale == "auto" else self.scale
        self._options = {"degree": self.degree, "kernel": self.kernel, "scale": scale, **options}
        self._check_settings(self.tau, self.span)
        self._criterion = criterion
        self.tau_ = self.span_ = self.curve_ = self.irrelevant_ = None
        self._for_band = 1.0
        self._metric = self._find_metric() if scale is None and self.tau is None else None
        if isinstance(self.span, str):
            check_choice("span", self.span, ("auto",))
            self._choose("span", selection.choose_span)
        elif self.span is not None:
            self.span_ = positive_number("span", self.span)
        elif self.tau is None:
            self._choose("tau", selection.choose_tau)
        elif isinstance(self.tau, str) and self.tau == "each":
            self._choose("tau", selection.choose_each_tau)
        else:
            scales = None if scale is None else self._scales(self._points(X), None)[: len(measured)]
            tau = read_tau(self.tau, encoding, measured, scales)
            self.tau_ = tau if tau.ndim else float(tau)
        if criterion == "correlated":
            self._need_series()
        self._derived["regression"] = run(self._build)

    def _find_metric(self) -> np.ndarray | None:
        """What each axis counts as a distance of 1, where one bandwidth must serve them all."""
        distances = self._distances
        if len(distances.axes) == 1:
            return None
        at = self._points(self._X).at
        if self.scale == "auto" and not len(distances.coordinates):
            return distances.scales(at, self._copies.weights, "trimmed")
        encoding = encoding_of(self)
        columns = [encoding.columns[j] for j in encoding.sources[distances.measured[distances.axes]]]
        return time_metric(columns, at, self._weights)

    def _choose(self, name: str, choose: Callable[[selection.Trial], selection.Choice]) -> None:
        """Set `tau_` or `span_` by the criterion, which sees one of each row's copies."""
        setattr(self, f"{name}_", 1.0)
        smoother = self._smoother()
        distances = self._distances
        scale = self._scales(smoother.points, self._metric)
        weights = self._copies.weights
        y = self._y.reshape(len(self._X), -1)
        self._check_size(len(y))
        with jax.enable_x64(True):
            # The passes' own y has no outlier so huge that its square overflows.
            y = Passes(smoother, y, weights).y if smoother.settings.robust_passes else y
            # Outliers would sway the criterion, so a second choice is made with them weighted down.
            for again in range(2 if smoother.settings.robust_passes else 1):
                robust = self._build().robust if again else None
                weights = weights if robust is None else weights * robust
                criterion, noise = self._criterion_for(robust, y)
                if noise and name == "tau":  # A series has one predictor.
                    choose = selection.choose_tau
                layout = distances.owners, not len(distances.coordinates)
                choice = choose(selection.Trial.of(smoother, scale, y, weights, criterion, noise, *layout))
                value = choice.value
                if name == "tau" and self._metric is not None:
                    value = value * self._metric
                setattr(self, f"{name}_", self._of_columns(value))
        self.curve_ = choice.curve
        self.irrelevant_ = self._of_columns(choice.irrelevant)
        self._for_band = choice.for_band
        if choice.end:
            warn(f"the best {name} is the {choice.end}, at the end of the range, {_REMEDIES[choice.end]}")

    def _of_columns(self, values: Any) -> Any:
        """An array with an entry for each axis, less those of the categories' first levels."""
        return values[: len(self._distances.measured)] if np.ndim(values) else values

    def _criterion_for(self, robust: np.ndarray | None, y: np.ndarray) -> tuple[str, list[Series]]:
        """The criterion in force, and the noise if that is the correlated one."""
        if self._criterion == "correlated":
            self._need_series()
        elif self._criterion != "auto":
            return self._criterion, []
        noise = self._measure_series(robust, y)
        if noise and (self._criterion == "correlated" or any(series.evident for series in noise)):
            return "correlated", noise
        return "loo", []

    def _need_series(self) -> None:
        if self._X.shape[1] > 1:
            raise ValueError(
                f"correlated noise runs along one predictor, but X has {self._X.shape[1]} columns"
            )
        if len(np.unique(self._X[self._weights > 0])) < FEWEST_SITES:
            raise ValueError(
                f"correlated noise takes at least {FEWEST_SITES} different values of X to measure"
            )

    def _measure_series(self, robust: np.ndarray | None, y: np.ndarray) -> list[Series]:
        """Each response's noise, if the rows are a series, less those that robust passes all but dropped."""
        if self._X.shape[1] > 1:
            return []
        weights = self._copies.weights
        if robust is not None:
            weights = weights * (robust > 0.05)
        return measure_series(self._X[:, 0], y, weights)

    @property
    def _series(self) -> list[Series]:
        rows = self._regression
        return self._once("series", lambda: self._measure_series(rows.robust, rows.y))

    @property
    def _copies(self) -> Copies:
        return self._once(
            "copies", lambda: find_copies(self._X, self._y.reshape(len(self._X), -1), self._weights)
        )

    def _band_smoother(self, correct_bias: bool, simultaneous: bool, derivative: Any) -> Smoother:
        """The smoother behind a band with these options."""
        check_is_fitted(self)
        check_choice("correct_bias", correct_bias, BOOLEANS)
        check_choice("simultaneous", simultaneous, BOOLEANS)
        target = find_slope(derivative, encoding_of(self), self._distances.predictors)
        smoother = self._regression.smoother
        if correct_bias and self._for_band != 1:
            smoother = self._smoother(self._for_band)
        return for_band(smoother, correct_bias, target)

    def _critical(
        self, level: float, df: np.ndarray, smoother: Smoother | None, points: Points
    ) -> np.ndarray:
        """A band's width in standard errors. With a smoother, it holds at all the points at once."""
        path = None if smoother is None else run(path_length, smoother, self._weights, points)
        return critical_values(level, df, path)

    def _unbounded(self, status: np.ndarray, points: Points, smoother: Smoother) -> np.ndarray:
        """The queries at which a band has no ends. It also warns of what is wrong with the fit itself."""
        corrected = smoother.settings.degree > self._options["degree"]
        # Other statuses of a correction say nothing of the fit, and the band itself shows them.
        own = np.isin(status, (Status.NO_NEIGHBOURS, Status.ONE_CLASS)) | (not corrected)
        self._warn(np.where(own, status, Status.OK), points)
        if not (corrected or smoother.geometry.target):
            return np.zeros(len(status), bool)
        unbounded = run(undetermined, smoother, self._fit_weights, points, status)
        if unbounded.any():
            warn(
                f"{unbounded.sum()} of {len(status)} queries have too few different neighbours to bound the "
                f"curve, so the band is infinite there; {self._widen}"
            )
        return unbounded

    def _check_settings(self, tau: Any, span: Any) -> Any:
        distances = self._distances
        return check_settings(
            len(distances.predictors), len(distances.measured), tau=tau, span=span, **self._options
        )

    def _smoother(self, factor: float = 1.0) -> Smoother:
        """The rows with their neighbourhood, whose τ or span is multiplied by `factor`."""
        points = self._points(self._X)
        settings = self._check_settings(self.tau_, self.span_)
        if self.span_ is not None:
            settings = settings.with_span(factor * self.span_, *points.x.shape)
            return Smoother.of(points, settings, self._scales(points, self._metric), None)
        tau = self.tau_[self._distances.axes] if np.ndim(self.tau_) else self.tau_
        return Smoother.of(points, settings, self._scales(points, None), factor * tau)

    def _scales(self, points: Points, metric: np.ndarray | None) -> np.ndarray:
        if metric is not None:
            return metric
        return self._distances.scales(points.at, self._weights, self._options["scale"])

    def _check_size(self, queries: int) -> None:
        settings = self._check_settings(self.tau_, self.span_)
        predictors = len(self._distances.predictors)
        settings.check_size(queries, predictors, self._y[0].size, self._X.dtype)

    def _build(self) -> Regression:
        return Regression.of(self._smoother(), self._y.reshape(len(self._X), -1), self._weights)

    @property
    def _regression(self) -> Regression:
        return self._once("regression", self._build)

    @property
    def _fit_weights(self) -> np.ndarray:
        """The rows' weights after any robust passes."""
        rows = self._regression
        return rows.weights if rows.robust is None else rows.weights * rows.robust

    @property
    def _distances(self) -> Distances:
        return Distances(self._X.shape[1], self._coordinate_columns, self._categories)

    @property
    def _has_indicators(self) -> bool:
        """Whether one of several predictors has two values. A neighbourhood may well hold only one."""
        x = self._regression.smoother.points.x
        return x.shape[1] > 1 and any(len(np.unique(column)) == 2 for column in x.T)

    def _points(self, X: np.ndarray) -> Points:
        return self._distances.points(X)

    def _queries(self, X: Any) -> Points:
        rows = query_data(self, X)
        self._check_size(len(rows))
        return self._points(rows.astype(self._X.dtype, copy=False))

    def _unshifted(self, points: Points) -> np.ndarray:
        """The predictors from the user's origin, about which θ is reported."""
        origins = encoding_of(self).origins[None, self._distances.predictors]
        return points.x + origins if origins.any() else points.x

    @property
    def _widen(self) -> str:
        return "widen tau" if self.span_ is None else "raise span"

    def _warn(self, status: np.ndarray, points: Points) -> None:
        """One warning for the queries that are not OK, with remedies for this neighbourhood."""
        short = status == Status.RANK_DEFICIENT
        if short.any() and self._has_indicators:  # A value needs no term for a level that is far away.
            harmed = run(undetermined, self._regression.smoother, self._fit_weights, points, status)
            status = np.where(short & ~harmed, Status.OK, status)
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
        weights = self._fit_weights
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
