"""Search inside f for the cause of a failure: a NaN's first step, a `stop_gradient`, or a wrong rule."""

import collections
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jax.extend.core import Primitive, jaxprs_in_params, primitives

from . import programs
from .examine import Outcome
from .layout import LeafLayout
from .problem import AUTODIFF, CheckProblem
from .report import Cause, first_line
from .tape import BackwardPass, Node, Tape, TapeStep

# A rule inside a loop is tested on this many of its turns.
_MOST_TURNS = 8
# A stop_gradient is named if it makes at least this share of the difference.
_SHARE = 0.05
_OPERATIONS = {
    value.name
    for module in (primitives, jax.lax, jax.lax.linalg)
    for value in vars(module).values()
    if isinstance(value, Primitive)
}
# Their derivative comes from programs that the caller supplies, or that the tape did not enter.
_COMPOUND = {"scan", "while", "custom_linear_solve", *programs.KERNELS}

_INNER_WHERE = (
    "A `where` after it hides its value, but its slope is still multiplied by 0, and 0 × ∞ is NaN. "
    "Give it a safe input too, as in `jnp.where(ok, f(jnp.where(ok, x, 1.0)), 0.0)`."
)
_NORM = (
    "A norm has no slope at 0. Add a small number under the root, as in `jnp.sqrt(jnp.sum(x**2) + eps)`, "
    "or use the squared norm."
)
_AWAY_FROM_ZERO = "Keep its input above 0: add a small number to it, or put a `where` on it."
_INSIDE_ONE = "Its slope is infinite at ±1, so clip its input to just inside them."
_REMEDIES = {
    **dict.fromkeys(["sqrt", "rsqrt", "cbrt", "log", "pow", "integer_pow"], _AWAY_FROM_ZERO),
    **dict.fromkeys(["acos", "asin", "atanh"], _INSIDE_ONE),
    **dict.fromkeys(["eigh", "svd"], "Its vectors have no derivative where two of its values are equal."),
    "div": "Keep the divisor away from 0: add a small number to it, or put a `where` on it.",
    "exp": "It overflows. Subtract the largest input first, or use `jax.nn.softplus` or `logsumexp`.",
    "atan2": "It has no slope at (0, 0), so put a `where` on its inputs.",
}

Check = Callable[[CheckProblem], Outcome]


def search(outcome: Outcome, first: Outcome, check: Check) -> tuple[list[Cause], list[str]]:
    """The causes of a failed outcome, and notes on what the search could not see.

    Args:
        outcome: The check that failed, of f or of one of its derivatives.
        first: The check of f itself, whose program still has the rules in it.
        check: Checks one rule, to the same order.
    """
    if first.probe.wide.f.program is None:
        return [], ["The search for the cause cannot see inside f, since JAX cannot trace it."]
    try:
        with jax.enable_x64(first.probe.own.f.x64):
            if outcome.has_nan:
                return _find_nan(outcome)
            return _find_rules_and_stops(outcome, first, check)
    except Exception as error:  # The plain verdict must stand, whatever f holds.
        return [], [f"The search for the cause could not run f step by step: {first_line(error)}"]


def _tape(outcome: Outcome) -> Tape:
    return Tape(outcome.probe.own, outcome.probe.own.f.trace())


def _find_nan(outcome: Outcome) -> tuple[list[Cause], list[str]]:
    tape = _tape(outcome)
    is_hidden = False
    if broken := [node.maker for node in tape.outputs if not node.is_finite and node.maker]:
        what = "value"
        step = broken[0]
    elif origin := tape.backward(outcome.probe.cotangent).origin:
        what = "gradient"
        step, is_hidden = origin
    else:
        return [], ["The search found no single step at which the NaN or infinity starts."]
    # 0 × log(0) goes wrong in the product, but the fault is in the logarithm.
    while earlier := [node.maker for node in step.inputs if not node.is_finite and node.maker]:
        step = earlier[0]

    name = _name(step)
    if not all(node.is_finite for node in step.inputs):
        remedy = "It is given NaN or infinity, in an argument or a constant."
    elif step.name in programs.RULES:
        remedy = "Look for a division by 0, or an overflow, in its rule."
    elif _is_compound(step):
        remedy = "The search cannot see inside it."
    elif step.name == "sqrt" and _is_sum_of_squares(step.inputs[0]):
        remedy = _NORM
    elif is_hidden and step.name in _REMEDIES and _feeds_a_where(tape, step):
        remedy = _INNER_WHERE
    else:
        remedy = _REMEDIES.get(step.name, "Keep its input where both its value and its slope are finite.")
    note = f"The NaN or infinity in the {what} starts in {name}, at {step.line}. {remedy}"
    return [Cause("nan", name, step.line, (), note)], []


