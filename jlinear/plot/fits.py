"""Pictures of a fitted estimator. `model` is the estimator, and X is what it was fitted on."""

import warnings
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.colors import Normalize

from .._core.checks import check_choice
from .._core.labels import check_indexes
from .._core.status import FitWarning
from .columns import as_fitted, check_length, read_columns, read_predictors, read_target
from .drawing import PLAIN, axes, dot_size, dots, label_axes, legend, over_grid

_CURVE_POINTS, _MOST_COLOURED_ROWS = 4096, 5000


def smooth(
    model: Any,
    X: Any,
    y: Any,
    *,
    band: str | None = "auto",
    shown: Any = None,
    ax: Axes | None = None,
    **interval: Any,
) -> Axes:
    """The rows, and a fitted estimator's curve over its one predictor. A classifier shows its probability.

    Args:
        band: "confidence", "prediction" or None. "auto" is a confidence band if the model has one.
        shown: What the axis shows for each row in place of X, such as the dates that X counts in days.
        interval: Arguments of the model's `predict_interval`. If `correct_bias=True` is among them, the
            curve is the band's centre. With `derivative` it is the slope.
    """
    check_choice("band", band, ("auto", "confidence", "prediction", None))
    if not hasattr(model, "predict_interval") and band in ("confidence", "prediction"):
        raise ValueError(f"{type(model).__name__} has no predict_interval, so it has no band; pass band=None")
    if band == "auto":
        band = (
            "confidence"
            if hasattr(model, "predict_interval") and not getattr(model, "_penalised", False)
            else None
        )
    (x,), target = read_predictors(model, X, 1, shown), read_target(model, y, X)
    # Rows give detail where the data are dense, and even steps carry the curve across gaps.
    sites = np.unique(x.values)
    grid = np.union1d(sites[:: -(-len(sites) // _CURVE_POINTS)], np.linspace(sites[0], sites[-1], 512))
    corrected, column = interval.get("correct_bias"), interval.get("derivative")
    slope = column is not None and column is not False
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        named = as_fitted(model, grid[:, None])
        level = interval.pop("level", 0.95)
        interval = _without_offset(model) | interval
        if band is not None and hasattr(model, "band") and (corrected or slope):
            curve, _, *limits = map(np.ravel, model.band(named, level, band, **interval))
        elif band is None and (corrected or slope):
            raise ValueError("correct_bias and derivative belong to a band, so band must not be None")
        else:
            curve = _response(model, grid[:, None])
            limits = (
                []
                if band is None
                else list(map(np.ravel, model.predict_interval(named, level, band, **interval)))
            )
    ax = axes(ax)
    if not slope:
        dots(ax, x.shown, target.values)
    (line,) = ax.plot(x.show(grid), curve, linewidth=1.5 if len(sites) < 1000 else 1.0)
    if band is not None and np.isfinite(limits).any():
        area = ax.fill_between(
            x.show(grid), limits[0], limits[1], color=line.get_color(), alpha=0.25, linewidth=0
        )
        kind = "simultaneous" if interval.get("simultaneous") else band
        legend(
            ax,
            {
                "bias-corrected " * bool(corrected) + ("slope" if slope else "fit"): line,
                f"{100 * level:g}% {kind} band": area,
            },
        )
    if slope:  # Its band flares at the edges, which must not flatten the rest.
        ax.axhline(0, color="black", linewidth=0.8)
        ends = np.interp(np.linspace(grid[0], grid[-1], 100), grid, np.abs(limits).max(axis=0))
        most = 1.5 * np.quantile(np.nan_to_num(ends, posinf=0), 0.85)
        if 0 < most < np.inf:
            ax.set_ylim(*np.clip(ax.get_ylim(), -most, most))
        return label_axes(
            ax, x, "slope of " + ("the log-odds" if hasattr(model, "classes_") else target.name)
        )
    # A narrow fit can swing far in a gap, which must not flatten the rest of the picture.
    low, high = target.values.min(), target.values.max()
    if high > low:
        ax.set_ylim(*np.clip(ax.get_ylim(), low - (high - low) / 2, high + (high - low) / 2))
    return label_axes(ax, x, target)


def surface(model: Any, X: Any, y: Any = None, *, shown: Any = None, ax: Axes | None = None) -> Axes:
    """A fitted estimator's values over its two predictors, with the rows in the same colours if y is given.

    Args:
        shown: What the axes show in place of X's two columns, as in `smooth`.
    """
    across, up = read_predictors(model, X, 2, shown)
    target = None if y is None else read_target(model, y, X)
    few = slice(None, None, -(-len(up.values) // _MOST_COLOURED_ROWS))
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        at_rows = _response(model, np.c_[across.values, up.values][few])
        a, b, values = over_grid(lambda points: _response(model, points), across.values, up.values, 0)
    # The rows set the colours, because the fit may run far in a corner that has none.
    levels = ticker.MaxNLocator(14).tick_values(np.nanmin(at_rows), np.nanmax(at_rows))
    ax = axes(ax)
    filled = ax.contourf(across.show(a), up.show(b), values, levels, extend="both")
    colours: Any = {"color": "white", "edgecolors": "0.2"}
    if target is not None:
        colours = {"c": target.values[few], "norm": Normalize(levels[0], levels[-1]), "edgecolors": "white"}
    ax.scatter(
        across.shown[few], up.shown[few], s=dot_size(len(at_rows)) ** 2 * 1.5, linewidths=0.4, **colours
    )
    ax.figure.colorbar(filled, ax=ax).set_label("fit" if target is None else target.name, **PLAIN)
    return label_axes(ax, across, up)


def bandwidth_curve(model: Any, *, ax: Axes | None = None) -> Axes:
    """The score of each τ or span that a fitted `LocalRegression` tried, with its choice marked."""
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


def decision_boundary(model: Any, X: Any, y: Any, *, shown: Any = None, ax: Axes | None = None) -> Axes:
    """The rows by class, and a fitted classifier's boundary, shaded by its probability if it has one."""
    if len(getattr(model, "classes_", ())) != 2:
        raise ValueError("model must be a fitted classifier of two classes")
    (across, up), target = read_predictors(model, X, 2, shown), read_target(model, y, X)
    graded = hasattr(model, "predict_proba")

    def score(points: np.ndarray) -> np.ndarray:
        return _response(model, points) - 0.5 if graded else model.decision_function(as_fitted(model, points))

    with warnings.catch_warnings(action="ignore", category=FitWarning):
        a, b, values = over_grid(score, across.values, up.values, 0.05)
    ax, grid = axes(ax), (across.show(a), up.show(b))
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


def residuals(model: Any, X: Any, y: Any, *, against: Any = None, ax: Axes | None = None) -> Axes:
    """y minus the fit, against the fit or against any one column, such as dates."""
    check_indexes(X=X, y=y, against=against)
    target, fitted = read_target(model, y, X), _predict(model, X)
    (x,) = read_columns(
        "against", fitted if against is None else against, 1, ["fit" if against is None else "x"]
    )
    check_length("against", x, X)
    ax = axes(ax)
    ax.axhline(0, color="black", linewidth=0.8)
    dots(ax, x.shown, target.values - fitted, "C0")
    return label_axes(ax, x, f"{target.name} − fit")


def coefficients(source: Any, *, level: float = 0.95, ax: Axes | None = None) -> Axes:
    """A global estimator's coefficients but the intercept, or a frame of marginal effects, with intervals."""
    if hasattr(source, "iloc"):
        rows, label = source.reset_index(names="name").to_dict("records"), "average marginal effect"
    else:
        data = source.summary(level).data if hasattr(source, "summary") else {"coefficients": [{}]}
        if "lower" not in data["coefficients"][0]:
            raise ValueError(f"{type(source).__name__} has no intervals for its coefficients")
        each = len(data["coefficients"]) // source._model.outputs
        rows = [row for k, row in enumerate(data["coefficients"]) if k % each or not source._intercept]
        errors = f", {data['errors']} errors" if data.get("errors") else ""
        label = f"coefficient, with its {100 * level:g}% interval{errors}"
    value, lower, upper = np.array(
        [[row[key] for row in rows] for key in ("estimate", "lower", "upper")], float
    )
    ax, places = axes(ax), np.arange(len(rows))
    ax.axvline(0, color="black", linewidth=0.8)
    ax.errorbar(value, places, xerr=[value - lower, upper - value], fmt="o", capsize=3)
    ax.set_yticks(places, [str(row["name"]) for row in rows], **PLAIN)
    ax.set_ylim(len(rows) - 0.5, -0.5)
    return label_axes(ax, label, "")


def _predict(model: Any, X: Any) -> np.ndarray:
    if len(getattr(model, "classes_", ())) > 2:
        raise ValueError(f"this plot shows two classes, and the model has {len(model.classes_)}")
    if hasattr(model, "predict_proba"):
        return model.predict_proba(X)[:, 1]
    return np.ravel(model.predict(X, **_without_offset(model)))


def _without_offset(model: Any) -> dict[str, float]:
    """A local fit with an offset is drawn without it: as a rate, and not as counts."""
    if getattr(model, "_offset", None) is None:
        return {}
    return {"offset": 0.0}


def _response(model: Any, points: np.ndarray) -> np.ndarray:
    return _predict(model, as_fitted(model, points))
