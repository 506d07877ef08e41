"""From a formula and a frame to y and the columns of X, through formulaic.

The formula is code, and is run. The frame's names and cells are only ever looked up. Its columns pass through
the encoder first, so dates, categories and missing entries mean what they do without a formula.
"""

import contextlib
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import pandas as pd

from .encoding import Column, learn
from .tables import Table, finite, read_table

# In a term that is Python: a quoted column, any other text, or a name that is neither called nor assigned.
_NAMES = re.compile(
    r"""`([^`]*)`|\bQ\(['"](.*?)['"]\)|'[^']*'|"[^"]*"|(?<![\w.])(?!np\.)([^\W\d]\w*)(?!\w|\(|\s*=[^=])"""
)

_TICKS = "in a formula dates are numbers, so make that column beforehand"
_HINTS = {
    "^": "write a power as I(x**2)",
    "name 'factor'": "write C(x) for categories",
    "name 'offset'": "pass offset= to fit",
    "attribute 'dt'": _TICKS,
    "Invalid comparison": _TICKS,
    "bound": "to go beyond the fitted range, write bs(x, df=5, extrapolation='extend')",
}


class Sides(NamedTuple):
    """A parsed formula."""

    response: Any  # None if it has no left side
    terms: Any

    @property
    def target(self) -> str | None:
        """The response, if that is one column as it stands."""
        factors = [factor for term in self.response or () for factor in term.factors]
        return factors[0].expr if len(factors) == 1 and factors[0].eval_method.value == "lookup" else None


class Side(NamedTuple):
    """One side of a formula, with all that it learned from the first frame."""

    spec: Any
    columns: list[dict[str, Any]]

    def values(self, X: Any) -> pd.DataFrame:
        """The columns that it reads: floats, and categories with the levels that the fit had."""
        meanings = [Column(**column) for column in self.columns]
        found = {}
        for column, cells in zip(meanings, _chosen(X, [c.name for c in meanings]).columns(), strict=True):
            numbers = column._replace(baseline=False).encode(cells)
            if column.levels:
                found[column.name] = pd.Categorical.from_codes(
                    numbers.argmax(axis=1), pd.Index(column.levels, tupleize_cols=False)
                )
            else:
                found[column.name] = numbers[:, 0].astype(float)
        return pd.DataFrame(found)

    def matrix(self, values: pd.DataFrame) -> pd.DataFrame:
        """The terms at those values, without the intercept."""
        with _explained():
            matrix = np.asarray(self.spec.get_model_matrix(values, context={}), float)
        names = tuple(re.sub(r"(\[(?:T\.)?-?\d+)\.0\]", r"\1]", name) for name in self.spec.column_names)
        if matrix.shape[1] != len(set(names)) or len(names) > len(set(names)):
            raise ValueError(
                "two of the formula's terms have the same name; rename the column 'Intercept', or the like"
            )
        finite("the formula", matrix, names)
        return pd.DataFrame(matrix, columns=names).iloc[:, self.intercept :]

    @property
    def intercept(self) -> int:
        return int("1" in self.spec.formula)

    @property
    def owners(self) -> list[str]:
        """The term that each column of `matrix` belongs to."""
        return [str(term) for term, columns in self.spec.term_indices.items() for _ in columns][
            self.intercept :
        ]

    def is_factor(self, name: str) -> bool:
        """Whether the formula makes categories of a column."""
        factors = (factor.expr for term in self.spec.formula for factor in term.factors)
        return any(re.match(rf"C\((`|Q\(.)?{re.escape(name)}(`|.\))?[,)]", factor) for factor in factors)


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    from formulaic.errors import DataMismatchWarning, FormulaicError  # slow to load

    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="error", category=DataMismatchWarning):
            yield
    except DataMismatchWarning as warning:
        levels = re.sub(r"np\.\w+\((.*?)\)", r"\1", str(warning).partition("{")[2].rpartition("}")[0])
        raise ValueError(f"the formula meets levels that the fit has not seen: {levels}") from None
    except (FormulaicError, SyntaxError) as error:
        cause = str(error).splitlines()[0]
        hints = "".join(f"; {hint}" for sign, hint in _HINTS.items() if sign in cause)
        raise ValueError(f"the formula cannot be worked out: {cause}{hints}") from None


