"""The encoder: it learns what each column means, and turns that column of any later table into numbers.

Numbers stay as they are. Dates and durations become ticks of the unit that they first had. Text and
categories become indicators. The estimators, `lowess`, the plots and the command line all use it.
"""

import datetime
from collections.abc import Hashable, Sequence
from typing import Any, Literal, NamedTuple

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.utils.validation import check_array

from .._core.labels import Labels, check_labels, check_present, column_labels, refuse_rows, unmasked
from .._core.limits import check_memory
from .._core.status import warn

# Anything else, such as integers, booleans or float16, becomes the first of these.
FLOATS = (np.float64, np.float32)
MAX_LEVELS = 1000
# Text such as "1", "2" and "3" names groups if it has no more values than this, and they repeat.
_MOST_CODES = 20
# Beyond this, float64 rounds whole numbers.
MOST_EXACT = 2**53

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

Kind = Literal["number", "date", "duration", "category"]
Duration = datetime.timedelta | np.timedelta64


class Cells(NamedTuple):
    """One column, free of the library that held it. No entry is missing, but numbers may be NaN."""

    where: str  # for messages
    values: np.ndarray  # numbers, datetime64 in UTC, timedelta64, or objects
    zone: str | None = None
    levels: tuple[Hashable, ...] | None = None  # if its type says that it holds categories

    @property
    def kind(self) -> Kind:
        """What its type says. Text counts as numbers until it has been read."""
        times: dict[str, Kind] = {"M": "date", "m": "duration"}
        return "category" if self.levels is not None else times.get(self.values.dtype.kind, "number")

    @property
    def unit(self) -> str:
        """The tick of its dates or durations."""
        return _unit(self.values)

    def refuse_first(self, bad: np.ndarray, problem: str) -> None:
        if bad.any():
            row = int(np.argmax(bad))
            cell = self.values[row : row + 1].tolist()[0]
            raise ValueError(f"{self.where} holds {cell!r} in row {row}, which {problem}")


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
        return float(_count(lengths.values, self.unit, 0)[0])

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
            return _count(cells.values, self.unit, self.origin)[:, None]
        numbers, unread = _numbers(cells)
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
        return (_less(cells.values, self.origin) if whole else numbers.astype(float) - self.origin)[:, None]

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


class Table(NamedTuple):
    """A frame or a matrix as it was given."""

    name: str
    data: Any
    labels: Labels | None
    numeric: bool  # whether every column's type says that it holds numbers

    def columns(self) -> list[Cells]:
        if self.labels is None:
            parts = list(self.data.T)
        elif isinstance(self.data, pd.DataFrame):
            parts = [part for _, part in self.data.items()]
        else:
            parts = nw.from_native(self.data, eager_only=True).to_arrow().columns
        named = zip(self.labels or range(len(parts)), parts, strict=True)
        return [read_cells(f"column {label!r} of {self.name}", part) for label, part in named]

    def has_huge_integers(self) -> bool:
        """Whether float64 would round a column of whole numbers. No other column is read."""
        if self.labels is None:
            return _is_huge(self.data)
        if isinstance(self.data, pd.DataFrame):
            whole = self.data.loc[:, [dtype.kind in "iu" for dtype in self.data.dtypes]]
            return any(_is_huge(part.dropna().to_numpy()) for _, part in whole.items())
        frame = nw.from_native(self.data, eager_only=True)
        wide = [name for name, dtype in frame.schema.items() if dtype in (nw.Int64, nw.UInt64)]
        return any(_is_huge(frame[name].drop_nulls().to_numpy()) for name in wide)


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
            X = check_array(table.data, dtype=FLOATS, copy=copy, ensure_all_finite=False)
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


def read_table(name: str, X: Any) -> Table:
    """A pandas or Polars frame, an array or a list of rows, with at least one row and one column."""
    if hasattr(X, "todense"):
        raise ValueError(f"{name} is sparse, and jlinear needs dense data; convert it with .toarray()")
    if nw.dependencies.is_polars_lazyframe(X):
        raise ValueError(f"{name} is a lazy frame; pass {name}.collect()")
    if isinstance(X, pd.DataFrame):
        table = Table(name, X, column_labels(X), all(dtype.kind in "biufc" for dtype in X.dtypes))
    elif nw.dependencies.is_into_dataframe(X):
        frame = nw.from_native(X, eager_only=True)
        numeric = all(dtype.is_numeric() or dtype == nw.Boolean for dtype in frame.schema.dtypes())
        table = Table(name, X, tuple(frame.columns), numeric)
    else:
        array = _array(name, X)
        table = Table(name, array, None, array.dtype.kind in "biufc")
    shape = table.data.shape
    if 0 in shape[:1]:
        raise ValueError(f"{name} is empty: it has no rows")
    if len(shape) != 2 or not shape[1]:  # scikit-learn's words for a wrong shape are the familiar ones.
        check_array(np.asarray(table.data), dtype=None, ensure_all_finite=False)
    return table


