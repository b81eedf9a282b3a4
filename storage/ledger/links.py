"""Links: 64-bit hashes that say which records must be folded together.

A record *posts* some links and *probes* others; two records share a unit when a probe meets a post. Sharing too much is
harmless, since the fold compares real values, so a hash collision costs nothing. Every join that the fold makes by id
must be covered here; `reach` covers those that it makes by time.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Final
from zlib import crc32

from mapping import keys, record
from mapping.checks import is_global_id
from mapping.packing import hash64
from mapping.record import Record

SpanRef = tuple[str, bytes, bytes]  # namespace, trace, span
CALL_TYPES: Final = frozenset({record.CHAT, record.API_REQUEST, record.API_ERROR, record.MESSAGE_COMPLETED})
_TOOL_TYPES = (
    *(record.TOOL, record.EXECUTION, record.PERMISSION_WAIT),
    *(record.TOOL_DECISION, record.TOOL_RESULT, record.TOOL_COMPLETED),
)
_JOINING_IDS = {
    **dict.fromkeys(CALL_TYPES, (keys.REQUEST_ID, keys.MESSAGE_ID)),
    **dict.fromkeys(_TOOL_TYPES, (keys.TOOL_CALL_ID,)),
    record.USER_PROMPT: (keys.LINE_ID,),
}
# Links of one trace or session differ only in their low bits, so that they land on one page of the index.
_PRIME = 2**40 - 87
_number = int.from_bytes
_MINUTE = 60 * 10**9


def scoped(native_id: str, session: str | None) -> str:
    """Return an id that is equal only where the two may be joined."""
    return native_id if is_global_id(native_id) else f"{native_id} {session}"


@lru_cache(maxsize=4096)
def text_link(text: str) -> int:
    return hash64(text.encode())


@lru_cache(maxsize=4096)
def id_link(native_id: str, session: str | None) -> int:
    return hash64(scoped(native_id, session).encode())


@lru_cache(maxsize=1024)
def trace_link(namespace: str, trace_id: bytes) -> int:
    return hash64(trace_id + namespace.encode())


def span_link(namespace: str, trace_id: bytes, span_id: bytes) -> int:
    return trace_link(namespace, trace_id) ^ _number(span_id) % _PRIME


def _near(owner: str | None, value: object) -> int:
    return text_link(owner or "") ^ crc32(str(value).encode())


def input_counts(item: Record) -> tuple[int | None, int | None, int | None]:
    get = item.attributes.get
    return get(keys.UNCACHED_INPUT), get(keys.CACHE_READ), get(keys.CACHE_WRITE)


def mutual_links(item: Record) -> list[int]:
    """Return the links that the record both posts and probes."""
    values, kind = item.attributes, item.type
    session = values.get(keys.SESSION)
    links = []
    if item.trace_id:
        trace = trace_link(item.namespace, item.trace_id)
        links.append(trace ^ _number(item.span_id) % _PRIME)
        # An interaction's parent lies outside the loop, and may have any number of loops below it.
        if item.parent_span_id and values.get(keys.INTENDED_TYPE, kind) != record.INTERACTION:
            links.append(trace ^ _number(item.parent_span_id) % _PRIME)
    for key in _JOINING_IDS.get(kind, ()):
        if key in values:
            links.append(id_link(values[key], session))
    if item.identity == "history_record":
        _add_history_links(values, session, links)
    elif not item.end:
        if keys.PROMPT_ID in values:
            links.append(id_link(values[keys.PROMPT_ID], session))
        if not links:
            # Start-up events join nothing. Gathering them by the minute saves a unit for each.
            links.append(_near(session, item.time // _MINUTE))
        if item.identity == "producer_record":
            links.append(_near(values[keys.INSTANCE], values[keys.SEQUENCE]))
    return links


def _add_history_links(values: Mapping[str, Any], session: str | None, links: list[int]) -> None:
    links.append(text_link(values[keys.RECORD_ID]))
    for key in (keys.TURN_ID, keys.LINE_ID, keys.LAUNCHED_BY):
        if key in values:
            links.append(id_link(values[key], session))
    for tool_id in values.get(keys.ASKED_TOOL_IDS, ()):
        links.append(id_link(tool_id, session))
    for key in (keys.AGENT_ID, keys.LAUNCHED_AGENT):
        if key in values:
            links.append(_near(session, values[key]))


def one_sided_links(item: Record) -> list[int]:
    """Return the links that the record only posts. The lowest bit marks a seeker: see `probes_for`."""
    values = item.attributes
    links = []
    if item.type in CALL_TYPES:
        # Observations that both have a request id never join by their counts, so they must not pull each other in.
        links.append(_near(values.get(keys.SESSION), input_counts(item)) & ~1 | (keys.REQUEST_ID not in values))
    if keys.TRANSCRIPT_PROMPT_ID in values and keys.LAUNCHED_BY not in values:
        # A fork stamps one prompt id on every turn, so only a subagent with no known launcher may follow it.
        links.append(
            _near(values.get(keys.SESSION), values[keys.TRANSCRIPT_PROMPT_ID]) & ~1 | (keys.AGENT_ID in values)
        )
    return links


def probes_for(one_sided: int) -> tuple[int, ...]:
    """A seeker joins everyone who has its link, and the others join seekers only."""
    return (one_sided, one_sided & ~1) if one_sided & 1 else (one_sided | 1,)
