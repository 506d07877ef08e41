"""Names for kinds of value that many libraries provide, and that no one Python type covers."""

from typing import Any, TypeAlias

# A NumPy array where the values are at hand, since NumPy compiles nothing, and otherwise a JAX array.
Numbers: TypeAlias = Any
# Arrays in any nesting of tuples, lists, dictionaries and other containers that JAX knows.
PyTree: TypeAlias = Any
# A user's rows and columns, not yet checked: an array, a list of lists, a data frame or a sparse matrix.
TableLike: TypeAlias = Any
# A user's entry for each row, not yet checked: an array, a list or a series.
ColumnLike: TypeAlias = Any
