"""Least squares on rows that are generated chunk by chunk, and never held at once."""

import dataclasses
from collections.abc import Iterator

import numpy as np

import jlinear as jl
from jlinear.bench.definitions import Contender, Target, Trial, Workload

COLUMNS, CHUNK, IN_MEMORY = 32, 2**16, 2**21


@dataclasses.dataclass
class Chunks:
    rows: int
    dtype: np.dtype
    passes: int = 0

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        self.passes += 1
        rng, theta = np.random.Generator(np.random.SFC64(0)), np.linspace(-1, 1, COLUMNS, dtype=self.dtype)
        for start in range(0, self.rows, CHUNK):
            X = rng.random((min(CHUNK, self.rows - start), COLUMNS), self.dtype)
            # A matrix product would leave BLAS's threads spinning on the cores that the fit needs.
            yield X, np.einsum("mn,n->m", X, theta) + rng.random(len(X), self.dtype)


def streamed(chunks: Chunks) -> Trial:
    fit = jl.fit

    def call():
        chunks.passes = 0
        return fit(jl.linear, chunks, intercept=True, progress=False).theta

    def generate() -> None:
        for _ in range(chunks.passes):
            for _ in dataclasses.replace(chunks):
                pass

    return Trial(call, aside=generate)


def in_memory(chunks: Chunks) -> Trial:
    fit, first = jl.fit, Chunks(min(chunks.rows, IN_MEMORY), chunks.dtype)
    X, y = map(np.concatenate, zip(*first, strict=True))
    return Trial(lambda: fit(jl.linear, X, y, intercept=True).theta, lambda _: None, chunks.rows / len(y))


def reference(chunks: Chunks) -> np.ndarray:
    """The normal equations in float64, which are safe for these independent columns."""
    gram = 0.0
    for X, y in chunks:
        both = np.column_stack([np.ones(len(y)), X, y])
        gram += both.T @ both
    return np.linalg.solve(gram[:-1, :-1], gram[:-1, -1])


WORKLOADS = [
    Workload(
        "stream",
        f"least squares on a source of chunks, {COLUMNS} columns, without the time to generate them",
        50_000_000,
        Chunks,
        [Contender("jlinear", streamed), Contender("jlinear, in memory", in_memory)],
        reference,
        target=Target(["jlinear, in memory"], 0.7, 1e-9, 1500),
    )
]
