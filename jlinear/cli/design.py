"""The columns that `jlinear fit` reads, as --target and --x name them, or as --formula does."""

import re
from argparse import Namespace
from collections.abc import Sequence
from typing import NamedTuple

from ..frames import syntax
from .layout import plain
from .tables import FileTable, read
from .terminal import say


class Names(NamedTuple):
    response: str  # as it is shown
    target: str | None  # its column, unless a formula works it out
    sources: list[str]  # the columns that it is then worked out from
    predictors: list[str]
    coded: list[str]  # the columns that a formula takes as categories
    absorbed: Sequence[str] = ()  # those that it only absorbs, which are labels whatever they hold


def read_named(args: Namespace) -> tuple[FileTable, Names]:
    if args.formula is None:
        table = read(args.file, args, [args.target, *(args.x or [])])
        predictors = args.x or _others(table, args, [args.target])
        return table, Names(str(table.column(args.target).name), args.target, [], predictors, [])
    words = re.findall(r"\w+(?:\.\w+)*", args.formula)
    left = syntax.parse(args.formula, words).response
    if not (expected := syntax.variables(left or ())):
        raise ValueError('--formula needs a response before the ~, as in "wage ~ age + C(region)"')
    table = read(args.file, args, [*expected, *words])
    words += [word.partition(".")[0] for word in words]  # as in x.clip(0)
    words = [word for word in words if plain(word) in map(plain, table.cells.columns)]
    sides = syntax.parse(args.formula, [*words, *table.cells.columns])
    sources = syntax.variables(sides.response)
    if sides.dotted:
        words += _others(table, args, sources)
    sides = syntax.parse(args.formula, list(dict.fromkeys(words)))
    predictors = syntax.variables([*sides.terms, *sides.offsets])
    coded = syntax.taken_as_levels([*sides.response, *sides.terms])
    absorbed = list(
        dict.fromkeys(name for names in sides.absorbed for name in names if name not in predictors)
    )
    if sides.target:
        sources = []
    response = syntax.shown(sides.response)
    return table, Names(response, sides.target, sources, predictors + absorbed, coded, absorbed)


def _others(table: FileTable, args: Namespace, response: Sequence[str]) -> list[str]:
    named = (*response, args.weights, args.exposure, *args.groups)
    taken = [table.column(name).name for name in named if name is not None]
    found = [" ".join(name.split()) for name in table.cells.columns]
    if "" in found:  # R and pandas write their row numbers in such a column.
        say("a column with no name is not used as a predictor")
    names = [name for name in found if name and name not in taken]
    if not names:
        raise ValueError(f"{table.source} has no column left to be a predictor")
    return names
