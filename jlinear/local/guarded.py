"""A whole local fit as one compiled program: for a caller's transforms, and for a device mesh.

Values cannot raise here. Bad ones are replaced, so that no NaN spreads, and their queries get a status.
"""

import functools
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax import Array

from .._core.compiled import jit
from .._core.sharding import AnyMesh, map_shards, reduce_shards
from .._core.status import Status, first_status
from .inputs import Asked, Data, Smoothing
from .likelihood import fit_likelihood
from .regression import LocalFit, Regression, blank
from .settings import Settings, column_scales
from .smoother import Smoother, bounds


def fit_data(
    data: Data,
    asked: Asked,
    smoothing: Smoothing,
    settings: Settings,
    stderr: str | None,
    axes: tuple[str, ...] = (),
) -> LocalFit:
    """The fit at each query, from values that are known to be good."""
    scale = column_scales(data.points.at, data.weights, settings.scale)
    smoother = Smoother.of(data.points, settings, scale, *smoothing, axes, data.number)
    if settings.model is not None:
        return fit_likelihood(settings.model, smoother, data.y, data.weights, *asked)
    return Regression.of(smoother, data.y, data.weights).at(*asked, stderr)


@jit(static_argnums=(3, 4, 5, 6))
def fit_guarded(
    data: Data,
    asked: Asked,
    smoothing: Smoothing,
    settings: Settings,
    stderr: str | None,
    mesh: AnyMesh | None,
    split_rows: bool,
) -> LocalFit:
    """The fit at each query. A mesh splits the queries, or else the rows."""
    if mesh is None:
        return _fit(data, asked, smoothing, settings, stderr)
    if not split_rows:
        return map_shards(
            lambda part, rest: _fit(rest[0], part, rest[1], settings, stderr), mesh, asked, (data, smoothing)
        )
    if settings.robust_passes or settings.scale or stderr or settings.model:
        raise ValueError(
            "robust_passes, scale, stderr and model need every row on each device, but X is split over the "
            "mesh; pass X whole, so that the queries are split instead"
        )

    def share(part: Data, rest: tuple[Asked, Smoothing]) -> LocalFit:
        return _fit(
            part._replace(number=cast(Array, part.number) - 1), *rest, settings, None, mesh.axis_names
        )

    # A shard is padded with zeros, which become the number −1.
    numbered = data._replace(number=jnp.arange(1, len(data.y) + 1, dtype=jnp.int32))
    return reduce_shards(share, mesh, numbered, (asked, smoothing))


def _fit(
    data: Data,
    asked: Asked,
    smoothing: Smoothing,
    settings: Settings,
    stderr: str | None,
    axes: tuple[str, ...] = (),
) -> LocalFit:
    def anywhere(flags: Array) -> Array:
        return jax.lax.psum(jnp.any(flags).astype(jnp.int32), axes) > 0

    # XLA would otherwise work on a caller's constants while it compiles, and slowly.
    data, (queries, x) = jax.lax.optimization_barrier((data, asked))
    number, data = data.number, data._replace(number=None)
    broken = anywhere(~_finite(data))
    tau, ridge = smoothing
    usable = Smoothing(None if tau is None else tau > 0, None if ridge is None else ridge >= 0)
    usable = jax.tree.map(lambda flags, leaf: flags & jnp.isfinite(leaf), usable, smoothing)
    invalid = anywhere(data.weights < 0) | ~anywhere(data.weights > 0)
    for flags in jax.tree.leaves(usable):  # An empty constant on a mesh crashes jax 0.11.2's compiler.
        invalid |= ~flags.all()
    smoothing = jax.tree.map(lambda flags, leaf: jnp.where(flags, leaf, 1), usable, smoothing)
    # With no weight anywhere, the methods have nothing to visit.
    data = jax.tree.map(lambda leaf: jnp.where(broken | invalid, 0, leaf), data)
    if axes:  # Padding moves to a corner of the rows' box, so that it stretches nothing.

        def tuck(leaf: Array) -> Array:
            counted = cast(Array, number)[:, None] >= 0
            return jnp.where(counted, leaf, bounds(jnp.where(counted, leaf, -jnp.inf), axes)[1][None, :])

        data = data._replace(points=jax.tree.map(tuck, data.points), y=tuck(data.y))

    lost, radius = ~_finite(queries[:2]), queries.radius
    if radius is not None:
        invalid |= ~(sound := jnp.all(jnp.isfinite(radius) & (radius > 0), axis=1))
        radius = jnp.where(sound[:, None], radius, 1)
    places = jax.tree.map(
        lambda query, rows: jnp.where(lost[:, None], bounds(rows, axes)[0][None, :], query),
        queries[:2],
        tuple(data.points),
    )
    asked = Asked(type(queries)(*places, radius, queries.number), jnp.where(lost[:, None], 0, x))
    fit = fit_data(data._replace(number=number), asked, smoothing, settings, stderr, axes)

    fault = first_status((broken | lost, Status.NON_FINITE), (invalid, Status.INVALID_INPUT))
    return blank(fit, fault > 0)._replace(status=jnp.where(fault > 0, fault, fit.status))


def _finite(tree: Any) -> Array:
    """For each entry of the leading axis, whether all its numbers are finite."""
    flags = (jnp.isfinite(leaf).reshape(len(leaf), -1).all(axis=1) for leaf in jax.tree.leaves(tree))
    return functools.reduce(jnp.logical_and, flags)
