"""Work that cannot fit in memory is refused before it starts."""

import os

_VARIABLE, _GIGABYTES = "JLINEAR_MEMORY_LIMIT_GB", "16"


def check_memory(size: int, what: str, remedy: str) -> None:
    """`what` needs `size` bytes, which must be within the limit."""
    given = os.environ.get(_VARIABLE) or _GIGABYTES
    try:
        limit = float(given)
    except ValueError:
        raise ValueError(f"{_VARIABLE} must be a number of gigabytes, but it is {given!r}") from None
    if size > limit * 1e9:
        raise ValueError(
            f"{what} would need {-(-size // 10**9):,} GB of memory, and the limit is {limit:g} GB; {remedy}, "
            f"or raise the limit with the environment variable {_VARIABLE}"
        )
