"""Reading a table. The cells of a text file stay as they were written."""

import contextlib
import csv
import difflib
import io
import lzma
import re
import sys
import tarfile
import unicodedata
import zipfile
import zlib
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pandas.io.common import get_handle, infer_compression

# In order of trust: a comma or a space is the likeliest to be part of a column's name.
_SEPARATORS = "\t;,| "
_DAMAGED = (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)
_STRAY_QUOTE = 'remove it, or put the whole cell in quotes and double its own, as in """big"'


def plain(name: str) -> str:
    """A column's name without its letter case and spare spaces."""
    return unicodedata.normalize("NFC", " ".join(name.split())).casefold()


@dataclass(frozen=True)
class Table:
    """A file's cells. The index holds row numbers as a spreadsheet shows them, counting the header."""

    source: str
    cells: pd.DataFrame
    stored: pa.Table | None  # a Parquet file as it was, with row 1 first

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
        if is_compound(column := self.cells.iloc[:, found[0]]):
            raise ValueError(
                f"column {name!r} of {self.source} holds lists, maps or bytes; name other columns with --x"
            )
        return column

    def refuse_first(self, column: pd.Series, bad: pd.Series, problem: str) -> None:
        """Stop at the column's first bad cell, if it has one."""
        if bad.any():
            row = bad.idxmax()
            cell = str(column[row])[:60]
            raise ValueError(f"{self.source}, row {row}, column {column.name!r}: {cell!r} {problem}")


def is_compound(column: pd.Series) -> bool:
    """Whether its cells are neither numbers, times nor text."""
    return isinstance(column.dtype, pd.ArrowDtype) and _is_compound(column.dtype.pyarrow_dtype)


def read(path: str, options: Namespace, expected: str) -> Table:
    """A text or Parquet file, or standard input for "-". `expected` is a column that it must have."""
    source = "standard input" if path == "-" else path
    data = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    # A header may start as Parquet does, but text has lines and no zero byte.
    if data.startswith(b"PAR1") and (b"\0" in data or not re.search(b"[\r\n]", data)):
        cells, stored = _parquet(source, data)
    else:
        cells, stored = _delimited(source, _unpacked(path, data), options, expected), None
    if cells.empty:
        raise ValueError(f"{source} has no rows of data")
    return Table(source, cells.rename(columns=lambda name: " ".join(str(name).split())), stored)


def _parquet(source: str, data: bytes) -> tuple[pd.DataFrame, pa.Table]:
    def exact(kind: pa.DataType) -> pd.ArrowDtype | None:
        """NumPy would make floats of whole numbers that have gaps."""
        kept = _is_compound(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind)
        return pd.ArrowDtype(kind) if kept else None

    try:
        stored = pq.ParquetFile(pa.BufferReader(data)).read()
    except (OSError, ValueError) as error:
        raise ValueError(f"{source} is not a whole Parquet file: {error}") from None
    cells = stored.to_pandas(types_mapper=exact)
    # Parquet has no categories of numbers, but pandas leaves a note of them.
    for noted in (stored.schema.pandas_metadata or {}).get("columns", []):
        if noted["pandas_type"] == "categorical" and noted["name"] in cells:
            cells[noted["name"]] = cells[noted["name"]].astype("category")
    cells = cells.reset_index(drop=not any(cells.index.names))
    return cells.set_axis(cells.index + 1), stored


def _is_compound(kind: pa.DataType) -> bool:
    return pa.types.is_nested(kind) or "binary" in str(kind)


def _unpacked(path: str, data: bytes) -> bytes:
    """The bytes, out of any compression that the name's suffix promises."""
    method = infer_compression(path, "infer")
    try:
        with get_handle(io.BytesIO(data), "rb", compression=method, is_text=False) as opened:
            return opened.handle.read()
    except (*_DAMAGED, ImportError) as error:
        raise ValueError(f"{path} cannot be unpacked as {method}: {error}") from None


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
        if unclosed := re.search(r"EOF inside string starting at row (\d+)", cause):
            raise ValueError(
                f"{source}, row {int(unclosed[1]) + 1}: a quote mark opens a cell and never closes; "
                + _STRAY_QUOTE
            ) from None
        raise ValueError(f"{source}: {cause}; mend that line, or see --sep and --skip-rows") from None
    if '"' in text:
        _refuse_swallowed_rows(source, cells.set_axis(cells.index + start + 1), separator)
    names, cells = cells.iloc[0].str.strip(), cells.iloc[1:]
    filled = cells.apply(lambda column: column.str.strip() != "").astype(bool)
    cells = cells.set_axis(list(names), axis=1).set_axis(cells.index + start + 1)
    return cells.loc[filled.any(axis=1).to_numpy(), (filled.any() | (names != "")).to_numpy(bool)]


def _refuse_swallowed_rows(source: str, cells: pd.DataFrame, separator: str) -> None:
    """A stray quote makes one cell of all up to the next. Unlike a note of many lines, that holds rows."""
    marks = "[\t\n]" if separator == "\t" else "\n"
    joined = cells.apply(lambda column: column.str.contains(marks)).fillna(False).astype(bool)
    for row, record in cells[joined.any(axis=1)].fillna("").iterrows():
        cell = record[joined.loc[row]].iloc[0]
        lines = separator.join(record).split("\n")
        first, *rest = (line.split(None if separator == " " else separator) for line in lines)
        whole = [fields for fields in rest if len(fields) >= len(record)]
        if separator == "\t":  # Nobody types a tab into a note.
            swallowed = "\t" in cell and (bool(whole) or not record.iloc[-1])
        else:
            figures = [j for j, field in enumerate(first[: len(record)]) if _has_figure(field)]
            swallowed = any(figures and all(_has_figure(fields[j]) for j in figures) for fields in whole)
        if swallowed:
            opening = re.split(f"[\n{re.escape(separator)}]", cell)[0][:40]
            raise ValueError(
                f"{source}, row {row}: the quote mark before {opening!r} joins the cells after it into one; "
                + _STRAY_QUOTE
            )


def _has_figure(field: str) -> bool:
    return bool(re.fullmatch(r"[-+\d.,:/eET ]*\d[-+\d.,:/eET ]*", field))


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
