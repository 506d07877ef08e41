"""One way to call every optax optimizer. They differ in what they want beside the gradient."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jax import Array

from .._core.fingerprint import Trace, trace
from .._core.types import Numbers, PyTree

# An optimizer cannot be asked which keywords it needs, and some refuse the others, so each set is tried.
_KEYWORDS = (
    ("value", "grad", "value_fn"),  # line searches, Polyak's step, and all that need nothing
    ("value",),
    ("obj_fn",),  # Sophia
    ("grad_fn",),  # SAM
    ("value", "grad", "value_fn", "obj_fn", "grad_fn"),
    (),
)


def start(optimizer: optax.GradientTransformation, theta: PyTree) -> optax.OptState:
    """The optimizer's first state."""
    with jax.numpy_dtype_promotion("standard"):
        return _on_theta_alone(optimizer, theta).init(theta)


def step(
    optimizer: optax.GradientTransformation,
    memory: optax.OptState,
    theta: PyTree,
    cost: Callable[[PyTree], Array],
    value: Array,
    gradient: PyTree,
) -> tuple[PyTree, optax.OptState]:
    """The next θ and state, in the types that they had. `value` and `gradient` are the cost's at θ."""
    with jax.numpy_dtype_promotion("standard"):
        optimizer = _on_theta_alone(optimizer, theta)
    update = optimizer.update
    # MultiSteps passes keywords on, though its type does not say so.
    if not isinstance(getattr(update, "__self__", None), optax.MultiSteps):
        update = optax.with_extra_args_support(optimizer).update
    extras = {"value": value, "grad": gradient, "value_fn": cost, "obj_fn": cost}
    extras["grad_fn"] = lambda theta, _: jax.grad(cost)(theta)
    errors = []
    for names in _KEYWORDS:
        try:
            # optax mixes integer types, which a caller's strict promotion would refuse.
            with jax.numpy_dtype_promotion("standard"):
                updates, after = update(gradient, memory, theta, **{name: extras[name] for name in names})
                _check_shapes(updates, theta)
                # A setting that is a NumPy float64 would widen a float32 state.
                return optax.apply_updates(theta, updates), jax.tree.map(_like, after, memory)
        except (TypeError, ValueError, AttributeError, IndexError) as error:
            errors.append(error)
    cause = str(errors[0]).partition("\n")[0].rstrip(".")
    raise ValueError(
        f"train cannot drive this optimizer, which raised: {cause}. Give its "
        f"settings as Python numbers. If it needs more than a batch's gradient and {', '.join(extras)}, as "
        "contrib.dpsgd and a lookahead inside another optimizer do, call it from your own loop"
    ) from errors[0]


def traces(optimizer: optax.GradientTransformation, theta: PyTree) -> list[Trace]:
    """All that the optimizer computes now: its first state, and one step on a stand-in cost."""

    def cost(at: PyTree) -> Array:
        return jax.tree.leaves(at)[0].sum()

    def one_step(memory: optax.OptState, theta: PyTree, gradient: PyTree) -> tuple[PyTree, optax.OptState]:
        return step(optimizer, memory, theta, cost, cost(theta), gradient)

    first = trace(functools.partial(start, optimizer), theta)
    return [first, trace(one_step, first.result, theta, theta)]


def _is_lookahead(optimizer: optax.GradientTransformation, theta: PyTree) -> bool:
    """Only its state tells. Another optimizer takes the pair for a pytree, or refuses it."""
    try:
        state = jax.eval_shape(optimizer.init, optax.LookaheadParams.init_synced(theta))
    except (TypeError, ValueError, AttributeError, LookupError):
        return False
    return isinstance(state, optax.LookaheadState)


def _on_theta_alone(optimizer: optax.GradientTransformation, theta: PyTree) -> optax.GradientTransformation:
    """`optax.lookahead` wants a pair of parameters. The slow ones go in its state, and θ is the fast ones."""
    if not _is_lookahead(optimizer, theta):
        return optimizer

    def update(gradient: PyTree, state: PyTree, theta: PyTree = None) -> tuple[PyTree, PyTree]:
        memory, slow = state
        updates, memory = optimizer.update(gradient, memory, optax.LookaheadParams(theta, slow))
        return updates.fast, (memory, optax.apply_updates(slow, updates.slow))

    return optax.GradientTransformation(
        lambda theta: (optimizer.init(optax.LookaheadParams.init_synced(theta)), theta), update
    )


def _check_shapes(updates: PyTree, theta: PyTree) -> None:
    if jax.tree.map(jnp.shape, updates) != jax.tree.map(jnp.shape, theta):
        raise ValueError("its updates do not have the shapes of theta")


def _like(new: Numbers, old: Numbers) -> PyTree:
    inexact = jnp.issubdtype(jnp.result_type(old), jnp.inexact)
    if inexact:
        return jnp.asarray(new, jnp.result_type(old))
    return new
