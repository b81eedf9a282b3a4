"""Opaque, URL-safe positions in a list."""

import base64
from collections.abc import Sequence
from operator import itemgetter
from typing import Annotated, Any, TypeVar

import msgspec

from storage.engines.protocol import Row
from storage.reports.parameters import Paging, ParameterError

T = TypeVar("T")
Int64 = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
AsciiText = Annotated[str, msgspec.Meta(pattern=r"^[ -~]*\Z")]
_position_of = itemgetter(1, 2, 0)


def encode(*position: object) -> str:
    return base64.urlsafe_b64encode(msgspec.msgpack.encode(position)).decode().rstrip("=")


def decode(cursor: str | None, shape: Any) -> Any:
    if not cursor:
        return None
    try:
        return msgspec.msgpack.decode(base64.urlsafe_b64decode(cursor + "==="), type=shape)
    except (ValueError, msgspec.DecodeError):
        raise ParameterError("cursor", "must be a cursor that this list gave") from None


def offset(paging: Paging) -> int:
    position: tuple[int] = decode(paging.cursor, tuple[Count]) or (0,)
    return position[0]


def page_of(items: Sequence[T], paging: Paging) -> tuple[list[T], str | None]:
    """Return one page of a complete list, and the cursor of the next page."""
    start = offset(paging)
    end = start + paging.limit
    return list(items[start:end]), encode(end) if end < len(items) else None


def descending(rows: Sequence[Row], paging: Paging) -> tuple[list[Row], str | None]:
    """Return a page of the rows of several realms, and the next cursor. Each row has its realm and two sort keys."""
    page = sorted(rows, key=_position_of, reverse=True)[: paging.limit]
    return page, encode(*_position_of(page[-1])) if len(rows) > len(page) else None
