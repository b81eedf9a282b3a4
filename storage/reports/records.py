"""The stored records themselves: their list, how many were duplicates, and the keys under which they conflict."""

from typing import Any, Literal, NamedTuple, NotRequired, cast

from typing_extensions import TypedDict

from mapping.canonical import to_json
from mapping.filter.checks import MAX_TIME
from storage.engines.protocol import Transaction
from storage.records import reading
from storage.reports import cursors
from storage.reports.parameters import IdentityQuery, Paging, RecordsQuery
from storage.reports.report import ReadContext, Report, Timestamp
from storage.reports.sql import Select
from storage.reports.status import ledger_counts

_VARIANTS_SHOWN = 20


class _RecordCursor(NamedTuple):
    time: cursors.Int64
    digest: cursors.Int64
    realm: cursors.AsciiText
    copy: cursors.Count  # a record with no key is listed once for each copy


class _Envelope(TypedDict):
    name: str
    attributes: dict[str, Any]


class Record(_Envelope):
    """A canonical record. A span has the fields from `span_kind` to `duration_ms`, and an event has `time`."""

    record_kind: Literal["span", "event"]
    realm: NotRequired[str]
    trace_id: NotRequired[str]
    span_id: NotRequired[str]
    parent_span_id: NotRequired[str | None]
    span_kind: NotRequired[Literal["CLIENT", "INTERNAL"]]
    status: NotRequired[Literal["UNSET", "OK", "ERROR"]]
    start_time: NotRequired[Timestamp]
    end_time: NotRequired[Timestamp]
    duration_ms: NotRequired[float]
    time: NotRequired[Timestamp]


class Span(_Envelope):
    """A canonical span of a turn."""

    id: str
    record_kind: Literal["span"]
    trace_id: str
    span_id: str
    parent_span_id: str | None
    span_kind: Literal["CLIENT", "INTERNAL"]
    status: Literal["UNSET", "OK", "ERROR"]
    start_time: Timestamp
    end_time: Timestamp
    duration_ms: float
    conflicting: bool


class Event(_Envelope):
    """A canonical event of a turn. It has ids only if its source gave them."""

    id: str
    record_kind: Literal["event"]
    trace_id: NotRequired[str]
    span_id: NotRequired[str]
    parent_span_id: NotRequired[str]
    time: Timestamp
    conflicting: bool


class Records(TypedDict):
    """Canonical records, the oldest first. A duplicate appears once; a record with no key, as often as it came."""

    items: list[Record]
    next_cursor: str | None
    pending: int


class Identity(TypedDict):
    """OTLP records only. Attempt events never have a key, so a healthy store is `consistent` only for `kind=span`."""

    received_records: int
    distinct_keys: int
    consistent_records: int
    duplicate_records: int
    conflicting_keys: int
    conflicting_records: int
    unavailable_identity_records: int
    deduplicated_records: int | None
    identity_state: Literal["conflicting", "unavailable", "consistent", "empty"]
    pending: int


class Variant(TypedDict):
    copies: int
    record: Record


class Conflict(TypedDict):
    """The different records under one key: up to 20 of them."""

    realm: str
    variant_count: int
    variants: list[Variant]


class Conflicts(TypedDict):
    items: list[Conflict]
    next_cursor: str | None
    pending: int


def list_records(context: ReadContext, query: RecordsQuery) -> Records:
    """Canonical records. A duplicate appears once, and each conflicting variant once."""
    beginning = _RecordCursor(query.start, -MAX_TIME - 1, "", 0)
    first: _RecordCursor = max(cursors.decode(query.cursor, _RecordCursor) or beginning, beginning)
    first_record = (first.time, first.digest, first.realm)
    just_before = (first.time, first.digest - 1) if first.digest > beginning.digest else (first.time - 1, MAX_TIME)
    # Each realm may hold the cursor's record, and one more than a page shows that there is a next page.
    most = query.limit + 1 + len(context.realms)
    scanned = reading.scan_visible(context.tx, context.realms, just_before, query.end, most)
    items: list[Record] = []
    for realm, stored in scanned:
        if (position := (*stored.address, realm)) < first_record:
            continue
        times_listed = stored.copies if stored.record.identity == "unavailable" else 1
        for copy in range(first.copy if position == first_record else 0, times_listed):
            if len(items) == query.limit:
                return {"items": items, "next_cursor": cursors.encode(*position, copy), "pending": context.pending}
            items.append(cast(Record, to_json(stored.record) | {"realm": realm}))
    return {"items": items, "next_cursor": None, "pending": context.pending}


def identity(context: ReadContext, query: IdentityQuery) -> Identity:
    """How many OTLP records were consistent, duplicates, conflicting or without a key."""
    counts = ledger_counts(context.tx, context.realms)
    consistent, duplicate, conflicting, conflicting_keys, unavailable = (
        sum(counts[f"{kind}.{name}"] for kind in ([query.kind] if query.kind else ["span", "event"]))
        for name in ("consistent", "duplicate", "conflicting", "conflicting_keys", "unavailable")
    )
    return {
        "received_records": consistent + duplicate + conflicting + unavailable,
        "distinct_keys": consistent + conflicting_keys,
        "consistent_records": consistent,
        "duplicate_records": duplicate,
        "conflicting_keys": conflicting_keys,
        "conflicting_records": conflicting,
        "unavailable_identity_records": unavailable,
        "deduplicated_records": None if conflicting or unavailable or not consistent else consistent,
        "identity_state": (
            "conflicting" if conflicting else "unavailable" if unavailable else "consistent" if consistent else "empty"
        ),
        "pending": context.pending,
    }


def conflicts(context: ReadContext, query: Paging) -> Conflicts:
    """Keys under which different records came, the newest first, with their variants."""
    after = cursors.decode(query.cursor, tuple[cursors.Int64, cursors.Int64, cursors.AsciiText])
    select = Select("conflicts").where("(time, digest, realm) < (?, ?, ?)", *(after or (MAX_TIME, MAX_TIME, "~")))
    rows = select.rows(context, "time, digest, refs", ending=f"ORDER BY time DESC, digest DESC LIMIT {query.limit + 1}")
    page, next_cursor = cursors.descending(rows, query)
    items = [_conflict(context.tx, realm, refs) for realm, _, _, refs in page]
    return {"items": items, "next_cursor": next_cursor, "pending": context.pending}


def _conflict(tx: Transaction, realm: str, packed: bytes) -> Conflict:
    refs = reading.unpack_addresses(packed)
    shown = sorted(reading.load(tx, realm, refs[:_VARIANTS_SHOWN]), key=lambda stored: stored.address)
    variants: list[Variant] = [
        {"copies": stored.copies, "record": cast(Record, to_json(stored.record))} for stored in shown
    ]
    return {"realm": realm, "variant_count": len(refs), "variants": variants}


RECORDS = Report("records", list_records)
IDENTITY = Report("identity", identity)
CONFLICTS = Report("conflicts", conflicts)
