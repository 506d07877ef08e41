"""One table of words and figures, written as plain text, Markdown or LaTeX.

Names come from users' data, so each writer escapes whatever its language would read as markup.
"""

from collections.abc import Callable
from typing import NamedTuple

from .._core.messages import printable


class Figure(str):
    """A cell of numbers that we formatted. It needs no escaping, and its hyphens are minus signs."""


class Sheet(NamedTuple):
    """Rows of cells, each with its label first. A rule parts the sections, and the notes follow the table."""

    header: list[str]
    sections: list[list[list[str]]]
    notes: list[str]


# Not every dialect of Markdown takes a backslash before the second group, but all take its entity.
_MARKDOWN = str.maketrans(
    {mark: "\\" + mark for mark in "\\`*_[]{}|"} | {mark: f"&#{ord(mark)};" for mark in "<>&~$^@"}
)
_LATEX = str.maketrans(
    {mark: "\\" + mark for mark in "&%$#_{}"}
    # After the \\ that ends a row, [ and * would be its arguments. Two hyphens would join into a dash.
    | {mark: "{" + mark + "}" for mark in "[]*-`"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "²": "$^2$",
    }
)


def as_text(sheet: Sheet) -> str:
    sheet = _escaped(sheet, printable)
    widths = _widths(sheet)
    header = "  ".join(_padded(sheet.header, widths))
    lines = [header]
    for section in sheet.sections:
        lines.append("-" * len(header))
        lines += ["  ".join(_padded(row, widths)).rstrip() for row in section]
    return "\n\n".join(["\n".join(lines), *sheet.notes])


def as_markdown(sheet: Sheet) -> str:
    sheet = _escaped(sheet, _markdown_cell)
    widths = _widths(sheet)
    alignment = [":" + "-" * (widths[0] - 1)] + ["-" * (width - 1) + ":" for width in widths[1:]]
    rows = [sheet.header, alignment, *_body(sheet)]
    lines = ["| " + " | ".join(_padded(row, widths)) + " |" for row in rows]
    return "\n\n".join(["\n".join(lines), *sheet.notes])


def as_latex(sheet: Sheet) -> str:
    """A `tabular`, which needs no package."""
    sheet = _escaped(sheet, _latex_cell)
    widths = _widths(sheet)
    lines = [r"\begin{tabular}{l" + "r" * (len(widths) - 1) + "}", r"\hline"]
    for section in [[sheet.header], *sheet.sections]:
        lines += [" & ".join(_padded(row, widths)) + r" \\" for row in section]
        lines.append(r"\hline")
    lines.append(r"\end{tabular}")
    return "\n\n".join(["\n".join(lines), *sheet.notes])


WRITERS = {"text": as_text, "markdown": as_markdown, "latex": as_latex}


def _markdown_cell(cell: str) -> str:
    if isinstance(cell, Figure):
        return cell
    return printable(cell).translate(_MARKDOWN)


def _latex_cell(cell: str) -> str:
    if isinstance(cell, Figure):
        return cell.replace("-", "$-$")
    return printable(cell).translate(_LATEX)


def _escaped(sheet: Sheet, escape: Callable[[str], str]) -> Sheet:
    def each(cells: list[str]) -> list[str]:
        return [escape(cell) for cell in cells]

    sections = [[each(row) for row in section] for section in sheet.sections]
    return Sheet(each(sheet.header), sections, each(sheet.notes))


def _body(sheet: Sheet) -> list[list[str]]:
    return [row for section in sheet.sections for row in section]


def _widths(sheet: Sheet) -> list[int]:
    columns = zip(sheet.header, *_body(sheet), strict=True)
    return [max(map(len, column)) for column in columns]


def _padded(row: list[str], widths: list[int]) -> list[str]:
    """The label at the left of its column, and the other cells at the right of theirs."""
    return [row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]
