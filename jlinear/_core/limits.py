"""Work that cannot fit in memory is refused before it starts."""

import os

_VARIABLE = "JLINEAR_MEMORY_LIMIT_GB"
_GIGABYTES = "16"


def memory_limit() -> float:
    """In bytes."""
    given = os.environ.get(_VARIABLE) or _GIGABYTES
    try:
        return float(given) * 1e9
    except ValueError:
        raise ValueError(f"{_VARIABLE} must be a number of gigabytes, but it is {given!r}") from None


def check_memory(size: int, what: str, remedy: str) -> None:
    """`what` needs `size` bytes, which must be within the limit."""
    limit = memory_limit() / 1e9
    if size > limit * 1e9:
        raise ValueError(
            f"{what} would need {-(-size // 10**9):,} GB of memory, and the limit is {limit:g} GB; {remedy}, "
            f"or raise the limit with the environment variable {_VARIABLE}"
        )
