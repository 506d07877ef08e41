"""A bar for a fit that takes long. The loops that Python drives report to it, however deep they lie."""

import contextlib
import contextvars
import sys
from collections.abc import Iterator

from tqdm import tqdm

from .checks import is_untraced

_DELAY = 2.0  # seconds before a bar appears unasked

_bar: contextvars.ContextVar[tqdm | None] = contextvars.ContextVar("bar", default=None)


@contextlib.contextmanager
def shown(wanted: bool | None) -> Iterator[None]:
    """Count the steps that are taken inside. With None, only a long count shows, and only if watched."""
    delay = 0.0
    if wanted is None:
        wanted = _is_watched()
        delay = _DELAY
    if not wanted or not is_untraced() or _bar.get() is not None:
        yield
        return
    with tqdm(desc="fitting", unit=" steps", delay=delay, miniters=0, leave=False) as bar:
        token = _bar.set(bar)
        try:
            yield
        finally:
            _bar.reset(token)


def report(steps: int = 0) -> None:
    """Add to the count, or just bring the time up to date."""
    bar = _bar.get()
    if bar is not None and is_untraced():
        bar.update(steps)


def _is_watched() -> bool:
    """Whether the output goes to a terminal or a notebook, and not to a log."""
    return "ipykernel" in sys.modules or bool(getattr(sys.stderr, "isatty", bool)())
