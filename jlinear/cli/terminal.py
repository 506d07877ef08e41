"""What the user sees on standard error: one-line messages, and progress."""

import contextlib
import sys
import threading
from collections.abc import Iterator

# The library's remedies, and what the command line offers in their place.
_REMEDIES = {
    "a prior or firth=True": "--firth",
    "firth=True": "--firth",
    "arbitrary; use a prior": "arbitrary; drop that column, or merge its rare levels",
    ", add rows or use a prior": " or add rows",
    "raise max_epochs": "raise --max-epochs",
    "use the averaged or pocket rule": "pass --rule averaged or --rule pocket",
    "use logistic regression": "pass --model logistic",
    "use LocalRegression with robust_passes": "pass --span and --robust-passes 3 in place of --lowess",
    "use criterion='correlated'": "pass --criterion correlated",
    "see summary()": "see the summary",
    "use method='auto'": "drop --method",
    "widen tau or use a span": "widen --tau or pass --span in its place",
    "widen tau": "widen --tau",
    "raise span": "raise --span",
    "a larger span": "a larger --span",
    "lower the degree": "lower --degree",
    "raise ridge": "raise --ridge",
    "use HC1": "pass --errors HC1",
}


def with_flags(message: str) -> str:
    """A message of the library, with remedies that apply here."""
    for remedy, flag in _REMEDIES.items():
        message = message.replace(remedy, flag)
    return message


def say(message: str) -> None:
    """One line. Control characters from a user's file are shown as spaces, not sent to the terminal."""
    line = "".join(character if character.isprintable() else " " for character in message)
    clear = "\r\x1b[K" if sys.stderr.isatty() else ""
    print(f"{clear}jlinear: {line.strip()}", file=sys.stderr)


@contextlib.contextmanager
def working(step: str) -> Iterator[None]:
    """On a terminal, show the step and a running clock once it has taken a second."""
    if not sys.stderr.isatty():
        yield
        return
    from tqdm import tqdm

    done = threading.Event()
    with tqdm(desc=step, bar_format="{desc} [{elapsed}]", delay=1, leave=False, miniters=0) as bar:

        def tick() -> None:
            while not done.wait(0.25):
                bar.update(0)

        clock = threading.Thread(target=tick, daemon=True)
        clock.start()
        try:
            yield
        finally:
            done.set()
            clock.join()
