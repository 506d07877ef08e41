"""`--by`: the same work for each group of rows, so that a group that fails spoils no other."""

import contextlib
import warnings
from argparse import Namespace
from collections.abc import Iterator

import numpy as np

from .cells import as_numbers, words_of
from .tables import Table
from .terminal import say, with_flags


def groups(table: Table, options: Namespace) -> dict[str, np.ndarray]:
    """Each group's title and the positions of its rows, in order. Without --by it is one, with no title."""
    if options.by is None:
        return {"": np.arange(len(table.cells))}
    column = table.column(options.by)
    numbers, labels = as_numbers(column, options.decimal, options.thousands), words_of(column)
    numeric = bool(np.isfinite(numbers).all())
    if numeric:  # 1 and 1.0 are one group. Long codes stay as they are, since a float would merge them.
        labels = labels.str.replace(rf"[{options.decimal}]0+$", "", regex=True)
    places = labels.groupby(labels).indices
    order = sorted(places, key=lambda label: numbers.iloc[places[label][0]] if numeric else label.casefold())
    return {f"{column.name} = {label}": places[label] for label in order}


@contextlib.contextmanager
def apart(title: str) -> Iterator[None]:
    """A group's messages bear its title, and its error is only a warning."""
    if not title:
        yield
        return
    with warnings.catch_warnings(record=True) as caught:
        try:
            yield
        except ValueError as error:
            warnings.warn(f"its rows are left empty: {error}", stacklevel=1)
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        say(f"warning: {title}: {with_flags(message)}")
