"""A smoother with its responses: the value, slope and standard error at any query."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np

from .._core.precision import namespace
from . import polynomial
from .batches import in_batches, power_of_two
from .robust import robust_weights
from .smoother import Smoother
from .uncertainty import Noise, measure_noise, residual_df, unit_variances


class LocalFit(NamedTuple):
    """A local fit at each of q queries. With several responses, the fields marked * gain a last axis.

    Terms run 1, then each xⱼ, then each xⱼxₖ with j ≤ k. A term that the neighbours do not determine is 0,
    and the status says so. Where there are no neighbours, the numbers are NaN.

    Attributes:
        value: (q,)* the fit.
        slope: (q, d)* its gradient, or (q,)* if X has one axis. Zero at degree 0.
        status: (q,) a `Status` for each query.
        theta: (q, terms)* the lectures' θ: the local polynomial's coefficients in x.
        coefficients: (q, terms)* the same polynomial in x − query, which keeps more digits.
        stderr: (q,)* the standard error of `value`. It and the next two are None unless asked for.
        noise: (q,)* the SD of a new observation of unit weight around the true curve.
        effective_size: (q,) the neighbourhood's effective sample size, (Σ w)² / Σ w².
    """

    value: Any
    slope: Any
    status: Any
    theta: Any
    coefficients: Any
    stderr: Any = None
    noise: Any = None
    effective_size: Any = None

    def squeeze(self, response: bool, predictor: bool) -> "LocalFit":
        """Drop the axis of a single response, and the slope's axis of a single predictor."""
        names = ("value", "slope", "theta", "coefficients", "stderr", "noise") if response else ()
        fit = self._replace(**{n: getattr(self, n)[..., 0] for n in names if getattr(self, n) is not None})
        return fit._replace(slope=fit.slope[:, 0]) if predictor else fit


def describe(coefficients: Any, status: Any, x: Any, degree: int, theta: bool = True) -> LocalFit:
    """The polynomials about the queries x, in the terms that a user sees."""
    xp, value = namespace(coefficients), coefficients[:, 0]
    slope = (
        coefficients[:, 1 : 1 + x.shape[1]] if degree else 0 * value[:, None] * xp.ones_like(x)[:, :, None]
    )
    return LocalFit(
        value, slope, status, about_origin(coefficients, x, degree) if theta else None, coefficients
    )


def about_origin(coefficients: Any, x: Any, degree: int) -> Any:
    """Polynomials in u − x, (q, terms, r), as polynomials in u."""
    return polynomial.recentre(coefficients.swapaxes(0, 1), -x.T[:, :, None], degree).swapaxes(0, 1)


@dataclasses.dataclass(frozen=True)
class Regression:
    """Responses (m, r) and row weights at a smoother's sites. The residuals are found on demand."""

    smoother: Smoother
    y: Any
    weights: Any

    def __post_init__(self) -> None:
        if self.smoother.settings.robust_passes and self.y.shape[1] > 1:
            raise ValueError("robust_passes gives each response its own weights; fit each column of y alone")

    @functools.cached_property
    def robust(self) -> Any | None:
        """Each row's robust weight, or None without robust passes."""
        return (
            robust_weights(self.smoother, self.y, self.weights)
            if self.smoother.settings.robust_passes
            else None
        )

    @functools.cached_property
    def noise(self) -> Noise:
        """The leverages and the scale of the residuals."""
        return measure_noise(self.smoother, self.y, self.weights, self.robust)

    @functools.cached_property
    def residual_df(self) -> float:
        """The degrees of freedom of that scale."""
        return residual_df(self.smoother, self.weights, self.noise)

    def at(
        self, x: Any, coordinates: Any = None, variance: str | None = None, theta: bool = True
    ) -> LocalFit:
        """The fit at new points, with standard errors if a kind of `variance` is named."""
        xp, smoother = namespace(x), self.smoother
        weights = self.weights if self.robust is None else self.weights * self.robust
        noise = self.noise if variance else None
        columns = None if noise is None else unit_variances(self.weights)
        if noise is not None and variance == "robust":
            columns = xp.hstack([columns, noise.variances])

        def fit_batch(batch: tuple[Any, Any]) -> LocalFit:
            solution = smoother.fit(smoother.locate(*batch), self.y, weights, columns)
            fit = describe(solution.coefficients, solution.status, batch[0], smoother.settings.degree, theta)
            if noise is None:
                return fit
            per_unit = solution.variance[:, 1:2]
            scale = noise.scale[None, :] + 0 * per_unit
            if variance == "robust":
                scale = 0 * scale + xp.sqrt(solution.variance[:, 2:] / per_unit)
            return fit._replace(
                stderr=scale * xp.sqrt(per_unit), noise=scale, effective_size=solution.size[:, 0]
            )

        # A batch bounds the working memory. It passes over the rows, so it is no shorter than they are.
        most = max(2**21 // power_of_two(smoother.frame.terms * self.y.shape[1]), len(self.y))
        if xp is not np and len(x) > most:
            smoother.order  # noqa: B018  What is cached must be found outside the loop.
        return (
            fit_batch((x, coordinates)) if len(x) <= most else in_batches(fit_batch, (x, coordinates), most)
        )
