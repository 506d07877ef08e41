"""Writing files whole or not at all, with the user's text kept as text."""

import contextlib
import json
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from .arguments import table_suffix
from .tables import Table, is_compound, plain
from .terminal import say


@contextlib.contextmanager
def whole(path: str | None, *others: str | None) -> Iterator[Path | None]:
    """A scratch path that replaces `path` if the block succeeds. None where there is no file to write.

    Enter it before long work, so that a bad path is refused at once. It must not be one of the `others`.
    """
    if path is None or path == "-":
        yield None
        return
    if Path(path).is_char_device() or Path(path).is_fifo():  # Such as /dev/null, which must not be replaced.
        yield Path(path)
        return
    target = Path(path).resolve()
    if target in [Path(other).resolve() for other in others if other]:
        raise ValueError(f"{path} is named twice, and writing would destroy it; choose another name")
    if not target.parent.is_dir() or target.is_dir():
        raise ValueError(f"cannot write {path}: name a file in a folder that exists")
    try:
        folder = tempfile.TemporaryDirectory(dir=target.parent, prefix=".jlinear-")
    except OSError as error:
        raise ValueError(f"cannot write {path}: {error.strerror}") from None
    with folder:
        scratch = Path(folder.name) / Path(path).name
        yield scratch
        if target.exists():
            shutil.copymode(target, scratch)
        scratch.replace(target)


def write(table: Table, new: Mapping[str, Any], path: Path | None, decimal: str) -> None:
    """The table with new columns, in the format of the path's suffix, or as CSV on standard output."""
    suffix = table_suffix(path.name) if path else ""
    added = {_free_name(table, name): values for name, values in new.items()}
    if suffix == ".parquet" and table.stored is not None:  # pandas would change some columns' types.
        stored = table.stored.take(table.cells.index.to_numpy() - 1)
        for name, values in added.items():
            stored = stored.append_column(name, pa.array(values, from_pandas=True))
        pq.write_table(stored, path)
        return
    cells = table.cells.apply(_typed, decimal=decimal) if suffix == ".parquet" else table.cells
    cells = pd.concat([cells, pd.DataFrame(added, cells.index)], axis=1)
    if suffix == ".parquet":
        cells.to_parquet(path, index=False)
        return
    pd.concat([_inert(column) for _, column in cells.items()], axis=1).to_csv(
        path or sys.stdout,
        sep="\t" if suffix == ".tsv" else ";" if decimal == "," else ",",
        decimal=decimal,
        header=list(_inert(pd.Series(cells.columns))),
        index=False,
        lineterminator="\n",
    )


def _free_name(table: Table, name: str) -> str:
    free = name
    while plain(free) in map(plain, table.cells.columns):
        free += "_new"
    if free != name:
        say(f"{table.source} already has a column {name!r}, so the new one is {free!r}")
    return free


def _inert(column: pd.Series) -> pd.Series:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe. Numbers do not."""
    if column.dtype.kind in "biufcmM":
        return column
    if is_compound(column):
        listed = pa.array(column).to_pylist()
        spelled = [
            None if cell is None else json.dumps(cell, ensure_ascii=False, default=str) for cell in listed
        ]
        column = pd.Series(spelled, column.index)
    text = column.astype("string")
    formula = text.str.match(r"\s*[=+\-@]|[\t\r]") & ~text.str.fullmatch(
        r"\s*[+-][\d.,' ]*([eE][+-]?\d+)?\s*"
    )
    return text.mask(formula.fillna(False), "'" + text) if formula.any() else text


def _typed(column: pd.Series, decimal: str) -> pd.Series:
    """A text column as numbers, if it holds nothing else and no code such as 007 would lose a digit."""
    text = column.str.strip().replace("", pd.NA)
    if text.str.fullmatch(r"-?(0|[1-9]\d{0,17})").all():
        return text.astype("Int64")
    if text.str.fullmatch(rf"-?(0|[1-9]\d{{0,14}})([{decimal}]\d*)?([eE][+-]?\d+)?").all():
        return text.str.replace(decimal, ".").astype("Float64")
    return column
