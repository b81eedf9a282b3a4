"""Links say which records must be folded together, so that a new record needs only a few old ones loaded.

A link is a 64-bit hash of an id that a record carries, such as its span, its parent span or its request. Records that
links connect form a unit, which is normally one turn. Links are stored, so a change to a hash needs a new ledger.

A unit that is too large is harmless, since the fold compares the real ids, and so is a hash collision. A unit that is
too small counts wrongly: every join that the fold makes by id or by token counts needs a link here. Joins by
overlapping times have no link, and are found from the loops' time extents.
"""

from functools import lru_cache
from typing import Final
from zlib import crc32

import msgspec

from mapping.filter.checks import is_global_id
from mapping.model import record
from mapping.model.durations import MINUTE, SECOND
from mapping.model.fields import Fields
from mapping.model.record import SafeRecord
from storage.hashing import hash64
from storage.ledger.evidence import EVENT, TRANSCRIPT, StoredRecord

SpanRef = tuple[str, bytes, bytes]  # namespace, trace, span
CALL_TYPES: Final = frozenset({record.CHAT, record.API_REQUEST, record.API_ERROR, record.MESSAGE_COMPLETED})
# The span, the event and the transcript give the end of one request within this much of each other.
SAME_MOMENT: Final = 2 * SECOND
_TOOL_EVENTS = (record.TOOL_DECISION, record.TOOL_RESULT)
# Links of one trace or session differ only in their low bits, so that they land on one page of the index.
_LOW_BITS_PRIME = 2**40 - 87


class Links(msgspec.Struct, gc=False):
    """Two records belong together if they share a link, or if one record seeks a link that the other offers.

    Offering and seeking make a weak link, which does not connect two records that only offer the same link.
    """

    shared: list[int]
    offered: list[int] = []
    sought: list[int] = []


def ref_of(item: SafeRecord) -> SpanRef:
    return item.namespace, item.trace_id, item.span_id


def parent_ref_of(item: SafeRecord) -> SpanRef:
    return item.namespace, item.trace_id, item.parent_span_id


def scoped(native_id: str, session: str | None) -> str:
    """Return the key under which an id joins. A gateway's id may repeat, so its key includes the session."""
    return native_id if is_global_id(native_id) else f"{native_id} {session}"


@lru_cache(maxsize=4096)
def text_link(text: str) -> int:
    return hash64(text.encode())


@lru_cache(maxsize=4096)
def id_link(native_id: str, session: str | None) -> int:
    return hash64(scoped(native_id, session).encode())


def loop_id(realm: str, link: int) -> int:
    """Turn a loop's link into its public id, or the id back into the link. Each realm gives a turn another id."""
    return link ^ text_link(realm)


@lru_cache(maxsize=1024)
def _trace_link(namespace: str, trace_id: bytes) -> int:
    return hash64(trace_id + namespace.encode())


def span_link(namespace: str, trace_id: bytes, span_id: bytes) -> int:
    return _trace_link(namespace, trace_id) ^ int.from_bytes(span_id) % _LOW_BITS_PRIME


def _link_within(owner: str | None, value: object) -> int:
    """Return the link of a value that has a meaning only within one session or process."""
    return text_link(owner or "") ^ crc32(str(value).encode())


def call_ids(member: StoredRecord) -> list[str]:
    """Return the ids by which an observation of a request joins the other observations of that request."""
    fields = member.fields
    ids = [fields.request_id] if fields.request_id else []
    if message_id := fields.message_id:
        # A gateway may repeat an id of the vendor's shape, which would tie all sessions together. The transcript
        # mapper saw such a repeat if it gave the record a key other than the message id.
        is_repeated = member.source == TRANSCRIPT and fields.record_id not in (None, message_id)
        if not (is_repeated and is_global_id(message_id)):
            ids.append(message_id)
    return ids


def counts_of(fields: Fields) -> tuple[int | None, ...]:
    """Return the token counts that must be equal for a join without ids: the input's, or else the output."""
    return (fields.uncached_input, fields.cache_read, fields.cache_write) if has_input(fields) else (fields.output,)


def has_input(fields: Fields) -> bool:
    return bool(fields.uncached_input or fields.cache_read or fields.cache_write)


def is_main_thread(fields: Fields) -> bool:
    return fields.agent_id is None and not (fields.query_source or "").startswith("agent.")


