"""From cells to numbers, weights and labels. No cell is ever read by a guess."""

import dataclasses
import shlex
from argparse import Namespace
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ..frames.encoding import looks_unique
from .tables import Table
from .terminal import say

_MISSING = ["", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null"]
_NUMBER = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?"
_SPACES = " \u00a0\u202f"
# Decimal and thousands marks.
_STYLES = [(",", None), (".", None), (".", ","), (",", "."), (".", " "), (",", " "), (".", "'")]


def text_of(column: pd.Series) -> pd.Series:
    """The cells as text, without the spaces around them."""
    return column.astype("string").str.strip()


def words_of(column: pd.Series) -> pd.Series:
    """The cells as labels. Those that look the same are, however their accents and spaces were encoded."""
    return text_of(column).str.normalize("NFC").str.replace(f"[\\s{_SPACES}]+", " ", regex=True)


def _missing(column: pd.Series, kept: Sequence[str]) -> pd.Series:
    if column.dtype.kind in "biufMm":
        return column.isna()
    text = text_of(column)
    return (column.isna() | (text.str.lower().isin(_MISSING) & ~text.isin(kept))).astype(bool)


def complete_rows(table: Table, names: Sequence[str | None], options: Namespace) -> Table:
    """The rows that have a value in each named column. The others are refused, or dropped and counted."""
    columns = [table.column(name) for name in names if name is not None]
    gaps = pd.concat([_missing(column, options.not_missing) for column in columns], axis=1)
    incomplete = gaps.any(axis=1)
    count = f"{incomplete.sum():,} of {len(gaps):,} rows"
    if incomplete.all():
        raise ValueError(f"every row of {table.source} lacks a value; {gaps.sum().idxmax()!r} lacks the most")
    if not incomplete.any():
        return table
    if not options.drop_missing:
        row = incomplete.idxmax()
        column = columns[int(np.argmax(gaps.loc[row]))]
        word = text_of(column).fillna("")[row]
        spelled = word and as_numbers(column, options.decimal, options.thousands).isna().all()
        raise ValueError(
            f"{table.source}, row {row}, column {column.name!r}: the value is missing; "
            f"--drop-missing leaves out such rows ({count})"
            + (f", or --not-missing {shlex.quote(word)} keeps it as a category" if spelled else "")
        )
    say(f"dropped {count} of {table.source} for missing values")
    return dataclasses.replace(table, cells=table.cells[~incomplete])


def as_numbers(column: pd.Series, decimal: str = ".", thousands: str | None = None) -> pd.Series:
    """Floats, with NaN for each cell that is not a number. True and false are 1 and 0."""
    if column.dtype.kind in "biuf":
        return column.astype(float)
    text = text_of(column).str.replace("−", "-")
    if text.head(1000).str.lower().isin(["true", "false"]).mean() > 0.5:
        return text.str.lower().map({"true": 1.0, "false": 0.0}).astype(float)
    if thousands:
        mark = f"[{_SPACES if thousands == ' ' else thousands}]"
        grouped = text.str.fullmatch(rf"[+-]?[1-9][0-9]{{0,2}}({mark}[0-9]{{3}})+([{decimal}][0-9]*)?")
        text = text.mask(grouped, text.str.replace(mark, "", regex=True))
    if decimal == ",":
        text = text.str.replace(".", "?").str.replace(",", ".")
    return text.where(text.str.fullmatch(_NUMBER), "nan").astype(object).astype(float)


def numbers(table: Table, name: str, options: Namespace, advice: str = "") -> pd.Series:
    """A column of finite numbers. A bad cell is named, with any flags that would read the whole column."""
    column = table.column(name)
    values = as_numbers(column, options.decimal, options.thousands)
    if values.isna().any():
        readings = {style: as_numbers(column, *style) for style in _STYLES}
        # The style that reads the most cells shows which cell is the bad one.
        best = max(readings.values(), key=pd.Series.count)
        styles = [style for style, reading in readings.items() if reading.notna().all()]
        flags = [
            f'--decimal "{decimal}"' + (f' --thousands "{thousands}"' if thousands else "")
            for decimal, thousands in styles
            if not thousands or (decimal, None) not in styles
        ]
        advice = f"; pass {' or '.join(flags)}" if flags else advice
        values = best if not flags and best.count() > values.count() else values
    table.refuse_first(column, ~np.isfinite(values), f"is not a finite number{advice}")
    return values.rename(column.name)


def labels(table: Table, name: str, options: Namespace) -> pd.Categorical:
    """A column of class labels, ordered as numbers if all its cells are numbers, else as text."""
    column = table.column(name)
    values, text = as_numbers(column, options.decimal, options.thousands), words_of(column)
    numeric = np.isfinite(values).all()
    if numeric:  # 1 and 1.0 are one class, spelled as it first appears.
        text = text.groupby(values).transform("first")
    counts = text.value_counts()
    if len(counts) == 1:
        raise ValueError(f"every row of {name!r} is {text.iloc[0]!r}, and this model needs two classes")
    model = getattr(options, "model", None)
    if model != "softmax":
        common = " nor ".join(map(repr, counts.index[:2]))
        problem = f"is neither {common}; this model needs two classes, and the column has {len(counts):,}"
        table.refuse_first(
            column, ~text.isin(counts.index[:2]), problem + "; --model softmax takes more" * bool(model)
        )
    elif looks_unique(len(counts), len(text)):
        raise ValueError(f"{name!r} has {len(counts):,} values in {len(text):,} rows, too many to be classes")
    order = values if numeric else text.str.casefold()
    return pd.Categorical(text, categories=text[order.sort_values().index].unique())


def weights(table: Table, options: Namespace) -> np.ndarray | None:
    """The row weights, if a column of them was named."""
    if options.weights is None:
        return None
    values = numbers(table, options.weights, options)
    table.refuse_first(table.column(options.weights), values < 0, "is a negative weight")
    if not values.any():
        raise ValueError(f"the weights in {values.name!r} are all zero")
    return values.to_numpy()
