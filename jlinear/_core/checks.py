"""Input checks for the pure functions.

Shapes are checked always. Values are checked where they are concrete; under a trace the caller reports
a status.
"""

import math
import numbers
from collections.abc import Collection
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state

from . import platforms, sparse
from .labels import check_number_columns, check_present, unmasked
from .precision import check_digits, namespace
from .types import Numbers, PyTree, TableLike

with jax.core.eval_context():  # The first use of a name may import this under a trace.
    _UNTRACED = get_opaque_trace_state()


BOOLEANS = False, True, np.False_, np.True_


def is_untraced() -> bool:
    """Whether the caller is outside every JAX transform."""
    return get_opaque_trace_state() == _UNTRACED


def is_concrete(*trees: PyTree) -> bool:
    """Whether the values can be read now: none is traced, and no enclosing `jit` would trace a result."""
    leaves = [*jax.tree.leaves(trees), is_untraced() or jax.lax.stop_gradient(jnp.zeros((), bool))]
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)


def as_array(name: str, value: TableLike, ndim: tuple[int, ...]) -> Numbers:
    """A real NumPy or JAX array with one of the given numbers of axes. It is seldom copied."""
    if sparse.is_sparse(value):
        raise ValueError(f"{name} is sparse, and this call needs it dense; convert it with .todense()")
    if not isinstance(value, jax.Array):
        check_number_columns(name, value)
        value = unmasked(name, value)
        try:
            value = native(np.asarray(value))
            if value.dtype == object:
                value = _objects_as_floats(value)
        except (TypeError, ValueError) as error:
            if isinstance(value, np.ndarray):
                check_present(name, value)
            raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
        if value.dtype == np.longdouble:  # JAX has no such type.
            check_digits(name, value, np.dtype(float))
            value = value.astype(float)
    if value.dtype.kind in "Mm":
        raise ValueError(
            f"{name} must hold real numbers, not {value.dtype}; count its times in a unit, as in "
            "(t - t.min()) / numpy.timedelta64(1, 'D'), or use an estimator, which counts days"
        )
    if not any(jnp.issubdtype(value.dtype, kind) for kind in (jnp.floating, jnp.integer, jnp.bool_)):
        raise ValueError(f"{name} must hold real numbers, not {value.dtype}")
    if value.ndim not in ndim:
        raise ValueError(
            f"{name} must have {' or '.join(map(str, ndim))} axes, but its shape is {value.shape}"
        )
    return value


def as_matrix(name: str, value: TableLike, ndim: tuple[int, ...] = (2,)) -> Numbers:
    """`as_array`, for a caller that also takes a sparse matrix."""
    if sparse.is_sparse(value):
        return sparse.read(name, value)
    return as_array(name, value, ndim)


def native(array: np.ndarray) -> np.ndarray:
    """The array in this machine's byte order, which files such as FITS and netCDF need not have."""
    if array.dtype.isnative:
        return array
    return array.astype(array.dtype.newbyteorder("="))


def _objects_as_floats(array: np.ndarray) -> np.ndarray:
    if {np.datetime64, np.timedelta64} & set(map(type, array.flat)):
        raise TypeError("it holds dates or durations")
    return array.astype(float)


def check_rows(X: Numbers, **others: Numbers) -> None:
    """X is not empty, and each other array has one entry for each of its rows."""
    if 0 in X.shape:
        raise ValueError(f"X is empty: its shape is {X.shape}")
    for name, array in others.items():
        if array is not None and array.shape[0] != X.shape[0]:
            raise ValueError(f"{name} has {array.shape[0]} rows, but X has {X.shape[0]}")


def check_finite(**arrays: Numbers) -> None:
    """No concrete array holds NaN or infinity."""
    for name, array in arrays.items():
        if array is None or isinstance(sparse.entries(array), jax.core.Tracer):
            continue
        if sparse.is_sparse(array):
            if (row := sparse.first_row_not_finite(array)) is not None:
                raise ValueError(f"{name} holds NaN or infinity, first in row {row}")
            continue
        xp = reader(array)
        with jax.ensure_compile_time_eval():
            finite = xp.isfinite(xp.atleast_1d(xp.asarray(array)))
            if not finite.all():
                row = xp.argmin(finite.all(axis=tuple(range(1, finite.ndim))))
                raise ValueError(f"{name} holds NaN or infinity, first in row {row}")


def each_row(name: str, value: TableLike, like: jax.Array, positive: bool = False) -> jax.Array:
    """One finite number, or one for each entry of `like`, in its type. Under a trace a bad one is NaN."""
    array = as_array(name, value, (0, 1))
    if array.shape not in ((), like.shape):
        raise ValueError(f"{name} has {len(array)} rows, but X has {len(like)}")
    check_finite(**{name: array})
    xp = namespace(like, array)
    array = xp.asarray(array, like.dtype)
    if positive and is_concrete(array) and (array <= 0).any():
        raise ValueError(f"{name} must be above 0, but row {np.argmax(array <= 0)} is not")
    if positive:
        return xp.where(array > 0, array, np.nan)
    return array


def check_weights(weights: Numbers, name: str = "weights") -> None:
    """Concrete row weights are finite, not negative and not all zero."""
    if weights is None or isinstance(weights, jax.core.Tracer):
        return
    check_finite(**{name: weights})
    xp = reader(weights)
    with jax.ensure_compile_time_eval():
        negative = xp.atleast_1d(weights) < 0
        if negative.any():
            row = xp.argmax(negative.any(axis=tuple(range(1, negative.ndim))))
            raise ValueError(f"{name} must not be negative, but row {row} is")
        if not xp.atleast_1d(weights).any():
            raise ValueError(f"{name} are all zero; at least one weight must be above zero")


def reader(array: Numbers) -> ModuleType:
    """NumPy, which compiles nothing, unless that would gather a sharded array or fetch one from a GPU."""
    if not isinstance(array, jax.Array):
        return np
    if len(array.devices()) > 1 or platforms.current(array).name == "gpu":
        return jnp
    return np


def check_count(name: str, value: object, least: int = 1) -> None:
    """A setting is a whole number, and at least `least`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number, at least {least}, but it is {value!r}")


def check_choice(name: str, value: object, choices: Collection) -> None:
    """A setting is one of its choices."""
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, but it is {value!r}")


def check_switch(name: str, value: Numbers) -> None:
    """A setting is on or off. Text such as "no" would count as on."""
    if np.ndim(value) or value not in (False, True):
        raise ValueError(f"{name} must be True or False, but it is {value!r}")


def positive_number(name: str, value: Numbers) -> float:
    """A setting that must be one finite number above zero, known before compiling."""
    if isinstance(value, jax.core.Tracer):
        raise ValueError(f"{name} cannot be traced or differentiated; pass a Python number, static under jit")
    if getattr(value, "shape", None) == ():
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be a finite number above 0, but it is {value!r}")
    return float(value)
