"""Reading a table. The cells of a text file stay as they were written."""

import contextlib
import csv
import difflib
import io
import re
import sys
import unicodedata
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

# In order of trust: a comma or a space is the likeliest to be part of a column's name.
_SEPARATORS = "\t;,| "


def plain(name: str) -> str:
    """A column's name without its letter case and spare spaces."""
    return unicodedata.normalize("NFC", " ".join(name.split())).casefold()


@dataclass(frozen=True)
class Table:
    """A file's cells. The index holds row numbers as a spreadsheet shows them, counting the header."""

    source: str
    cells: pd.DataFrame
    typed: bool  # whether the file gave each column a type, as Parquet does

    def column(self, name: str) -> pd.Series:
        """The column of that name. Letter case and spaces count only where they tell two columns apart."""
        names = list(self.cells.columns)
        found = [i for i, other in enumerate(names) if other == name]
        found = found or [i for i, other in enumerate(names) if plain(other) == plain(name)]
        if len(found) > 1:
            raise ValueError(f"{self.source} has {len(found)} columns called {name!r}; rename all but one")
        if not found:
            spellings = {plain(other): other for other in names}
            close = difflib.get_close_matches(plain(name), spellings, n=1)
            hint = "if those are not its names, see --sep and --skip-rows"
            hint = f"did you mean {spellings[close[0]]!r}?" if close and len(names) > 1 else hint
            listed = ", ".join(repr(other[:40]) for other in names[:20]) + ", ..." * (len(names) > 20)
            raise ValueError(f"{self.source} has no column {name!r}, only {listed}; {hint}")
        return self.cells.iloc[:, found[0]]

    def refuse_first(self, column: pd.Series, bad: pd.Series, problem: str) -> None:
        """Stop at the column's first bad cell, if it has one."""
        if bad.any():
            row = bad.idxmax()
            cell = str(column[row])[:60]
            raise ValueError(f"{self.source}, row {row}, column {column.name!r}: {cell!r} {problem}")


def read(path: str, options: Namespace, expected: str) -> Table:
    """A text or Parquet file, or standard input for "-". `expected` is a column that it must have."""
    source = "standard input" if path == "-" else path
    data = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    typed = data.startswith(b"PAR1")
    cells = _parquet(source, data) if typed else _delimited(source, data, options, expected)
    if cells.empty:
        raise ValueError(f"{source} has no rows of data")
    return Table(source, cells.rename(columns=lambda name: " ".join(str(name).split())), typed)


def _parquet(source: str, data: bytes) -> pd.DataFrame:
    try:
        cells = pd.read_parquet(io.BytesIO(data), dtype_backend="numpy_nullable")
    except (OSError, ValueError) as error:
        raise ValueError(f"{source} is not a whole Parquet file: {error}") from None
    cells = cells.reset_index(drop=not any(cells.index.names))
    return cells.set_axis(cells.index + 1)


def _delimited(source: str, data: bytes, options: Namespace, expected: str) -> pd.DataFrame:
    try:
        text = io.TextIOWrapper(io.BytesIO(data), options.encoding).read().removeprefix("\ufeff")
        if "\0" in text:
            raise UnicodeError
    except UnicodeError:
        raise ValueError(
            f"{source} is neither Parquet nor {options.encoding} text; save it as CSV, or name its encoding, "
            "as in --encoding cp1252 or --encoding utf-16"
        ) from None
    lines = text.split("\n", options.skip_rows + 1000)
    used = [n for n in range(options.skip_rows, len(lines)) if lines[n].strip(_SEPARATORS + '"\n')]
    if not used:
        raise ValueError(f"{source} is empty" + " below the skipped rows" * bool(options.skip_rows))
    start = used[0]
    naming = next((n for n in used[:200] if _has_field(lines[n], expected)), start)
    if naming > start:
        raise ValueError(f"the header of {source} is on line {naming + 1}; pass --skip-rows {naming}")
    separator = options.sep or _separator(lines[start], expected)
    try:
        cells = pd.read_csv(
            # The skipped lines are blanked, since a quotation mark in a title must not open a cell.
            io.StringIO("\n".join([""] * start + lines[start:])),
            sep=r"\s+" if separator == " " else separator,
            skiprows=start,
            header=None,
            dtype="string",
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        cause = str(error).split("error: ")[-1].strip()
        raise ValueError(f"{source}: {cause}; mend that line, or see --sep and --skip-rows") from None
    names, cells = cells.iloc[0].str.strip(), cells.iloc[1:]
    filled = cells.apply(lambda column: column.str.strip() != "").astype(bool)
    cells = cells.set_axis(list(names), axis=1).set_axis(cells.index + start + 1)
    return cells.loc[filled.any(axis=1).to_numpy(), (filled.any() | (names != "")).to_numpy(bool)]


def _has_field(line: str, name: str) -> bool:
    return plain(name) in (plain(field.strip('" ')) for field in re.split(r"[\t;,|]", line))


def _separator(header: str, expected: str) -> str:
    """As pandas' `sep=None`, which asks the same sniffer but lets it split "dose" at the s."""
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    with contextlib.suppress(csv.Error):  # A table of one column has no separator.
        return sniffer.sniff(
            header.strip(" "), _SEPARATORS[:-1] if " " in expected else _SEPARATORS
        ).delimiter
    return ","
