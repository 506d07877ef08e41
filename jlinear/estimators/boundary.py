"""What every estimator does on the way in and out: validation, float64, NumPy results and warnings."""

import inspect
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from scipy.sparse import issparse
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from .._core.checks import check_rows, check_weights
from .._core.precision import narrow
from .._core.status import FitWarning, Status

# Anything else, such as integers, booleans or float16, becomes the first of these.
_FLOATS = (np.float64, np.float32)


class BinaryClassifier(ClassifierMixin):
    """A classifier of two classes that has a `decision_function`."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def predict(self, X: Any, **options: Any) -> np.ndarray:
        """The second class where the decision function is at least 0, as in the lectures."""
        positive = self.decision_function(X, **options) >= 0
        return self.classes_[positive.astype(int)]


def run(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call a pure function with float64 allowed, and return its arrays as NumPy arrays of their own.

    A JAX array that left the block would narrow to float32 when next used or pickled.
    """
    with jax.enable_x64(True):
        result = function(*args, **kwargs)
        return jax.tree.map(lambda leaf: np.array(leaf) if isinstance(leaf, jax.Array) else leaf, result)


def regression_data(
    estimator: Any,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    multi_output: bool = False,
    reset: bool = True,
    **options: Any,
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Checked X, y and weights in one float type: float32 if X is, and otherwise float64.

    `options` go to scikit-learn's `check_array` for X: `copy=True` suits an estimator that keeps X, and
    `ensure_all_finite=False` one whose solver finds NaN on its own pass.
    """
    X = _features(estimator, X, y, reset, options)
    y = check_array(y, dtype=_FLOATS, ensure_2d=False, ensure_min_samples=0, input_name="y")
    y = y if multi_output else column_or_1d(y, warn=True)
    check_rows(X, y=y)
    # `narrow` warns when float32 cannot hold y's variation.
    y = run(narrow, "y", y, X.dtype) if y.itemsize > X.itemsize else y.astype(X.dtype)
    return X, y, _weights(sample_weight, X)


def binary_data(
    estimator: Any,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    classes: Any = None,
    reset: bool = True,
    **options: Any,
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """As `regression_data`, for two classes. Sets `classes_`; y comes back as 1 for the second, else 0."""
    X = _features(estimator, X, y, reset, options)
    y = column_or_1d(y, warn=True)
    check_rows(X, y=y)
    y = check_array(y, dtype=None, ensure_2d=False, input_name="y")
    estimator.classes_ = _two_classes(y if classes is None else np.asarray(classes))
    positive = y == estimator.classes_[1]
    unknown = ~positive & (y != estimator.classes_[0])
    if unknown.any():
        label = y[unknown].tolist()[0]
        raise ValueError(f"y holds {label!r}, which is not among the classes {estimator.classes_.tolist()}")
    return X, positive.astype(X.dtype), _weights(sample_weight, X)


def query_data(estimator: Any, X: Any) -> np.ndarray:
    """Checked new rows for a fitted estimator, with the columns that it was fitted on."""
    check_is_fitted(estimator)
    _refuse_sparse(X)
    return validate_data(estimator, X, reset=False, dtype=_FLOATS)


def row_values(name: str, values: Any, X: np.ndarray) -> np.ndarray | None:
    """One finite number for each row of X, as a new array in X's float type. One number serves all rows."""
    if values is None:
        return None
    values = np.full(len(X), values) if np.isscalar(values) else values
    values = check_array(values, dtype=X.dtype, ensure_2d=False, copy=True, input_name=name)
    if values.ndim != 1:
        raise ValueError(f"{name} must have one number for each row, but its shape is {values.shape}")
    check_rows(X, **{name: values})
    return values


def feature_names(estimator: Any) -> list[str]:
    """The data frame's column names, or x0, x1 and so on."""
    default = [f"x{j}" for j in range(estimator.n_features_in_)]
    return [str(name) for name in getattr(estimator, "feature_names_in_", default)]


def warn(text: str) -> None:
    """Issue a `FitWarning` that points at the user's line."""
    package = str(Path(__file__).parents[1])
    frames = enumerate(traceback.walk_stack(inspect.currentframe()), start=1)
    level = next((n for n, (frame, _) in frames if not frame.f_code.co_filename.startswith(package)), 1)
    warnings.warn(text, FitWarning, stacklevel=level)


def warn_statuses(status: Any, noun: str = "queries", messages: dict[Status, str] | None = None) -> None:
    """One warning for all the statuses that are not OK, with a count, a cause and a remedy for each kind.

    `messages` replace the usual words for some statuses.
    """
    status = np.asarray(status)
    codes, counts = np.unique(status[status != Status.OK], return_counts=True)
    lines = [
        (f"{count} of {status.size} {noun} are " if status.ndim else "")
        + f"{Status(code).name}: {(messages or {}).get(code, Status(code).message)}"
        for code, count in zip(codes.tolist(), counts, strict=True)
    ]
    if lines:
        warn(". ".join(lines))


def _features(estimator: Any, X: Any, y: Any, reset: bool, options: dict[str, Any]) -> np.ndarray:
    if y is None:
        raise ValueError(f"{type(estimator).__name__} requires y to be passed, but the target y is None")
    _refuse_sparse(X)
    if np.ma.is_masked(X) or np.ma.is_masked(y):
        raise ValueError("X or y has masked entries; remove or fill those rows")
    if 0 in getattr(X, "shape", ())[:1] or (isinstance(X, list | tuple) and not X):
        raise ValueError("X is empty: it has no rows")
    return validate_data(estimator, X, reset=reset, dtype=_FLOATS, **options)


def _refuse_sparse(X: Any) -> None:
    if issparse(X):
        raise ValueError("X is sparse, and jlinear needs dense data; convert it with .toarray()")


def _weights(sample_weight: Any, X: np.ndarray) -> np.ndarray | None:
    weights = row_values("sample_weight", sample_weight, X)
    check_weights(weights, "sample_weight")
    return weights


def _two_classes(labels: np.ndarray) -> np.ndarray:
    try:
        classes = np.unique(labels)
    except TypeError:
        raise ValueError("y mixes labels of different types, or has missing labels") from None
    # Numbers that are not whole are a regression target. A few suffice, and many would draw a warning.
    check_classification_targets(classes[:20])
    if len(classes) > 2:
        raise ValueError(
            f"Only binary classification is supported. y has {len(classes)} classes; "
            "wrap the estimator in scikit-learn's OneVsRestClassifier"
        )
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {classes.tolist()[0]!r}, and a classifier needs two")
    return classes