def _is_sum_of_squares(node: Node) -> bool:
    """Whether the node is a sum or a mean of products, and is 0 somewhere."""
    step = node.maker
    has_sum = False
    while step is not None and step.name not in ("mul", "square", "integer_pow", "dot_general"):
        has_sum |= step.name in ("reduce_sum", "add")
        step = step.inputs[0].maker
    if step is None:
        return False
    return (has_sum or step.name == "dot_general") and bool((np.asarray(node.value) == 0).any())


def _feeds_a_where(tape: Tape, start: TapeStep) -> bool:
    after = {start}
    for step in tape.steps:
        if any(node.varies and node.maker in after for node in step.inputs):
            after.add(step)
    return any(step.name == "select_n" for step in after)


def _find_rules_and_stops(outcome: Outcome, first: Outcome, check: Check) -> tuple[list[Cause], list[str]]:
    tape = _tape(first)
    backward = tape.backward(first.probe.cotangent)
    if outcome is first:
        stops = _find_stops(outcome, tape)
    else:
        stops = _find_stops(outcome, _tape(outcome))

    turns = collections.defaultdict(list)
    for step in reversed(backward.reached):
        if _has_rule(step) and any(node.tracked for node in step.inputs):
            turns[step.identity].append(step)
    custom = [steps for steps in turns.values() if _is_users_rule(steps[0])]
    others = [steps for steps in turns.values() if not _is_users_rule(steps[0])]
    rules, notes = _test_rules(custom, check, tape)
    if not rules and not stops:
        rules, more = _test_rules(others, check, tape)
        notes += more
    if rules or stops:
        return rules + stops, []
    return [], notes + _unseen(backward) or [
        "No custom rule or stop_gradient explains it. Look for an abs, a maximum or a where at its corner."
    ]


def _find_stops(outcome: Outcome, tape: Tape) -> list[Cause]:
    """Open every `stop_gradient`, and then close each in turn to see what it does to the worst slope."""
    stops = {step.identity: step for step in tape.steps if step.name == "stop_gradient"}
    evidence = outcome.comparison.evidence
    claims = [evidence.claims[name] for name in AUTODIFF if name in evidence.claims]
    gaps = np.nan_to_num(abs(claims[0] - evidence.estimates) - evidence.errors)
    i = np.argmax(gaps)
    if not stops or gaps[i] <= outcome.probe.agreement * abs(claims[0][i]):
        return []

    def slope(opened: Sequence[tuple[int, int]]) -> float:
        return float(tape.backward(outcome.probe.cotangent, opened).gradient @ evidence.directions[i])

    whole = slope(list(stops))
    least = _SHARE * gaps[i] + evidence.errors[i]
    if not abs(whole - slope([])) > least:
        return []
    words = "adds to the difference"
    if abs(whole - evidence.estimates[i]) <= least:
        words = "causes the difference"
    causes = []
    for identity, step in stops.items():
        if abs(whole - slope([other for other in stops if other != identity])) > least:
            note = (
                f"The stop_gradient at {step.line} {words}: finite differences see the path that it cuts. "
                "A straight-through estimator or a frozen target does so on purpose."
            )
            causes.append(Cause("stop_gradient", "stop_gradient", step.line, (), note))
    return list(dict.fromkeys(causes))


def _test_rules(calls: list[list[TapeStep]], check: Check, tape: Tape) -> tuple[list[Cause], list[str]]:
    """Check each call alone, at the inputs that it received. A faulty rule is named once."""
    causes: dict[tuple[str, str], Cause] = {}
    notes = []
    for steps in calls:
        name = _name(steps[0])
        call = f"{name}, at {steps[0].line}"
        key = _function_line(steps[0]), _rule_line(steps[0])
        chosen = np.unique(np.linspace(0, len(steps) - 1, _MOST_TURNS).round().astype(int))
        if len(chosen) < len(steps):
            notes.append(f"The search tested {call}, on only {len(chosen)} of its {len(steps)} turns.")
        for step in [steps[i] for i in chosen]:
            if key in causes:
                break
            try:
                found = check(_rule_problem(step, tape.problem.f.x64))
            except Exception as error:
                notes.append(f"The search cannot test {call}: {first_line(error)}")
                break
            if found.wrong:
                causes[key] = _blame(step, found)
            elif not found.report:
                notes.append(f"The test of {call}, was {found.report.verdict}.")
    return list(causes.values()), list(dict.fromkeys(notes))


