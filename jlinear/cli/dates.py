"""From cells to dates. A layout must read the whole column, and two that disagree are refused."""

import re
import shlex
import warnings
from collections.abc import Sequence

import pandas as pd
from pandas.tseries.api import guess_datetime_format

from .cells import missing_advice
from .notation import text_of
from .tables import FileTable
from .terminal import say

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = (
    r"\d{4}[-/]\d\d?($|[-/])|\d{4}\.\d\d?\.\d|\d\d?[-/.]\d\d?[-/.](\d\d|\d{4})($|\D)|\d\d?/\d{4}$|\d{4}m\d\d?$"
    rf"|(\w+,? )?(\d\d?[-/. ]*)?{_MONTH}[-/., ]+\d|\d{{4}}[- ]{_MONTH}$"
)
# Such as 1974Q1, 1974-Q1 or Q1 1974.
_QUARTER = r"(?i)^(?:(\d{4})[-/ ]?Q([1-4])|Q([1-4])[-/ ]?(\d{4}))$"
# A financial or a school year, such as 2009-10 or 2009/2010. The pattern also serves as its layout.
YEAR_SPAN = r"^(\d{4})[-/–](?:\d\d)?(\d\d)$"
_SHORT_YEAR = r"(\d\d?[-/. ]\w+|[A-Za-z]+)[-/. ]\d\d($|\s)"
_ISO_ZONE = r"\d[T ]\d[\d:.,]*\s*(?:Z|[+-]\d[\d:]*)$"
_NAMED_ZONE = r":\d\d.* (?!UTC|GMT)[A-Z]{3,4}$"
_ABBREVIATED = "abbreviates its time zone; write the offset, such as -04:00"
# pandas guesses neither months with no day, nor every hour of a 12-hour clock.
_MONTHS = ["%b %Y", "%B %Y", "%b-%Y", "%B-%Y", "%m/%Y", "%YM%m", "%Ym%m", "%Y %b", "%Y %B", "%Y-%b"]
_CLOCK = re.compile(r"(?i)(.+?)(,? +)\d\d?:\d\d(:\d\d)?( ?)[AP]M")

# Dates that are written as one number. A month may also be a week or a quarter, and so reaches 53.
_YEAR = "(1[6-9]|20)[0-9]{2}"
_DAY = _YEAR + "(0[1-9]|1[0-2])(0[1-9]|[12][0-9]|3[01])"
_HOUR = _DAY + "([01][0-9]|2[0-3])"
_COMPACT = {
    "%Y%m": _YEAR + "(0[1-9]|[1-4][0-9]|5[0-3])",
    "%Y.%m": _YEAR + r"\.(0[1-9]|1[0-2]|1)",
    "%Y%m%d": _DAY,
    "%Y%m%d%H": _HOUR,
    "%Y%m%d%H%M": _HOUR + "[0-5][0-9]",
    "%Y%m%d%H%M%S": _HOUR + "([0-5][0-9]){2}",
}
_COUNTED = _YEAR + r"\.?[1-9][0-2]?"
# A spreadsheet saves October's 2020.10 as 2020.1.
_QUARTERS_OR_MONTHS = [set(range(1, 5)), set(range(1, 13)), set(range(1, 13)) - {10}]


def compact_layout(table: FileTable, name: str) -> str | None:
    """The layout of dates such as 20230131, which as numbers would jump at each new month or year."""
    column = table.column(name)
    first = text_of(column.head(1))
    layout = next((key for key, shape in _COMPACT.items() if first.str.fullmatch(shape).all()), None)
    if layout is None and not first.str.fullmatch(_COUNTED).all():
        return None
    text = text_of(column)
    if layout is None or not text.str.fullmatch(_COMPACT[layout]).all():
        _refuse_counted(table, name, text)
        return None
    numeric = f"--numeric {shlex.quote(name)}"
    periods = text.str[-2:]
    years = text.str[:4].nunique()
    # Only months run up to 12 and then start again.
    if "%d" in layout or (periods.max() == "12" and periods.min() == "01" and years > 1):
        say(f"{name!r} is read as dates in the layout {layout}; {numeric} reads it as numbers")
        return layout
    remedy = "write its dates as 2023-01-31"
    if periods.str.fullmatch("0[1-9]|1[0-2]").all():
        remedy = f"pass --date-format {layout} for months"
    problem = f"may be a number, or a year and a part of it; {remedy}, or pass {numeric}"
    raise ValueError(f"{table.source}, column {name!r}: {text.iloc[0]!r} {problem}")


def _refuse_counted(table: FileTable, name: str, text: pd.Series) -> None:
    """Years with a count that runs to 4 or to 12 and starts again, such as 2020.4 and then 2021.1."""
    if not text.str.fullmatch(_COUNTED).all():
        return
    counts = set(text.str[4:].str.lstrip(".").astype(int))
    if counts in _QUARTERS_OR_MONTHS and text.str[:4].nunique() > 1:
        raise ValueError(
            f"{table.source}, column {name!r}: {text.iloc[0]!r} may be a number, or a year and a part of it; "
            f"write its dates as 2023Q1 or 2023-01, or pass --numeric {shlex.quote(name)}"
        )


