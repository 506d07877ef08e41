"""An order that brings near points together, and the search for points that coincide."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.compiled import jit
from .._core.flow import named_loop
from .._core.sorting import gather, order_of, order_of_keys, where_set
from .._core.types import Numbers
from .batches import Order, Tree

_FAN = 4  # parts into which each level cuts a group
_PROBES = 16  # points that stand for a group


def spatial_order(points: Array, tau: Array, wanted: Array | None, tile: int, enough: float) -> Order:
    """The wanted points as the leaves of a k-d tree, so that each run of `tile` points fills a small box.

    The cutting stops early once no group is wider than `enough` bandwidths.
    """
    points, tau = jax.lax.stop_gradient((points, tau))
    n, d = points.shape
    if wanted is None:
        start = Order(jnp.arange(n, dtype=jnp.int32))
    else:
        start = Order(*where_set(wanted))
    if n <= tile:
        return start
    if d == 1:
        if wanted is None:
            keys = points[:, 0]
        else:
            keys = jnp.where(wanted, points[:, 0], jnp.inf)
        return start._replace(index=order_of(keys))

    if start.taken is None:
        count = np.int32(n)
    else:
        count = start.taken
    places = jnp.arange(n, dtype=jnp.int32)
    most_groups = -(-n // (_FAN * tile))

    def cut(state: tuple[Array, Array]) -> tuple[Array, Array]:
        """Sort each group of `size` points along its widest axis."""
        index, size = state
        first = size * jnp.minimum(places[:most_groups], jax.lax.div(count - 1, size))
        spacing = jnp.minimum(size, count - first) // _PROBES
        probes = gather(points, gather(index, first[:, None] + spacing[:, None] * places[None, :_PROBES]))
        probes = jnp.sort(probes, axis=1)
        widths = (probes[:, -1] - probes[:, 0]) / tau[None, :]
        widest = jax.lax.argmax(widths, 1, jnp.int32)

        def sort() -> tuple[Array, Array]:
            group = jax.lax.div(places, size)
            axis = gather(widest, group)
            share = _share(gather(points.ravel(), d * index + axis), probes, d * group + axis)
            length = jnp.minimum(size, count - group * size)
            rank = jnp.clip((share * length.astype(share.dtype)).astype(jnp.int32), 0, length - 1)
            keys = jnp.where(places < count, group * size + rank, places)
            return gather(index, order_of_keys(keys, n)), jax.lax.div(size, np.int32(_FAN))

        return jax.lax.cond(widths.max() > enough, sort, lambda: (index, 0 * size))

    size: Numbers = np.int32(tile)
    for _ in range(n.bit_length() // 2):
        size = jnp.where(size < count, _FAN * size, size)
    with named_loop("levels"):
        index, _ = jax.lax.while_loop(lambda state: state[1] > tile, cut, (start.index, size))
    return start._replace(index=index)


def _share(values: Array, probes: Array, column: Array) -> Array:
    """Roughly the share of its group that lies below each value, whatever the tails, for a counting sort."""
    lower, median, upper = (probes[:, k * _PROBES // 4].ravel() for k in (1, 2, 3))
    scale = (upper - lower) / 2 + jnp.finfo(values.dtype).tiny
    offset = values - gather(median, column)
    return 0.5 + 0.5 * offset / (jnp.abs(offset) + gather(scale, column))


@jit
def find_twins(tree: Tree, wanted: Array | None, may_share: Array) -> tuple[Array, Array]:
    """For each wanted entry, one that equals it in every leaf; and which of them are their own twins.

    Entries meet in a hash table, so most sets of equal ones share one twin.
    """
    keys = jnp.hstack(jax.tree.leaves(jax.lax.stop_gradient(tree)))
    n = len(keys)
    own = jnp.arange(n, dtype=jnp.int32)
    if wanted is None:
        wanted = jnp.ones(n, bool)
    words = jax.lax.bitcast_convert_type(keys, jnp.uint16).reshape(n, -1).astype(jnp.uint32)
    odd = np.random.default_rng(0).integers(2**31, size=(1, words.shape[1]), dtype=np.uint32) * 2 + 1
    slot = jnp.sum(words * odd, axis=1, dtype=jnp.uint32) % n
    last = jnp.zeros_like(own).at[slot].max(jnp.where(wanted, own, 0))
    twin = gather(last, slot)
    twin = jnp.where(wanted & may_share & jnp.all(gather(keys, twin) == keys, axis=1), twin, own)
    return twin, wanted & (twin == own)
