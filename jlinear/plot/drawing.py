"""What the pictures share: axes, dots, legends, labels and grids."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes

from .columns import Column

# Names from users' data are drawn as typed, so that "cost ($)" is not read as mathematics.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
_GRID_POINTS = 128


def axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def dot_size(count: int) -> float:
    return float(np.clip(14 * count**-0.25, 1, 4.5)) if count else 1.0


def dots(ax: Axes, x: np.ndarray, y: np.ndarray, colour: str = "0.45", marker: str = "o") -> Any:
    style = {
        "markersize": dot_size(len(x)),
        "markeredgewidth": 0,
        "alpha": 0.75,
        "rasterized": len(x) > 5000,
    }
    return ax.plot(x, y, marker, color=colour, **style)[0]  # type: ignore[arg-type]


def legend(ax: Axes, entries: Mapping[Any, Any]) -> None:
    if list(entries) != [""]:
        # The labels go in afterwards, because matplotlib drops any that begins with an underscore.
        box = ax.legend(list(entries.values()), ["label"] * len(entries), loc="best")
        for text, label in zip(box.get_texts(), entries, strict=True):
            text.set(text=str(label), **PLAIN)


def label_axes(ax: Axes, across: Column | str, up: Column | str) -> Axes:
    for axis, column in [(ax.xaxis, across), (ax.yaxis, up)]:
        axis.set_label_text(column if isinstance(column, str) else column.name, **PLAIN)
        if not isinstance(column, str) and column.is_date:
            axis.axis_date()
            axis.set_major_formatter(dates.ConciseDateFormatter(axis.get_major_locator()))
    return ax


def over_grid(function: Callable[..., Any], across: Any, up: Any, margin: float) -> tuple[np.ndarray, ...]:
    """The two axes of a grid that covers the points, and the function's values on it."""
    a, b = (
        np.linspace(float(v.min()) - pad, float(v.max()) + pad, _GRID_POINTS)
        for v in (across, up)
        for pad in [margin * float(np.ptp(v)) if np.ptp(v) else 1.0]
    )
    return a, b, function(np.stack(np.meshgrid(a, b), axis=-1).reshape(-1, 2)).reshape(len(b), len(a))
