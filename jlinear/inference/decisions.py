"""The Bayes decision rule: take the action whose expected loss is least."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from .._core.checks import as_array, check_finite, is_concrete
from .._core.precision import matmul, working_dtype
from .._core.results import explanation, names_status
from .._core.status import Status, first_status

REJECT = -1
_SUM_TOLERANCE = 1e-5  # how far a row's probabilities may add up from 1, which allows for float32


@names_status
class Decision(NamedTuple):
    """The result of `decide`.

    Attributes:
        action: For each row, the column of the loss matrix to choose, or −1 to reject.
        risk: The expected loss of that action. Its mean is the rule's expected risk.
        status: OK, or under a trace NON_FINITE or INVALID_INPUT, with action −1 and a risk of NaN.
    """

    action: Int[Array, " m"]
    risk: Float[Array, " m"]
    status: Int[Array, " m"]

    def explain(self) -> str:
        """The cause of each status that is not OK, and its remedy."""
        return explanation(self.status, "rows")


def decide(
    probability: ArrayLike, loss: ArrayLike | None = None, *, reject: ArrayLike | None = None
) -> Decision:
    """Choose for each row the action a that minimises Σₖ P(class k) · loss[k, a].

    A tie goes to the later action, as the lectures call z = 0 a 1, and never to rejection.

    Args:
        probability: P(y = 1) for each row, (m,), or a column for each of k classes, (m, k).
        loss: A row for each true class and a column for each action, (k, actions), laid out like a
            confusion matrix. By default a mistake costs 1.
        reject: The loss of declining to decide, if that is allowed.

    Returns:
        A `Decision`, whose fields are (m,).

    Examples:
        >>> print(jl.decide([0.1, 0.3, 0.9], loss=[[0, 1], [5, 0]]).action)  # A missed 1 costs 5.
        [0 1 1]
    """
    probability = as_array("probability", probability, (1, 2))
    dtype = working_dtype(probability)
    if probability.ndim == 1:
        classes = 2
    else:
        classes = probability.shape[1]
    if loss is None:
        loss = 1 - jnp.eye(classes)
    loss = as_array("loss", loss, (2,))
    if loss.shape[0] != classes or loss.shape[1] < 2:
        raise ValueError(
            f"loss must have a row for each of the {classes} classes and a column for each of two or more "
            f"actions, but its shape is {loss.shape}"
        )
    if reject is not None:
        reject = as_array("reject", reject, (0,))
    check_finite(probability=probability, loss=loss, reject=reject)

    p = jnp.asarray(probability, dtype)
    if p.ndim == 1:
        p = jnp.stack([1 - p, p], axis=1)
    valid = jnp.all(p >= 0, axis=1) & (abs(jnp.sum(p, axis=1) - 1) < _SUM_TOLERANCE)
    if is_concrete(valid) and not valid.all():
        raise ValueError(
            f"probability must lie from 0 to 1 and sum to 1 over the classes, "
            f"but row {jnp.argmin(valid)} does not"
        )

    risks = matmul(p, jnp.asarray(loss, dtype))
    action = risks.shape[1] - 1 - jnp.argmin(risks[:, ::-1], axis=1)
    risk = jnp.min(risks, axis=1)
    if reject is not None:
        reject = jnp.asarray(reject, dtype)
        action = jnp.where(reject < risk, REJECT, action)
        risk = jnp.minimum(risk, reject)
    status = first_status((~jnp.isfinite(risk), Status.NON_FINITE), (~valid, Status.INVALID_INPUT))
    ok = status == int(Status.OK)
    return Decision(jnp.where(ok, action, REJECT), jnp.where(ok, risk, jnp.nan), status)
