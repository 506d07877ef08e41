"""The options of a local fit, checked once."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np

from .._core.checks import as_array, check_choice, check_count, positive_number
from .._core.precision import namespace
from .kernels import KERNELS, Kernel, find_kernel
from .polynomial import count_terms

MAX_COLUMNS = 1000
MAX_TERMS = 256


@dataclasses.dataclass(frozen=True)
class Settings:
    """Everything about a local fit that is fixed when it is compiled."""

    degree: int
    kernel: Kernel
    scale: str | None = None
    robust_passes: int = 0
    direct: bool = False
    neighbours: int = 0  # rows in a neighbourhood, where a span sets it
    stretch: float = 1.0  # what the distance to the last of them is multiplied by
    least_spread: float = 0.0

    def least_neighbours(self, predictors: int) -> int:
        """One row for each term, and one more if the farthest row has no weight."""
        weightless_edge = self.kernel in (KERNELS["tricube"], KERNELS["epanechnikov"])
        return count_terms(predictors, self.degree) + weightless_edge

    def with_span(self, span: Any, rows: int, predictors: int) -> "Settings":
        """These settings with R's reading of a span."""
        span = positive_number("span", span)
        neighbours, least = min(rows, math.floor(rows * span + 1e-5)), self.least_neighbours(predictors)
        if neighbours < least <= rows:
            raise ValueError(
                f"span={span:g} takes {neighbours} of the {rows} rows, but degree {self.degree} needs "
                f"{least}; raise span to {math.ceil(1e4 * least / rows) / 1e4:g} or lower the degree"
            )
        neighbours = neighbours if least <= rows else rows  # No span would do, so the statuses must tell.
        return dataclasses.replace(self, neighbours=neighbours, stretch=math.sqrt(max(span, 1)))


def check_settings(
    predictors: int,
    coordinates: int,
    *,
    tau: Any,
    span: Any,
    degree: Any,
    kernel: Any,
    scale: Any,
    robust_passes: Any = 0,
    method: Any = "auto",
) -> Settings:
    """Settings from a user's arguments. The values of `tau` and `span` are checked apart."""
    if tau is not None and span is not None:
        raise ValueError(
            "tau and span were both given; keep tau for a fixed bandwidth, or span for a share of the rows"
        )
    check_count("degree", degree, least=0)
    check_choice("degree", int(degree), (0, 1, 2))
    check_choice("scale", scale, (None, "std", "trimmed"))
    check_choice("method", method, ("auto", "direct"))
    check_count("robust_passes", robust_passes, least=0)
    if max(predictors, coordinates) > MAX_COLUMNS:
        raise ValueError(
            f"X has {max(predictors, coordinates)} columns, and a local fit takes at most {MAX_COLUMNS}"
        )
    if (terms := count_terms(predictors, degree)) > MAX_TERMS:
        raise ValueError(
            f"degree {degree} in the {predictors} columns of X has {terms} terms, and a local fit takes "
            f"at most {MAX_TERMS}; lower the degree or drop columns"
        )
    kernel = find_kernel(("gaussian" if span is None else "tricube") if kernel is None else kernel)
    return Settings(int(degree), kernel, scale, int(robust_passes), method == "direct")


def check_tau(tau: Any, coordinates: int) -> Any:
    """τ as an array with no axes, or one entry for each coordinate. A traced τ gets a status instead."""
    if isinstance(tau, list | tuple) and namespace(tau) is not np:
        tau = jax.numpy.asarray(tau)
    tau = as_array("tau", tau, (0, 1))
    if tau.ndim and len(tau) != coordinates:
        raise ValueError(
            f"tau must be one number or {coordinates}, one for each column, but it has {len(tau)}"
        )
    if not isinstance(tau, jax.core.Tracer) and not np.all(
        np.isfinite(given := np.asarray(tau)) & (given > 0)
    ):
        raise ValueError(f"tau must be finite and above 0, but it is {tau}")
    return tau


def column_scales(at: Any, weights: Any, scale: str | None) -> Any:
    """What each coordinate is divided by: 1, its weighted SD, or R's SD of its middle 80%."""
    xp = namespace(at, weights)
    scales = xp.ones(at.shape[1], at.dtype)
    if scale is None:
        return scales
    at = at - at[:1]  # A constant column then has no spread at all, and timestamps keep their digits.
    share = (weights / weights.sum())[:, None]
    variance = xp.sum(share * (at - xp.sum(share * at, axis=0, keepdims=True)) ** 2, axis=0)
    trim = math.ceil(0.1 * len(at))
    if scale == "trimmed" and len(at) > 2 * trim + 1:
        middle = xp.sort(at, axis=0)[trim:-trim]
        variance = xp.where(middle[-1] > middle[0], middle.var(axis=0, ddof=1), variance)
    return xp.sqrt(xp.where(variance > 0, variance, scales))
