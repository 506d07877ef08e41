"""A list of arrays as one real vector. A complex entry takes two places: its real and imaginary parts."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

Leaves = Sequence[ArrayLike]
EPS64 = float(np.finfo(np.float64).eps)
# Masks are written with -inf, with the least float32 or with -1e30, which bfloat16 rounds towards 0.
_AS_GOOD_AS_INFINITE = 1e29


def is_inexact(value: object) -> bool:
    """Whether this is an array of real or complex floats, or stands for one."""
    dtype = getattr(value, "dtype", None)
    return dtype is not None and jax.dtypes.issubdtype(dtype, jnp.inexact)


def coarsest(dtypes: Iterable[DTypeLike]) -> np.dtype:
    """The real float type with the fewest digits among these, or float64 if there are none."""
    return max([np.dtype(float), *(jnp.finfo(dtype).dtype for dtype in dtypes)], key=epsilon)


def epsilon(dtype: DTypeLike) -> float:
    return float(jnp.finfo(dtype).eps)


def wide_type(dtype: DTypeLike) -> np.dtype:
    """float64 or complex128 for a float type. Any other type stays as it is."""
    if jax.dtypes.issubdtype(dtype, jnp.complexfloating):
        return np.dtype(complex)
    if jax.dtypes.issubdtype(dtype, jnp.floating):
        return np.dtype(float)
    return dtype  # type: ignore[return-value]


@dataclasses.dataclass(frozen=True)
class LeafLayout:
    """The names, shapes and types of some arrays, which lie end to end in a float64 vector."""

    paths: list[str]
    shapes: list[tuple[int, ...]]
    dtypes: list[np.dtype]
    # JAX pairs a cotangent with a tangent as Re(u v). That is the vectors' dot product once u is conjugated.
    holds_cotangents: bool = False
    masked: np.ndarray | None = None  # the entries that are read as 0

    @classmethod
    def of(cls, paths: Iterable[str], leaves: Sequence) -> "LeafLayout":
        return cls(list(paths), [leaf.shape for leaf in leaves], [leaf.dtype for leaf in leaves])

    @property
    def dual(self) -> "LeafLayout":
        return dataclasses.replace(self, holds_cotangents=True)

    @property
    def wide(self) -> "LeafLayout":
        return dataclasses.replace(self, dtypes=list(map(wide_type, self.dtypes)))

    @functools.cached_property
    def is_complex(self) -> list[bool]:
        return [dtype.kind == "c" for dtype in self.dtypes]

    @functools.cached_property
    def edges(self) -> list[int]:
        """Leaf i runs from edge i up to the next."""
        pairs = zip(self.shapes, self.is_complex, strict=True)
        return np.cumsum([0, *(math.prod(shape) * (1 + twice) for shape, twice in pairs)]).tolist()

    @property
    def size(self) -> int:
        return self.edges[-1]

    @property
    def is_real_number(self) -> bool:
        return self.shapes == [()] and self.size == 1

    def split(self, vector: np.ndarray) -> list[np.ndarray]:
        return np.split(vector, self.edges[1:-1])

    def leaves(self, vector: np.ndarray) -> list[np.ndarray]:
        leaves = []
        for piece, shape, dtype in zip(self.split(vector), self.shapes, self.dtypes, strict=True):
            if dtype.kind == "c":
                piece = np.ascontiguousarray(piece).view(complex)
            if self.holds_cotangents:
                piece = piece.conj()
            leaves.append(piece.reshape(shape).astype(dtype, copy=False))
        return leaves

    def vector(self, leaves: Leaves) -> np.ndarray:
        pieces = []
        for leaf, dtype in zip(leaves, self.wide_dtypes, strict=True):
            piece = np.asarray(leaf, dtype).ravel()
            if self.holds_cotangents:
                piece = piece.conj()
            pieces.append(piece.view(float))
        vector = np.concatenate(pieces)
        if self.masked is not None:
            vector[self.masked] = 0
        return vector

    def without_masked_scores(self, leaves: Leaves) -> "LeafLayout":
        """This layout, but with 0 for the entries that a mask has set to minus infinity, or as good as."""
        vector = self.vector(leaves)
        masked = vector <= -_AS_GOOD_AS_INFINITE
        rest = abs(vector[~masked])
        if masked.any() and rest.size and rest.max() < _AS_GOOD_AS_INFINITE**0.5:
            return dataclasses.replace(self, masked=masked)
        return self

    @functools.cached_property
    def wide_dtypes(self) -> list[np.dtype]:
        return self.wide.dtypes

    def rounded(self, vector: np.ndarray) -> np.ndarray:
        """The nearest vector that the leaves' types can hold."""
        return self.vector(self.leaves(vector))

    def conjugated(self, vector: np.ndarray) -> np.ndarray:
        return self.wide.vector([leaf.conj() for leaf in self.wide.leaves(vector)])

    def typical(self, vector: np.ndarray) -> np.ndarray:
        """At each entry, the root mean square of its leaf. NaN and infinity count as 0."""
        pieces = self.split(np.where(np.isfinite(vector), vector, 0))
        means = [np.linalg.norm(piece) / max(len(piece), 1) ** 0.5 for piece in pieces]
        return np.repeat(means, np.diff(self.edges))

    def leaf_of(self, index: int) -> int:
        return int(np.searchsorted(self.edges, index, side="right")) - 1

    def marked(self, marks: np.ndarray) -> list[str]:
        """The paths of the leaves that have an entry marked."""
        return [path for path, piece in zip(self.paths, self.split(marks), strict=True) if piece.any()]

    def name(self, index: int) -> str:
        """An entry's pytree path."""
        leaf = self.leaf_of(index)
        within = index - self.edges[leaf]
        part = ""
        if self.is_complex[leaf]:
            part = [".real", ".imag"][within % 2]
            within //= 2
        if not self.shapes[leaf]:
            return self.paths[leaf] + part
        position = [int(i) for i in np.unravel_index(within, self.shapes[leaf])]
        return f"{self.paths[leaf]}{position}{part}"
