"""What every estimator does on the way in and out: validation, float64, NumPy results and warnings."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from .._core.checks import check_rows, check_weights
from .._core.labels import (
    check_indexes,
    check_labels,
    check_present,
    column_labels,
    unmasked,
)
from .._core.precision import narrow
from .._core.pure import on_host
from .._core.status import Status, warn
from ..frames import formula
from ..frames.encoding import FLOATS, MAX_LEVELS, Column, Encoding, learn
from ..frames.tables import Table, finite, is_plain, read_table, refuse_blanks, time_columns

_ANY_ROWS = {"ensure_2d": False, "ensure_min_samples": 0}


class Regressor(RegressorMixin):
    """A regressor whose `score` reads its arguments as `fit` does."""

    _target: dict[str, Any]

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """R² on these rows."""
        y = response_of(self, X, y)
        check_indexes(X=X, y=y, sample_weight=sample_weight)
        predicted, y = self.predict(X), responses(y, self._target)[0]
        check_rows(predicted, y=y)
        return r2_score(y, predicted, sample_weight=row_weights(sample_weight, predicted))


class Classifier(ClassifierMixin):
    """A classifier that has a `decision_function`."""

    _many_classes = False  # whether it takes more than two, and proportions

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self._many_classes
        return tags

    def predict(self, X: Any, **options: Any) -> np.ndarray:
        """The second class where the decision function is at least 0, as in the lectures."""
        z = self.decision_function(X, **options)
        return self.classes_[(z >= 0).astype(int) if z.ndim == 1 else z.argmax(axis=1)]

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The share of these rows whose class is predicted."""
        return self._accuracy(X, y, sample_weight)

    def _accuracy(self, X: Any, y: Any, sample_weight: Any, **options: Any) -> float:
        y = response_of(self, X, y)
        check_indexes(X=X, y=y, sample_weight=sample_weight)
        predicted, y = self.predict(X, **options), class_labels("y", y)
        check_rows(predicted, y=y)
        weights = row_weights(sample_weight, np.empty(len(y)))
        if self._many_classes and _are_proportions(y) and self.classes_.tolist() == [0, 1]:
            return float(np.average(np.where(predicted, y, 1 - y), weights=weights))
        return accuracy_score(y, predicted, sample_weight=weights)


