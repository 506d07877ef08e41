"""Under `vmap`, the queries or the responses of all the members join one fit, and so share its work."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from .._core.status import Status
from .._core.vmap_rule import with_vmap_rule
from .choice import Columns, Request, Strategy
from .engine import fit_local, shapes_of_fit
from .geometry import Geometry, Queries, Sample
from .problem import bounds, normalise
from .solve import Polynomials


class _FitCall(NamedTuple):
    request: Request
    geometry: Geometry
    rows: Sample
    queries: Queries


def fit_traced(request: Request, geometry: Geometry, rows: Sample, queries: Queries) -> Polynomials:
    """The fit at each query, under a transform. The method is chosen once the final shapes are known."""
    return _foldable(_FitCall(request, geometry, rows, queries))


def _strategy(call: _FitCall, members: int = 1) -> Strategy:
    """The strategy, if this many members' columns are fitted together. A mapped axis may come first."""
    rows = call.rows
    columns = Columns(members * rows.y.shape[-1], members * rows.noise.shape[-1])
    return call.request.strategy(call.geometry, len(rows.x), columns, call.queries, traced=True)


def _fit_whole(call: _FitCall) -> Polynomials:
    strategy = _strategy(call)
    problem, rows = normalise(call.geometry, call.rows, call.request.weighted and strategy.keeps_heavy_apart)
    if not strategy.sorts:
        return fit_local(strategy, problem, rows, call.queries, None)
    # Bad input leaves no row any weight. Refitting each of many queries to find that out would take hours.
    has_weight = bounds(call.rows.weights, call.geometry.axes)[1] > 0
    fit = fit_local(strategy, problem, rows, call.queries, jnp.broadcast_to(has_weight, len(call.queries.x)))
    return fit._replace(status=jnp.where(has_weight, fit.status, Status.NO_NEIGHBOURS.value))


def _fold(size: int, mapped: _FitCall, call: _FitCall) -> tuple[Polynomials, Polynomials] | None:
    """Fold a mapped axis into the queries or the columns, if nothing else has it."""
    in_queries = _any(mapped.queries)
    in_columns = _any((mapped.rows.y, mapped.rows.noise))
    elsewhere = _any((mapped.geometry, mapped.rows._replace(y=None, noise=None)))
    if elsewhere or (in_queries and in_columns) or not size:
        return None
    if in_queries:
        return _fold_queries(size, mapped, call)
    # Too many columns would rule out a fast method, which each member alone still has.
    if _strategy(call).fast and not _strategy(call, size).fast:
        return None
    return _fold_columns(size, mapped, call)


def _any(flags: object) -> bool:
    return any(jax.tree.leaves(flags))


def _for_each_member(size: int, is_mapped: bool, leaf: Array) -> Array:
    if is_mapped:
        return leaf
    return jnp.broadcast_to(leaf, (size, *leaf.shape))


def _fold_queries(size: int, mapped: _FitCall, call: _FitCall) -> tuple[Polynomials, Polynomials]:
    def fold(is_mapped: bool, leaf: Array) -> Array:
        return jax.lax.collapse(_for_each_member(size, is_mapped, leaf), 0, 2)

    def unfold(leaf: Array) -> Array:
        return leaf.reshape(size, len(leaf) // size, *leaf.shape[1:])

    fit = _foldable(call._replace(queries=jax.tree.map(fold, mapped.queries, call.queries)))
    return jax.tree.map(unfold, fit), jax.tree.map(lambda _: True, fit)


def _fold_columns(size: int, mapped: _FitCall, call: _FitCall) -> tuple[Polynomials, Polynomials]:
    def fold(is_mapped: bool, columns: Array) -> Array:
        if is_mapped:
            return jax.lax.collapse(jnp.moveaxis(columns, 0, 1), 1, 3)
        return columns

    def unfold(is_mapped: bool, leaf: Array) -> Array:
        if not is_mapped:
            return leaf
        return jnp.moveaxis(leaf.reshape(*leaf.shape[:-1], size, leaf.shape[-1] // size), -2, 0)

    in_y = mapped.rows.y
    in_noise = mapped.rows.noise
    rows = call.rows._replace(y=fold(in_y, call.rows.y), noise=fold(in_noise, call.rows.noise))
    flags = Polynomials(coefficients=in_y, influence=False, variance=in_noise, size=in_noise, status=False)
    return jax.tree.map(unfold, flags, _foldable(call._replace(rows=rows))), flags


_foldable = with_vmap_rule(
    _fit_whole, lambda call: shapes_of_fit(call.geometry, call.rows, call.queries), _fold
)
