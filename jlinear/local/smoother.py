"""One weighted local fit at many queries, by the fastest method that can vouch for each."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._core.precision import namespace
from .._core.status import Status
from .batches import put, take
from .careful import fit_careful
from .grid import fit_grid
from .kernels import GAUSSIAN
from .moments import DOUBTFUL, Frame, Queries, Rows, Solution, blank
from .neighbours import kth_distance, spatial_order
from .settings import Settings
from .tiled import fit_tiled
from .tiles import OverRows, Tiles, add_parts, make_tiles, tile_sizes
from .tree import fit_tree

# In row-query pairs. Below the first, one method does all the work, which saves a compilation. Below the
# second, a fast method would take longer to compile than the tiled one takes to run.
FEW_PAIRS = 2**16
MANY_PAIRS = 2**26


@dataclasses.dataclass(frozen=True)
class Sites:
    """Where the rows lie. Smoothers of every bandwidth share one of these, and so one sort of the rows."""

    x: Any
    coordinates: Any  # None where distance is measured in x
    scale: Any  # what each coordinate is divided by before τ is applied
    axes: Any = ()  # the mesh axes over which the rows are split, if any
    counted: Any = None  # False for the rows that only pad a shard
    orders: list[Any] = dataclasses.field(default_factory=list)  # the spatial order, once it is needed

    @property
    def at(self) -> Any:
        """The coordinates in which distance is measured."""
        return self.x if self.coordinates is None else self.coordinates

    @functools.cached_property
    def box(self) -> tuple[Any, Any]:
        """The least and greatest value of each predictor."""
        return self.bounds(self.x)

    def bounds(self, array: Any) -> tuple[Any, Any]:
        """The least and greatest value in each column of an array that has an entry for each row."""
        if namespace(array) is np:  # NumPy is slow to reduce over the long axis of a narrow array.
            return np.array([c.min() for c in array.T]), np.array([c.max() for c in array.T])
        array = jax.lax.stop_gradient(array)
        return jax.lax.pmin(array.min(axis=0), self.axes), jax.lax.pmax(array.max(axis=0), self.axes)


@dataclasses.dataclass(frozen=True)
class Smoother:
    """Sites with a neighbourhood: `tau` for each coordinate, or else `settings.neighbours`."""

    sites: Sites
    settings: Settings
    tau: Any = None

    @functools.cached_property
    def frame(self) -> Frame:
        """What the kernels need to know."""
        sites, settings, xp = self.sites, self.settings, namespace(self.sites.x)
        tau = self.tau
        if tau is None:  # Any unit would do. This one keeps squared distances in range.
            low, high = sites.bounds(sites.at)
            tau = xp.max((high - low) / sites.scale)
            tau = xp.where(tau > 0, tau, 1)
        metric = xp.asarray(1 / (sites.scale * tau), sites.x.dtype)
        least_spread = sites.x.dtype.type(settings.least_spread)
        return Frame(
            metric, *sites.box, least_spread, settings.degree, settings.kernel, sites.coordinates is None
        )

    @functools.cached_property
    def own_queries(self) -> Queries:
        """The rows as queries."""
        return self.locate(self.sites.x, self.sites.coordinates)

    def locate(self, x: Any, coordinates: Any = None) -> Queries:
        """Queries with their radii."""
        xp, at, sites = namespace(x), x if coordinates is None else coordinates, self.sites
        if self.tau is None:
            k, metric = self.settings.neighbours, self.frame.metric
            radius = kth_distance(sites.at, at, metric, k, sites.axes, sites.counted) * self.settings.stretch
        else:
            radius = xp.ones(len(x), x.dtype)
        return Queries(x, at, radius.astype(x.dtype, copy=False), xp.ones(len(x), bool))

    def tiles(self, rows: Rows) -> Tiles:
        """These rows, which lie at the sites, cut into tiles."""
        return make_tiles(rows, self.order, tile_sizes(self.frame.terms)[0])

    @property
    def order(self) -> Any:
        """The rows in a spatial order. Any metric's order is correct, so the first one found is kept."""
        if not self.sites.orders:
            size = tile_sizes(self.frame.terms)[0]
            self.sites.orders.append(spatial_order(self.sites.at, self.frame.metric, size))
        return self.sites.orders[0]

    @property
    def _concrete(self) -> bool:
        return namespace(self.sites.x) is np

    def fast_method(self, queries: int) -> str | None:
        """The name of the fast method that suits this many queries, if one does."""
        (m, d), kernel = self.sites.x.shape, self.settings.kernel
        if self.settings.direct or not self._concrete or not self.frame.shared or m * queries < MANY_PAIRS:
            return None
        if kernel == GAUSSIAN and self.tau is not None and d <= 2:
            return "grid"
        return "tree" if kernel.powers and d == 1 else None

    def fit(self, queries: Queries, y: Any, weights: Any, noise: Any = None) -> Solution:
        """The fit of each column of y at each query."""
        sites, frame = self.sites, self.frame
        level, heaviest = response_level(*sites.bounds(y)), sites.bounds(weights[:, None])[1][0]
        heaviest = namespace(weights).where(heaviest > 0, heaviest, 1)
        rows = Rows(
            sites.x, sites.at, y - level[None, :], weights / heaviest, y[:, :0] if noise is None else noise
        )
        tiles = functools.cache(lambda: self.tiles(rows))
        if not self._concrete:
            tiles()  # What is cached must be found outside the loops.

        def over_rows(stage: Callable[[Tiles], Any], merge: Callable[[Any], Any]) -> Any:
            part = stage(tiles())
            if not sites.axes:
                return part
            return (
                jax.lax.psum(part, sites.axes)
                if merge is add_parts
                else merge(jax.lax.all_gather(part, sites.axes))
            )

        # The fast methods hold every column's moments for a whole region at once.
        fast = self.fast_method(len(queries.x)) if y.shape[1] + rows.noise.shape[1] <= 32 else None
        solution = None
        if fast:
            solution = (
                fit_grid(frame, rows, queries)
                if fast == "grid"
                else fit_tree(frame, rows, self.order, queries)
            )
        solution = fit_directly(
            over_rows, frame, rows, queries, solution, len(y) * len(queries.x) <= FEW_PAIRS
        )
        return restore(solution, level, heaviest)


