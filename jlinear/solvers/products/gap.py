"""The duality gap, which bounds how far a convex objective is above its minimum.

The dual point is each row's error, scaled down until no column's sum of errors exceeds its l1, as by Fercoq,
Gramfort and Salmon (2015). The gap is then a sum of Fenchel's gaps for the coefficients and for the rows. A
model gives no conjugate of its loss, so the rows' part is taken to second order. That is exact for least
squares, and for the other models it is exact in the limit, where the gap is read.
"""

import numpy as np

from ..._core.precision import namespace
from ..._core.types import Numbers
from ..quadratic import dot
from .problem import Derivatives, ProductProblem


def duality_gap(problem: ProductProblem, point: Numbers, gradient: Numbers, at: Derivatives) -> Numbers:
    """`gradient` is that of the cost plus the prior's Gaussian part."""
    xp = namespace(point, gradient)
    corners = problem.prior.corners()
    away = point - corners.mean
    # Each coefficient has this much of the Gaussian part to itself. The rest counts as a part of the cost.
    ridge = problem.prior.precision * float(np.linalg.eigvalsh(problem.model.coupling())[0])
    sums = xp.where(problem.intercepts(), 0, gradient - ridge * away)

    # Where nothing else stops a coefficient, the dual point must keep its sum within l1.
    endless = (ridge == 0) & xp.isinf(xp.where(sums < 0, corners.upper, corners.lower))
    too_steep = endless & (abs(sums) > corners.l1)
    scale = xp.min(xp.where(too_steep, corners.l1 / abs(sums), 1))
    sums = scale * sums

    beyond = xp.where(endless, 0, abs(sums) - corners.l1)
    best = corners.clip(corners.mean - xp.where(beyond > 0, xp.sign(sums) * beyond / ridge, 0))
    move = best - point
    of_coefficients = -dot(sums + ridge * (away + move / 2), move) - corners.change(point, move)

    of_rows = xp.where(scale < 1, (1 - scale) ** 2 * at.working / 2, 0)
    if problem.design.intercept:  # The dual point's entries must add up to 0.
        of_rows += xp.sum(at.errors.sum(axis=-1) ** 2 / at.curvatures.sum(axis=-1)) / 2
    return of_coefficients + of_rows