def prompt_names(member: StoredRecord) -> tuple[str, ...]:
    """Return the names that an event's prompt id gives to its turn: the id alone, the id with the trace, or both.

    A background subagent's events carry the id of the current prompt, which may belong to a later turn. An event
    that may be a subagent's therefore gets only the name with the trace, which cannot tie the two turns together.
    """
    item, prompt = member.record, member.fields.prompt_id
    if prompt is None or not item.trace_id:
        return (prompt,) if prompt else ()
    in_trace = f"{prompt} {item.trace_id.hex()}"
    return (prompt, in_trace) if item.type not in _TOOL_EVENTS and is_main_thread(member.fields) else (in_trace,)


def links_of(member: StoredRecord) -> Links:
    item, fields = member.record, member.fields
    links = Links(shared=[])
    session, shared = fields.session, links.shared
    if item.trace_id:
        shared.append(span_link(*ref_of(item)))
        # An interaction's parent lies outside the loop, and may have any number of loops below it.
        if item.parent_span_id and record.INTERACTION not in (item.type, fields.intended_type):
            shared.append(span_link(*parent_ref_of(item)))
    if item.type in CALL_TYPES:
        shared += [id_link(id, session) for id in call_ids(member)]
        _link_by_counts(member, links)
    elif fields.tool_use_id:
        shared.append(id_link(fields.tool_use_id, session))
    if member.source == TRANSCRIPT:
        _link_transcript(fields, links)
    elif member.source == EVENT:
        shared += [id_link(name, session) for name in prompt_names(member)]
        if item.type == record.USER_PROMPT and fields.line_id:
            shared.append(id_link(fields.line_id, session))
        if not shared and item.type not in CALL_TYPES:
            # Start-up events join nothing. One link for each minute spares each event a unit of its own.
            shared.append(_link_within(session, item.time // MINUTE))
        # Variants of one event must meet, so that duplicates and conflicts are seen.
        if item.identity == "producer_record":
            shared.append(_link_within(fields.process, fields.sequence))
        elif not shared:
            shared.append(_link_within(session, item.time))
    return links


def _link_by_counts(member: StoredRecord, links: Links) -> None:
    """Link the observations of a request that have no id in common, but equal token counts."""
    fields, counts = member.fields, counts_of(member.fields)
    if has_input(fields):
        offered = _link_within(fields.session, counts)
        sought = [offered]
    else:
        # The output alone proves little, so the link includes a slot of time. A partner may lie in the next slot.
        offered, *sought = (
            _link_within(fields.session, (counts, (member.time + shift) // (2 * SAME_MOMENT)))
            for shift in (0, -SAME_MOMENT, SAME_MOMENT)
        )
    _add_weak_link(links, offered, sought, has_strong_id=fields.request_id is not None)


def _link_transcript(fields: Fields, links: Links) -> None:
    session, key = fields.session, fields.record_id or ""
    # All copies of a record must meet. A key that is a global message or tool-use id already has that id's link.
    if not (key in (fields.message_id, fields.tool_use_id) and is_global_id(key)):
        links.shared.append(text_link(key))
    for id in (fields.turn_id, fields.line_id, fields.launched_by, *fields.asked_tool_ids):
        if id:
            links.shared.append(id_link(id, session))
    for agent in (fields.agent_id, fields.launched_agent):
        if agent:
            links.shared.append(_link_within(session, agent))
    if fields.transcript_prompt_id and not fields.launched_by:
        # A fork stamps one prompt id on every turn, so only a subagent with no known launcher may follow that id.
        prompt = _link_within(session, fields.transcript_prompt_id)
        _add_weak_link(links, prompt, [prompt], has_strong_id=fields.agent_id is None)


def _add_weak_link(links: Links, offered: int, sought: list[int], *, has_strong_id: bool) -> None:
    """Add a link that connects two records only if at least one of them lacks a strong id.

    The link has two forms, which differ in the last bit. A record with a strong id offers the plain form, and seeks
    only the flipped form. A record without a strong id offers the flipped form, and seeks both.
    """
    links.offered.append(offered if has_strong_id else offered ^ 1)
    links.sought += [link ^ 1 for link in sought]
    if not has_strong_id:
        links.sought += sought
