"""Where the table lies in a text: its separator, its header and its rows, among titles and notes."""

import contextlib
import csv
import io
import itertools
import re
import unicodedata
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .notation import MISSING, SAMPLE, is_figure

# In order of trust: a comma or a space is the likeliest to be part of a cell.
_SEPARATORS = "\t;,| "
_STRAY_QUOTE = 'remove it, or put the whole cell in quotes and double its own, as in """big"'
_LONGEST_CELL = 2**31 - 1
_TALLEST_HEADER = 20
_YEARS = range(1600, 2200)
# A row with this many more words than the table has columns reads as a sentence.
_SPARE_WORDS = 3

# Each row's cells, under its number as a spreadsheet shows it.
Rows = dict[int, Sequence[str]]


class FirstLine(NamedTuple):
    """A line that may be the table's first."""

    # Compared in this order, so the greatest is the likeliest.
    names: int  # how many of the columns that the command names are in it
    divided: bool  # whether the separator divides it
    alike: int  # how many lines have as many cells
    trust: int  # in the separator
    headlike: tuple[bool, ...]
    earliness: int

    line: int
    separator: str
    cells: list[str]
    below: list[str]


def plain(name: str) -> str:
    """A column's name without its letter case and spare spaces."""
    return unicodedata.normalize("NFC", " ".join(name.split())).casefold()


def find_first_line(lines: Sequence[str], separator: str | None, expected: Sequence[str]) -> FirstLine | None:
    """The table's first line, by the `expected` names and the lines' shapes. None if all are blank."""
    wanted = {plain(name) for name in expected if not is_figure(name)}
    starts = []
    for rank, mark in enumerate(separator or _SEPARATORS):
        split = {n: cells for n, cells in _split_lines(lines, mark) if _filled(cells)}
        widths = Counter(len(cells) for cells in split.values() if not cells[0].startswith("#"))
        found = [[], *split.values(), []]
        for n, above, cells, below in zip(split, found, found[1:], found[2:], strict=False):
            commented = cells[0].startswith("#")
            cells = _uncommented(cells, mark, wanted)
            figures = any(map(is_figure, cells))
            names = len(wanted & set(map(plain, cells)))
            if figures and len(_filled(above)) == len(cells) and not above[0].startswith("#"):
                names = 0  # It is a row of data, in which a value is spelled as a name is.
            headlike = (
                figures or len(_filled(cells)) >= min(2, len(cells)),
                not commented,
                names > 0 and not figures,
                names > 0 and any(map(is_figure, below)),
            )
            alike = widths[len(cells)]
            divided = len(cells) > 1 and alike > 1 - commented
            starts.append(FirstLine(names, divided, alike, -rank, headlike, -n, n, mark, cells, below))
    return max(starts, default=None)


def split_text(
    source: str, text: str, separator: str | None, options: Namespace, expected: Sequence[str]
) -> tuple[Sequence[str] | None, Rows, str]:
    """The header if there is one, the rows below it, and the separator."""
    csv.field_size_limit(_LONGEST_CELL)
    lines = text.split("\n", options.skip_rows + SAMPLE)
    lines[: options.skip_rows] = [""] * min(options.skip_rows, len(lines))
    if declared := re.match(r'(?i)"?sep=(.)', lines[0]):  # Excel's way to name the separator.
        separator = separator or declared[1]
        lines[0] = ""
    start = find_first_line(lines[: options.skip_rows + SAMPLE], separator, expected)
    if start is None:
        raise ValueError(f"{source} is empty" + " below the skipped rows" * bool(options.skip_rows))
    rows = dict(_records(source, "\n".join(lines[start.line :]), start))
    if not _is_header(source, start, options, expected):
        _refuse_lost_rows(source, lines, start)
        return None, rows, start.separator
    del rows[start.line + 1]
    # R's write.table quotes each row's name, and gives that column no name.
    quoted = all(line.startswith('"') for line in lines[start.line : start.line + 2])
    if quoted and start.separator in " \t" and len(start.below) == len(start.cells) + 1:
        return ["", *start.cells], rows, start.separator
    return start.cells, rows, start.separator


