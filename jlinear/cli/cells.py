"""From cells to numbers, weights and labels. A cell that could mean two things is refused."""

import dataclasses
import re
import shlex
from argparse import Namespace
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ..frames.learning import looks_unique
from .notation import MISSING, SAMPLE, Numerals, text_of
from .tables import FileTable
from .terminal import say

_TRUTHS = {"true": 1.0, "false": 0.0}
# Such as -999 or -99.99, which agencies write for a missing value.
_NINES = re.compile(r"-?99+\.(0|9+)")
# Climate models fill their gaps with this, and netCDF with 9.97e36.
_LEAST_FILL = 1e20
# One 999 may be a price, unless it lies this many times further from the others than those spread.
_FAR_FOR_ONE = 100


def words_of(column: pd.Series) -> pd.Series:
    """The cells as labels. Those that look the same are, however their accents and spaces were encoded."""
    text = text_of(column)
    if not text.str.contains("[^ -~]|  ").any():
        return text
    return text.str.normalize("NFC").str.replace("[\\s\u00a0\u202f]+", " ", regex=True)


def keys_of(column: pd.Series) -> pd.Series:
    """What tells labels apart. 1 and 1.0 are one, as are true and TRUE. The codes 1.1 and 1.10 are two."""
    words = words_of(column).str.replace(r"^(-?[0-9]+)[.,](00?|0{4,})$", r"\1", regex=True)
    return words.mask(words.str.lower().isin(_TRUTHS), words.str.lower())


def complete_rows(table: FileTable, names: Sequence[str | None], options: Namespace) -> FileTable:
    """The rows that have a value in each named column. The others are refused, or dropped and counted."""
    columns = [table.column(name) for name in names if name is not None]
    if not columns:
        return table
    gaps = pd.concat([_missing(column, table, options) for column in columns], axis=1)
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
        spelled = word and word not in options.missing and likeliest_numbers(column, table).isna().all()
        remedy = f"--drop-missing leaves out such rows ({count})"
        if spelled:
            remedy += f", or --not-missing {shlex.quote(word)} keeps it as a category"
        raise ValueError(f"{table.source}, row {row}, column {column.name!r}: the value is missing; {remedy}")
    say(f"dropped {count} of {table.source} for missing values")
    return dataclasses.replace(table, cells=table.cells[~incomplete])


def _missing(column: pd.Series, table: FileTable, options: Namespace) -> pd.Series:
    missing = column.isna()
    if column.dtype.kind not in "biufMm":
        text = text_of(column)
        missing |= text.str.lower().isin(MISSING) & ~text.isin(options.not_missing)
        missing |= text.isin(options.missing)
    for marker in options.missing:  # -999 also marks -999.00.
        value = likeliest_numbers(pd.Series([marker]), table).iloc[0]
        if not np.isnan(value):
            missing |= likeliest_numbers(column, table) == value
    return missing.astype(bool)


def missing_advice(column: pd.Series, bad: pd.Series) -> str:
    """The flags that leave out the rows with the first bad cell."""
    marker = shlex.quote(text_of(column)[bad.idxmax()][:60])
    if marker.startswith("-"):
        flag = f"--missing={marker}"
    else:
        flag = f"--missing {marker}"
    return f"if it marks a missing value, pass {flag} --drop-missing"


def likeliest_numbers(column: pd.Series, table: FileTable) -> pd.Series:
    """The likeliest floats, with NaN for each cell that is not a number. True and false are 1 and 0."""
    if column.dtype.kind in "biuf":
        return column.astype(float)
    if _holds_truths(column):
        return text_of(column).str.lower().map(_TRUTHS).astype(float)
    numerals = Numerals(column)
    if table.decimal in numerals.marks:
        return numerals.values(table.decimal)
    return numerals.values(numerals.marks[0])


def _holds_truths(column: pd.Series) -> bool:
    return bool(text_of(column.head(SAMPLE)).str.lower().isin(_TRUTHS).mean() > 0.5)


def numbers(table: FileTable, name: str, options: Namespace, advice: str = "") -> pd.Series:
    """A column of finite numbers. A bad cell is named, with the flag that would say how to read it."""
    column = table.column(name)
    if column.dtype.kind in "biuf" or _holds_truths(column):
        values = likeliest_numbers(column, table)
    else:
        numerals = Numerals(column)
        values = numerals.values(options.decimal or _decimal_mark(table, column, numerals))
        if numerals.unit and values.notna().all() and column.name not in table.numbers:
            say(f"{column.name!r} of {table.source} is read as numbers, in {numerals.unit}")
        table.numbers[str(column.name)] = values
    bad = ~np.isfinite(values)
    if bad.any():
        problem = f"is not a finite number like the column's others; {missing_advice(column, bad)}{advice}"
        table.refuse_first(column, bad, problem)
    _refuse_markers(table, column, values, options)
    return values.rename(column.name)


