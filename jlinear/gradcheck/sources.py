"""A user's function over one flat vector, and its gradient from each source."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._core.labels import unmasked

REVERSE, FORWARD, HAND = "reverse mode", "forward mode", "the hand gradient"
# What JAX raises for NumPy code, a while loop in reverse mode, or a custom_vjp in forward mode.
UNTRACEABLE = (TypeError, ValueError, NotImplementedError, AttributeError)


@dataclasses.dataclass(frozen=True)
class Layout:
    """The leaves of θ, end to end."""

    structure: Any
    paths: list[str]
    shapes: list[tuple[int, ...]]

    @classmethod
    def of(cls, theta: Any) -> "Layout":
        named, structure = jax.tree.flatten_with_path(theta)
        paths = ["theta" + jax.tree_util.keystr(path) for path, _ in named]
        return cls(structure, paths, [np.shape(leaf) for _, leaf in named])

    @functools.cached_property
    def ends(self) -> np.ndarray:
        return np.cumsum([int(np.prod(shape)) for shape in self.shapes])

    def split(self, vector: Any) -> list[Any]:
        return [vector[a:b] for a, b in zip([0, *self.ends[:-1]], self.ends, strict=True)]

    def tree(self, vector: Any) -> Any:
        pieces = zip(self.split(vector), self.shapes, strict=True)
        return self.structure.unflatten(piece.reshape(shape) for piece, shape in pieces)

    def vector(self, name: str, tree: Any) -> np.ndarray:
        """A pytree like θ as one float64 vector."""
        try:
            leaves = [np.asarray(unmasked(name, leaf), float) for leaf in self.structure.flatten_up_to(tree)]
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} must give a pytree like theta: {error}") from None
        for path, shape, leaf in zip(self.paths, self.shapes, leaves, strict=True):
            if leaf.shape != shape:
                raise ValueError(f"{name} returns shape {leaf.shape} for {path}, whose shape is {shape}")
        return np.concatenate([leaf.ravel() for leaf in leaves])

    def matrix(self, hessian: Any) -> np.ndarray:
        """A Hessian as (n, n). It may be that already, or be laid out as `jax.hessian` does."""
        n, blocks = int(self.ends[-1]), jax.tree.leaves(hessian)
        sizes = np.diff(self.ends, prepend=0)
        if len(blocks) == 1 and np.size(blocks[0]) == n * n:
            return np.asarray(blocks[0], float).reshape(n, n)
        if [np.size(block) for block in blocks] != np.outer(sizes, sizes).ravel().tolist():
            raise ValueError(f"hessian must give a {n} by {n} matrix, or a pytree as jax.hessian does")
        rest = iter(blocks)
        return np.block([[np.asarray(next(rest), float).reshape(a, b) for b in sizes] for a in sizes])

    def name(self, index: int) -> str:
        """A coordinate's pytree path."""
        leaf = int(np.searchsorted(self.ends, index, side="right"))
        within = np.unravel_index(index - [0, *self.ends][leaf], self.shapes[leaf])
        return self.paths[leaf] + (str([int(i) for i in within]) if within else "")


class Function:
    """f at one precision. It is compiled if it can be traced, and otherwise called as it stands."""

    coarse = False  # whether a gradient that it is held against has only float32's digits

    def __init__(self, f: Callable, layout: Layout, theta: np.ndarray, args: tuple, dtype: Any) -> None:
        self.layout, self.dtype, self.calls = layout, np.dtype(dtype), 0
        self.args = jax.tree.map(self._convert, args)
        self.point = theta.astype(dtype)
        self.f, self.flat = f, lambda vector: f(layout.tree(vector), *self.args)
        value = self.by_hand(f)
        if np.shape(value) != () or not jnp.issubdtype(jnp.result_type(value), jnp.floating):
            raise ValueError(
                f"f must return one real number, but it returned {jax.typeof(jnp.asarray(value))}"
            )
        self.eps = float(max(jnp.finfo(jnp.result_type(value)).eps, np.finfo(dtype).eps))
        self._call: Callable = jax.jit(self.flat)
        # Compiled code may round otherwise, and that gap would pass for noise in every difference.
        self.centre = self(self.point)

    def __call__(self, vector: np.ndarray) -> float:
        self.calls += 1
        vector = vector.astype(self.dtype)
        try:
            return float(self._call(vector))
        except (*UNTRACEABLE, jax.errors.JAXIndexError):
            self._call = lambda vector: self.by_hand(self.f, vector)
            return float(self._call(vector))

    def by_hand(self, function: Any, vector: Any = None) -> Any:
        """A function of the same arguments, at θ or at `vector`. A value in its place stands for itself."""
        if not callable(function):
            return function
        inputs = self.layout.tree(jnp.asarray(self.point if vector is None else vector)), *self.args
        try:
            return function(*inputs)
        except (TypeError, AttributeError, ValueError):  # NumPy code may write into its arrays.
            return function(*jax.tree.map(lambda a: np.array(a) if isinstance(a, jax.Array) else a, inputs))

    def reverse(self) -> np.ndarray:
        self.calls += 1
        return np.asarray(jax.grad(self.flat)(jnp.asarray(self.point)), float)

    def forward(self, directions: np.ndarray) -> np.ndarray:
        self.calls += len(directions)
        point = jnp.asarray(self.point)
        return np.array(
            [float(jax.jvp(self.flat, (point,), (jnp.asarray(v, self.dtype),))[1]) for v in directions]
        )

    def _convert(self, leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray | np.generic | jax.Array) and jnp.issubdtype(leaf.dtype, jnp.floating):
            return jnp.asarray(unmasked("an argument of f", leaf), self.dtype)
        return leaf
