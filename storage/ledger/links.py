"""Links: 64-bit hashes that say which records must be folded together.

A record *posts* some links and *probes* others; two records share a unit when a probe meets a post. Sharing too much is
harmless, since the fold compares real values, so a hash collision costs nothing. Every join that the fold makes by id
must be covered here; `reach` covers those that it makes by time.
"""

from functools import lru_cache
from typing import Final

from mapping import keys, record
from mapping.checks import is_global_id
from mapping.packing import hash64
from mapping.record import Record

SpanRef = tuple[str, bytes, bytes]  # namespace, trace, span
CALL_TYPES: Final = frozenset({record.CHAT, record.API_REQUEST, record.API_ERROR, record.MESSAGE_COMPLETED})
_TOOL_TYPES = frozenset(
    {record.TOOL, record.EXECUTION, record.PERMISSION_WAIT, record.TOOL_DECISION, record.TOOL_RESULT}
    | {record.TOOL_COMPLETED}
)
# Links of one trace or session differ only in these bits, so that they land on one page of the index.
_LOW_BITS = 2**40 - 1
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
    number = int.from_bytes(span_id)
    return trace_link(namespace, trace_id) ^ ((number ^ number >> 24) & _LOW_BITS)


def _near(owner: str | None, *values: object) -> int:
    return text_link(owner or "") ^ (hash64(repr(values).encode()) & _LOW_BITS)


def input_counts(item: Record) -> tuple[int | None, int | None, int | None]:
    get = item.attributes.get
    return get(keys.UNCACHED_INPUT), get(keys.CACHE_READ), get(keys.CACHE_WRITE)


def add_links(item: Record, posts: list[int], probes: list[int]) -> None:
    """Append the record's links. Those in `posts` with no twin in `probes` are one-sided."""
    values = item.attributes
    session = values.get(keys.SESSION)
    mutual = []
    if item.trace_id:
        mutual.append(span_link(item.namespace, item.trace_id, item.span_id))
        # An interaction's parent lies outside the loop, and may have any number of loops below it.
        if item.parent_span_id and values.get(keys.INTENDED_TYPE, item.type) != record.INTERACTION:
            mutual.append(span_link(item.namespace, item.trace_id, item.parent_span_id))
    if item.type in CALL_TYPES:
        mutual += [id_link(values[key], session) for key in (keys.REQUEST_ID, keys.MESSAGE_ID) if key in values]
        # Observations that both have a request id never join by their counts, so they must not pull each other in.
        _one_sided(_near(session, input_counts(item)), keys.REQUEST_ID not in values, posts, probes)
    elif item.type in _TOOL_TYPES and keys.TOOL_CALL_ID in values:
        mutual.append(id_link(values[keys.TOOL_CALL_ID], session))
    if item.identity == "history_record":
        _add_history_links(item, session, mutual, posts, probes)
    elif not item.end:
        if keys.PROMPT_ID in values:
            mutual.append(id_link(values[keys.PROMPT_ID], session))
        if item.type == record.USER_PROMPT and keys.LINE_ID in values:
            mutual.append(id_link(values[keys.LINE_ID], session))
        if not mutual:
            # Start-up events join nothing. Gathering them by the minute saves a unit for each.
            mutual.append(_near(session, item.time // _MINUTE))
        if item.identity == "producer_record":
            mutual.append(_near(values[keys.INSTANCE], values[keys.SEQUENCE]))
    posts += mutual
    probes += mutual


def _add_history_links(
    item: Record, session: str | None, mutual: list[int], posts: list[int], probes: list[int]
) -> None:
    values = item.attributes
    mutual.append(text_link(values[keys.RECORD_ID]))
    mutual += [id_link(values[key], session) for key in (keys.TURN_ID, keys.LINE_ID, keys.LAUNCHED_BY) if key in values]
    mutual += [id_link(tool_id, session) for tool_id in values.get(keys.ASKED_TOOL_IDS, ())]
    mutual += [_near(session, values[key]) for key in (keys.AGENT_ID, keys.LAUNCHED_AGENT) if key in values]
    if keys.TRANSCRIPT_PROMPT_ID in values and keys.LAUNCHED_BY not in values:
        # A fork stamps one prompt id on every turn, so only a subagent with no known launcher may follow it.
        _one_sided(_near(session, values[keys.TRANSCRIPT_PROMPT_ID]), keys.AGENT_ID in values, posts, probes)


def _one_sided(link: int, seeking: bool, posts: list[int], probes: list[int]) -> None:
    """Link a seeker with everyone who has this link, and the others with seekers only."""
    seekers, others = link | 1, link & ~1
    posts.append(seekers if seeking else others)
    probes += (seekers, others) if seeking else (seekers,)
