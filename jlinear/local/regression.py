"""A smoother with its responses: the value, slope and standard error at any query."""

from typing import NamedTuple

import jax
import numpy as np

from .._core.precision import Numbers, namespace
from .._core.status import Status
from . import polynomial
from .geometry import Points, Queries
from .kernels import safe_sqrt
from .robust import robust_weights
from .smoother import Smoother
from .uncertainty import Noise, measure_noise, unit_variances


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

    value: Numbers
    slope: Numbers
    status: Numbers
    theta: Numbers
    coefficients: Numbers
    stderr: Numbers = None
    noise: Numbers = None
    effective_size: Numbers = None

    def squeeze(self, response: bool, predictor: bool) -> "LocalFit":
        """Drop the axis of a single response, and the slope's axis of a single predictor."""
        names = ("value", "slope", "theta", "coefficients", "stderr", "noise") if response else ()
        fit = self._replace(**{n: getattr(self, n)[..., 0] for n in names if getattr(self, n) is not None})
        return fit._replace(slope=fit.slope[:, 0]) if predictor else fit


def describe(
    coefficients: Numbers, status: Numbers, x: Numbers | None, d: int, degree: int, **others: Numbers
) -> LocalFit:
    """The polynomials in the terms that a user sees. θ is found only if the queries x are given."""
    xp = namespace(coefficients, x)
    slope = coefficients[:, 1 : 1 + d] if degree else xp.repeat(0 * coefficients, d, axis=1)
    theta = None
    if x is not None:
        theta = polynomial.recentre(coefficients.swapaxes(0, 1), -x.T[:, :, None], degree).swapaxes(0, 1)
    fit = LocalFit(coefficients[:, 0], slope, None, theta, coefficients, **others)
    return blank(fit, status == Status.NO_NEIGHBOURS.value)._replace(status=status)


def blank(fit: LocalFit, where: Numbers) -> LocalFit:
    """NaN for these queries' numbers. It comes last, so that no derivative passes through a NaN."""
    xp = namespace(fit, where)
    if xp is np and not where.any():
        return fit
    numbers = fit._replace(status=None)
    numbers = jax.tree.map(
        lambda a: xp.where(xp.expand_dims(where, tuple(range(1, a.ndim))), xp.nan, a), numbers
    )
    return numbers._replace(status=fit.status)


class Regression(NamedTuple):
    """Responses (m, r) and row weights at a smoother's rows."""

    smoother: Smoother
    y: Numbers
    weights: Numbers
    robust: Numbers | None  # each row's robust weight, or None without robust passes

    @classmethod
    def of(cls, smoother: Smoother, y: Numbers, weights: Numbers) -> "Regression":
        """The regression, after any robust passes."""
        if not smoother.settings.robust_passes:
            return cls(smoother, y, weights, None)
        if y.shape[1] > 1:
            raise ValueError("robust_passes gives each response its own weights; fit each column of y alone")
        return cls(smoother, y, weights, robust_weights(smoother, y, weights))

    def noise(self) -> Noise:
        """The leverages and the scale of the residuals."""
        return measure_noise(self.smoother.unmasked(), self.y, self.weights, self.robust)

    def at(
        self,
        queries: Points | Queries,
        x: Numbers | None,
        variance: str | None = None,
        noise: Noise | None = None,
    ) -> LocalFit:
        """The fit at the queries, with standard errors if a kind of `variance` is named.

        θ is for the queries' positions `x`, before any shift, and is left out if that is None.
        """
        xp, smoother = namespace(self.y, queries), self.smoother
        weights = self.weights if self.robust is None else self.weights * self.robust
        noise = (noise or self.noise()) if variance else None
        columns = None if noise is None else unit_variances(self.weights)
        if noise is not None and variance == "robust":
            columns = xp.hstack([columns, noise.variances])
        fit, others = smoother.fit(smoother.locate(queries), self.y, weights, columns), {}
        if noise is not None:
            per_unit = fit.variance[:, 1:2]
            scale = noise.scale[None, :] + 0 * per_unit
            if variance == "robust":
                scale = 0 * scale + safe_sqrt(fit.variance[:, 2:] / xp.where(per_unit > 0, per_unit, 1))
            others = {"stderr": scale * safe_sqrt(per_unit), "noise": scale, "effective_size": fit.size[:, 0]}
        return describe(
            fit.coefficients, fit.status, x, queries.x.shape[1], smoother.settings.degree, **others
        )
