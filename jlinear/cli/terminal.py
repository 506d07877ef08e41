"""What the user sees on standard error: one-line messages, and progress."""

import contextlib
import re
import sys
import threading
from argparse import Namespace
from collections.abc import Iterator

# An option as Python spells it, such as firth=True or max_epochs. A quoted name is the user's.
_OPTION = re.compile(r"""(?<![\w'"-])([a-z_]+)(?:=(True|'\w+'|"\w+")|(?![\w'"=]))""")


def with_flags(message: str, options: Namespace) -> str:
    """A message of the library, in which each option that the command has is spelled as its flag."""

    def as_flag(found: re.Match[str]) -> str:
        name, value = found.groups()
        if name not in options or (value is None and "_" not in name):
            return found[0]
        flag = "--" + name.replace("_", "-")
        if value in (None, "True"):
            return flag
        return f"{flag} {value[1:-1]}"

    return _OPTION.sub(as_flag, message)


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