def without_margin(header: Sequence[str], rows: Rows) -> tuple[Sequence[str], Rows]:
    """Less the empty columns at the left, as when a table starts in a sheet's column B."""
    while len(header) > 1 and not any(cells[0].strip() for cells in itertools.chain([header], rows.values())):
        header = header[1:]
        rows = {row: cells[1:] for row, cells in rows.items()}
    return header, rows


def refuse_ragged(source: str, header: Sequence[str], rows: Rows) -> None:
    """With a cell too few or too many, nobody can tell which of a row's cells have moved."""
    named = max((n for n, name in enumerate(header, 1) if name.strip()), default=0)
    widths = Counter(map(len, rows.values()))
    width = len(header)
    if len(widths) == 1 and min(widths) >= named:  # The header or the rows may end in spare separators.
        width = min(widths)
    for row, cells in rows.items():
        if len(cells) != width or (width > len(header) and _filled(cells[len(header) :])):
            raise ValueError(
                f"{source}, row {row}: it has {len(cells)} cell{'s' * (len(cells) != 1)}, and the table has "
                f"{len(header)} column{'s' * (len(header) != 1)}; mend it, or see --sep and --skip-footer"
            )


def comments(rows: Rows, width: int) -> list[int]:
    """The rows that start with #, unless they are data, which may start with #1 or #N/A."""
    firsts = [cells[0] for cells in itertools.islice(rows.values(), SAMPLE)]
    under_figures = sum(map(is_figure, firsts)) > len(firsts) / 2
    marked = (row for row, cells in rows.items() if cells[0].startswith("#"))
    return [row for row in marked if _is_comment(rows[row], width, under_figures)]


def _is_comment(cells: Sequence[str], width: int, under_figures: bool) -> bool:
    first = cells[0]
    if under_figures and is_figure(first.lstrip("#")):  # Someone has put this row out of use.
        return True
    spaced = first[1:2] in ("", " ", "#")
    if len(cells) == width:
        return spaced and not any(map(is_figure, cells[1:])) and first.strip("#") != ""
    return spaced or len(cells) == 1


def footnotes(rows: Rows) -> list[int]:
    """The last rows, if they are text such as a source, and not rows that lack values."""
    first_row = next(iter(rows.values()), ())
    if len(first_row) < 2:
        return []
    under_figures = is_figure(first_row[0])
    found = []
    for row in reversed(rows):
        cells = rows[row]
        note = cells[0].strip()
        if is_figure(note) or note.lower() in MISSING:
            break
        is_prose = ": " in note or len(" ".join(cells).split()) >= len(first_row) + _SPARE_WORDS
        if len(_filled(cells)) > 1:  # A note may hold separators.
            is_note = under_figures and is_prose and (len(cells) != len(first_row) or ": " in note)
        else:
            is_note = under_figures or is_prose or (len(cells) == 1 and not note[0].isalnum())
        if not is_note:
            break
        found.append(row)
    return found


