"""Which of a formula's code a model file may hold: arithmetic on columns, and a fixed list of functions.

Whatever is not listed here is refused.
"""

import ast
from collections.abc import Mapping, Sequence

import numpy as np

from ..frames import syntax

_TRANSFORMS = "C I bs cc center cr cs exp exp10 exp2 log log10 log2 offset poly scale standardize abs"
_CONTRASTS = [f"contr.{name}" for name in ("SAS", "diff", "helmert", "poly", "sum", "treatment")]
_CONTRASTS += ["Diff", "Helmert", "Poly", "Sum", "Treatment"]
_NUMPY = [name for name, value in vars(np).items() if isinstance(value, np.ufunc)]
_NUMPY += ["clip", "digitize", "interp", "isin", "round", "select", "where"]
_FUNCTIONS = {*_TRANSFORMS.split(), *_CONTRASTS, *(f"np.{name}" for name in _NUMPY), syntax.TRUTH}
_VALUES = {*_CONTRASTS, "np.e", "np.inf", "np.nan", "np.pi", "bool", "float", "int"}
_METHODS = "abs", "astype", "between", "clip", "isin", "round"
_OPERATORS = ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow, ast.BitAnd, ast.BitOr
# formulaic pastes a call's text into more code, where these could end a string early.
_QUOTES = "\"'`\\"
_LARGEST_POWER = 400  # of a plain number. Python would work out 9**9**9 to its last digit.


def check_key(key: str) -> None:
    if type(key) is not str or not syntax.is_key(key):
        raise ValueError(f"the formula has a variable called {key!r}")


def check_text(text: str, names: Sequence[str], borrowed: Mapping[str, object]) -> None:
    """A whole formula, over columns of these names. It is only split, since parsing can run parts of it."""
    for code in syntax.code_in(text, names, borrowed):
        check_code(code)


def check_code(code: str) -> None:
    """One factor, in terms of keys."""
    try:
        plain = "`" not in code and _is_plain(ast.parse(code.strip(), mode="eval").body)
    except SyntaxError:
        plain = False
    if not plain:
        raise ValueError(
            f"a model file holds no code, so its formula cannot have {syntax.shown(code)[:80]!r}; only "
            "arithmetic, NumPy's elementwise functions and those of formulas are kept"
        )


def _is_plain(node: ast.AST | None) -> bool:
    match node:
        case ast.Constant(value=str(text)):
            return text.isprintable() and not any(mark in text for mark in _QUOTES)
        case ast.Constant(value=value):
            return value is None or isinstance(value, int | float)
        case ast.Name(id=name) if syntax.is_key(name):
            return True
        case ast.Name() | ast.Attribute():
            return ast.unparse(node) in _VALUES
        case ast.List(elts=entries) | ast.Tuple(elts=entries) | ast.BoolOp(values=entries):
            return all(map(_is_plain, entries))
        case ast.UnaryOp(operand=operand):
            return _is_plain(operand)
        case ast.Compare(left=left, comparators=others):
            return all(map(_is_plain, [left, *others]))
        case ast.BinOp():
            return _is_arithmetic(node)
        case ast.Call(func=function, args=arguments, keywords=keywords):
            named = all(keyword.arg and not keyword.arg.startswith("_") for keyword in keywords)
            values = [*arguments, *(keyword.value for keyword in keywords)]
            return named and _may_call(function) and all(map(_is_plain, values))
    return False


def _is_arithmetic(node: ast.BinOp) -> bool:
    sides = node.left, node.right
    if not isinstance(node.op, _OPERATORS) or not all(map(_is_plain, sides)):
        return False
    if isinstance(node.op, ast.Pow) and not _reads_a_variable(node):
        numbers = [part.value for part in ast.walk(node) if isinstance(part, ast.Constant)]
        powers = sum(isinstance(part, ast.Pow) for part in ast.walk(node))
        return powers == 1 and all(isinstance(n, int | float) and n <= _LARGEST_POWER for n in numbers[1:])
    return True


def _reads_a_variable(node: ast.AST) -> bool:
    return any(isinstance(part, ast.Name) and syntax.is_key(part.id) for part in ast.walk(node))


def _may_call(function: ast.AST) -> bool:
    if ast.unparse(function) in _FUNCTIONS:
        return True
    return isinstance(function, ast.Attribute) and function.attr in _METHODS and _is_plain(function.value)
