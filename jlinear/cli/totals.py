"""A row of totals, which would pass for one more row of data, and a very weighty one."""

import math

import pandas as pd

from .notation import SAMPLE, Numerals

_LABEL = r"(?i)\s*((grand |sub)?total[es]?|totaal|(ins)?gesamt|sum|summe|average|mean):?\s*"
# With fewer rows, the last may be the sum of the others by chance.
_ROWS_TO_TELL_A_SUM = 5
# Totals are often worked out before their parts are rounded.
_ROUNDING = 1e-3


def find_totals(source: str, cells: pd.DataFrame, decimal: str) -> int | None:
    """The row that says that it is a total, and adds up. If the last does only one, the user must say."""
    if len(cells) < 3:
        return None
    labelled = _labelled_rows(cells)
    last = cells.index[-1]
    if not labelled and all(cells.iloc[-1]) and len(cells) > SAMPLE:  # Spare a large table the arithmetic.
        return None
    columns = [Numerals(column).values(decimal) for _, column in cells.items()]
    for row in labelled:
        if any(_adds_up(values, row) for values in columns):
            return row

    filled = [values for values in columns if not math.isnan(values[last])]
    long_enough = all((values.iloc[:-1].abs() > 0).sum() >= _ROWS_TO_TELL_A_SUM for values in filled)
    if last in labelled or (filled and long_enough and all(_adds_up(values, last) for values in filled)):
        raise ValueError(
            f"{source}, row {last}: this last row may sum up the others; pass --skip-footer 1 to leave it "
            "out, or --skip-footer 0 to keep it"
        )
    return None


def _labelled_rows(cells: pd.DataFrame) -> list[int]:
    """Those with a cell such as Total. One that recurs in its column is a category like any other."""
    rows = []
    for _, column in cells.items():
        labels = column[column.str.fullmatch(_LABEL)]
        rows += list(labels.drop_duplicates(keep=False).index)
    return rows


def _adds_up(values: pd.Series, row: int) -> bool:
    """Whether the row holds the sum of all the others, or of the several above it."""
    parts = [values.drop(index=row), values[values.index < row]]
    sums = [part.sum() for part in parts if part.count() > 1]
    return any(math.isclose(values[row], total, rel_tol=_ROUNDING) for total in sums)