def read_cells(where: str, column: Any) -> Cells:
    """A series, an index, a list or an array with one axis. A missing entry is refused."""
    if isinstance(getattr(column, "dtype", None), pd.ArrowDtype):
        column = pa.array(column)
    elif nw.dependencies.is_polars_series(column):
        column = column.to_arrow()
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return _from_arrow(where, column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column)
    if isinstance(column, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        return _from_pandas(where, pd.Series(column))
    values = _array(where, column)
    if values.dtype.kind in "biufMm":
        check_present(where, values)
        uneven = values.dtype.kind == "M" and _unit(values)[-1] in "YM"  # Months and years differ in length.
        return Cells(where, values.astype("M8[D]") if uneven else values)
    return _from_pandas(where, pd.Series(values.astype(object), dtype=object))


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
    numbers = (_numbers(cells)[0] for c, cells in zip(columns, parts, strict=True) if c.kind == "number")
    encoding = Encoding(columns, table.labels)
    return encoding if intercept or any(map(is_constant, numbers)) else encoding.without_intercept()


def encode_vectors(**vectors: Any) -> tuple[Column, list[Any]]:
    """The first vector's meaning, and all of them encoded alike if it holds times or huge whole numbers.

    Otherwise they come back as they were given, as does None. Each may be a table of one column.
    """
    given = {name: _lone_column(name, vector) for name, vector in vectors.items() if vector is not None}
    name, first = next(iter(given.items()))
    if first is not None and first.kind in ("date", "duration"):
        column = learn_times(name, first, shift=True)
    else:
        for cells in given.values():
            if cells is not None and pd.api.types.infer_dtype(cells.values) == "string":
                remedy = "convert the text to numbers, or to dates with pandas.to_datetime"
                cells.refuse_first(_numbers(cells)[1], f"is not a number; {remedy}")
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
    blur = _blur(counts)
    if shift and blur > 1e-9:
        # Through a float, so that whoever adds it back can do so exactly.
        return column._replace(origin=int(_count(cells.values.min(keepdims=True), column.unit, 0)[0]))
    if blur > 1e-3 and (unit or _is_huge(counts)):
        _warn_blurred(cells, "time")
    return column


def learn_numbers(name: str, cells: Cells, shift: bool) -> Column:
    """A column of numbers. Whole ones that float64 would round, such as nanoseconds, get an origin."""
    blur = _blur(cells.values) if _is_huge(cells.values) else 0.0
    if shift and blur > 1e-9:
        return Column(name, origin=int(float(cells.values.min())))
    if blur > 1e-3:
        _warn_blurred(cells, "number")
    return Column(name)


def time_columns(name: str, given: Any) -> dict[int, Cells]:
    """The columns of a vector or a table that hold dates or durations, by position."""
    if getattr(getattr(given, "dtype", None), "kind", "O") in "biuf":
        return {}
    if column_labels(given) is not None or np.ndim(given) == 2:
        table = read_table(name, given)
        columns: Sequence[Cells | None] = [] if table.numeric else table.columns()
    else:
        columns = [_lone_column(name, given)]
    return {j: c for j, c in enumerate(columns) if c is not None and c.kind in ("date", "duration")}


def refuse_blanks(where: str, values: np.ndarray) -> None:
    """Text that is empty, or only spaces, is a missing entry."""
    if values.dtype.kind in "OSTU":
        cells = pd.Series(values, dtype=object)
        blanks = [cell for cell in cells.unique() if isinstance(cell, str | bytes) and not cell.strip()]
        refuse_rows(where, cells.isin(blanks).to_numpy(), "has missing entries (blank text)")


def finite(name: str, array: np.ndarray, labels: Labels | None = None) -> np.ndarray:
    """The array, if it holds no NaN or infinity."""
    with np.errstate(all="ignore"):
        suspect = not np.isfinite(array.sum())  # A sum needs no memory.
    if suspect:
        refuse_rows(name, ~np.isfinite(array), "holds NaN or infinity", labels)
    return array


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


def _is_huge(values: np.ndarray) -> bool:
    whole = values.dtype.kind in "iu"
    return whole and max(-int(values.min(initial=0)), int(values.max(initial=0))) > MOST_EXACT


def _blur(counts: np.ndarray) -> float:
    """Rounding to float64 moves a count by this share of the shortest step between two."""
    counts = np.unique(counts)
    step = np.diff(counts).astype(np.uint64).min() if len(counts) > 1 else 1
    return np.spacing(np.abs(counts.astype(float)).max()) / step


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
    numbers, unread = _numbers(cells)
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


def _numbers(cells: Cells) -> tuple[np.ndarray, np.ndarray]:
    """The cells as floats, and which are text that spells no number."""
    values, unread = cells.values, np.zeros(len(cells.values), bool)
    if values.dtype.kind in "bf":
        return values if values.dtype in (bool, np.float32) else values.astype(float), unread
    try:
        try:
            return values.astype(float), unread
        except ValueError:
            unread = pd.isna(pd.to_numeric(values, errors="coerce"))
            return np.where(unread, np.nan, values).astype(float), unread
    except TypeError as error:
        raise TypeError(f"{cells.where} holds neither numbers, dates, durations nor text: {error}") from None


def _array(name: str, given: Any) -> np.ndarray:
    array = np.asarray(given := unmasked(name, given))
    # NumPy makes everything in a list text, or a duration, if one entry is.
    mixed = isinstance(given, list | tuple) and array.dtype.kind in ("US" if array.ndim == 1 else "USm")
    return np.array(given, object) if mixed else array


def _lone_column(name: str, vector: Any) -> Cells | None:
    """A vector, a scalar or a table of one column. None if it is none of those."""
    if column_labels(vector) is not None:
        columns = read_table(name, vector).columns()
        return columns[0] if len(columns) == 1 else None
    if len(getattr(vector, "shape", ())) != 1:
        array = np.atleast_1d(_array(name, vector))
        if array.shape[1:] not in ((), (1,)):
            return None
        vector = array.ravel()
    return read_cells(name, vector) if len(vector) else None


def _from_arrow(where: str, column: pa.Array) -> Cells:
    refuse_rows(where, column.is_null().to_numpy(zero_copy_only=False), "has missing entries (null)")
    if not pa.types.is_dictionary(column.type):
        cells = read_cells(where, column.to_numpy(zero_copy_only=False))
        return cells._replace(zone=getattr(column.type, "tz", None))
    levels = column.dictionary.to_pylist()
    values = np.array(levels, object)[column.indices.to_numpy()]
    refuse_blanks(where, values)
    # Unless it is ordered, a dictionary lists its values as they happened to arrive.
    return Cells(where, values, levels=tuple(levels if column.type.ordered else sorted(set(values))))


def _from_pandas(where: str, column: pd.Series) -> Cells:
    missing = "holds NaN" if column.dtype.kind == "f" else "has missing entries (None, NA, NaN or NaT)"
    refuse_rows(where, column.isna().to_numpy(), missing)
    if isinstance(column.dtype, pd.CategoricalDtype):
        refuse_blanks(where, values := column.astype(object).to_numpy())
        return Cells(where, values, levels=tuple(column.cat.categories.tolist()))
    held = pd.api.types.infer_dtype(column)
    if held == "period":
        starts = pd.PeriodIndex(column).to_timestamp()
        return Cells(where, starts.to_numpy().astype("M8[D]") if starts.is_normalized else starts.to_numpy())
    if held == "date" and not any(isinstance(cell, datetime.datetime) for cell in column):
        return Cells(where, column.to_numpy().astype("M8[D]"))
    if held in ("date", "datetime", "datetime64"):
        each = column if column.dtype == object else column.head(1)
        zones = [getattr(cell, "tzinfo", None) for cell in each]
        zone = next((zone for zone in zones if zone is not None), None)
        if None in zones and {str(zone) for zone in zones} - {"None", "UTC"}:
            warn(
                f"{where} mixes dates with and without a time zone, so those without one are taken as UTC, "
                f"first in row {zones.index(None)}; give all a time zone, or none"
            )
        times = pd.to_datetime(column, utc=True).dt.tz_localize(None)
        return Cells(where, times.to_numpy(), None if zone is None else str(zone))
    if held in ("timedelta", "timedelta64"):
        return Cells(where, pd.to_timedelta(column).to_numpy())
    if held == "complex":
        raise ValueError(f"Complex data not supported, and {where} holds some")
    if held == "string":
        refuse_blanks(where, column.to_numpy())
    return Cells(where, (column.infer_objects() if held == "integer" else column).to_numpy())


def _zone(zone: str | None) -> str:
    return "no time zone" if zone is None else f"the time zone {zone}"


def _unit(times: np.ndarray) -> str:
    unit, multiple = np.datetime_data(times.dtype)
    return unit if multiple == 1 else f"{multiple}{unit}"


def _count(times: np.ndarray, unit: str, origin: int) -> np.ndarray:
    """Dates or durations in ticks from the origin. Whole ticks are subtracted before anything is rounded."""
    tick = np.ones((), f"m8[{unit}]")
    if _unit(times) == unit:
        return _less(times.astype(np.int64), origin)
    # Only durations come in months or years, and NumPy gives those their mean length.
    if _unit(times)[-1] in "YM":
        times = times.astype("m8[s]")
    if unit[-1] in "YM":
        return times / tick.astype("m8[s]")
    own = np.ones((), f"m8[{_unit(times)}]")
    if own % tick == 0 * tick:
        ratio = int(own // tick)
        return _less(times.astype(np.int64), origin // ratio) * ratio - origin % ratio
    common = np.promote_types(own.dtype, tick.dtype)
    ratio = int(tick.astype(common).astype(np.int64))
    whole, rest = np.divmod(times.astype(np.int64) * int(own.astype(common).astype(np.int64)), ratio)
    return _less(whole, origin) + rest / ratio


def _less(counts: np.ndarray, origin: int) -> np.ndarray:
    """counts − origin as floats, in two halves that can neither overflow nor round."""
    wide = counts if counts.dtype == np.uint64 else counts.astype(np.int64)
    high, low = (half.astype(np.int64) for half in np.divmod(wide, 2**32))
    origin_high, origin_low = divmod(origin, 2**32)
    return (high - origin_high) * 2.0**32 + (low - origin_low)
