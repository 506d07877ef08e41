"""Run f one operation at a time, and keep what each received. Then run the chain rule backwards.

Calls are entered, loops are unrolled and branches are taken, so every step has its real inputs.
"""

import dataclasses
import functools
from collections.abc import Callable, Collection, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn

from . import programs
from .layout import is_inexact
from .problem import CheckProblem
from .programs import Program

# A step takes about a millisecond. Past this many, loops are run whole.
_MOST_STEPS = 10_000


@dataclasses.dataclass(eq=False)
class Node:
    value: jax.Array
    maker: "TapeStep | None" = None
    varies: bool = False  # whether it is a float that depends on θ
    tracked: bool = False  # whether it does so by a path that has no stop_gradient

    @functools.cached_property
    def is_finite(self) -> bool:
        return not is_inexact(self.value) or is_finite(self.value)


@dataclasses.dataclass(eq=False)
class TapeStep:
    function: Callable[[Sequence], Sequence]
    equation: JaxprEqn
    caller: JaxprEqn | None  # the call of one of JAX's own functions, if the step lies inside one
    inputs: list[Node]
    is_plumbing: bool  # whether it only slices or stacks the arrays of a scan
    outputs: list[Node] = dataclasses.field(default_factory=list)

    @property
    def name(self) -> str:
        return self.equation.primitive.name

    @property
    def identity(self) -> tuple[int, int]:
        """The same for every turn of a loop."""
        return id(self.equation), id(self.caller)

    @property
    def line(self) -> str:
        # JAX reuses the trace of its own functions, so the lines inside one may be those of another call.
        return programs.call_site(self.caller or self.equation)

    def as_function_of(self, places: Sequence[int]) -> Callable[[Sequence], list]:
        """The step's float outputs, as a function of the inputs at these places."""

        def function(varied: Sequence) -> list:
            values = [node.value for node in self.inputs]
            for place, value in zip(places, varied, strict=True):
                values[place] = value
            return list(filter(is_inexact, self.function(values)))

        return function

    def pull(self, cotangents: dict[Node, jax.Array]) -> list[tuple[Node, jax.Array]]:
        """What the cotangents of the outputs add to those of the inputs."""
        outputs = [node for node in self.outputs if node.varies]
        given = [cotangents.get(node, np.zeros_like(node.value)) for node in outputs]
        inputs = [node for node in self.inputs if node.varies]
        return list(zip(inputs, self._vjp(given)[0], strict=True))

    @functools.cached_property
    def _vjp(self) -> Callable:
        places = [i for i, node in enumerate(self.inputs) if node.varies]
        return jax.vjp(self.as_function_of(places), [self.inputs[i].value for i in places])[1]


@dataclasses.dataclass
class BackwardPass:
    """One backward pass."""

    gradient: np.ndarray
    reached: list[TapeStep]  # the steps that a cotangent other than 0 reached, the last of f first
    blocked: list[TapeStep]  # those that JAX cannot differentiate alone
    # The step that first gave NaN or infinity on the way to θ, and whether its cotangent had a 0.
    origin: tuple[TapeStep, bool] | None


def is_finite(array: jax.Array) -> bool:
    return bool(np.isfinite(np.asarray(array)).all())


