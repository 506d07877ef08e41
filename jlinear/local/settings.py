"""The options of a local fit, checked once."""

import dataclasses
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.checks import BOOLEANS, as_array, check_choice, check_count, positive_number
from .._core.limits import check_memory
from .._core.types import Numbers, TableLike
from ..models.model import Model
from .batches import over_all_rows
from .kernels import Kernel, find_kernel
from .polynomial import count_terms

METHODS = ("auto", "direct", "exact", "tiled", "grid", "tree", "fused")
MAX_COLUMNS = 1000
MAX_TERMS = 257  # a line in 256 predictors
MAX_PASSES = 10_000


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Settings:
    """Everything about a local fit that is fixed when it is compiled."""

    degree: int
    kernel: Kernel
    scale: str | None = None
    robust_passes: int = 0
    method: str = "auto"
    leave_out: bool = False
    causal: bool = False
    weighted: bool = False  # whether the user gave weights, of which a few may be huge
    span: float = 0.0
    rows: int = 0  # how many the span is a share of
    neighbours: int = 0  # rows in a neighbourhood, where a span sets it
    least_spread: float = 0.0
    model: Model | None = None  # for local likelihood, in place of least squares
    drifts: bool = False  # whether varying coefficients are polynomials in the coordinates, as for a band

    def least_neighbours(self, predictors: int) -> int:
        """One row for each term, and one more if the farthest row has no weight."""
        return count_terms(predictors, self.degree) + self.kernel.weightless_edge

    @property
    def stretch(self) -> float:
        """What the distance to the last of the neighbours is multiplied by."""
        return math.sqrt(max(self.span, 1))

    def causal_neighbours(self, predictors: int) -> np.ndarray:
        """For each query, the span's share of the rows that it sees, and no fewer than a fit needs."""
        seen = np.arange(self.rows + 1) + (not self.leave_out)
        return np.minimum(
            np.maximum(np.floor(seen * self.span + 1e-5), self.least_neighbours(predictors)), seen
        )

    def check_size(self, queries: int, predictors: int, responses: int, dtype: np.dtype) -> None:
        """The results fit in memory: two polynomials for each response, and the influence."""
        size = queries * count_terms(predictors, self.degree) * (2 * responses + 1) * dtype.itemsize
        what = f"local fits at {queries:,} points" + f" for {responses:,} responses" * (responses > 1)
        check_memory(
            size, what, "ask for fewer " + ("responses" if responses > 1 else "points") + " at a time"
        )

    def with_span(self, span: float, rows: int, predictors: int) -> "Settings":
        """These settings with R's reading of a span."""
        span = positive_number("span", span)
        rows = rows - self.leave_out
        neighbours = min(rows, math.floor(rows * span + 1e-5))
        least = self.least_neighbours(predictors)
        if neighbours < least <= rows:
            raise ValueError(
                f"span={span:g} takes {neighbours} of the {rows} rows, but degree {self.degree} needs "
                f"{least}; raise span to {math.ceil(1e4 * least / rows) / 1e4:g}"
                + " or lower the degree"
                * (self.degree > 0)
            )
        # No span would do, so the statuses must tell.
        if not (least <= rows):
            neighbours = rows
        return dataclasses.replace(self, neighbours=max(neighbours, 1), span=span, rows=rows)


def check_settings(
    predictors: int,
    coordinates: int,
    *,
    tau: TableLike,
    span: float | str | None,
    degree: int,
    kernel: str | Kernel | Callable[[Array], Array] | None,
    scale: str | None,
    robust_passes: int = 0,
    method: str = "auto",
    leave_out: bool = False,
    causal: bool = False,
) -> Settings:
    """Settings from a user's arguments. The values of `tau` and `span` are checked apart."""
    if tau is not None and span is not None:
        raise ValueError(
            "tau and span were both given; keep tau for a fixed bandwidth, or span for a share of the rows"
        )
    check_count("degree", degree, least=0)
    check_choice("degree", int(degree), (0, 1, 2))
    check_choice("scale", scale, (None, "std", "trimmed"))
    check_choice("method", method, METHODS)
    check_choice("leave_out", leave_out, BOOLEANS)
    check_choice("causal", causal, BOOLEANS)
    check_passes("robust_passes", robust_passes)
    if max(predictors, coordinates) > MAX_COLUMNS:
        raise ValueError(
            f"X has {max(predictors, coordinates)} columns, and a local fit takes at most {MAX_COLUMNS}"
        )
    if (terms := count_terms(predictors, degree)) > MAX_TERMS:
        raise ValueError(
            f"degree {degree} in the {predictors} columns of X has {terms} terms, and a local fit takes "
            f"at most {MAX_TERMS}; lower the degree or drop columns"
        )
    if kernel is None and span is None:
        kernel = "gaussian"
    elif kernel is None:
        kernel = "tricube"
    kernel = find_kernel(kernel)
    return Settings(int(degree), kernel, scale, int(robust_passes), method, bool(leave_out), bool(causal))


