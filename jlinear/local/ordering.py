"""Orders that bring near points together, and the search for points that coincide."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.compiled import jit
from .._core.flow import named_loop
from .._core.sorting import order_of, order_of_keys
from .batches import Tree
from .geometry import middle

_FAN = 4  # parts into which each level cuts a group
_PROBES = 16  # points that stand for a group


@functools.partial(jax.jit, static_argnames="tile")
def spatial_order(points: Array, metric: Array, live: Array, tile: int, enough: float = 0.0) -> Array:
    """The live points first, as the leaves of a k-d tree, so that each run of `tile` fills a small box.

    The splitting stops early once no group is wider than `enough`.
    """
    points, metric = jax.lax.stop_gradient((points, metric))
    n, count = len(points), live.sum(dtype=jnp.int32)
    if points.shape[1] == 1:
        return order_of(jnp.where(live, points[:, 0], jnp.inf))
    order, place = order_of_keys((~live).astype(jnp.int32), 2), jnp.arange(n, dtype=jnp.int32)
    if n <= tile:
        return order

    def survey(order: Array, size: Array) -> tuple[Array, ...]:
        """Each group's widest axis, its middle and its mean deviation there, and the greatest width."""
        first = size * jnp.minimum(place[: -(-n // (_FAN * tile))], (count - 1) // size)
        length = jnp.minimum(size, count - first)
        probes = points[order[first[:, None] + length[:, None] // _PROBES * place[None, :_PROBES]]]
        widths = jnp.ptp(probes, axis=1) * metric[None, :]
        axis = jnp.argmax(widths, axis=1).astype(jnp.int32)
        probes = jnp.take_along_axis(probes, axis[:, None, None], axis=2)
        centre = jax.vmap(middle)(probes)
        return axis, centre[:, 0], jnp.abs(probes[:, :, 0] - centre).mean(axis=1), widths.max()

    def level(state: tuple[Array, Array]) -> tuple[Array, Array]:
        order, size = state
        axis, centre, deviation, widest = survey(order, size)

        def cut() -> Array:
            # Squashing spreads a group's points over its places, whatever their tails, for a counting sort.
            group = place // size
            offset = points[order, axis[group]] - centre[group]
            share = 0.5 + 0.5 * offset / (jnp.abs(offset) + deviation[group] + jnp.finfo(offset.dtype).tiny)
            length = jnp.minimum(size, count - group * size)
            key = group * size + jnp.clip(
                (share * length.astype(share.dtype)).astype(jnp.int32), 0, length - 1
            )
            return order[order_of_keys(jnp.where(place < count, key, place), n)]

        return jax.lax.cond(widest > enough, lambda: (cut(), size // _FAN), lambda: (order, 0 * size))

    sizes = np.array([tile * _FAN**k for k in range(16) if tile * _FAN**k < _FAN * n], np.int32)
    top = jnp.asarray(sizes)[jnp.argmax(sizes >= count)]
    with named_loop("levels"):
        return jax.lax.while_loop(lambda state: state[1] > tile, level, (order, top))[0]


@jit
def find_twins(tree: Tree, live: Array) -> Array:
    """For each live entry, one that equals it in every leaf. Most sets of equal entries share one."""
    keys, own = (
        jnp.hstack(jax.tree.leaves(jax.lax.stop_gradient(tree))),
        jnp.arange(len(live), dtype=jnp.int32),
    )
    words = jax.lax.bitcast_convert_type(keys, jnp.uint16).reshape(len(live), -1).astype(jnp.uint32)
    odd = np.random.default_rng(0).integers(2**31, size=(1, words.shape[1]), dtype=np.uint32) * 2 + 1
    slot = (jnp.sum(words * odd, axis=1, dtype=jnp.uint32) % len(live)).astype(jnp.int32)
    twin = jnp.zeros_like(own).at[slot].max(jnp.where(live, own, 0))[slot]
    return jnp.where(live & jnp.all(keys[twin] == keys, axis=1), twin, own)
