"""Where in a large θ a fault lies. Random directions mix every coordinate, so they are narrowed by halves."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from .layout import LeafLayout
from .report import Finding

_MOST_LEAVES = 5

# The finding along a random direction in the coordinates from the first number up to the second.
Test = Callable[[int, int], Finding]


def locate(test: Test, layout: LeafLayout) -> list[Finding]:
    """The first few leaves whose gradient is wrong, and then one wrong entry of the first."""
    edges = layout.edges
    leaves = list(islice(_failing(test, edges, 0, len(edges) - 1), _MOST_LEAVES))
    found = [finding._replace(path=layout.paths[i]) for i, finding in leaves]
    if not leaves:
        return found
    first_leaf, _ = leaves[0]
    start = edges[first_leaf]
    stop = edges[first_leaf + 1]
    if stop - start > 1:
        entries = islice(_failing(test, range(edges[-1] + 1), start, stop), 1)
        found += [finding._replace(path=layout.name(j)) for j, finding in entries]
    return found


def _failing(test: Test, edges: Sequence[int], first: int, stop: int) -> Iterator[tuple[int, Finding]]:
    """The parts that fail, among those from `first` up to `stop`. Part i runs from edge i to the next."""
    if edges[first] == edges[stop] or (finding := test(edges[first], edges[stop])).verdict != "fail":
        return
    if stop - first == 1:
        yield first, finding
        return
    middle = (first + stop) // 2
    yield from _failing(test, edges, first, middle)
    yield from _failing(test, edges, middle, stop)
