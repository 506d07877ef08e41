"""The encoder: it learns what each column means, and turns that column of any later table into numbers.

Numbers stay as they are. Dates and durations become ticks of the unit that they first had. Text and
categories become indicators. The estimators, `lowess`, the plots and the command line all use it.
"""

import datetime
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_array

from .._core.labels import Labels, check_labels, refuse_rows
from .._core.limits import check_memory
from .._core.status import warn
from .tables import Cells, Kind, Table, as_numbers, finite, is_plain, lone_column, read_cells
from .times import blur_of, count_ticks, is_huge, less

# Anything else, such as integers, booleans or float16, becomes the first of these.
FLOATS = (np.float64, np.float32)
MAX_LEVELS = 1000
# Text such as "1", "2" and "3" names groups if it has no more values than this, and they repeat.
_MOST_CODES = 20

_UNITS = {
    "Y": "years",
    "M": "months",
    "W": "weeks",
    "D": "days",
    "h": "hours",
    "m": "minutes",
    "s": "seconds",
    "ms": "milliseconds",
    "us": "microseconds",
    "ns": "nanoseconds",
}
Duration = datetime.timedelta | np.timedelta64


class Column(NamedTuple):
    """What one input column means.

    Attributes:
        unit: The tick of dates or durations, as NumPy writes it.
        origin: The tick or whole number that is encoded as 0. It is 0, which for dates is the start of 1970
            in UTC, unless float64 could not then tell the values well apart.
        zone: The dates' time zone, if they had one.
        levels: The categories.
        baseline: Whether the first level goes without an indicator.
    """

    name: str
    kind: Kind = "number"
    unit: str = ""
    origin: int = 0
    zone: str | None = None
    levels: tuple[Hashable, ...] = ()
    baseline: bool = True

    @property
    def names(self) -> list[str]:
        """Its own name, or one for each indicator."""
        if self.kind != "category":
            return [self.name]
        return [f"{self.name}[{level}]" for level in self.levels[self.baseline :]]

    @property
    def unit_name(self) -> str:
        """The ticks, in words."""
        return _UNITS.get(self.unit, f"steps of {self.unit}")

    def ticks(self, duration: Duration) -> float:
        """A length of time in this column's ticks."""
        if not self.unit:
            raise ValueError(f"{duration!r} is a duration, but {self.name!r} holds no dates or durations")
        lengths = read_cells("the duration", np.array([duration]))
        if lengths.kind != "duration":
            raise ValueError(f"{duration!r} is not a duration, such as pandas.Timedelta(days=7)")
        if lengths.unit == "generic":
            raise ValueError(f"{duration!r} has no unit; give one, as in numpy.timedelta64(7, 'D')")
        return float(count_ticks(lengths.values, self.unit, 0)[0])

    def encode(self, cells: Cells) -> np.ndarray:
        """The cells as numbers, with a column for each of `names`."""
        if self.kind == "category":
            return self._indicators(cells)
        if self.unit and cells.kind == "category":
            cells = read_cells(cells.where, cells.values)
        if cells.kind in ("date", "duration"):
            if cells.kind != self.kind:
                raise ValueError(f"{cells.where} holds {cells.kind}s, but the fit had {self.kind}s there")
            if {cells.zone, self.zone} != {None, "UTC"} and (cells.zone is None) != (self.zone is None):
                warn(
                    f"{cells.where} has {_zone(cells.zone)} and the fit had {_zone(self.zone)}, so the dates "
                    "without one are taken as UTC; give both a time zone, or neither"
                )
            return count_ticks(cells.values, self.unit, self.origin)[:, None]
        numbers, unread = as_numbers(cells)
        cells.refuse_first(unread, f"is not a {self.kind}; convert the column to the type it had in the fit")
        finite(cells.where, numbers)
        if self.unit:
            warn(
                f"{cells.where} holds numbers where the fit had {self.kind}s, so they are taken as "
                f"{self.unit_name}{' since 1970' * (self.kind == 'date')}; pass {self.kind}s"
            )
        elif not self.origin:
            return numbers[:, None]
        whole = cells.values.dtype.kind in "iu"
        return (less(cells.values, self.origin) if whole else numbers.astype(float) - self.origin)[:, None]

    def _indicators(self, cells: Cells) -> np.ndarray:
        levels = pd.Index(self.levels, dtype=object, tupleize_cols=False)
        if cells.kind in ("date", "duration"):  # The levels must be in UTC too.
            levels = pd.Index(read_cells(cells.where, levels).values).astype(object)
        codes = levels.get_indexer(pd.Series(cells.values).astype(object))
        if cells.values.dtype.kind == "f":
            refuse_rows(cells.where, np.isnan(cells.values), "holds NaN")
        known = ", ".join(map(repr, self.levels[:8])) + ", ..." * (len(self.levels) > 8)
        cells.refuse_first(codes < 0, f"is a level that the fit has not seen; it knows {known}")
        return codes[:, None] == np.arange(self.baseline, len(self.levels))


