"""What to do about a local fit's status, in the terms of its own neighbourhood."""

import math

import numpy as np

from ..local.smoother import Smoother

_MOST_DISTANCES = 2**26  # that are worth working out for a message


def why_empty(
    smoother: Smoother, given: np.ndarray, weights: np.ndarray, queries: np.ndarray, span: float | None
) -> str:
    """Why these queries have no neighbours. `weights` are the `given` ones after any robust passes."""
    lost = "robust passes left the nearest rows no weight"
    if span is None:
        also = f", or {lost}" * bool(smoother.settings.robust_passes)
        return f"no row with weight is within the kernel's reach{also}; widen tau or use a span"

    # The radius must pass the nearest row that has weight, and every row that is tied with it.
    at = smoother.points.at
    needed = 0
    cause = ""
    for query in np.unique(queries, axis=0)[:: len(queries) * at.size // _MOST_DISTANCES + 1]:
        distances = np.linalg.norm((at - query[None, :]) / smoother.geometry.tau[None, :], axis=1)
        nearest = distances[weights > 0].min(initial=distances.max())
        within = distances <= nearest * (1 + 64 * np.finfo(at.dtype).eps)
        if within.sum() <= needed:
            continue
        needed = int(within.sum())
        if weights[within].all():
            cause = f"the {needed:,} nearest rows are tied, and the neighbourhood ends at them"
        elif given[within & (weights == 0)].any():
            cause = lost
        else:
            cause = "the nearest rows have weight 0"

    least = math.ceil(1e3 * (needed + 1) / len(at)) / 1e3
    return f"{cause}; use a larger span" + f", at least {least:g}" * (least > span)
