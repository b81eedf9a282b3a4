"""Value checks. Each returns a value that is safe to store, or None.

The first line of each docstring is printed in docs/privacy.md.
"""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from hashlib import blake2b
from typing import Final

Check = Callable[[object], object]

OTHER: Final = "_OTHER"
MAX_COUNT: Final = 10**12
MAX_COST_USD: Final = 10_000
MAX_TIME: Final = 2**63 - 1
MAX_ID_LENGTH: Final = 128

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.:-]{0,127}")
_NUMBER = re.compile(r"\d{1,20}(\.\d{1,30})?([eE][-+]?\d{1,3})?", re.ASCII)
_VERSION = re.compile(r"(\d{1,3}\.\d{1,3}\.\d{1,5})([-+][\w.+-]{1,60})?", re.ASCII)
_LABELLED_AGENT = re.compile(r"a.+-([0-9a-f]{6,})")
# Shapes that the vendor's ids never have, but that a person's or a host's name, a card number or a secret may have.
_REVEALING_ID = re.compile(r".*[.:].*|(\d-?){13,19}|[0-9a-fA-F]{32,}")
_UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_DIGEST = r"id-[0-9a-f]{16}"
_VENDORS_TOOL_USE = re.compile(rf"(srv)?toolu_(bdrk_|vrtx_)?[A-Za-z0-9]{{1,32}}|{_UUID}|{_DIGEST}")
_VENDORS_AGENT = re.compile(rf"a[0-9a-f]{{1,16}}|[0-9a-f]{{7,8}}|{_UUID}|{_DIGEST}")
_GLOBAL_ID = re.compile(rf"(req|msg|toolu|srvtoolu)_\w+|{_UUID}")
_CREDENTIAL = re.compile(
    r"""[^A-Za-z0-9](
        sk-(ant|proj|live|test|or)- | sk-[\w-]{20} | [sr]k_(live|test)_ | gh[pousr]_\w{8} | github_pat_ | glpat-
        | xox[a-z]- | xapp-\d | (AKIA|ASIA)[0-9A-Z]{12} | AIza[\w-]{20} | ya29\. | eyJ[\w-]{8,}\.
        | (npm|hf|whsec)_[A-Za-z0-9]{20} | pypi-Ag | SG\.[\w-]{16}
    )""",
    re.VERBOSE,
)


def is_credential(text: str) -> bool:
    # The space stands for the start. A pattern that opens with a character is searched faster than a look-behind.
    return _CREDENTIAL.search(" " + text) is not None


def amount(value: object, most: int = MAX_COUNT) -> float | None:
    """a number from 0 to 10^12"""
    if type(value) is str and _NUMBER.fullmatch(value):
        value = float(value)
    if (type(value) is float or type(value) is int) and 0 <= value <= most:
        return value + 0.0  # which also makes -0.0 plain zero
    return None


def count(value: object, most: int = MAX_COUNT) -> int | None:
    """a whole number from 0 to 10^12"""
    if type(value) is int:
        return value if 0 <= value <= most else None
    number = amount(value, most)
    return int(number) if number is not None and number.is_integer() else None


def milliseconds(value: object) -> int | None:
    """a duration from 0 to 10^12 ms, rounded"""
    number = amount(value)
    return None if number is None else round(number)


def status_code(value: object) -> int | None:
    """a number from 100 to 599"""
    number = count(value, most=599)
    return number if number is not None and number >= 100 else None


def flag(value: object) -> bool | None:
    """true or false"""
    if isinstance(value, bool):
        return value
    return {"true": True, "false": False}.get(value) if isinstance(value, str) else None


def dollars(value: object) -> str | None:
    """0 to 10,000 USD, as a decimal string"""
    number = amount(value, MAX_COST_USD)
    return None if number is None else f"{number:.9f}".rstrip("0").rstrip(".")


def microdollars(value: object) -> str | None:
    """millionths of 0 to 10,000 USD, as a decimal string"""
    number = amount(value)
    return None if number is None else dollars(number / 1e6)


def chosen_id(value: object) -> str | None:
    """an id that is not shaped like a credential"""
    return value if isinstance(value, str) and _ID.fullmatch(value) and not is_credential(value) else None


def opaque_id(value: object) -> str | None:
    """an id that is not shaped like a credential; a digest if it is shaped like a name, a card number or a key"""
    return _checked_id(value) if isinstance(value, str) and len(value) <= MAX_ID_LENGTH else None


@lru_cache(maxsize=1024)
def _checked_id(text: str) -> str | None:
    return chosen_id(text) and (_digest(text) if _REVEALING_ID.fullmatch(text) else text)


def tool_use_id(value: object) -> str | None:
    """an id of the vendor's shapes, else its digest"""
    return _vendors_or_digest(value, _VENDORS_TOOL_USE)


def agent_id(value: object) -> str | None:
    """an id of the vendor's shapes, without the label that a named agent adds to it, else its digest"""
    labelled = _LABELLED_AGENT.fullmatch(value[:256]) if isinstance(value, str) else None
    if labelled and not is_global_id(labelled[0]):
        value = f"a{labelled[1]}"
    return _vendors_or_digest(value, _VENDORS_AGENT)


def _vendors_or_digest(value: object, vendors: re.Pattern[str]) -> str | None:
    """A gateway may build an id from a tool's or an agent's name. The digest still joins."""
    if isinstance(value, str) and vendors.fullmatch(value):
        return value
    text = chosen_id(value)
    return text and _digest(text)


def _digest(text: str) -> str:
    return "id-" + blake2b(text.encode(), digest_size=8).hexdigest()


@lru_cache(maxsize=2048)
def is_global_id(text: str) -> bool:
    """Anthropic's ids and UUIDs never repeat. A gateway's ids may repeat in another session."""
    return _GLOBAL_ID.fullmatch(text) is not None


def client_version(value: object) -> str | None:
    """three numbers, without any suffix"""
    found = _VERSION.fullmatch(value) if isinstance(value, str) else None
    return found[1] if found else None


@lru_cache(maxsize=256)
def version_numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))


def timestamp(value: object) -> int | None:
    """Return RFC 3339 text as Unix nanoseconds, at microsecond resolution."""
    if not isinstance(value, str):
        return None
    try:
        nanoseconds = (datetime.fromisoformat(value) - _EPOCH) // _MICROSECOND * 1000
    except (ValueError, TypeError, OverflowError):
        return None
    return nanoseconds if 0 < nanoseconds <= MAX_TIME else None


def one_of(words: str, **renamed: str) -> Callable[[object], str | None]:
    """Return a check for a closed list. Text that is not listed becomes `_OTHER`."""
    listed = {word: word for word in [*words.split(), *renamed.values()]} | renamed

    def category(value: object) -> str | None:
        return listed.get(value, OTHER) if isinstance(value, str) else None

    choices = sorted(set(listed.values()))
    category.__doc__ = "one of " + ", ".join(choices) if len(choices) <= 8 else f"one of {len(choices)} listed words"
    return category
