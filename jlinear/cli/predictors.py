"""From a file's columns to a frame of numbers, dates, durations and categories, which estimators encode."""

import shlex
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd

from .._core.messages import listed
from ..frames.encoding import MAX_LEVELS
from ..frames.learning import looks_unique
from ..frames.times import MOST_EXACT
from . import cells, tables
from .dates import YEAR_SPAN, compact_layout, dates, looks_dated, looks_quarterly, spans_years
from .notation import SAMPLE, Numerals, text_of
from .tables import FileTable
from .terminal import say

# Such as 1,5 or $1 200 or 12% or 3.5 kg: perhaps not readable, but surely not categories.
_NEARLY_A_NUMBER = (
    "[-+−(<>$€£¥ ]*[.,]?[0-9][0-9.,'’ \u00a0\u202f]*([eE][+-]?[0-9]+)?[-%)$€£¥ ]*( [A-Za-z]{1,3})?"
)
_DURATION = r"([0-9]+ days?,? )?[0-9]+:[0-9]{2}:[0-9]{2}(\.[0-9]+)?"


@dataclass
class Predictor:
    """What a column holds. It is learned from one table, and new rows are read in the same way."""

    name: str
    kind: Literal["number", "date", "duration", "category"] = "number"
    levels: list[str] = field(default_factory=list)
    layouts: list[str] = field(default_factory=list)  # those that read its dates
    fitted: FileTable | None = None  # the first table that it read
    unit: str = ""  # that table's, such as % or a time zone

    def read(self, table: FileTable, options: Namespace) -> pd.Series:
        """The cells in the column's type. A bad one is refused by its row in the file."""
        column = table.column(self.name)
        if self.fitted is None:
            self.fitted = table
        if self.kind == "category":
            codes = pd.Index(cells.keys_of(pd.Series(self.levels))).get_indexer(cells.keys_of(column))
            unseen = pd.Series(codes < 0, column.index)
            table.refuse_first(column, unseen, "is a category that the fit has not seen")
            return pd.Series(pd.Categorical.from_codes(codes, self.levels), column.index)
        if self.kind == "date":
            times, self.layouts = dates(table, self.name, options.date_format, self.layouts)
            if times.dt.tz is None:
                self._hold_unit(table, "no time zone")
            else:
                self._hold_unit(table, "a time zone")
            return times
        if self.kind == "duration":
            bare = cells.likeliest_numbers(
                text_of(column), table
            ).notna()  # These would be read as nanoseconds.
            lengths = pd.to_timedelta(text_of(column).mask(bare), errors="coerce")
            table.refuse_first(column, lengths.isna(), "is not a duration, such as 2 days 06:00:00")
            return lengths
        return self._numbers(table, column, options)

    def _numbers(self, table: FileTable, column: pd.Series, options: Namespace) -> pd.Series:
        advice = f"; if the column holds categories, pass --categorical {shlex.quote(self.name)}"
        if self.fitted is not table:
            advice = "; the fit had numbers there, so give the same kind of value in both files"
        values = cells.numbers(table, self.name, options, advice)
        unit = Numerals(column.head(SAMPLE)).unit
        if unit:
            self._hold_unit(table, f"the unit {unit}")
        else:
            self._hold_unit(table, "no unit")
        if MOST_EXACT < values.abs().max() < 2**63 and text_of(column).str.fullmatch(r"-?[0-9]+").all():
            return text_of(column).astype(object).map(int).astype(np.int64)
        return values

    def _hold_unit(self, table: FileTable, unit: str) -> None:
        """5% may be 5 or 0.05 in a file that has no such sign, and noon may be in any time zone."""
        self.unit = self.unit or unit
        if unit != self.unit:
            raise ValueError(
                f"column {self.name!r} of {table.source} has {unit}, and the fit had {self.unit}; "
                "write it in the same way in both files"
            )


