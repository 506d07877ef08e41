"""The binned smoother that a hurried user would take: linear binning, moments by FFT, and interpolation."""

import itertools
from collections.abc import Iterator

import numpy as np

from jlinear.bench.definitions import Contender, Trial
from jlinear.bench.local_problem import LocalProblem

NODES = {1: 401, 2: 151, 3: 51}  # on each axis, by the count of predictors
REACH = 5  # The kernel is cut off at this many bandwidths.


def corners(places: np.ndarray, nodes: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The flat index and the share of each corner of the cells around `places`, (d, points) in steps."""
    cell = np.minimum(places.astype(np.intp), nodes - 2)
    sides = [(1 - above, above) for above in places - cell]
    shape = (nodes,) * len(places)
    first = np.ravel_multi_index(cell, shape)
    for corner in itertools.product((0, 1), repeat=len(places)):
        share = sides[0][corner[0]]
        for pair, side in zip(sides[1:], corner[1:], strict=True):
            share = share * pair[side]
        yield first + np.ravel_multi_index(corner, shape), share


def prepare(problem: LocalProblem) -> Trial:
    from scipy.signal import fftconvolve

    X, y, queries, tau = problem
    d = X.shape[1]
    nodes = NODES[d]

    def fit_nodes(counts: np.ndarray, sums: np.ndarray, step: np.ndarray) -> np.ndarray:
        reach = np.minimum(np.ceil(REACH * tau / step), nodes - 1)
        # A convolution reverses its kernel, so the offsets descend.
        axes = (np.arange(r, -r - 1, -1) * h / tau for r, h in zip(reach, step, strict=True))
        offsets = np.meshgrid(*axes, indexing="ij")
        kernel, terms = np.exp(-sum(u**2 for u in offsets) / 2), [1, *offsets]
        gram = np.empty((nodes**d, d + 1, d + 1))
        for i, j in zip(*np.triu_indices(d + 1), strict=True):
            gram[:, i, j] = gram[:, j, i] = fftconvolve(counts, kernel * terms[i] * terms[j], "same").ravel()
        rhs = np.column_stack([fftconvolve(sums, kernel * term, "same").ravel() for term in terms])
        gram += 1e-12 * len(X) * np.eye(d + 1)  # In a gap, the moments are only the FFT's rounding.
        return np.linalg.solve(gram, rhs[..., None])[:, 0, 0]

    def call() -> np.ndarray:
        rows, at = np.ascontiguousarray(X.T), np.ascontiguousarray(queries.T)
        low = np.minimum(rows.min(axis=1), at.min(axis=1))[:, None]
        step = (np.maximum(rows.max(axis=1), at.max(axis=1))[:, None] - low) / (nodes - 1)
        bins = np.zeros((2, nodes**d))
        for index, share in corners((rows - low) / step, nodes):
            bins += [np.bincount(index, column, nodes**d) for column in (share, share * y)]
        fit = fit_nodes(*bins.reshape(2, *[nodes] * d), step[:, 0])
        return sum(share * fit[index] for index, share in corners((at - low) / step, nodes))

    return Trial(call)


BINNED = Contender("binned FFT", prepare, compiles=False, note="approximate")
