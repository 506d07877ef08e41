"""How people write numbers: decimal marks, marks between thousands, signs and units."""

import re

import pandas as pd

# Cells that stand for no value, in lower case.
MISSING = ["", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null"]
# Enough rows to tell what a column holds. Every cell is then held to that.
SAMPLE = 1000

_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_ASCII = _FULL_WIDTH | str.maketrans("−–’\u00a0\u2009\u202f", "--'   ")
_CURRENCY = "[A-Z]{0,2}[$€£¥₹₽₩]|USD|EUR|GBP|CHF|JPY"
_WORD = r"°?[^\W\d_²³](?:[^\W\d_]|[/.])*"  # such as kg, m/s², zł or kr.
_UNIT = re.compile(rf"^[-+( ]*({_CURRENCY})|[\d.] ?({_CURRENCY}|[%‰°]|{_WORD})[-) ]*$")
_EXPONENT = "([eE][+-]?[0-9]+)?"
_IN_THREES = "[1-9][0-9]{0,2}(%s[0-9]{3})+"
_IN_LAKHS = "[1-9][0-9]?(,[0-9]{2})+,[0-9]{3}"  # as in India
# Each of these is by the decimal mark.
_BETWEEN_THOUSANDS = {".": "[, ']", ",": "[. ']"}
_WHOLE = {mark: "[0-9]+|" + _IN_THREES % between for mark, between in _BETWEEN_THOUSANDS.items()}
_NUMBER = {
    ".": rf"[+-]?(({_WHOLE['.']}|{_IN_LAKHS})(\.[0-9]*)?|\.[0-9]+){_EXPONENT}",
    ",": rf"[+-]?(({_WHOLE[',']})(,[0-9]+)?|,[0-9]+){_EXPONENT}",
}
_FIGURE = re.compile(r"[-+−(<>$€£¥₹ ]*[.,]?\d[-+\d.,:/'’eETZQM\s]*[%)$€£¥ ]*")


def text_of(column: pd.Series) -> pd.Series:
    """The cells as text, without the spaces around them."""
    return column.astype("string").str.strip()


def is_figure(cell: str) -> bool:
    """Whether a cell looks like a number or a date, and not like a word."""
    return _FIGURE.fullmatch(cell) is not None


class Numerals:
    """A column's cells in ASCII, with the sign in front and without the unit that most of them have.

    A cell that lacks this unit is no number, since 5% among plain fractions has two meanings.
    """

    def __init__(self, column: pd.Series) -> None:
        self.text = text_of(column).fillna("")
        self.unit = ""
        if not self.text.str.fullmatch("-?[0-9.,]*([eE]-?[0-9]+)?").all():
            self._tidy()
        self.readable = {mark: self.text.str.fullmatch(pattern) for mark, pattern in _NUMBER.items()}

    def _tidy(self) -> None:
        foreign = self.text.str.contains("[^ -~]")
        text = self.text.mask(foreign, self.text[foreign].str.translate(_ASCII))
        units = text[text.str.contains("[0-9]")].head(SAMPLE).map(_unit_of)
        self.unit = min(units.mode(), default="")
        if self.unit:
            unit = re.escape(self.unit)
            bare = text.str.replace(rf"^([-+( ]*){unit} ?", r"\1", regex=True)
            bare = bare.str.replace(rf" ?{unit}([-) ]*)$", r"\1", regex=True)
            text = bare.where(bare != text, "")
        # Accountants write a negative number as (5) or 5-.
        text = text.str.replace(r"^\((.*)\)$", r"-\1", regex=True)
        self.text = text.str.replace(r"^(.*[0-9])-$", r"-\1", regex=True)

    @property
    def marks(self) -> list[str]:
        """The decimal marks with which the most cells are numbers."""
        counts = {mark: readable.sum() for mark, readable in self.readable.items()}
        return [mark for mark, count in counts.items() if count == max(counts.values())]

    def values(self, decimal: str) -> pd.Series:
        """Floats, with NaN for each cell that is not a number."""
        text = self.text.str.replace(_BETWEEN_THOUSANDS[decimal], "", regex=True).str.replace(",", ".")
        return text.where(self.readable[decimal], "nan").astype(object).astype(float)


def shown_decimal(cells: pd.DataFrame) -> str | None:
    """The decimal mark that a table's columns of numbers show, if they show one and agree on it."""
    shown = set()
    for _, column in cells.head(SAMPLE).items():
        numerals = Numerals(column)
        best, *others = numerals.marks
        if not others and numerals.readable[best].mean() > 0.5:
            shown.add(best)
    if len(shown) == 1:
        return shown.pop()
    return None


def _unit_of(cell: str) -> str:
    found = _UNIT.search(cell)
    if found is None:
        return ""
    return found[1] or found[2]
