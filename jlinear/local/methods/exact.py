"""The last resort, and the oracle of the other methods: the lecture's formula, mapped over the queries."""

import jax
import jax.numpy as jnp
from jax import Array

from ..._core.sorting import order_of_keys
from ..equations import Polynomials
from ..geometry import Geometry, Queries, Sample
from ..lecture import fit_one
from .method import Method, OverRows, State
from .tiles import make_tiles


def _arrange(geometry: Geometry, state: State, queries: Queries, live: Array) -> tuple[Array, Array]:
    return order_of_keys((~live).astype(jnp.int32), 2), live.sum(dtype=jnp.int32)


def _fit(
    over_rows: OverRows, geometry: Geometry, batch: Queries, live: Array, own: Sample | None
) -> Polynomials:
    return jax.vmap(lambda query, live: fit_one(over_rows, geometry, query, live))(batch, live)


EXACT = Method("exact", make_tiles, _arrange, _fit, 128)
