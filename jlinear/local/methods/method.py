"""The one interface of the methods."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from jax import Array

from ..equations import Polynomials
from ..geometry import Geometry, Queries, Sample

State = Any  # a pytree, which only the method that prepared it reads


class OverRows(Protocol):
    """Applies a stage to all the rows, to each piece of a stream, or to each device's share."""

    def __call__(self, stage: Callable[..., Any], *args: Any, merge: Callable | None = None) -> Any:
        """The sum of `stage(rows, state, *args)`, or else `merge` of its results along a new leading axis."""


class Method(NamedTuple):
    """A way to fit queries. Any that it cannot vouch for come back DOUBTFUL."""

    name: str
    # From the rows, and from the queries with a flag for those that count.
    prepare: Callable[[Geometry, Sample, Queries, Array], State] | None
    # An order that starts with the queries that it will try, with neighbours together, and their count.
    arrange: Callable[[Geometry, State, Queries, Array], tuple[Array, Array]]
    # One batch of those queries, of which the flagged ones come first, with each query's own row if the
    # method is blind and must take it out again.
    fit: Callable[[OverRows, Geometry, Queries, Array, Sample | None], Polynomials]
    batch: int  # the most queries in a batch of linear fits on a CPU
    blind: bool = False  # whether every query sees every row