class Encoding(NamedTuple):
    """What each column of a table means. `labels` are their names as the frame had them."""

    columns: Sequence[Column]
    labels: Labels | None = None

    @property
    def names(self) -> list[str]:
        """Each encoded column's name."""
        return [name for column in self.columns for name in column.names]

    @property
    def sources(self) -> np.ndarray:
        """For each encoded column, the position of the input column that it comes from."""
        return np.repeat(np.arange(len(self.columns)), [len(column.names) for column in self.columns])

    @property
    def origins(self) -> np.ndarray:
        """What was subtracted from each encoded column."""
        if not any(column.origin or column.levels for column in self.columns):
            return np.zeros(len(self.columns))
        return np.array([column.origin for column in self.columns], float)[self.sources]

    def without_intercept(self) -> "Encoding":
        """The first categories keep all their indicators, as in R, or their first level would be fitted 0."""
        first = next((column for column in self.columns if column.levels), None)
        return self._replace(columns=[c._replace(baseline=c is not first) for c in self.columns])

    def encode(self, table: Table, copy: bool = False, ensure_all_finite: bool = True) -> np.ndarray:
        """The table's numbers: float32 if its own are, and otherwise float64.

        A caller that finds NaN on its own pass may spare a plain array the search for it.
        """
        check_labels(table.name, table.labels, self.labels)
        if table.numeric and all(column.kind == "number" and not column.origin for column in self.columns):
            X = table.data
            if copy or not is_plain(X):
                X = check_array(X, dtype=FLOATS, copy=copy, ensure_all_finite=False)
            return finite(table.name, X, table.labels) if ensure_all_finite or table.labels else X
        return self.join(table.columns())

    def join(self, columns: Sequence[Cells]) -> np.ndarray:
        """The encoded columns, side by side."""
        rows, count = len(columns[0].values), len(self.sources)
        if not count:
            raise ValueError("every column holds one level only, so no predictor is left")
        if count > len(columns):
            check_memory(8 * rows * count, f"{count:,} columns of {rows:,} rows", "merge rare levels")
        X = np.hstack([column.encode(cells) for column, cells in zip(self.columns, columns, strict=True)])
        return X if X.dtype == np.float32 else X.astype(float, copy=False)


def learn(table: Table, *, intercept: bool = True, shift: bool = True, unused: bool = False) -> Encoding:
    """What the table's columns mean.

    Args:
        intercept: Whether the model has one, which stands for each first level and absorbs an origin.
        shift: Whether the model's answers are the same from any origin.
        unused: Keep the levels that a column declares and no row has, since later rows may.
    """
    count = table.data.shape[1]
    named = table.labels not in (None, tuple(range(count)))
    names = [str(label) for label in table.labels or ()] if named else [f"x{j}" for j in range(count)]
    if table.numeric and not table.has_huge_integers():
        return Encoding([Column(name) for name in names], table.labels)
    parts = table.columns()
    columns = [
        _learn(name, cells, intercept and shift, unused, table.labels is not None)
        for name, cells in zip(names, parts, strict=True)
    ]
    numbers = (as_numbers(cells)[0] for c, cells in zip(columns, parts, strict=True) if c.kind == "number")
    encoding = Encoding(columns, table.labels)
    return encoding if intercept or any(map(is_constant, numbers)) else encoding.without_intercept()


