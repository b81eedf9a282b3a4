"""Links: 64-bit hashes that say which records must be folded together.

Folding too much together is harmless, since the fold compares real values, so a hash collision costs nothing. But every
join that the fold makes by id or by counts must be covered here; `reach` covers those that it makes by intervals.
"""

from functools import lru_cache
from typing import Final
from zlib import crc32

import msgspec

from mapping.filter.checks import is_global_id
from mapping.model import record
from mapping.model.fields import Fields
from mapping.model.record import Record
from storage.hashing import hash64
from storage.ledger.evidence import EVENT, TRANSCRIPT, StoredRecord

SpanRef = tuple[str, bytes, bytes]  # namespace, trace, span
CALL_TYPES: Final = frozenset({record.CHAT, record.API_REQUEST, record.API_ERROR, record.MESSAGE_COMPLETED})
# The sources of one request give its end within this much of each other.
SAME_MOMENT: Final = 2 * 10**9
_TOOL_EVENTS = (record.TOOL_DECISION, record.TOOL_RESULT)
# Links of one trace or session differ only in their low bits, so that they land on one page of the index.
_PRIME = 2**40 - 87
_MINUTE = 60 * 10**9


class Links(msgspec.Struct, gc=False):
    """Two records belong together if they share a link, or if one seeks what the other offers."""

    shared: list[int]
    offered: list[int] = []
    sought: list[int] = []


def ref_of(item: Record) -> SpanRef:
    return item.namespace, item.trace_id, item.span_id


def scoped(native_id: str, session: str | None) -> str:
    """Return an id that is equal only where the two may be joined."""
    return native_id if is_global_id(native_id) else f"{native_id} {session}"


@lru_cache(maxsize=4096)
def text_link(text: str) -> int:
    return hash64(text.encode())


@lru_cache(maxsize=4096)
def id_link(native_id: str, session: str | None) -> int:
    return hash64(scoped(native_id, session).encode())


def loop_id(realm: str, link: int) -> int:
    """The same turn sent to two realms gets two ids. Applied to an id, this gives the link back."""
    return link ^ text_link(realm)


@lru_cache(maxsize=1024)
def _trace_link(namespace: str, trace_id: bytes) -> int:
    return hash64(trace_id + namespace.encode())


def span_link(namespace: str, trace_id: bytes, span_id: bytes) -> int:
    return _trace_link(namespace, trace_id) ^ int.from_bytes(span_id) % _PRIME


def _link_within(owner: str | None, value: object) -> int:
    return text_link(owner or "") ^ crc32(str(value).encode())


def call_ids(member: StoredRecord) -> list[str]:
    """A message id of the vendor's shape that its own transcript repeats would tie all sessions together."""
    fields = member.fields
    ids = [fields.request_id] if fields.request_id else []
    if id := fields.message_id:
        repeats = member.source == TRANSCRIPT and fields.record_id not in (None, id) and is_global_id(id)
        ids += [] if repeats else [id]
    return ids


def counts_of(fields: Fields) -> tuple[int | None, ...]:
    """What must be equal for a join with no id. With no input to go by, that is the output, at the same moment."""
    return (fields.uncached_input, fields.cache_read, fields.cache_write) if has_input(fields) else (fields.output,)


def has_input(fields: Fields) -> bool:
    return bool(fields.uncached_input or fields.cache_read or fields.cache_write)


def is_main_thread(fields: Fields) -> bool:
    return fields.agent_id is None and not (fields.query_source or "").startswith("agent")


def prompt_names(member: StoredRecord) -> tuple[str, ...]:
    """Return the names under which an event's prompt id stands for a turn.

    A background subagent's events carry the id of whichever prompt is current. So an event that may be one of those
    names the prompt only together with its own trace, and does not tie the two turns together.
    """
    item, prompt = member.record, member.fields.prompt_id
    if prompt is None or not item.trace_id:
        return (prompt,) if prompt else ()
    in_trace = f"{prompt} {item.trace_id.hex()}"
    return (prompt, in_trace) if item.type not in _TOOL_EVENTS and is_main_thread(member.fields) else (in_trace,)


def links_of(member: StoredRecord) -> Links:
    item, fields = member.record, member.fields
    links = Links([])
    session, shared = fields.session, links.shared
    if item.trace_id:
        shared.append(span_link(item.namespace, item.trace_id, item.span_id))
        # An interaction's parent lies outside the loop, and may have any number of loops below it.
        if item.parent_span_id and record.INTERACTION not in (item.type, fields.intended_type):
            shared.append(span_link(item.namespace, item.trace_id, item.parent_span_id))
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
            # Start-up events join nothing. Gathering them by the minute saves a unit for each.
            shared.append(_link_within(session, item.time // _MINUTE))
        if item.identity == "producer_record":
            shared.append(_link_within(fields.process, fields.sequence))
        elif not shared:
            shared.append(_link_within(session, item.time))
    return links


def _link_by_counts(member: StoredRecord, links: Links) -> None:
    fields, counts = member.fields, counts_of(member.fields)
    if has_input(fields):
        own = _link_within(fields.session, counts)
        near = [own]
    else:
        own, *near = (
            _link_within(fields.session, (counts, (member.time + shift) // (2 * SAME_MOMENT)))
            for shift in (0, -SAME_MOMENT, SAME_MOMENT)
        )
    # Observations that both have a request id never join by their counts.
    _link_unless_both_are_placed(links, own, near, is_placed=fields.request_id is not None)


def _link_transcript(fields: Fields, links: Links) -> None:
    session = fields.session
    if fields.record_id not in (fields.message_id, fields.tool_use_id) or not is_global_id(fields.record_id or ""):
        links.shared.append(text_link(fields.record_id or ""))  # else it is there already
    for id in (fields.turn_id, fields.line_id, fields.launched_by, *fields.asked_tool_ids):
        if id:
            links.shared.append(id_link(id, session))
    for agent in (fields.agent_id, fields.launched_agent):
        if agent:
            links.shared.append(_link_within(session, agent))
    if fields.transcript_prompt_id and not fields.launched_by:
        # A fork stamps one prompt id on every turn, so only a subagent with no known launcher may follow it.
        own = _link_within(session, fields.transcript_prompt_id)
        _link_unless_both_are_placed(links, own, [own], is_placed=fields.agent_id is None)


def _link_unless_both_are_placed(links: Links, own: int, near: list[int], *, is_placed: bool) -> None:
    """A record with better evidence of its own meets only those that have none, which meet everyone."""
    links.offered.append(own if is_placed else _unplaced(own))
    links.sought += map(_unplaced, near)
    if not is_placed:
        links.sought += near


def _unplaced(link: int) -> int:
    return link ^ 1
