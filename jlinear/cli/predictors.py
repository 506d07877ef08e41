"""From columns to predictors. Here the kind of a file's column is told, and the encoder does the rest."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd

from ..frames.encoding import (
    MAX_LEVELS,
    Column,
    Encoding,
    is_constant,
    learn_numbers,
    learn_times,
    looks_unique,
)
from ..frames.tables import read_cells
from ..frames.times import MOST_EXACT
from .cells import as_numbers, complete_rows, numbers, text_of, words_of
from .dates import dates, looks_dated, looks_quarterly
from .tables import Table, read
from .terminal import say

# Such as 1,5 or $1 200 or 12% or 3.5 kg: not readable as they stand, but surely not categories.
_NEARLY_A_NUMBER = (
    "[-+−(<>$€£¥ ]*[.,]?[0-9][0-9.,'’ \u00a0\u202f]*([eE][+-]?[0-9]+)?[-%)$€£¥ ]*( [A-Za-z]{1,3})?"
)
_COMPACT_DATE = r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"


@dataclass
class Predictor:
    """How a column becomes predictors. It is learned from one table, and reads new rows in the same way."""

    column: Column
    layouts: list[str] = field(default_factory=list)  # those that read its dates
    fitted: Table | None = None  # the first table that it read
    zoned: bool = False  # whether that table's dates had a time zone

    @property
    def name(self) -> str:
        return self.column.name

    @property
    def names(self) -> list[str]:
        """One name, or one for each indicator."""
        return self.column.names

    @property
    def dated(self) -> bool:
        return self.column.kind == "date"

    def read(self, table: Table, options: Namespace) -> pd.DataFrame:
        """Its predictors for the table's rows. Times count in days, and dates from 1970 in UTC."""
        cells = read_cells(f"column {self.name!r} of {table.source}", self._typed(table, options))
        if self.fitted is None:
            self.fitted, self.zoned = table, cells.zone is not None
        elif self.zoned != (cells.zone is not None):
            here, there = ("no", "one") if self.zoned else ("a", "none")
            say(
                f"warning: {cells.where} has {here} time zone and the fit had {there}, so the dates without "
                "one are taken as UTC; give both a time zone, or neither"
            )
        if self.column.unit:
            self.column = learn_times(self.name, cells, shift=False, unit="D")
        return pd.DataFrame(self.column.encode(cells), table.cells.index, self.names, dtype=float)

    def _typed(self, table: Table, options: Namespace) -> pd.Series:
        """The cells in the column's type. A bad one is refused by its row in the file."""
        given = table.column(self.name)
        if self.column.kind == "category":
            text = words_of(given)
            table.refuse_first(
                given, ~text.isin(self.column.levels), "is a category that the fit has not seen"
            )
            return text
        if self.column.kind == "date":
            times, self.layouts = dates(table, self.name, options.date_format, self.layouts)
            return times
        if self.column.kind == "duration":
            text = text_of(given)  # A bare number would be read as nanoseconds.
            lengths = pd.to_timedelta(text.where(as_numbers(text).isna()), errors="coerce")
            table.refuse_first(given, lengths.isna(), "is not a duration, such as 2 days 06:00:00")
            return lengths
        advice = f"; mend it, or pass --categorical {self.name!r} if the column holds categories"
        if self.fitted is not None and self.fitted is not table:
            advice = "; the fit had numbers there, so give numbers, or the same kind of value in both files"
        values = numbers(table, self.name, options, advice)
        if values.abs().max() > MOST_EXACT:  # Warn if rounding has blurred the steps between whole numbers.
            exact = pd.to_numeric(text_of(given), errors="coerce").dropna()
            learn_numbers(self.name, read_cells(f"column {self.name!r} of {table.source}", exact), False)
        return values


def learn(table: Table, name: str, options: Namespace) -> Predictor:
    """The column's kind. A sample tells it, and every cell is held to it when the column is read."""
    column = table.column(name)
    name = str(column.name)
    forced = [table.column(other).name for other in options.categorical]
    # Writers store any text as a dictionary, but numbers only if they are categories.
    coded = isinstance(column.dtype, pd.CategoricalDtype) and column.cat.categories.dtype.kind in "iuf"
    if name not in forced and not coded:
        text = text_of(column.iloc[:: max(1, len(column) // 1000)])
        if column.dtype.kind == "m":
            return Predictor(Column(name, "duration", "D"))
        if column.dtype.kind == "M" or looks_dated(text, options.date_format):
            return Predictor(Column(name, "date", "D"))
        # Quarters that repeat, as in a panel, each get an effect of their own in a global fit.
        if looks_quarterly(text) and (options.command == "smooth" or column.nunique() > len(column) / 2):
            return Predictor(Column(name, "date", "D"))
        if text.str.fullmatch(_COMPACT_DATE).all():
            say(f"warning: {name!r} is read as numbers; if it holds dates, pass --date-format %Y%m%d")
        if as_numbers(text).notna().any() or text.str.fullmatch(_NEARLY_A_NUMBER).mean() >= 0.5:
            return Predictor(Column(name))
        if looks_unique(count := text_of(column).nunique(), len(column)):
            raise ValueError(
                f"{name!r} is text with {count:,} values in {len(column):,} rows, such as "
                f"{text.iloc[0][:60]!r}; {_without_it(options)}, or pass --date-format or "
                f"--categorical {name!r}"
            )
    levels = tuple(sorted(words_of(column).unique()))
    if not 2 <= len(levels) <= MAX_LEVELS:
        raise ValueError(
            f"a predictor needs 2 to {MAX_LEVELS:,} categories, and {name!r} has {len(levels):,}; "
            + _without_it(options)
        )
    listed = ", ".join(map(repr, levels[1:8])) + ", ..." * (len(levels) > 8)
    say(f"{name!r} is read as categories: {listed} against {levels[0]!r}")
    return Predictor(Column(name, "category", levels=levels))


def keep_first_level(predictors: Sequence[Predictor], table: Table, options: Namespace) -> None:
    """With no intercept and no constant column, the first categories need an indicator for every level."""
    plain = (p.read(table, options).to_numpy()[:, 0] for p in predictors if p.column.kind == "number")
    if not any(p.column.levels for p in predictors) or any(map(is_constant, plain)):
        return
    columns = Encoding([predictor.column for predictor in predictors]).without_intercept().columns
    for predictor, column in zip(predictors, columns, strict=True):
        predictor.column = column
        if not column.baseline:
            say(f"with no intercept, {column.levels[0]!r} of {column.name!r} has an indicator too")


def _without_it(options: Namespace) -> str:
    return "name another column in its place" if options.x else "leave it out by naming the others with --x"


def refuse_repeats(table: Table, names: Sequence[str]) -> None:
    """No column serves twice."""
    found = pd.Index([table.column(name).name for name in names])
    if found.has_duplicates:
        raise ValueError(
            f"the column {found[found.duplicated()][0]!r} is named twice among predictors and responses"
        )


def design(predictors: Sequence[Predictor], table: Table, options: Namespace) -> pd.DataFrame:
    """All the predictors of the table's rows."""
    return pd.concat([predictor.read(table, options) for predictor in predictors], axis=1)


def new_rows(
    predictors: Sequence[Predictor], options: Namespace, *others: str | None
) -> tuple[Table, pd.DataFrame]:
    """The table that --predict names, and its predictors. The other columns must have values too."""
    names = [predictor.name for predictor in predictors]
    table = complete_rows(read(options.predict, options, names[0]), [*names, *others], options)
    return table, design(predictors, table, options)