def learn_predictor(table: FileTable, name: str, options: Namespace) -> Predictor:
    """The column's kind. A sample tells it, and every cell is held to it when the column is read."""
    column = table.column(name)
    name = str(column.name)
    if table.is_among(name, options.numeric):
        return Predictor(name)
    # Writers store any text as a dictionary, but numbers only if they are categories.
    coded = isinstance(column.dtype, pd.CategoricalDtype) and column.cat.categories.dtype.kind in "iuf"
    if coded or table.is_among(name, options.categorical):
        return as_categories(table, name, options)
    text = text_of(column.iloc[:: max(1, len(column) // SAMPLE)])
    if column.dtype.kind == "m":
        return Predictor(name, "duration")
    if options.date_format is None and spans_years(text):
        say(f"{name!r} is read as spans of two years, each at the start of its first year")
        return Predictor(name, "date", layouts=[YEAR_SPAN])
    if column.dtype.kind == "M" or looks_dated(text, options.date_format):
        return Predictor(name, "date")
    # Quarters that repeat, as in a panel, each get an effect of their own in a global fit.
    if looks_quarterly(text) and (options.command == "smooth" or column.nunique() > len(column) / 2):
        return Predictor(name, "date")
    if layout := compact_layout(table, name):
        return Predictor(name, "date", layouts=[layout])
    readable = cells.likeliest_numbers(text, table).notna()
    count = text_of(column).nunique()
    if Numerals(text).unit.rstrip(".").isalpha():  # 70.5kg is a number, but the class 1A is not.
        measured = looks_unique(count, len(column)) or text.str.contains("[0-9][.,][0-9]| ").any()
        readable &= bool(measured and readable.mean() > 0.5)
    if readable.any() or text.str.fullmatch(_NEARLY_A_NUMBER).mean() >= 0.5:
        return Predictor(name)
    if looks_unique(count, len(column)):
        if text.str.fullmatch(_DURATION).all():
            return Predictor(name, "duration")
        raise ValueError(
            f"{name!r} is text with {count:,} values in {len(column):,} rows, such as {text.iloc[0][:60]!r}; "
            f"{_without_it(options)}, or pass --date-format or --categorical {shlex.quote(name)}"
        )
    return as_categories(table, name, options)


def as_categories(table: FileTable, name: str, options: Namespace) -> Predictor:
    labels = cells.categories(table, name, options)
    levels = list(labels.categories)
    if not labels.ordered:
        levels.sort()
    if len(levels) > MAX_LEVELS and options.command == "smooth":
        raise ValueError(
            f"{name!r} has {len(levels):,} categories, and the most is {MAX_LEVELS:,}; {_without_it(options)}"
        )
    say(f"{name!r} is read as categories: {listed(levels)}")
    return Predictor(name, "category", levels)


def _without_it(options: Namespace) -> str:
    if options.x:
        return "name another column in its place"
    return "leave it out by naming the others with --x"


def refuse_repeats(table: FileTable, names: Sequence[str]) -> None:
    """No column serves twice."""
    found = pd.Index([table.column(name).name for name in names])
    if found.has_duplicates:
        raise ValueError(
            f"the column {found[found.duplicated()][0]!r} is named twice among predictors and responses"
        )


def frame(predictors: dict[str, Predictor], table: FileTable, options: Namespace) -> pd.DataFrame:
    """The table's rows, with each predictor under its key."""
    columns = {key: predictor.read(table, options) for key, predictor in predictors.items()}
    return pd.DataFrame(columns, table.cells.index).reset_index(drop=True)


def new_rows(
    predictors: dict[str, Predictor], fitted: FileTable, options: Namespace, *others: str | None
) -> tuple[FileTable, pd.DataFrame]:
    """The table that --predict names, and its predictors. The `others` must have values too."""
    names = [predictor.name for predictor in predictors.values()]
    table = tables.read(options.predict, options, names, fitted)
    table = cells.complete_rows(table, [*names, *others], options)
    return table, frame(predictors, table, options)
