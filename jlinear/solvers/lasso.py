"""A Laplace prior, by proximal Newton steps: each minimises the cost's quadratic expansion plus Σ l1 |θ|.

Coordinate descent finds which coefficients are zero. A linear solve then makes the others exact, stopping
short if one of them would change sign.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from .._core.compiled import jit
from .._core.precision import matmul
from .._core.status import Status, first_status
from ..models.priors import Prior
from .factor import kept, orthonormalise, solve, true_basis
from .newton import Proposal, Solution, default_tolerance, minimise
from .problem import Expansion, Problem
from .smooth import newton_stepper


class _Lasso(NamedTuple):
    away: Array  # the point less the prior's mean
    stationary: Array  # in the coefficients that are not zero
    optimal: Array
    rounds: Array


def lasso(problem: Problem, max_steps: int, start: Array | None, path: Array | None) -> Solution:
    def propose(point: Array, basis: Array) -> Proposal:
        sums = problem.expand(point)
        proposal = _propose(point, sums, problem.prior)
        # The step may rest on a stand-in for the Hessian, but the verdict and the derivatives may not.
        basis, verdict = true_basis(problem, point, proposal.memory, sums.concave > 0)
        return proposal._replace(memory=basis, verdict=verdict)

    method = newton_stepper(problem)._replace(propose=propose)
    zeros = jnp.zeros_like(problem.prior.precision)
    start = zeros[0] if start is None else start
    return minimise(method, start, zeros, max_steps, default_tolerance(problem.eps), 0, path)


@jit
def _propose(point: Array, sums: Expansion, prior: Prior) -> Proposal:
    hessian, l1 = sums.hessian + prior.precision, prior.l1
    start, slope = point - prior.mean, sums.gradient + prior.gaussian_gradient(point)
    n, eps, curvature = len(point), jnp.finfo(point.dtype).eps, jnp.diagonal(hessian)

    def restrict(chosen: Array) -> Array:
        return jnp.where(chosen[:, None] & chosen[None], hessian, 0)

    def independent(chosen: Array) -> Array:
        return orthonormalise(restrict(chosen), jnp.diag(jnp.sqrt(64 * eps * curvature)))[0]

    # An unpenalised column that earlier ones explain is held at zero.
    free = kept(independent(l1 == 0))

    def gradient(away: Array) -> Array:
        return slope + matmul(hessian, away - start)

    def threshold(away: Array) -> Array:
        """How steep the cost must be to move a coefficient off zero, allowing for rounding."""
        return l1 + 16 * eps * (l1 + matmul(jnp.abs(hessian), jnp.abs(away)))

    def improve(search: _Lasso) -> _Lasso:
        # New coefficients enter only at a stationary point, so no set of signs recurs.
        allowed = free | ((l1 > 0) & (search.stationary | (search.away != 0)))
        away = _sweep(search.away, gradient(search.away), hessian, l1, threshold(search.away), allowed)

        active = free | ((l1 > 0) & (away != 0))
        step = -solve(orthonormalise(restrict(active))[0], gradient(away) + l1 * jnp.sign(away))
        crossing = jnp.where((l1 > 0) & (jnp.sign(step) == -jnp.sign(away)) & active, -away / step, jnp.inf)
        length = jnp.minimum(crossing.min(), 1)
        away = jnp.where(crossing <= length, 0, away + length * step)

        wanting = (l1 > 0) & (away == 0) & (jnp.abs(gradient(away)) > threshold(away))
        return _Lasso(away, length == 1, (length == 1) & ~wanting.any(), search.rounds + 1)

    def going(search: _Lasso) -> Array:
        return (
            ~search.optimal & (search.rounds < 100 + 10 * n) & jnp.isfinite(search.away.sum() + slope.sum())
        )

    search = jax.lax.while_loop(
        going, improve, _Lasso(start, jnp.array(True), jnp.array(False), jnp.int32(0))
    )
    step = search.away - start + 0 * slope
    status = first_status((~search.optimal & jnp.isfinite(step.sum()), Status.MAX_STEPS))
    basis = independent(free | ((l1 > 0) & (search.away != 0)))
    return Proposal(step, matmul(step, matmul(hessian, step)), sums.cost, basis, status)


def _sweep(
    away: Array, gradient: Array, hessian: Array, l1: Array, threshold: Array, allowed: Array
) -> Array:
    """Coordinate descent, for about as long as one linear solve takes."""
    n = len(away)

    def descend(count: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        (away, gradient), j = state, count % n
        pull = hessian[j, j] * away[j] - gradient[j]
        best = jnp.where(jnp.abs(pull) > threshold[j], (pull - jnp.sign(pull) * l1[j]) / hessian[j, j], 0)
        best = jnp.where(allowed[j] & (hessian[j, j] > 0), best, away[j])
        return away.at[j].set(best), gradient + (best - away[j]) * hessian[j]

    return jax.lax.fori_loop(0, n * max(10, n // 4), descend, (away, gradient))[0]