def parse(text: Any, names: Sequence[str], intercept: bool = True) -> Sides:
    """A dot stands for each of these columns that the response does not read."""
    from formulaic import Formula, SimpleFormula

    def sides(available: Sequence[str]) -> Sides:
        with _explained():
            whole = Formula.from_spec(text, context={"__formulaic_variables_available__": list(available)})
        found = Sides(getattr(whole, "lhs", None), getattr(whole, "rhs", whole))
        if not all(side is None or isinstance(side, SimpleFormula) for side in found):
            raise ValueError("the formula has several parts; write it as response ~ terms, with no |")
        return found

    if not isinstance(text, str):
        raise ValueError(f"formula must be text, such as 'y ~ x + C(group)', but it is {text!r}")
    taken = variables(sides(names).response or (), names)
    response, terms = sides([name for name in names if name not in taken])
    return Sides(response, terms if intercept else SimpleFormula([term for term in terms if term != "1"]))


def variables(terms: Any, names: Sequence[str]) -> list[str]:
    """The columns that some terms read. formulaic's own list loses a column called `scale` or `a.b`."""
    found = []
    for factor in (factor for term in terms for factor in term.factors):
        if factor.eval_method.value == "lookup":
            found.append(factor.expr)
        elif factor.eval_method.value == "python":
            found += [a or b or c for a, b, c in _NAMES.findall(factor.expr) if a or b or c in names]
    return list(dict.fromkeys(found))


def learn_formula(text: Any, X: Any, intercept: bool) -> dict[str, Any]:
    """Both sides, in plain containers, so that a pickle names none of the classes here."""
    sides = parse(text, column_names(X), intercept)
    response = sides.target or (tuple(_learn_side(sides.response, X)) if sides.response else None)
    return {"text": text, "response": response, "terms": tuple(_learn_side(sides.terms, X))}


def _learn_side(terms: Any, X: Any) -> Side:
    from formulaic import ModelSpec

    if not (names := variables(terms, column_names(X))):
        raise ValueError(f"the formula's side {str(terms)!r} reads no column of X, which has {_listed(X)}")
    side = Side(None, [column._asdict() for column in learn(_chosen(X, names), shift=False).columns])
    with _explained():
        spec = ModelSpec(formula=terms, na_action="ignore", output="numpy")
        side = side._replace(spec=spec.get_model_matrix(values := side.values(X), context={}).model_spec)
    if any(factor.eval_method.value == "python" for term in terms for factor in term.factors):
        _refuse_summaries(side, values)
    return side


def _refuse_summaries(side: Side, values: pd.DataFrame) -> None:
    """A term such as x - x.mean() would be worked out anew from the rows to predict."""
    whole = side.matrix(values)
    sums = whole.to_numpy().sum(axis=1)
    for rows in [sums.argmin()], [sums.argmax()], np.arange(len(sums))[:-1000:-3]:
        part = side.matrix(values.iloc[rows].reset_index(drop=True)).to_numpy()
        if (moved := np.abs(part - whole.to_numpy()[rows]).max(axis=0) > 1e-8 * whole.abs().max()).any():
            raise ValueError(
                f"the term {moved.idxmax()!r} depends on other rows than its own, so new rows would "
                "change its meaning; use center(x) or scale(x), or make that column beforehand"
            )


def refuse_leak(side: Side, X: Any, y: Any) -> None:
    """With y given apart, a dot takes in every column, and y may still be among them."""
    for name in (meaning["name"] for meaning in side.columns):
        if np.array_equal(column(X, name), np.ravel(y)):
            raise ValueError(
                f"the column {name!r} is y itself; drop it from X, or end the formula with - {name}"
            )


def column_names(X: Any) -> list[str]:
    labels = read_table("X", X).labels
    if labels is None:
        raise ValueError("a formula names columns, so X must be a data frame")
    return list(map(str, labels))


def column(X: Any, name: str) -> Any:
    """One column as it stands, which may hold class labels."""
    table = _chosen(X, [name])
    values = table.columns()[0].values
    if isinstance(X, pd.DataFrame) and isinstance(table.data[name].dtype, pd.CategoricalDtype):
        return table.data[name].array  # with the order of its classes
    return values


def _chosen(X: Any, wanted: Sequence[str]) -> Table:
    names = column_names(X)
    for name in wanted:
        if names.count(name) != 1:
            problem = "has twice" if name in names else f"lacks; it has {_listed(X)}"
            raise ValueError(f"the formula reads the column {name!r}, which X {problem}")
    if isinstance(X, pd.DataFrame):
        return read_table("X", X.iloc[:, list(map(names.index, wanted))].set_axis(list(wanted), axis=1))
    return read_table("X", nw.from_native(X, eager_only=True)[:, list(map(names.index, wanted))].to_native())


def _listed(X: Any) -> str:
    return ", ".join(map(repr, (names := column_names(X))[:20])) + ", ..." * (len(names) > 20)