def run(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call a pure function with float64 allowed, and return its arrays as NumPy arrays of their own.

    A JAX array that left the block would narrow to float32 when next used or pickled.
    """
    with jax.enable_x64(True):
        result = on_host(function)(*args, **kwargs)
        return jax.tree.map(lambda leaf: np.array(leaf) if isinstance(leaf, jax.Array) else leaf, result)


def regression_data(
    estimator: Any,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    multi_output: bool = False,
    reset: bool = True,
    **options: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Encoded X, y and weights in one float type: float32 if X is, and otherwise float64.

    Among the `options`, `copy=True` suits an estimator that keeps X, `ensure_all_finite=False` one whose
    solver finds NaN on its own pass, and `partial=True` one that will get more rows.
    """
    X, y, learned = _features(estimator, X, y, sample_weight, reset, **options)
    y, target = responses(y, None if reset else estimator._target)
    y = y if multi_output or y.ndim == 1 else column_or_1d(y, warn=True)
    check_rows(X, y=y)
    # `narrow` warns when float32 cannot hold y's variation.
    y = run(narrow, "y", y, X.dtype) if y.itemsize > X.itemsize else y.astype(X.dtype)
    weights = row_weights(sample_weight, X)
    if learned:
        _remember(estimator, *learned)
        estimator._target = target
    return X, y, weights


def class_data(
    estimator: Any,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    classes: Any = None,
    reset: bool = True,
    **options: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """As `regression_data`, for labels. Sets `classes_`; y comes back as each label's place among them."""
    X, y, learned = _features(estimator, X, y, sample_weight, reset, **options)
    y = class_labels("y", y)
    check_rows(X, y=y)
    if estimator._many_classes and _are_proportions(y):
        classes, codes = np.arange(2), y
    else:
        given = y if classes is None else class_labels("classes", classes)
        classes = _classes(given, estimator._many_classes)
        codes = _places(y, classes)
    weights = row_weights(sample_weight, X)
    if learned:
        _remember(estimator, *learned)
    estimator.classes_ = classes
    return X, codes.astype(X.dtype), weights


def query_data(estimator: Any, X: Any, **options: bool) -> np.ndarray:
    """New rows for a fitted estimator, encoded as the rows that it was fitted on."""
    check_is_fitted(estimator)
    if terms := terms_of(estimator):
        return terms.matrix(terms.values(X)).to_numpy()
    table = read_table("X", X)
    _check_names(estimator, table, reset=False)
    return encoding_of(estimator).encode(table, **options)


def query_weights(sample_weight: Any, X: Any, rows: np.ndarray) -> np.ndarray:
    """The precision of each new row, for a prediction interval. `rows` is X as `query_data` gave it."""
    check_indexes(X=X, sample_weight=sample_weight)
    weights = row_values("sample_weight", sample_weight, rows)
    if weights is None:
        return np.ones(len(rows), rows.dtype)
    if (weights <= 0).any():
        raise ValueError(f"sample_weight must be above 0, but row {np.argmax(weights <= 0)} is not")
    return weights


def responses(y: Any, target: dict[str, Any] | None) -> tuple[np.ndarray, dict[str, Any]]:
    """y as numbers, and its column names and ticks. If those are given, y is held to them."""
    numbers = _numbers("y", y)
    labels = None if numbers.size == len(numbers) else column_labels(y)
    times = time_columns("y", y) if numbers.size else {}
    if target is None:
        meanings = {j: Column("y", c.kind, c.unit, zone=c.zone)._asdict() for j, c in times.items()}
        target = {"labels": labels, "times": meanings}
    check_labels("y", labels, target["labels"])
    if shared := times.keys() & target["times"].keys():
        columns = numbers.astype(float).reshape(len(numbers), -1)
        for j in shared:
            columns[:, j] = Column(**target["times"][j]).encode(times[j])[:, 0]
        numbers = columns.reshape(numbers.shape)
    return numbers, target


def class_labels(name: str, labels: Any) -> np.ndarray:
    """One axis of labels, none of which is missing."""
    if is_plain(labels, "?ilf") and labels.ndim == 1:
        return finite(name, labels)
    labels = unmasked(name, labels)
    # In a list of text, NumPy would spell NaN as a label.
    array = np.array(labels, object) if isinstance(labels, list | tuple) else np.asarray(labels)
    check_present(name, array)
    labels = check_array(column_or_1d(labels, warn=True), dtype=None, ensure_all_finite=False, **_ANY_ROWS)
    refuse_blanks(name, labels)
    return finite(name, labels) if labels.dtype.kind == "f" else labels


def row_values(name: str, values: Any, X: np.ndarray) -> np.ndarray | None:
    """One finite number for each row of X, as a new array in X's float type. One number serves all rows."""
    if values is None:
        return None
    lone = np.isscalar(values) or getattr(values, "shape", None) == ()
    values = _numbers(name, np.full(len(X), unmasked(name, values)) if lone else values)
    if values.ndim != 1:
        raise ValueError(f"{name} must have one number for each row, but its shape is {values.shape}")
    check_rows(X, **{name: values})
    return values.astype(X.dtype)


def row_weights(sample_weight: Any, X: np.ndarray) -> np.ndarray | None:
    """`row_values` that are not negative, and not all zero."""
    weights = row_values("sample_weight", sample_weight, X)
    check_weights(weights, "sample_weight")
    return weights


def encoding_of(estimator: Any) -> Encoding:
    """What each column meant at `fit`."""
    return Encoding([Column(**column) for column in estimator._columns], estimator._labels)


def feature_names(estimator: Any) -> list[str]:
    """The encoded columns' names: the data frame's, or x0, x1 and so on, with a level for an indicator."""
    return encoding_of(estimator).names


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


def terms_of(estimator: Any) -> formula.Side | None:
    """The right side of the formula that the estimator was fitted with, if any."""
    known = getattr(estimator, "_formula", None)
    return known and formula.Side(*known["terms"])


def response_of(estimator: Any, X: Any, y: Any, known: dict[str, Any] | None = None) -> Any:
    """y, as it is given or as a formula finds it in X. If both, they must agree."""
    known = known or getattr(estimator, "_formula", None)
    if known is None or known["response"] is None:
        if y is None:
            raise ValueError(f"{type(estimator).__name__} requires y to be passed, but the target y is None")
        return y
    if isinstance(known["response"], str):
        found = formula.column(X, known["response"])
    else:
        side = formula.Side(*known["response"])
        found = side.matrix(side.values(X))
        found = found.to_numpy()[:, 0] if found.shape[1] == 1 else found
    if y is not None and not (np.size(y) == np.size(found) and (np.ravel(y) == np.ravel(found)).all()):
        raise ValueError("y differs from the formula's response; leave y out, or start the formula at the ~")
    return found


def _features(
    estimator: Any, X: Any, y: Any, sample_weight: Any, reset: bool, partial: bool = False, **options: bool
) -> tuple[np.ndarray, Any, tuple[Table, Encoding, Any] | None]:
    """X encoded, y, and what was learned. That is kept only once all the input has proved sound."""
    check_indexes(X=X, y=y, sample_weight=sample_weight)
    if not reset:
        return query_data(estimator, X, **options), response_of(estimator, X, y), None
    intercept = bool(getattr(estimator, "fit_intercept", True))
    known: dict[str, Any] = {"response": None}
    if (text := getattr(estimator, "formula", None)) is not None:
        known = formula.learn_formula(text, X, intercept)
    y = response_of(estimator, X, y, known)
    if "terms" in known:
        terms = formula.Side(*known["terms"])
        if known["response"] is None:
            formula.refuse_leak(terms, X, y)
        X = terms.matrix(terms.values(X))
    table, shift = read_table("X", X), not getattr(estimator, "_needs_origin", False)
    encoding = learn(table, intercept=intercept, shift=shift, unused=partial)
    return encoding.encode(table, **options), y, (table, encoding, known if "terms" in known else None)


def _remember(estimator: Any, table: Table, encoding: Encoding, known: Any) -> None:
    _check_names(estimator, table, reset=True)
    # Plain dictionaries, so that a pickle names none of the encoder's classes.
    estimator._columns, estimator._labels = [column._asdict() for column in encoding.columns], encoding.labels
    estimator._formula = known
    if terms := terms_of(estimator):
        estimator._labels = names = tuple(column["name"] for column in terms.columns)
        estimator.feature_names_in_, estimator.n_features_in_ = np.array(names, object), len(names)


def _check_names(estimator: Any, table: Table, reset: bool) -> None:
    """Set or check `n_features_in_` and `feature_names_in_`. scikit-learn knows only names that are text."""
    named, count = table.labels and all(type(label) is str for label in table.labels), table.data.shape[1]
    if (
        not named
        and not hasattr(estimator, "feature_names_in_")
        and (reset or count == estimator.n_features_in_)
    ):
        estimator.n_features_in_ = count
        return
    shown = pd.DataFrame(columns=table.labels) if named else np.empty((0, count))
    validate_data(estimator, shown, reset=reset, skip_check_array=True)


def _numbers(name: str, values: Any) -> np.ndarray:
    if is_plain(values) and values.size:
        return finite(name, values)
    values = unmasked(name, values)
    if not hasattr(values, "todense"):
        check_present(name, np.asarray(values))
    try:
        array = check_array(values, dtype=FLOATS, ensure_all_finite=False, input_name=name, **_ANY_ROWS)
    except ValueError as error:
        raise ValueError(f"{name} must hold real numbers: {error}") from None
    return finite(name, array, column_labels(values))


def _are_proportions(y: np.ndarray) -> bool:
    return y.dtype.kind == "f" and bool((y * (1 - y)).any()) and 0 <= y.min() <= y.max() <= 1


def _places(y: np.ndarray, classes: np.ndarray) -> np.ndarray:
    codes = np.full(len(y), -1, np.int16)
    for place, label in enumerate(classes):
        codes += np.int16(place + 1) * (y == label)
    if (codes < 0).any():
        raise ValueError(
            f"y holds {y[codes < 0].tolist()[0]!r}, which is not among the classes {classes.tolist()}"
        )
    return codes


def _classes(labels: np.ndarray, many: bool) -> np.ndarray:
    try:
        classes = np.sort(pd.unique(labels))  # Hashing first spares sorting every row.
    except TypeError:
        raise ValueError("y mixes labels of different types") from None
    # Numbers that are not whole are a regression target. A few suffice, and many would draw a warning.
    if classes.dtype.kind not in "biu":
        check_classification_targets(classes[:20])
    if len(classes) > MAX_LEVELS:
        raise ValueError(
            f"y has {len(classes):,} classes, and the most is {MAX_LEVELS:,}; merge the rare ones"
        )
    if len(classes) > 2 and not many:
        raise ValueError(
            f"Only binary classification is supported. y has {len(classes)} classes; "
            "wrap the estimator in scikit-learn's OneVsRestClassifier"
        )
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {classes.tolist()[0]!r}, and a classifier needs two")
    return classes
