"""Labels that say which rows belong together."""

import jax
import jax.numpy as jnp
import numpy as np

from .._core.blocks import Rows
from .._core.checks import check_finite, is_concrete
from .._core.labels import check_present, refuse_rows, unmasked
from .._core.types import ColumnLike, Numbers, TableLike


def read_clusters(groups: ColumnLike, rows: Rows) -> Numbers:
    """`read_groups`. Two columns of labels give three of numbers, of which the last is for their pairs."""
    shape = getattr(groups, "shape", None) or np.array(groups, object).shape
    if len(shape) != 2 or shape[1] < 2:
        return read_groups(groups, rows)
    if shape[1] > 2:
        raise ValueError(f"groups has {shape[1]} columns, and clusters may be in one or two ways")
    if isinstance(groups, list | tuple):
        groups = np.array(groups, object)
    by_position: TableLike = getattr(groups, "iloc", groups)
    first, second = (read_groups(by_position[:, way], rows) for way in range(2))
    if isinstance(first, np.ndarray):
        pairs = np.unique(first.astype(np.int64) * len(first) + second, return_inverse=True)[1]
        return np.column_stack([first, second, pairs.astype(np.int32)])
    both = jnp.column_stack([first, second])
    pairs = jnp.unique(both, axis=0, return_inverse=True, size=len(both))[1]
    return jnp.column_stack([both, pairs.ravel().astype(jnp.int32)])


def read_groups(groups: ColumnLike, rows: Rows) -> Numbers:
    """Each row's group, numbered from 0 in sorted order. Labels may be text or dates, unless traced."""
    if not isinstance(groups, jax.core.Tracer):
        groups = unmasked("groups", groups)
        # In a list of text, NumPy would spell NaN as a label.
        if isinstance(groups, list | tuple):
            groups = np.array(groups, object)
        else:
            groups = np.asarray(groups)
    if not groups.shape:
        raise ValueError("groups must be a column of labels, such as frame['firm'], and not its name")
    if groups.shape not in [(len(rows.y),), (len(rows.y), 1)]:
        raise ValueError(
            f"groups must have one label for each of {len(rows.y)} rows, but its shape is {groups.shape}"
        )
    groups = groups.ravel()
    if not isinstance(groups, np.ndarray):
        codes = jnp.unique(groups, return_inverse=True, size=len(groups))[1].astype(jnp.int32)
        if not jnp.issubdtype(groups.dtype, jnp.floating):
            return codes
        # NaN, or labels that rounding may have merged, leave no group, and so no result.
        return jnp.where(jnp.all(jnp.abs(groups) < 2.0 ** jnp.finfo(groups.dtype).nmant), codes, -1)
    check_present("groups", groups)
    if groups.dtype.kind == "f":
        check_finite(groups=groups)
    try:
        labels, codes = _numbered(groups)
    except TypeError:
        raise ValueError("groups mixes labels of different types") from None
    if labels.dtype.kind in "OUT":
        blank = [isinstance(label, str) and not label.strip() for label in labels]
        refuse_rows("groups", np.array(blank)[codes], "has missing entries (blank text)")
    weights = None
    if rows.weights is not None and is_concrete(rows.weights):
        weights = np.asarray(rows.weights)
    count = np.count_nonzero(np.bincount(codes, weights))
    if count < 2:
        raise ValueError(
            "groups has only one group with weight, and the spread between groups takes at least two"
        )
    return codes.astype(np.int32)


def _numbered(groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted labels, and each row's place among them. Small whole numbers need no sorting."""
    if groups.dtype.kind != "i" or groups.min() < 0 or groups.max() > 4 * len(groups):
        return np.unique(groups, return_inverse=True)
    present = np.bincount(groups) > 0
    return np.flatnonzero(present), (np.cumsum(present) - 1)[groups]
