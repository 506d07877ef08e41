"""From columns to predictors. A column holds numbers, dates or categories."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd

from .cells import as_numbers, complete_rows, numbers, text_of, words_of
from .dates import EPOCH, dates, looks_dated
from .tables import Table, read
from .terminal import say

MAX_CATEGORIES = 1000

# Such as 1,5 or $1 200 or 12% or 3.5 kg: not readable as they stand, but surely not categories.
_NEARLY_A_NUMBER = (
    "[-+−(<>$€£¥ ]*[.,]?[0-9][0-9.,'’ \u00a0\u202f]*([eE][+-]?[0-9]+)?[-%)$€£¥ ]*( [A-Za-z]{1,3})?"
)
_COMPACT_DATE = r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"


@dataclass
class Predictor:
    """How a column becomes predictors. It is learned from one table, and reads new rows in the same way."""

    name: str
    dated: bool = False
    layouts: list[str] = field(default_factory=list)  # those that read its dates
    categories: list[str] = field(default_factory=list)  # the first is the baseline, with no indicator

    @property
    def names(self) -> list[str]:
        """One name, or one for each indicator."""
        return [f"{self.name}[{category}]" for category in self.categories[1:]] or [self.name]

    def read(self, table: Table, options: Namespace) -> pd.DataFrame:
        """Its predictors for the table's rows. Dates are days since 1970 began, in UTC."""
        if self.categories:
            column = table.column(self.name)
            text = words_of(column)
            table.refuse_first(column, ~text.isin(self.categories), "is a category that the fit has not seen")
            indicators = pd.get_dummies(
                text.astype(pd.CategoricalDtype(self.categories)), drop_first=True, dtype=float
            )
            return indicators.set_axis(self.names, axis=1)
        if self.dated:
            times, self.layouts = dates(table, self.name, options.date_format, self.layouts)
            return ((times - EPOCH) / pd.Timedelta(days=1)).to_frame(self.name)
        advice = f"; mend it, or pass --categorical {self.name!r} if the column holds categories"
        return numbers(table, self.name, options, advice).to_frame(self.name)


def learn(table: Table, name: str, options: Namespace) -> Predictor:
    """The column's kind. A sample tells it, and every cell is held to it when the column is read."""
    column = table.column(name)
    name = str(column.name)
    if name not in [table.column(other).name for other in options.categorical]:
        text = text_of(column.iloc[:: max(1, len(column) // 1000)])
        if column.dtype.kind == "M" or looks_dated(text, options.date_format):
            return Predictor(name, dated=True)
        if text.str.fullmatch(_COMPACT_DATE).all():
            say(f"warning: {name!r} is read as numbers; if it holds dates, pass --date-format %Y%m%d")
        if as_numbers(text).notna().any() or text.str.fullmatch(_NEARLY_A_NUMBER).mean() >= 0.5:
            return Predictor(name)
        if (count := text_of(column).nunique()) > max(10, len(column) / 2):
            raise ValueError(
                f"{name!r} is text with {count:,} values in {len(column):,} rows, such as "
                f"{text.iloc[0][:60]!r}; leave it out with --x, or pass --date-format or "
                f"--categorical {name!r}"
            )
    categories = sorted(words_of(column).unique())
    if not 2 <= len(categories) <= MAX_CATEGORIES:
        raise ValueError(
            f"a predictor needs 2 to {MAX_CATEGORIES:,} categories, and {name!r} has {len(categories):,}; "
            "leave it out with --x"
        )
    listed = ", ".join(map(repr, categories[1:8])) + ", ..." * (len(categories) > 8)
    say(f"{name!r} is read as categories: {listed} against {categories[0]!r}")
    return Predictor(name, categories=categories)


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


def new_rows(predictors: Sequence[Predictor], options: Namespace) -> tuple[Table, pd.DataFrame]:
    """The table that --predict names, and its predictors."""
    names = [predictor.name for predictor in predictors]
    table = complete_rows(read(options.predict, options, names[0]), names, options.drop_missing)
    return table, design(predictors, table, options)
