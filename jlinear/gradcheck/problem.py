"""What is checked: a function of arrays at a point, and each source of its derivative.

A user's function, one custom rule inside it, and its own derivative are all a `CheckProblem`.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr

from . import programs, widen
from .layout import LeafLayout, Leaves, coarsest

REVERSE = "reverse mode"
FORWARD = "forward mode"
AUTODIFF = REVERSE, FORWARD


@dataclasses.dataclass(frozen=True)
class Map:
    """A function of lists of arrays, which is called on vectors.

    f takes θ. A source of its derivative takes θ and a cotangent, or θ and a tangent.
    """

    function: Callable[..., Leaves]
    takes: Sequence[LeafLayout]
    gives: LeafLayout
    x64: bool
    floor: np.dtype = dataclasses.field(default_factory=lambda: coarsest([]))  # it has no more digits
    program: ClosedJaxpr | None = None  # what it was widened from

    @property
    def is_reverse(self) -> bool:
        return self.gives.holds_cotangents

    @property
    def dtype(self) -> np.dtype:
        """The coarsest type that rounds its result."""
        return coarsest([self.floor, *self.takes[0].dtypes, *self.gives.dtypes])

    def __call__(self, *vectors: np.ndarray) -> np.ndarray:
        arguments = [layout.leaves(vector) for layout, vector in zip(self.takes, vectors, strict=True)]
        with jax.enable_x64(self.x64):
            if self.program is None:
                arguments = jax.device_put(arguments)
            return self.gives.vector(self.function(*arguments))

    def trace(self) -> ClosedJaxpr:
        with jax.enable_x64(self.x64):
            # JAX remembers the trace of a function that it has met, so it is given a new one.
            return jax.make_jaxpr(lambda *arguments: self.function(*arguments))(*map(_shapes, self.takes))

    def widened(self) -> "Map":
        """The same function compiled in float64, or itself if it cannot be traced."""
        takes = [layout.wide for layout in self.takes]

        def run(consts: Sequence, *arguments: Leaves) -> Leaves:
            return widen.run_widened(program, jax.tree.leaves(arguments), consts)

        try:
            program = self.trace()
            with jax.enable_x64(True):
                consts = jax.device_put(list(program.consts))
                compiled = jax.jit(run).lower(consts, *map(_shapes, takes)).compile()
        except Exception:  # NumPy code, or a Python branch on a value, may raise anything.
            return self
        floor = coarsest([self.floor, widen.rounding_left(program)])
        return Map(functools.partial(compiled, consts), takes, self.gives.wide, True, floor, program)


def _shapes(layout: LeafLayout) -> list[jax.ShapeDtypeStruct]:
    return list(map(jax.ShapeDtypeStruct, layout.shapes, layout.dtypes))


@dataclasses.dataclass(frozen=True)
class CheckProblem:
    """f at a point. A source is one way to get its derivative: a mode of autodiff, or a hand derivation."""

    f: Map
    point: np.ndarray
    sources: dict[str, Map]
    lengths: frozenset[int] = frozenset()  # of the other arguments, any of which may be a number of rows
    in_float64: "Callable[[], CheckProblem] | None" = None  # the same Python code, called on float64 inputs
    is_pinned: bool = False  # whether a source is a value, which holds at this point only

    @classmethod
    def of(
        cls, function: Callable[[Leaves], Leaves], inputs: LeafLayout, point: np.ndarray, x64: bool
    ) -> "CheckProblem":
        """A function with JAX's two modes as its sources."""
        with jax.enable_x64(x64):
            values = function(jax.device_put(inputs.leaves(point)))
        outputs = LeafLayout.of((f"output {i}" for i in range(len(values))), values)
        outputs = outputs.without_masked_scores(values)

        def reverse(theta: Leaves, cotangent: Leaves) -> Leaves:
            return jax.vjp(function, theta)[1](cotangent)[0]

        def forward(theta: Leaves, tangent: Leaves) -> Leaves:
            return jax.jvp(function, (theta,), (tangent,))[1]

        problem = cls(Map(function, [inputs], outputs, x64), point, {})
        return problem.with_vjp(REVERSE, reverse).with_jvp(FORWARD, forward)

    @property
    def inputs(self) -> LeafLayout:
        return self.f.takes[0]

    @property
    def outputs(self) -> LeafLayout:
        return self.f.gives

    @property
    def dtype(self) -> np.dtype:
        """The coarsest type that rounds f or a source."""
        return coarsest(part.dtype for part in (self.f, *self.sources.values()))

    def with_vjp(self, name: str, function: Callable[..., Leaves], *floors: np.dtype) -> "CheckProblem":
        takes = [self.inputs, self.outputs.dual]
        source = Map(function, takes, self.inputs.dual, self.f.x64, coarsest(floors))
        return dataclasses.replace(self, sources=self.sources | {name: source})

    def with_jvp(self, name: str, function: Callable[..., Leaves]) -> "CheckProblem":
        source = Map(function, [self.inputs, self.inputs], self.outputs, self.f.x64)
        return dataclasses.replace(self, sources=self.sources | {name: source})

    def keeping(self, names: Sequence[str]) -> "CheckProblem":
        return dataclasses.replace(self, sources={name: self.sources[name] for name in names})

    def moved(self, shift: np.ndarray) -> "CheckProblem":
        problem = dataclasses.replace(self, point=self.point + shift)
        if (twin := self.in_float64) is None:
            return problem
        return dataclasses.replace(problem, in_float64=lambda: twin().moved(shift))

    def widened(self) -> "CheckProblem":
        sources = {name: source.widened() for name, source in self.sources.items()}
        return dataclasses.replace(self, f=self.f.widened(), sources=sources)

    def own_type(self, program: ClosedJaxpr | None) -> np.dtype:
        """The coarsest type that f computes in, given its program."""
        dtypes = [*self.inputs.dtypes, *self.outputs.dtypes]
        if program is not None:
            for equation in programs.equations(program):
                dtypes += programs.float_types(equation.outvars)
        return coarsest(dtypes)

    def derivative(self, name: str, vector: np.ndarray) -> "CheckProblem":
        """One source as a function in its own right, of θ and of its cotangent or tangent `vector`."""
        source = self.sources[name]
        first, second = source.takes
        word = "tangent"
        if source.is_reverse:
            word = "cotangent"
        paths = [*first.paths, *(f"({word} of {path})" for path in second.paths)]
        leaves = [*first.leaves(self.point), *second.leaves(vector)]
        inputs = LeafLayout.of(paths, leaves)
        count = len(first.paths)

        def function(both: Leaves) -> Leaves:
            return list(map(jnp.asarray, source.function(both[:count], both[count:])))

        problem = CheckProblem.of(function, inputs, inputs.vector(leaves), source.x64)
        if (twin := self.in_float64) is None:
            return problem
        return dataclasses.replace(problem, in_float64=lambda: twin().derivative(name, vector))
