"""The pictures that `jlinear smooth` saves."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.base import clone

from .. import plot
from .predictors import Predictor

_DOTS_PER_INCH = 130


def fit(
    path: Path,
    model: Any,
    X: np.ndarray,
    y: pd.DataFrame,
    weights: np.ndarray | None,
    predictors: Sequence[Predictor],
    args: Namespace,
) -> None:
    """A panel for each response: a curve for one predictor, a surface for two, or else the residuals."""
    names = [name for predictor in predictors for name in predictor.names]
    shown = pd.DataFrame(X, columns=names)
    for name in {predictor.name for predictor in predictors if predictor.dated and not args.coordinates}:
        shown[name] = pd.to_datetime(np.round(shown[name] * 86_400e6), unit="us")
    surface = len(names) == 2 and not args.coordinates and not any(p.column.levels for p in predictors)
    figure = Figure(
        figsize=(7 if surface else 9, (5.5 if surface else 4.2) * y.shape[1]), layout="constrained"
    )
    for ax, (_, response) in zip(figure.subplots(y.shape[1], squeeze=False)[:, 0], y.items(), strict=True):
        alone = model
        if y.shape[1] > 1:
            alone = clone(model).set_params(tau=model.tau_, span=model.span_).fit(X, response, weights)
        if len(names) == 1:
            interval = {"level": args.level, "variance": args.variance} if args.band else {}
            plot.smooth(alone, X, response, band=args.band, shown=shown, ax=ax, **interval)
        elif surface:
            plot.surface(alone, X, response, shown=shown, ax=ax)
        else:
            plot.residuals(alone, X, response, ax=ax)
    figure.savefig(path, dpi=_DOTS_PER_INCH)


def curve(path: Path, model: Any) -> None:
    """The criterion at each bandwidth or span that was tried."""
    figure = Figure(figsize=(7, 4.2), layout="constrained")
    plot.bandwidth_curve(model, ax=figure.subplots())
    figure.savefig(path, dpi=_DOTS_PER_INCH)
