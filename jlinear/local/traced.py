"""A whole local fit as one compiled program: for a caller's transforms, and for a device mesh.

Values cannot raise here. Bad ones are replaced, so that no NaN spreads, and their queries get a status.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from .._core.sharding import AnyMesh, map_shards, reduce_shards
from .._core.status import Status, first_status
from .inputs import Data, Points
from .regression import LocalFit, Regression
from .settings import Settings, column_scales
from .smoother import Sites, Smoother


@functools.partial(jax.jit, static_argnames=("settings", "stderr", "mesh", "split_rows"))
def fit_traced(
    data: Data,
    queries: Points,
    tau: Any,
    settings: Settings,
    stderr: str | None,
    mesh: AnyMesh | None = None,
    split_rows: bool = False,
) -> LocalFit:
    """The fit at each query. A mesh splits the queries, or else the rows."""
    if mesh is None:
        return _fit(data, queries, tau, settings, stderr)
    if not split_rows:
        return map_shards(
            lambda part, rest: _fit(rest[0], part, rest[1], settings, stderr), mesh, queries, (data, tau)
        )
    if settings.robust_passes or settings.scale or stderr:
        raise ValueError(
            "robust_passes, scale and stderr need every row on each device, but X is split over the mesh; "
            "pass X whole, so that the queries are split instead"
        )
    rows = data, jnp.ones_like(data.weights, bool)
    return reduce_shards(
        lambda part, rest: _fit(part[0], rest[0], rest[1], settings, None, mesh.axis_names, part[1]),
        mesh,
        rows,
        (queries, tau),
    )


def _fit(
    data: Data,
    queries: Points,
    tau: Any,
    settings: Settings,
    stderr: str | None,
    axes: Any = (),
    counted: Any = None,
) -> LocalFit:
    def anywhere(flags: Array) -> Array:
        return jax.lax.psum(jnp.any(flags).astype(jnp.int32), axes) > 0

    broken = anywhere(~_finite(data))
    invalid = anywhere(data.weights < 0) | ~anywhere(data.weights > 0)
    if tau is not None:
        invalid |= ~jnp.all(usable := jnp.isfinite(tau) & (tau > 0))
        tau = jnp.where(usable, tau, 1)
    data = jax.tree.map(lambda leaf: jnp.where(broken | invalid, 1, leaf), data)
    if counted is not None:  # Padding moves to a corner of the rows' box, so that it stretches nothing.

        def tuck(leaf: Array) -> Array:
            corner = jnp.max(jax.lax.stop_gradient(leaf), axis=0, initial=-jnp.inf, where=counted[:, None])
            return jnp.where(counted[:, None], leaf, jax.lax.pmax(corner, axes)[None, :])

        data = data._replace(points=jax.tree.map(tuck, data.points), y=tuck(data.y))

    sites = Sites(
        data.points.x,
        data.points.coordinates,
        column_scales(data.points.at, data.weights, settings.scale),
        axes,
        counted,
    )
    lost = ~_finite(queries)
    queries = jax.tree.map(
        lambda query, rows: jnp.where(lost[:, None], sites.bounds(rows)[0][None, :], query),
        queries,
        data.points,
    )
    fit = Regression(Smoother(sites, settings, tau), data.y, data.weights).at(
        queries.x, queries.coordinates, stderr
    )

    fault = first_status((broken | lost, Status.NON_FINITE), (invalid, Status.INVALID_INPUT))
    blank = jax.vmap(lambda bad, leaf: jnp.where(bad, jnp.nan, leaf))
    numbers = jax.tree.map(lambda leaf: blank(fault > 0, leaf), fit._replace(status=None))
    return numbers._replace(status=jnp.where(fault > 0, fault, fit.status))


def _finite(tree: Any) -> Array:
    """For each entry of the leading axis, whether all its numbers are finite."""
    flags = [jnp.isfinite(leaf).reshape(len(leaf), -1) for leaf in jax.tree.leaves(tree)]
    return jnp.hstack(flags).all(axis=1)