def check_passes(name: str, passes: int) -> None:
    """A count of robust passes that can be run."""
    check_count(name, passes, least=0)
    if passes > MAX_PASSES:
        raise ValueError(f"{name} is {passes:,}, and the most is {MAX_PASSES:,}; R uses 3")


def check_tau(tau: TableLike, coordinates: int, queries: int | None = None) -> Numbers:
    """τ with no axes, an entry for each coordinate, or a row for each query. A traced τ gets a status."""
    if isinstance(tau, list | tuple) and any(isinstance(leaf, Array) for leaf in jax.tree.leaves(tau)):
        tau = jnp.asarray(tau)
    tau = as_array("tau", tau, (0, 1) if queries is None else (0, 1, 2))
    if coordinates == 1 and tau.shape == (queries,) != (1,):
        tau = tau[:, None]
    if tau.shape not in [(), (coordinates,), (queries, 1), (queries, coordinates)]:
        if queries is None:
            each = ""
        else:
            each = f"; for a tau at each query, give {(queries, 1)} or {(queries, coordinates)}"
        raise ValueError(
            f"tau must be one number or {coordinates}, one for each column, but its shape is {tau.shape}"
            + each
        )
    if not isinstance(tau, jax.core.Tracer):
        given = np.asarray(tau)
        if len(bad := np.argwhere(~(np.isfinite(given) & (given > 0)))):
            if tau.ndim:
                found = f"holds {given[tuple(bad[0])]} in row {bad[0, 0]}"
            else:
                found = f"is {given}"
            raise ValueError(f"tau must be finite and above 0, but it {found}")
    return tau


def check_ridge(ridge: TableLike) -> Numbers | None:
    """The ridge as an array with no axes, or None if it is known to be 0. A traced one gets a status."""
    ridge = as_array("ridge", ridge, (0,))
    if isinstance(ridge, jax.core.Tracer):
        return ridge
    if not 0 <= (value := np.asarray(ridge).item()) < math.inf:
        raise ValueError(f"ridge must be finite and at least 0, but it is {value}")
    if value:
        return ridge
    return None


def column_scales(at: Numbers, weights: Numbers, scale: str | None) -> Numbers:
    """What each coordinate is divided by: 1, its weighted SD, or R's SD of its middle 80%.

    Rows of weight 0 take no part.
    """
    if scale is None:
        return np.ones(at.shape[1], at.dtype)
    return _deviations((at, weights), scale == "trimmed")


@over_all_rows(static=(1,))
def _deviations(rows: tuple[Array, Array], trimmed: bool) -> Array:
    at, weights = rows
    present = (weights > 0)[:, None]
    # A constant column then has no spread at all, and timestamps keep their digits.
    at = jnp.where(present, at - at[jnp.argmax(present)][None, :], 0)
    share = (weights / weights.sum()).astype(at.dtype)[:, None]
    variance = jnp.sum(share * (at - jnp.sum(share * at, axis=0, keepdims=True)) ** 2, axis=0)
    if trimmed:
        count = present.sum(dtype=np.int32)
        trim = (count + 9) // 10
        rank = jnp.arange(len(at), dtype=np.int32)[:, None]
        inside = (rank >= trim) & (rank < count - trim)
        middle = jnp.where(inside, jnp.sort(jnp.where(present, at, jnp.inf), axis=0), 0)
        middle = jnp.where(inside, middle - middle[count // 2][None, :], 0)
        kept = jnp.maximum(count - 2 * trim, 2).astype(at.dtype)
        squares = jnp.where(inside, middle - middle.sum(axis=0, keepdims=True) / kept, 0) ** 2
        variance = jnp.where(middle.any(axis=0), squares.sum(axis=0) / (kept - 1), variance)
    return jnp.sqrt(jnp.where(variance > 0, variance, 1))
