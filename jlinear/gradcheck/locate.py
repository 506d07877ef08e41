"""Where in a large θ a fault lies. Random directions mix every coordinate, so they are narrowed by halves."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from .report import Finding
from .sources import Layout

_MOST_LEAVES = 5

# The finding along a random direction in the coordinates from the first number up to the second.
Probe = Callable[[int, int], Finding]


def locate(probe: Probe, layout: Layout) -> list[Finding]:
    """The first few leaves whose gradient is wrong, and then one wrong entry of the first."""
    edges = [0, *layout.ends.tolist()]
    leaves = list(islice(_failing(probe, edges, 0, len(edges) - 1), _MOST_LEAVES))
    found = [finding._replace(path=layout.paths[i]) for i, finding in leaves]
    if leaves and (span := edges[leaves[0][0] :][:2])[1] - span[0] > 1:
        entries = islice(_failing(probe, range(edges[-1] + 1), *span), 1)
        found += [finding._replace(path=layout.name(j)) for j, finding in entries]
    return found


def _failing(probe: Probe, edges: Sequence[int], first: int, stop: int) -> Iterator[tuple[int, Finding]]:
    """The parts that fail, among those from `first` up to `stop`. Part i runs from edge i to the next."""
    if edges[first] == edges[stop] or (finding := probe(edges[first], edges[stop])).verdict != "fail":
        return
    if stop - first == 1:
        yield first, finding
        return
    middle = (first + stop) // 2
    yield from _failing(probe, edges, first, middle)
    yield from _failing(probe, edges, middle, stop)