def is_units(cells: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether a first row has no figure, has words above figures, and shares no word with its column."""
    if any(map(is_figure, cells)):
        return False
    units = False
    for cell, column in zip(cells, zip(*below, strict=False), strict=False):
        if cell.strip().lower() in MISSING:
            continue
        if sum(map(is_figure, column)) > len(column) / 2:
            units = True
        elif cell in column or (_has_digit(cell) and any(map(_has_digit, column))):
            return False
    return units


def _reader(text: str, separator: str, strict: bool = False) -> Iterator[list[str]]:
    if separator == " ":
        text = re.sub(r"(?m)^ +| +$", "", text.replace("\t", " "))
    elif '"' in text:  # The quote marks in a cell such as "Big" Ben are its own, and csv would drop them.
        mark = re.escape(separator)
        opens_quoted = rf'(?<![^\n{mark}])"[^"\n{mark}]+" *[^"\s{mark}][^\n{mark}]*'
        text = re.sub(opens_quoted, lambda cell: '"' + cell[0].replace('"', '""') + '"', text)
    padded = separator == " " or f'{separator} "' in text
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=padded, strict=strict)


def _split_lines(lines: Sequence[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each line's cells. A wrapped name may run on for a few lines, but a quote mark in a title may not."""
    n = 0
    while n < len(lines):
        cells = next(_reader(lines[n], separator), [])
        if lines[n].count('"') % 2:
            with contextlib.suppress(csv.Error):
                cells = next(_reader("\n".join(lines[n : n + _TALLEST_HEADER]), separator, strict=True))
        yield n, cells
        n += 1 + "".join(cells).count("\n")


def _has_digit(cell: str) -> bool:
    return any(map(str.isdigit, cell))


def _filled(cells: Sequence[str]) -> list[str]:
    return [cell for cell in cells if cell.strip()]


def _uncommented(cells: list[str], separator: str, wanted: set[str]) -> list[str]:
    """NumPy and many agencies put # or % before the header. But a column may be called "# of rooms"."""
    first = cells[0].lstrip("#% ")
    if not cells[0].startswith(("#", "%")) or plain(cells[0]) in wanted:
        return cells
    if not first and separator == " ":
        return cells[1:]
    if plain(first) in wanted:
        return [first, *cells[1:]]
    return cells


def _is_header(source: str, start: FirstLine, options: Namespace, expected: Sequence[str]) -> bool:
    """Whether the table's first line names the columns. Names may be years, or pandas' 0, 1, 2."""
    if options.header is not None:
        return options.header
    figures = [cell for cell in start.cells if is_figure(cell)]
    pairs = zip(start.cells, start.below, strict=False)
    gaps = {*MISSING, *map(plain, options.missing)}
    word_above_figure = any(
        is_figure(under) and plain(cell) not in gaps and not is_figure(cell) for cell, under in pairs
    )
    if start.names or word_above_figure or not figures:
        return True
    counts = [int(cell) for cell in figures if cell.strip().isdecimal()]
    rising = len(counts) == len(figures) and counts == sorted(set(counts))
    if not rising or not set(map(plain, expected)) <= set(map(plain, figures)):
        return False
    if all(1 <= int(name) <= len(start.cells) for name in expected):
        raise ValueError(
            f"{source}, row {start.line + 1}: these numbers may be the columns' names or their first values; "
            "pass --header or --no-header"
        )
    return counts == list(range(len(counts))) or all(count in _YEARS for count in counts)


def _refuse_lost_rows(source: str, lines: Sequence[str], start: FirstLine) -> None:
    """With no header, a first row that has a cell too few or too many would pass for a title."""
    above = next(_reader("".join(lines[: start.line][-1:]), start.separator), [])
    if len(above) > 1 and all(map(is_figure, above)):
        raise ValueError(
            f"{source}, row {start.line}: it has {len(above)} cells, and the table has {len(start.cells)} "
            f"columns; mend it, or pass --skip-rows {start.line} if it is no row of the table"
        )


def _records(source: str, text: str, start: FirstLine) -> Iterator[tuple[int, Sequence[str]]]:
    """The rows that are not blank, each with its number."""
    quoted = '"' in text
    # The blank line that is added here is the last row, unless an open quote takes it in.
    for row, cells in enumerate(_reader(text + "\n\n", start.separator), start.line + 1):
        if quoted and _swallows_rows(cells, start.separator):
            raise ValueError(f"{source}, row {row}: a quote mark joins the cells after it; {_STRAY_QUOTE}")
        if "".join(cells).strip():
            yield row, tuple(cells)  # Millions of lists would keep the garbage collector busy.
    if cells:
        raise ValueError(f"{source}, row {row}: a quote mark opens a cell and never closes; {_STRAY_QUOTE}")


def _swallows_rows(cells: list[str], separator: str) -> bool:
    """A stray quote makes one cell of all up to the next. Unlike a note of many lines, that holds rows."""
    first, *rest = separator.join(cells).split("\n")
    if not rest:
        return False
    figures = [j for j, cell in enumerate(first.split(separator)[: len(cells)]) if is_figure(cell)]
    for line in rest:
        fields = line.split(separator)
        shaped = len(fields) >= len(cells) > 1
        if shaped and (separator == "\t" or (figures and all(is_figure(fields[j]) for j in figures))):
            return True
    return False