def encode_vectors(**vectors: Any) -> tuple[Column, list[Any]]:
    """The first vector's meaning, and all of them encoded alike if it holds times or huge whole numbers.

    Otherwise they come back as they were given, as does None. Each may be a table of one column.
    """
    given = {name: lone_column(name, vector) for name, vector in vectors.items() if vector is not None}
    name, first = next(iter(given.items()))
    if first is not None and first.kind in ("date", "duration"):
        column = learn_times(name, first, shift=True)
    else:
        for cells in given.values():
            if cells is not None and pd.api.types.infer_dtype(cells.values) == "string":
                remedy = "convert the text to numbers, or to dates with pandas.to_datetime"
                cells.refuse_first(as_numbers(cells)[1], f"is not a number; {remedy}")
        column = Column(name) if first is None else learn_numbers(name, first, shift=True)
        if not column.origin:
            return column, list(vectors.values())
    if wide := [name for name, cells in given.items() if cells is None]:
        raise ValueError(f"{wide[0]} must be one column of {column.kind}s, with at least one row")
    encoded = {name: column.encode(cells)[:, 0] for name, cells in given.items() if cells is not None}
    return column, [encoded.get(name) for name in vectors]


def learn_times(name: str, cells: Cells, shift: bool, unit: str | None = None) -> Column:
    """A column of dates or durations, in its own ticks unless a `unit` is given."""
    column = Column(name, cells.kind, unit or cells.unit, zone=cells.zone)
    counts = cells.values.astype(np.int64)
    blur = blur_of(counts)
    if shift and blur > 1e-9:
        # Through a float, so that whoever adds it back can do so exactly.
        return column._replace(origin=int(count_ticks(cells.values.min(keepdims=True), column.unit, 0)[0]))
    if blur > 1e-3 and (unit or is_huge(counts)):
        _warn_blurred(cells, "time")
    return column


def learn_numbers(name: str, cells: Cells, shift: bool) -> Column:
    """A column of numbers. Whole ones that float64 would round, such as nanoseconds, get an origin."""
    blur = blur_of(cells.values) if is_huge(cells.values) else 0.0
    if shift and blur > 1e-9:
        return Column(name, origin=int(float(cells.values.min())))
    if blur > 1e-3:
        _warn_blurred(cells, "number")
    return Column(name)


def is_constant(numbers: np.ndarray) -> bool:
    """Whether a column can serve as the intercept."""
    return bool(numbers[0] != 0 and (numbers == numbers[0]).all())


def looks_unique(levels: int, rows: int) -> bool:
    """Whether text has too many values to be taken for categories unasked."""
    return levels > max(10, rows / 2)


def _learn(name: str, cells: Cells, shift: bool, unused: bool, framed: bool) -> Column:
    if cells.kind in ("date", "duration"):
        return learn_times(name, cells, shift)
    if cells.levels is not None:
        present = set(cells.levels if unused else pd.unique(cells.values))
        levels = tuple(level for level in cells.levels if level in present)
    elif _holds_numbers(cells, framed):
        return learn_numbers(name, cells, shift)
    else:
        levels = tuple(sorted(pd.unique(cells.values), key=str))
        if looks_unique(len(levels), len(cells.values)):
            raise ValueError(
                f"{cells.where} is text with {len(levels):,} values in {len(cells.values):,} rows, such as "
                f"{str(levels[0])[:60]!r}; drop it, or convert it to dates, numbers or categories"
            )
    if len(levels) > MAX_LEVELS:
        raise ValueError(
            f"{cells.where} has {len(levels):,} levels, and the most is {MAX_LEVELS:,}; merge the rare ones"
        )
    return Column(name, "category", levels=levels)


def _warn_blurred(cells: Cells, noun: str) -> None:
    if (cells.values != cells.values[0]).any():
        warn(
            f"{cells.where} has {noun}s so close that float64 keeps under three digits of the steps between "
            f"them; subtract the first {noun} from the column"
        )


def _holds_numbers(cells: Cells, framed: bool) -> bool:
    """Whether a column of no declared kind holds numbers. One bad cell never turns those into categories."""
    if cells.values.dtype != object:
        return True
    numbers, unread = as_numbers(cells)
    if unread.mean() >= 0.5:
        return False
    cells.refuse_first(unread, "is not a number as most are; mend it, or convert the column to categories")
    if not framed or pd.api.types.infer_dtype(cells.values) != "string":
        return True
    if not all(text.strip().isdigit() for text in cells.values):
        return True
    if len(np.unique(numbers)) <= min(_MOST_CODES, len(numbers) / 2):
        return False
    warn(f"{cells.where} is text that is read as numbers; convert it to numbers, or to categories")
    return True


def _zone(zone: str | None) -> str:
    return "no time zone" if zone is None else f"the time zone {zone}"
