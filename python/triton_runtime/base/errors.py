"""The one family of failures that a user can act on."""

import errno
import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

MAX_GUESSES = 1000
UNWRITABLE = (errno.EACCES, errno.EPERM, errno.EROFS)


class Error(Exception):
    """A line for each problem, naming the file or variable, the cause and the fix."""

    exit_code = 1


class Problems:
    """Gathers errors, so that one run reports all of them."""

    def __init__(self) -> None:
        self._lines: list[str] = []

    def add(self, line: str) -> None:
        self._lines.append(line)

    @contextmanager
    def gather(self) -> Iterator[None]:
        """Record an Error from the block and carry on after it."""
        try:
            yield
        except Error as error:
            self._lines += str(error).splitlines()

    def raise_any(self) -> None:
        raise_any(self._lines)


def raise_any(lines: Iterable[str]) -> None:
    """One Error with every problem, if there are any."""
    if found := dict.fromkeys(lines):
        raise Error("\n".join(found))


def describe(error: Error | OSError) -> list[str]:
    """The lines to show a user."""
    if isinstance(error, OSError) and error.strerror:
        path = error.filename2 or error.filename
        return [f"{path}: {error.strerror}" if path else error.strerror]
    return str(error).splitlines()


def closest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The known word most like `word` in any letter case, if one is close enough."""
    import difflib  # Only failures pay for it.

    # Each comparison is slow, and a file may have any number of names of any length.
    known = list(itertools.islice(known, MAX_GUESSES))
    spellings = {name[:200].lower(): name for name in sorted(known)}
    close = difflib.get_close_matches(word[:200].lower(), spellings, n=1, cutoff=cutoff)
    return spellings[close[0]] if close else None


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing when no known word is close."""
    guess = closest(word, known)
    return f" Did you mean {guess}?" if guess else ""