def looks_quarterly(text: pd.Series) -> bool:
    """Whether most cells name a quarter of a year."""
    return bool(text.str.match(_QUARTER).mean() >= 0.5)


def spans_years(text: pd.Series) -> bool:
    """Whether each cell names a year and the next. Months such as 2009-10 would not do so year after year."""
    years = text.str.extract(YEAR_SPAN).astype(float)
    return bool(((years[0] + 1) % 100 == years[1]).all() and years[0].nunique() > 1)


def looks_dated(text: pd.Series, layout: str | None) -> bool:
    """Whether most cells have the given layout, or the shape of a date."""
    given = layout is not None and _parse(text, layout).notna().mean() >= 0.5
    return bool(given or text.str.lower().str.match(_DATE).mean() >= 0.5)


def dates(
    table: FileTable, name: str, given: str | None, known: Sequence[str]
) -> tuple[pd.Series, list[str]]:
    """A column's times, in UTC if they name a zone, and the layouts that read it.

    The `known` layouts come before any guess, so that new rows are read as the fitted rows were.
    """
    column = table.column(name)
    if column.dtype.kind == "M":
        return column, []
    text = text_of(column)
    if looks_quarterly(text):
        year, quarter, other_quarter, other_year = (part for _, part in text.str.extract(_QUARTER).items())
        year = year.fillna(other_year)
        quarter = quarter.fillna(other_quarter)
        table.refuse_first(column, year.isna(), "is not a quarter such as 1974Q1; mend it")
        months = year + quarter.map({"1": "-01", "2": "-04", "3": "-07", "4": "-10"})
        return _parse(months, "%Y-%m").dt.tz_localize(None), []
    readings: dict[str, pd.Series] = {}
    if given:
        attempts = [[given], known, ["ISO8601"]]
    else:
        attempts = [known, ["ISO8601"], _layouts(text)]
    for layouts in attempts:
        readings |= {layout: _parse(text, layout) for layout in layouts}
        if whole := [layout for layout, times in readings.items() if times.notna().all()]:
            break
    else:
        unread = max(readings.values(), key=pd.Series.count).isna()
        table.refuse_first(column, unread & text.str.contains(_NAMED_ZONE), _ABBREVIATED)
        remedy = "mend it, or give the layout in strftime's codes, as in --date-format %d/%m/%y for 31/01/24"
        table.refuse_first(
            column, text.str.match(_SHORT_YEAR) & unread.all(), f"does not name its century; {remedy}"
        )
        if not unread.all():
            remedy += f"; {missing_advice(column, unread)}"
        table.refuse_first(column, unread, f"is not a date in the column's layout; {remedy}")
    if not given and "%Z" not in whole[0]:  # pandas 2 takes the abbreviation for part of the layout.
        table.refuse_first(column, text.str.contains(_NAMED_ZONE), _ABBREVIATED)
    choices = " or ".join(f'--date-format "{layout}"' for layout in whole)
    for other in whole[1:]:
        table.refuse_first(
            column, readings[whole[0]] != readings[other], f"is an ambiguous date; pass {choices}"
        )
    times = readings[whole[0]]
    if not _has_zone(table, column, whole[0]):
        times = times.dt.tz_localize(None)
    return times, whole


def _has_zone(table: FileTable, column: pd.Series, layout: str) -> bool:
    """Whether the cells name their time zone. Only ISO 8601 lets some do so and others not."""
    if layout != "ISO8601":
        return "%z" in layout.lower()
    zoned = text_of(column).str.contains(_ISO_ZONE)
    first = bool(zoned.iloc[0])
    others = "a time zone"
    if first:
        others = "no time zone"
    problem = f"has {others}, unlike the rows above; give all a time zone, or none"
    table.refuse_first(column, zoned != first, problem)
    return first


def _parse(text: pd.Series, layout: str) -> pd.Series:
    if layout == YEAR_SPAN:
        return _parse(text.str.extract(YEAR_SPAN)[0], "%Y")
    # Whatever the layout, pandas would read "now" and "today" from the clock.
    return pd.to_datetime(text.mask(text.isin(["now", "today"])), format=layout, errors="coerce", utc=True)


def _layouts(text: pd.Series) -> list[str]:
    """The layouts that pandas sees in a few of the cells, day first and month first."""
    with warnings.catch_warnings(action="ignore"):
        sample = text.iloc[:: max(1, len(text) // 12)]
        seen = {_guess(cell, first) for cell in sample for first in (False, True)} | set(_MONTHS)
    # A two-digit year leaves the century open, and nobody writes the year, then the day, then the month.
    return sorted(s for s in seen if s and "%Y" in s and not (s.startswith("%Y") and s[3:5] == "%d"))


def _guess(cell: str, dayfirst: bool) -> str | None:
    clock = _CLOCK.fullmatch(cell)
    if clock is None:
        return guess_datetime_format(cell, dayfirst=dayfirst)
    day, gap, seconds, space = clock.groups()
    layout = guess_datetime_format(day, dayfirst=dayfirst)
    if not layout:
        return layout
    time = "%I:%M"
    if seconds:
        time += ":%S"
    return f"{layout}{gap}{time}{space}%p"