def _rule_problem(step: TapeStep, x64: bool) -> CheckProblem:
    places = [i for i, node in enumerate(step.inputs) if node.tracked]
    names = _argument_names(step)
    leaves = [step.inputs[i].value for i in places]
    inputs = LeafLayout.of([names[i] for i in places], leaves)
    return CheckProblem.of(step.as_function_of(places), inputs, inputs.vector(leaves), x64)


def _argument_names(step: TapeStep) -> list[str]:
    params = step.equation.params
    closed_over = params.get("num_consts", 0) * (step.name in programs.RULES)
    count = len(step.inputs) - closed_over
    names = [f"argument {i}" for i in range(count)]
    for holder in (params.get("fwd_jaxpr_thunk"), getattr(params.get("call_jaxpr"), "jaxpr", None)):
        known = getattr(getattr(holder, "debug_info", None), "arg_names", None)
        if known and len(known) == count and all(known):
            names = list(known)
    return closed_over * ["a value that it closes over"] + names


def _blame(step: TapeStep, found: Outcome) -> Cause:
    name = _name(step)
    arguments = tuple(found.leaves)
    where = ""
    if arguments:
        where = f" for {' and '.join(arguments)}"
    reasons = " ".join(found.reasons)
    if step.name not in programs.RULES:
        note = f"The derivative of {name}, at {step.line}, is wrong{where}. {reasons}"
        return Cause("rule", name, step.line, arguments, f"{note} The search cannot see inside it.")
    line = _function_line(step)
    note = f"The {step.name.removesuffix('_call')} of {name} ({line}) is wrong{where}. {reasons}"
    if programs.wrapped_function(step.equation) is None:  # A wrapper's own rule would tell the user nothing.
        note += f" The rule is at {_rule_line(step)}."
    if step.line != programs.NO_LINE:  # If f is the rule's own function, no line of the user's calls it.
        note += f" The call is at {step.line}."
    return Cause("rule", name, line, arguments, note)


def _unseen(backward: BackwardPass) -> list[str]:
    places = dict.fromkeys(f"{_name(step)}, at {step.line}" for step in backward.blocked)
    return [f"The search cannot see inside {place}, or what leads to it." for place in places]


def _has_rule(step: TapeStep) -> bool:
    return step.name in programs.RULES or _is_compound(step)


def _is_compound(step: TapeStep) -> bool:
    """Whether the step is more than one of JAX's plain operations."""
    if step.is_plumbing or step.name in programs.RULES:
        return False
    return step.name in _COMPOUND or step.name not in _OPERATIONS


def _is_users_rule(step: TapeStep) -> bool:
    if step.name not in programs.RULES:
        return False
    is_wrapped = programs.wrapped_function(step.equation) is not None
    return is_wrapped or not programs.is_part_of_jax(step.equation.params["call_jaxpr"])


def _function_line(step: TapeStep) -> str:
    if step.name not in programs.RULES:
        return step.line
    if wrapped := programs.wrapped_function(step.equation):
        return wrapped[1]
    return programs.definition(step.equation.params["call_jaxpr"])


def _rule_line(step: TapeStep) -> str:
    if step.name not in programs.RULES:
        return step.line
    return programs.definition(step.equation.params[programs.RULES[step.name]])


def _name(step: TapeStep) -> str:
    """The function that a rule belongs to, or the operation and the JAX function that it lies in."""
    if step.name in programs.RULES:
        if wrapped := programs.wrapped_function(step.equation):
            return wrapped[0]
        return programs.function_name(step.equation.params["call_jaxpr"])
    if step.caller is None:
        return step.name
    outer = programs.function_name(next(jaxprs_in_params(step.caller.params)))
    return f"{step.name} (in {outer.lstrip('_')})"