class Tape:
    """The steps of a problem's f at its θ. Use it under the problem's x64 setting."""

    def __init__(self, problem: CheckProblem, program: Program) -> None:
        self.problem = problem
        self.steps: list[TapeStep] = []
        leaves = problem.inputs.leaves(problem.point)
        self.inputs = [Node(jnp.asarray(leaf), varies=True, tracked=True) for leaf in leaves]
        self.outputs = self._walk(program, self.inputs, None)

    def backward(self, cotangent: np.ndarray, opened: Collection[tuple[int, int]] = ()) -> BackwardPass:
        """The gradient of u · f. It flows through each `stop_gradient` whose identity is in `opened`."""
        cotangents: dict[Node, jax.Array] = {}
        origins: dict[Node, tuple[TapeStep, bool]] = {}
        reached = []
        blocked = []
        for node, leaf in zip(self.outputs, self.problem.outputs.dual.leaves(cotangent), strict=True):
            cotangents[node] = cotangents.get(node, 0) + jnp.asarray(leaf)
        for step in reversed(self.steps):
            received = [cotangents[node] for node in step.outputs if node.varies and node in cotangents]
            if not received:
                continue
            if any(np.asarray(array).any() for array in received):
                reached.append(step)
            if step.name != "stop_gradient":
                try:
                    parts = step.pull(cotangents)
                except Exception:
                    blocked.append(step)
                    continue
            elif step.identity in opened:
                parts = [(step.inputs[0], received[0])]
            else:
                continue
            inherited = [origins[node] for node in step.outputs if node in origins]
            has_zero = not all(np.asarray(array).all() for array in received)
            for node, part in parts:
                cotangents[node] = cotangents.get(node, 0) + part
                if not is_finite(part):
                    origins.setdefault(node, [*inherited, (step, has_zero)][0])
        leaves = [cotangents.get(node, np.zeros_like(node.value)) for node in self.inputs]
        origin = next((origins[node] for node in self.inputs if node in origins), None)
        return BackwardPass(self.problem.inputs.dual.vector(leaves), reached, blocked, origin)

    def _walk(self, program: Program, inputs: Sequence[Node], caller: JaxprEqn | None) -> list[Node]:
        return programs.walk(program, inputs, Node, functools.partial(self._step, caller))

    def _step(self, caller: JaxprEqn | None, equation: JaxprEqn, inputs: list[Node]) -> list[Node]:
        name = equation.primitive.name
        params = equation.params
        body = programs.callee(equation)
        if any(node.varies for node in inputs):
            if body is not None and name not in programs.RULES:
                if caller is None and programs.is_part_of_jax(body):
                    caller = equation
                return self._walk(body, inputs, caller)
            if name == "cond":
                index = np.clip(inputs[0].value, 0, len(params["branches"]) - 1)
                return self._walk(params["branches"][int(index)], inputs[1:], caller)
            if name == "scan" and self._has_room(params["jaxpr"], params["length"]):
                return self._scan(equation, inputs, caller)
            if name == "while" and not params["cond_jaxpr"].out_avals[0].shape:
                return self._while(equation, inputs, caller)
        return self._record(
            TapeStep(functools.partial(programs.bind, equation), equation, caller, inputs, False)
        )

    def _has_room(self, body: Program, turns: int) -> bool:
        return turns > 0 and len(self.steps) + turns * len(list(programs.equations(body))) <= _MOST_STEPS

    def _record(self, step: TapeStep) -> list[Node]:
        varies = any(node.varies for node in step.inputs)
        tracked = any(node.tracked for node in step.inputs) and step.name != "stop_gradient"
        for value in step.function([node.value for node in step.inputs]):
            step.outputs.append(
                Node(value, step, varies and is_inexact(value), tracked and is_inexact(value))
            )
        if varies:
            self.steps.append(step)
        return step.outputs

    def _scan(self, equation: JaxprEqn, inputs: list[Node], caller: JaxprEqn | None) -> list[Node]:
        params = equation.params
        if "ft_in" in params:  # From jax 0.11, a tree groups the operands.
            fixed, carry, stacks = map(list, params["ft_in"].update(inputs).unpack())
        else:
            first = params["num_consts"]
            stop = first + params["num_carry"]
            fixed = inputs[:first]
            carry = inputs[first:stop]
            stacks = inputs[stop:]

        def plumb(function: Callable, nodes: Sequence[Node]) -> Node:
            step = TapeStep(
                lambda values: [function(values)], equation, caller, list(nodes), is_plumbing=True
            )
            return self._record(step)[0]

        turns = list(range(params["length"]))
        if params["reverse"]:
            turns.reverse()
        rows = {}
        for turn in turns:
            slices = [plumb(functools.partial(_row, turn), [stack]) for stack in stacks]
            outputs = self._walk(params["jaxpr"], fixed + carry + slices, caller)
            rows[turn] = outputs[len(carry) :]
            carry = outputs[: len(carry)]
        columns = zip(*(rows[turn] for turn in sorted(rows)), strict=True)
        return carry + [plumb(jnp.stack, column) for column in columns]

    def _while(self, equation: JaxprEqn, inputs: list[Node], caller: JaxprEqn | None) -> list[Node]:
        params = equation.params
        first = params["cond_nconsts"]
        stop = first + params["body_nconsts"]
        state = inputs[stop:]
        while self._walk(params["cond_jaxpr"], inputs[:first] + state, caller)[0].value:
            if not self._has_room(params["body_jaxpr"], 1):
                rest = functools.partial(programs.bind, equation)
                return self._record(TapeStep(rest, equation, caller, inputs[:stop] + state, False))
            state = self._walk(params["body_jaxpr"], inputs[first:stop] + state, caller)
        return state


def _row(turn: int, values: Sequence) -> jax.Array:
    return jax.lax.dynamic_index_in_dim(values[0], turn, keepdims=False)