def _decimal_mark(table: FileTable, column: pd.Series, numerals: Numerals) -> str:
    """The column's own cells tell its decimal mark, or else the other columns, or else the separator."""
    if len(numerals.marks) == 1:
        return numerals.marks[0]
    # Any mark that is left has three digits after it, as in 1.250 and 1,250.
    readable = numerals.readable["."] & numerals.readable[","]
    points = readable & numerals.text.str.contains(".", regex=False)
    commas = readable & numerals.text.str.contains(",", regex=False)
    decimal = table.decimal
    # Where commas mark decimals, semicolons part cells.
    if decimal is None and table.separator == "," and not commas.all():
        decimal = "."
    # A program has printed three decimals.
    if decimal is None and table.separator != ";" and points.all():
        decimal = "."
    if decimal is None or _counts_thousands(numerals.text[readable], decimal):
        problem = "has either three decimals or a mark between thousands; pass --decimal . or --decimal ,"
        table.refuse_first(column, points | commas, problem)
    return decimal or "."


def _counts_thousands(text: pd.Series, mark: str) -> bool:
    """As in 990 and 1.000. Whatever pads decimals with zeros would have written 990.000."""
    padded = text.str.contains(mark, regex=False) & text.str.endswith("0")
    return bool(padded.any() and text.str.fullmatch("-?[1-9][0-9]{2}").any())


def _refuse_markers(table: FileTable, column: pd.Series, values: pd.Series, options: Namespace) -> None:
    """A run of nines or a vast number may mark gaps, if it lies further from the others than those spread."""
    for extreme in (values.min(), values.max()):
        marked = values == extreme
        others = values[~marked]
        vast = abs(extreme) >= _LEAST_FILL
        if not (vast or _NINES.fullmatch(repr(float(extreme)))) or others.nunique() < 3:
            continue
        far = others.max() - others.min()
        if vast or (extreme > 0 and marked.sum() == 1):
            far *= _FAR_FOR_ONE
        word = text_of(column)[marked.idxmax()]
        if (others - extreme).abs().min() > far and word not in options.not_missing:
            remedy = f"{missing_advice(column, marked)}, and if not, --not-missing={shlex.quote(word)}"
            table.refuse_first(column, marked, f"lies far from the other values; {remedy}")


def categories(table: FileTable, name: str, options: Namespace) -> pd.Categorical:
    """A column's labels, each spelled as it first appears.

    They keep the order that a Parquet file declares, or else are ordered as numbers, or else as text.
    """
    column = table.column(name)
    keys = keys_of(column)
    if not table.is_among(name, options.categorical):
        _refuse_near_twins(table, column, keys)
    text = words_of(column).groupby(keys).transform("first")
    levels = text.drop_duplicates()
    ordered = isinstance(column.dtype, pd.CategoricalDtype) and bool(column.cat.ordered)
    rank = likeliest_numbers(levels, table)
    if ordered:
        rank = column.cat.codes[levels.index]
    elif rank.isna().any():
        rank = levels.str.casefold()
    return pd.Categorical(text, list(levels[rank.sort_values(kind="stable").index]), ordered)


def _refuse_near_twins(table: FileTable, column: pd.Series, text: pd.Series) -> None:
    """North and north may be one place, but the genotypes AA and Aa are two."""
    levels = text.drop_duplicates()
    keys = levels.str.normalize("NFKC").str.casefold()
    keys = keys.str.replace("\x1b\\[[0-9;]*m|[\x00-\x1f\u200b\ufeff]|[.,;]$", "", regex=True)
    if not keys.duplicated().any():
        return
    twins = levels[keys == keys[keys.duplicated()].iloc[0]]
    common, *_, rare = text[text.isin(twins)].value_counts().index
    remedy = f"spell them alike, or pass --categorical {shlex.quote(str(column.name))} to keep them apart"
    table.refuse_first(column, text == rare, f"is almost {common!r}; {remedy}")


def classes(table: FileTable, name: str, options: Namespace) -> pd.Categorical:
    """A response's labels, if there are as many as the model takes."""
    labels = categories(table, name, options)
    text = pd.Series(labels, table.cells.index)
    counts = text.value_counts()
    if len(counts) == 1:
        raise ValueError(f"every row of {name!r} is {text.iloc[0]!r}, and this model needs two classes")
    model = getattr(options, "model", None)
    if model != "softmax":
        common = " nor ".join(map(repr, counts.index[:2]))
        problem = f"is neither {common}; this model needs two classes, and the column has {len(counts):,}"
        if options.command == "fit":
            problem += "; --model softmax takes more"
        table.refuse_first(table.column(name), ~text.isin(counts.index[:2]), problem)
    elif looks_unique(len(counts), len(text)):
        raise ValueError(f"{name!r} has {len(counts):,} values in {len(text):,} rows, too many to be classes")
    return labels


def counts(table: FileTable, name: str, options: Namespace) -> pd.Series:
    """A response for Poisson regression."""
    y = numbers(table, name, options)
    table.refuse_first(table.column(name), y < 0, "is negative, and --model poisson needs counts")
    return y


def offset(table: FileTable, options: Namespace) -> dict[str, np.ndarray]:
    """The estimators' argument `offset`, if a column of exposures was named."""
    if options.exposure is None:
        return {}
    exposure = numbers(table, options.exposure, options)
    table.refuse_first(table.column(options.exposure), exposure <= 0, "is an exposure, so it must be above 0")
    return {"offset": np.log(exposure.to_numpy())}


def weights(table: FileTable, options: Namespace) -> np.ndarray | None:
    """The row weights, if a column of them was named."""
    if options.weights is None:
        return None
    values = numbers(table, options.weights, options)
    table.refuse_first(table.column(options.weights), values < 0, "is a negative weight")
    if not values.any():
        raise ValueError(f"the weights in {values.name!r} are all zero")
    return values.to_numpy()