def response_level(low: Any, high: Any) -> Any:
    """What to subtract from each response so that a large offset costs no digits, and no |y| grows."""
    return namespace(low).clip(0 * low, low, high)


def restore(solution: Solution, level: Any, heaviest: Any) -> Solution:
    """Undo the shift of y and the scaling of the weights, and leave no number where there is no fit."""
    xp = namespace(solution)
    constant = (xp.arange(solution.coefficients.shape[1]) == 0)[None, :, None]
    coefficients = solution.coefficients + xp.where(constant, level[None, None, :], 0)
    solution = solution._replace(coefficients=coefficients, influence=solution.influence / heaviest)
    empty = solution.status == Status.NO_NEIGHBOURS.value
    if xp is np and not empty.any():
        return solution
    return solution._replace(
        coefficients=xp.where(empty[:, None, None], xp.nan, coefficients),
        variance=xp.where(empty[:, None], xp.nan, solution.variance),
    )


def fit_directly(
    over_rows: OverRows, frame: Frame, rows: Rows, queries: Queries, solution: Solution | None, few: bool
) -> Solution:
    """Settle the queries that a solution leaves DOUBTFUL, or all of them. `rows` gives only the columns."""
    tiled = functools.partial(fit_tiled, over_rows, frame, responses=rows.y.shape[1])
    careful = functools.partial(fit_careful, over_rows, frame)
    if namespace(queries) is jnp:
        if few:
            return careful(queries)
        solution = tiled(queries)
        doubtful = solution.status == DOUBTFUL
        refit = careful(queries._replace(live=queries.live & doubtful))
        return jax.tree.map(jax.vmap(jnp.where), jax.tree.map(lambda _: doubtful, refit), refit, solution)

    solution = blank(frame, rows, len(queries.x)) if solution is None else solution
    for method in [careful] if few else [tiled, careful]:
        doubtful = np.flatnonzero(solution.status == DOUBTFUL)
        if len(doubtful):
            put(solution, doubtful, once_each(method, take(queries, doubtful)))
    return solution


def once_each(method: Callable[[Queries], Any], queries: Queries) -> Any:
    """Apply a method to the distinct queries only, in sorted order. Tied data has few."""
    keys = np.hstack([queries.x, queries.at])
    order = np.lexsort(keys.T)
    keys = keys.take(order, axis=0)
    first = np.append(True, (keys[1:] != keys[:-1]).any(axis=1))
    distinct = np.empty_like(order)
    distinct[order] = np.cumsum(first) - 1
    return take(method(take(queries, order[first])), distinct)
