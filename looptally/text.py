"""Makes text safe to print on a terminal, and prints errors and warnings."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_warnings: ContextVar[list[str]] = ContextVar("warnings")
_ESCAPE_SEQUENCE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\)?)")
# Controls, the marks that reorder text, and halves of surrogate pairs.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_PASSWORD_OR_QUERY = re.compile(r"(?<=://).*@|\?.*", re.DOTALL)


def printable(text: str) -> str:
    """Return the text without control characters. Any white space becomes a space."""
    return _UNPRINTABLE.sub("", re.sub(r"\s", " ", _ESCAPE_SEQUENCE.sub("", text)))


def one_line(text: str) -> str:
    return " ".join(printable(text).split())


def safe_location(location: str) -> str:
    """Return a path as it is, and a URL without the parts that may be secret."""
    return _PASSWORD_OR_QUERY.sub("", location) if "://" in location else location


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def complain(text: str) -> None:
    sys.stdout.flush()
    print(f"looptally: {text}", file=sys.stderr)


def warn(text: str) -> None:
    _warnings.get([]).append(one_line(text))
    complain(f"warning: {one_line(text)}")


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """Yield a list that also gets this thread's warnings, for a caller whose reader never sees stderr."""
    token = _warnings.set([])
    try:
        yield _warnings.get()
    finally:
        _warnings.reset(token)
