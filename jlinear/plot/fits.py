"""Pictures of a fitted estimator. `model` is the estimator, and X is what it was fitted on."""

import math
import warnings
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from sklearn.base import BaseEstimator

from .._core.checks import check_choice
from .._core.labels import check_indexes
from .._core.status import FitWarning
from .._core.types import ColumnLike, TableLike
from ..models.poisson import poisson
from ..models.quantile import Quantile
from .columns import Variable, as_fitted, check_length, read_columns, read_predictors, read_target
from .drawing import PLAIN, axes, dot_size, dots, label_axes, legend, over_grid

_CURVE_POINTS = 4096
_EVEN_STEPS = 512
_MANY_SITES = 1000  # From this many values of x, a thinner line hides fewer rows.
_MOST_COLOURED_ROWS = 5000


def smooth(
    model: BaseEstimator,
    X: TableLike,
    y: ColumnLike,
    *,
    band: str | None = "auto",
    shown: TableLike = None,
    ax: Axes | None = None,
    **interval: Any,
) -> Axes:
    """The rows, and a fitted estimator's curve over its one predictor. A classifier shows its probability.

    A fit of several quantiles has a curve for each.

    Args:
        X, y: The rows of the fit, (m, 1) and (m,).
        band: "confidence", "prediction" or None. "auto" is a confidence band if the model has one.
        shown: What the axis shows for each row in place of X, such as the dates that X counts in days.
        interval: Arguments of the model's `predict_interval`. If `correct_bias=True` is among them, the
            curve is the band's centre. With `derivative` it is the slope.

    Examples:
        >>> x = np.linspace(0, 1, 50)
        >>> X, y = x[:, None], np.sin(6 * x) + 0.1 * np.random.default_rng(0).normal(size=50)
        >>> ax = jl.plot.smooth(jl.LocalRegression(tau=0.1).fit(X, y), X, y)
    """
    check_choice("band", band, ("auto", "confidence", "prediction", None))
    if not hasattr(model, "predict_interval") and band in ("confidence", "prediction"):
        raise ValueError(f"{type(model).__name__} has no predict_interval, so it has no band; pass band=None")
    levels = _levels(model)
    if band == "auto":
        band = None
        if hasattr(model, "predict_interval") and not levels and not getattr(model, "_penalised", False):
            band = "confidence"
    (x,) = read_predictors(model, X, 1, shown)
    target = _observed(model, y, X)
    level = interval.pop("level", 0.95)
    corrected = bool(interval.get("correct_bias"))
    column = interval.get("derivative")
    is_slope = column is not None and column is not False
    if band is None and (corrected or is_slope):
        raise ValueError("correct_bias and derivative belong to a band, so band must not be None")

    # Rows give detail where the data are dense, and even steps carry the curve across gaps.
    sites = np.unique(x.values)
    every = math.ceil(len(sites) / _CURVE_POINTS)
    grid = np.union1d(sites[::every], np.linspace(sites[0], sites[-1], _EVEN_STEPS))
    if isinstance(getattr(model, "_model", None), Quantile):  # Each point may be a linear program.
        grid = np.linspace(sites[0], sites[-1], _EVEN_STEPS // 2)
    curve, limits = _curve_and_limits(model, grid, level, band, corrected or is_slope, interval)

    ax = axes(ax)
    name = "slope"
    if not is_slope:
        name = "fit"
        dots(ax, x.shown, target.values)
    lines = ax.plot(x.show(grid), curve.reshape(len(grid), -1), linewidth=1.5)
    line = lines[0]
    if levels:
        legend(ax, {f"{name} quantile": each for name, each in zip(levels[::-1], lines[::-1], strict=True)})
    elif len(sites) >= _MANY_SITES:
        line.set_linewidth(1.0)
    if band is not None and np.isfinite(limits).any():
        lower, upper = limits
        area = ax.fill_between(x.show(grid), lower, upper, color=line.get_color(), alpha=0.25, linewidth=0)
        if interval.get("simultaneous"):
            band = "simultaneous"
        legend(ax, {"bias-corrected " * corrected + name: line, f"{100 * level:g}% {band} band": area})

    if not is_slope:
        _frame_rows(ax, target.values)
        return label_axes(ax, x, target)
    _frame_slope(ax, grid, limits)
    if hasattr(model, "classes_"):
        return label_axes(ax, x, "slope of the log-odds")
    return label_axes(ax, x, f"slope of {target.name}")


def _curve_and_limits(
    model: BaseEstimator,
    grid: np.ndarray,
    level: float,
    band: str | None,
    centred: bool,
    interval: dict[str, Any],
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The curve on the grid, and any band's two ends. A `centred` curve is the band's centre."""
    named = as_fitted(model, grid[:, None])
    interval = _without_offset(model) | interval
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        if centred and hasattr(model, "band"):
            centre, _, *limits = map(np.ravel, model.band(named, level, band, **interval))
            return centre, limits
        curve = _response(model, grid[:, None])
        if band is None:
            return curve, []
        return curve, list(map(np.ravel, model.predict_interval(named, level, band, **interval)))


def _frame_rows(ax: Axes, y: np.ndarray) -> None:
    """A narrow fit can swing far in a gap, which must not flatten the rest of the picture."""
    margin = np.ptp(y) / 2
    if margin:
        ax.set_ylim(*np.clip(ax.get_ylim(), y.min() - margin, y.max() + margin))


def _frame_slope(ax: Axes, grid: np.ndarray, limits: list[np.ndarray]) -> None:
    """A slope's band flares at the edges, which must not flatten the rest."""
    ax.axhline(0, color="black", linewidth=0.8)
    ends = np.interp(np.linspace(grid[0], grid[-1], 100), grid, np.abs(limits).max(axis=0))
    most = 1.5 * np.quantile(np.nan_to_num(ends, posinf=0), 0.85)
    if 0 < most < np.inf:
        ax.set_ylim(*np.clip(ax.get_ylim(), -most, most))


def surface(
    model: BaseEstimator,
    X: TableLike,
    y: ColumnLike = None,
    *,
    shown: TableLike = None,
    ax: Axes | None = None,
) -> Axes:
    """A fitted estimator's values over its two predictors, with the rows in the same colours if y is given.

    Args:
        X, y: The rows of the fit, (m, 2) and (m,).
        shown: What the axes show in place of X's two columns, as in `smooth`.

    Examples:
        >>> X = np.random.default_rng(0).normal(size=(30, 2))
        >>> y = X[:, 0] - X[:, 1]
        >>> ax = jl.plot.surface(jl.LinearRegression().fit(X, y), X, y)
    """
    across, up = read_predictors(model, X, 2, shown)
    target = None
    if y is not None:
        target = _observed(model, y, X)
    few = slice(None, None, -(-len(up.values) // _MOST_COLOURED_ROWS))
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        at_rows = _response(model, np.c_[across.values, up.values][few])
        a, b, values = over_grid(lambda points: _response(model, points), across.values, up.values, 0)
    # The rows set the colours, because the fit may run far in a corner that has none.
    levels = ticker.MaxNLocator(14).tick_values(np.nanmin(at_rows), np.nanmax(at_rows))
    ax = axes(ax)
    filled = ax.contourf(across.show(a), up.show(b), values, levels, extend="both")
    colours: Any = {"color": "white", "edgecolors": "0.2"}
    label = "fit"
    if target is not None:
        label = target.name
        colours = {"c": target.values[few], "norm": Normalize(levels[0], levels[-1]), "edgecolors": "white"}
    ax.scatter(
        across.shown[few], up.shown[few], s=dot_size(len(at_rows)) ** 2 * 1.5, linewidths=0.4, **colours
    )
    ax.figure.colorbar(filled, ax=ax).set_label(label, **PLAIN)
    return label_axes(ax, across, up)


def bandwidth_curve(model: BaseEstimator, *, ax: Axes | None = None) -> Axes:
    """The score of each τ or span that a fitted `LocalRegression` tried, with its choice marked.

    Examples:
        >>> x = np.linspace(0, 1, 50)
        >>> X, y = x[:, None], np.sin(6 * x) + 0.1 * np.random.default_rng(0).normal(size=50)
        >>> ax = jl.plot.bandwidth_curve(jl.LocalRegression().fit(X, y))
    """
    curve = getattr(model, "curve_", None)
    if curve is None:
        raise ValueError('model has no bandwidth curve; fit a LocalRegression with tau=None or span="auto"')
    name = {"tau": "τ"}.get(curve.parameter, curve.parameter)
    order = np.argsort(curve.candidates)
    scores = np.asarray(curve.scores)[order]
    ax = axes(ax)
    (line,) = ax.plot(np.asarray(curve.candidates)[order], scores, ".-")
    chosen = ax.axvline(curve.best, color=line.get_color(), linestyle="--", linewidth=1)
    ax.set_xscale("log")
    finite = scores[np.isfinite(scores)]
    if finite.min() > 0 and finite.max() > 10 * finite.min():
        ax.set_yscale("log")
    legend(ax, {f"chosen {name} = {curve.best:.4g}": chosen})
    score = {
        "loo": "leave-one-out error",
        "gcv": "GCV",
        "aicc": "AICc",
        "correlated": "Cp for correlated noise",
    }[curve.criterion]
    return label_axes(ax, name, score)


def decision_boundary(
    model: BaseEstimator, X: TableLike, y: ColumnLike, *, shown: TableLike = None, ax: Axes | None = None
) -> Axes:
    """The rows by class, and a fitted classifier's boundary, shaded by its probability if it has one.

    X is (m, 2) and y is (m,).

    Examples:
        >>> X = np.random.default_rng(0).normal(size=(30, 2))
        >>> y = X[:, 0] > 0
        >>> ax = jl.plot.decision_boundary(jl.Perceptron().fit(X, y), X, y)
    """
    if len(getattr(model, "classes_", ())) != 2:
        raise ValueError("model must be a fitted classifier of two classes")
    across, up = read_predictors(model, X, 2, shown)
    target = _observed(model, y, X)
    graded = hasattr(model, "predict_proba")

    def score(points: np.ndarray) -> np.ndarray:
        if graded:
            return _response(model, points) - 0.5
        return model.decision_function(as_fitted(model, points))

    with warnings.catch_warnings(action="ignore", category=FitWarning):
        a, b, values = over_grid(score, across.values, up.values, 0.05)
    ax = axes(ax)
    grid = (across.show(a), up.show(b))
    if graded:
        filled = ax.contourf(*grid, values + 0.5, np.linspace(0, 1, 11), cmap="RdBu_r", vmin=-0.7, vmax=1.7)
        ax.figure.colorbar(filled, ax=ax).set_label(f"P({model.classes_[1]})", **PLAIN)
    else:
        ax.contourf(*grid, values, [-np.inf, 0, np.inf], colors=["#d1e5f0", "#fddbc7"])
    if np.nanmin(values) < 0 < np.nanmax(values):
        ax.contour(*grid, values, [0], colors="black", linewidths=1.2)
    entries = {}
    for code, (colour, marker) in enumerate([("#2166ac", "o"), ("#b2182b", "^")]):
        rows = target.values == code
        entries[model.classes_[code]] = dots(ax, across.shown[rows], up.shown[rows], colour, marker)
    legend(ax, entries)
    return label_axes(ax, across, up)


def residuals(
    model: BaseEstimator, X: TableLike, y: ColumnLike, *, against: ColumnLike = None, ax: Axes | None = None
) -> Axes:
    """y minus the fit, against the fit or against any one column, such as dates.

    X is (m, n) and y is (m,).

    Examples:
        >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [1.0, 3.5, 4.5, 7.0]
        >>> ax = jl.plot.residuals(jl.LinearRegression().fit(X, y), X, y)
    """
    check_indexes(X=X, y=y, against=against)
    target = _observed(model, y, X)
    fitted = _predict(model, X)
    if against is None:
        (x,) = read_columns("against", fitted, 1, ["fit"])
    else:
        (x,) = read_columns("against", against, 1, ["x"])
    check_length("against", x, X)
    ax = axes(ax)
    ax.axhline(0, color="black", linewidth=0.8)
    dots(ax, x.shown, target.values - fitted, "C0")
    return label_axes(ax, x, f"{target.name} − fit")


def coefficients(source: Any, *, level: float = 0.95, ax: Axes | None = None) -> Axes:
    """A global estimator's coefficients but the intercept, or a frame of marginal effects, with intervals.

    Examples:
        >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [1.0, 3.5, 4.5, 7.0]
        >>> ax = jl.plot.coefficients(jl.LinearRegression(errors="classical").fit(X, y))
    """
    if hasattr(source, "iloc"):
        rows = source.reset_index(names="name").to_dict("records")
        label = "average marginal effect"
    else:
        if hasattr(source, "summary"):
            data = source.summary(level).data
        else:
            data = {"coefficients": [{}]}
        if "lower" not in data["coefficients"][0]:
            raise ValueError(f"{type(source).__name__} has no intervals for its coefficients")
        each = len(data["coefficients"]) // source._model.outputs
        rows = [row for k, row in enumerate(data["coefficients"]) if k % each or not source._intercept]
        if data.get("errors"):
            errors = f", {data['errors']} errors"
        else:
            errors = ""
        label = f"coefficient, with its {100 * level:g}% interval{errors}"
    value, lower, upper = np.array(
        [[row[key] for row in rows] for key in ("estimate", "lower", "upper")], float
    )
    ax = axes(ax)
    places = np.arange(len(rows))
    ax.axvline(0, color="black", linewidth=0.8)
    ax.errorbar(value, places, xerr=[value - lower, upper - value], fmt="o", capsize=3)
    ax.set_yticks(places, [str(row["name"]) for row in rows], **PLAIN)
    ax.set_ylim(len(rows) - 0.5, -0.5)
    return label_axes(ax, label, "")


def _predict(model: BaseEstimator, X: TableLike) -> np.ndarray:
    if len(getattr(model, "classes_", ())) > 2:
        raise ValueError(f"this plot shows two classes, and the model has {len(model.classes_)}")
    if hasattr(model, "predict_proba"):
        return model.predict_proba(X)[:, 1]
    return np.ravel(model.predict(X, **_without_offset(model)))


def _levels(model: BaseEstimator) -> list[str]:
    """The levels of a fit of several quantiles, or none."""
    fitted = getattr(model, "_model", None)
    if isinstance(fitted, Quantile) and fitted.outputs > 1:
        return fitted.entries
    return []


def _observed(model: BaseEstimator, y: ColumnLike, X: TableLike) -> Variable:
    """y on the scale of the fit that is drawn. A local fit with exposures is drawn as a rate."""
    target = read_target(model, y, X)
    offset = getattr(model, "_offset", None)
    if offset is None:
        return target
    if model._model != poisson:
        raise ValueError("a local fit with an offset can be drawn beside its rows only for jl.poisson")
    if not np.array_equal(target.values, np.ravel(model._y)):
        raise ValueError("only the fitted rows have exposures, so pass the fit's X and y, in the same order")
    rates = target.values / np.exp(offset)
    return target._replace(name=f"{target.name} per unit of exposure", values=rates, shown=rates)


def _without_offset(model: BaseEstimator) -> dict[str, float]:
    """A local fit with an offset is drawn without it: as a rate, and not as counts."""
    if getattr(model, "_offset", None) is None:
        return {}
    return {"offset": 0.0}


def _response(model: BaseEstimator, points: np.ndarray) -> np.ndarray:
    return _predict(model, as_fitted(model, points))
