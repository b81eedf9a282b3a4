"""Calls: the span, event and transcript message of one model request, joined."""

from bisect import insort
from collections.abc import Iterable, Mapping
from typing import Any

from mapping import keys, record
from mapping.checks import OTHER
from storage.ledger.evidence import EVENT, SPAN, TRANSCRIPT, Seen, reading_rank
from storage.ledger.links import CALL_TYPES, input_counts, scoped
from storage.ledger.nearest import nearest

_TEN_MINUTES = 600 * 10**9
_ID_KEYS = (keys.REQUEST_ID, keys.MESSAGE_ID)


class Call:
    __slots__ = ("cost", "doubtful", "observations", "outcome", "price_version", "sources", "time", "trusted", "values")

    def __init__(self, first: Seen) -> None:
        self.observations = [first]
        self.sources = {first.source}
        self.time = first.record.end or first.record.time
        self.trusted: list[Seen] = []  # best source first; empty if the call is lost to a conflict
        self.values: Mapping[str, Any] = {}
        self.outcome = "unknown"
        self.cost: int | None = None  # nano-dollars
        self.price_version: str | None = None  # set when the cost is an estimate
        self.doubtful = False  # another call may be the same request

    def add(self, seen: Seen) -> None:
        self.observations.append(seen)
        self.sources.add(seen.source)

    def has(self, key: str) -> bool:
        return any(key in seen.record.attributes for seen in self.observations)

    @property
    def span(self) -> Seen | None:
        return self.observations[0] if SPAN in self.sources else None

    @property
    def model(self) -> str | None:
        get = self.values.get
        model: str | None = get(keys.RESPONSE_MODEL)
        return model if model and model != OTHER else get(keys.MODEL_NAME) or model or get(keys.REQUEST_MODEL)

    @property
    def is_partial(self) -> bool:
        if self.outcome in ("failure", "cancelled"):
            return True
        values = self.values
        if values.get(keys.COST) == "0" and values.get(keys.INPUT) and keys.STOP_REASON not in values:
            return True  # clients such as 2.1.280 call a cut stream a success, but never price it
        best = next(seen for seen in self.trusted if keys.OUTPUT in seen.record.attributes)
        readings = (best.record, *best.other_readings)
        return best.source == TRANSCRIPT and not any(keys.STOP_REASON in item.attributes for item in readings)


def is_main_thread(values: Mapping[str, Any]) -> bool:
    return keys.AGENT_ID not in values and not values.get(keys.QUERY_SOURCE, "").startswith("agent")


def join_calls(observations: Iterable[Seen]) -> list[Call]:
    by_source: tuple[list[Seen], ...] = ([], [], [])
    for seen in observations:
        if seen.record.type in CALL_TYPES:
            by_source[seen.source].append(seen)
    calls = _join_by_counts(_join_by_id(by_source))
    for call in calls:
        _settle(call)
    return sorted(calls, key=lambda call: (call.time, call.observations[0].digest))


def _join_by_id(by_source: tuple[list[Seen], ...]) -> list[Call]:
    calls: list[Call] = []
    by_id: dict[object, list[Call]] = {}
    only_spans = not by_source[EVENT] and not by_source[TRANSCRIPT]
    # A transcript message has both kinds of id, so it goes before the events to bridge them to a span.
    for seen in (*by_source[SPAN], *by_source[TRANSCRIPT], *by_source[EVENT]):
        item = seen.record
        session = item.attributes.get(keys.SESSION)
        ids: list[object] = []
        if not only_spans:
            ids += [scoped(item.attributes[key], session) for key in _ID_KEYS if key in item.attributes]
        variant_key = _source_key(seen) if seen.conflicted else None
        call = by_id[variant_key][0] if variant_key in by_id else None
        # Two different spans are two calls, whatever ids they carry.
        if call is None and not item.end:
            call = _partner(seen, next((by_id[key] for key in ids if key in by_id), []))
        if call:
            call.add(seen)
        else:
            calls.append(call := Call(seen))
        for key in [*ids, variant_key] if variant_key else ids:
            if item.end or key not in by_id:
                insort(by_id.setdefault(key, []), call, key=lambda call: call.time)
    return calls


def _source_key(seen: Seen) -> tuple[object, ...]:
    item = seen.record
    if item.end:
        return item.namespace, item.trace_id, item.span_id
    return item.namespace, item.attributes[keys.INSTANCE], item.attributes[keys.SEQUENCE]


def _partner(seen: Seen, same_id: list[Call]) -> Call | None:
    if len(same_id) < 2:
        return same_id[0] if same_id else None
    time = seen.record.time
    return nearest(same_id, time, lambda call: seen.source not in call.sources) or nearest(same_id, time, bool)


def _join_by_counts(calls: list[Call]) -> list[Call]:
    """With no shared id, equal input counts close in time are the proof. Failures with no usage pair the same way."""
    if len({frozenset(call.sources) for call in calls}) == 1:
        return calls
    groups: dict[tuple[object, ...], list[Call]] = {}
    for call in sorted(calls, key=lambda call: call.time):
        item = call.observations[0].record
        groups.setdefault((item.attributes.get(keys.SESSION), input_counts(item)), []).append(call)
    joined = []
    for group in groups.values():
        kept = [call for call in group if SPAN in call.sources]
        for source in (EVENT, TRANSCRIPT):
            unmatched = [call for call in group if min(call.sources) == source and not _absorbed(call, kept)]
            kept = sorted([*kept, *unmatched], key=lambda call: call.time)
        joined += kept
    return joined


def _absorbed(call: Call, better: list[Call]) -> bool:
    partner = nearest(better, call.time, lambda other: may_be_one(call, other))
    if partner is None:
        return False
    for seen in call.observations:
        partner.add(seen)
    return True


def may_be_one(call: Call, other: Call) -> bool:
    """Two calls are surely different if one source saw both, or if they carry different ids of one kind."""
    return (
        abs(call.time - other.time) <= _TEN_MINUTES
        and call.sources.isdisjoint(other.sources)
        and not any(call.has(key) and other.has(key) for key in _ID_KEYS)
    )


def _settle(call: Call) -> None:
    observations = call.observations
    if len(observations) > 1:
        observations.sort(key=lambda seen: (seen.source, seen.record.type == record.API_ERROR, reading_rank(seen)))
    first = observations[0]
    if first.conflicted and first.record.end:
        return
    call.trusted = trusted = [seen for seen in observations if not seen.conflicted]
    if not trusted:
        return
    call.time = trusted[0].record.end or trusted[0].record.time
    if len(trusted) == 1:
        call.values = trusted[0].named.attributes
        call.outcome = call.values.get(keys.OUTCOME, "unknown")
        return
    merged: dict[str, Any] = {}
    for seen in reversed(trusted):
        merged.update(seen.named.attributes)
    call.values = merged
    outcomes = {seen.record.attributes.get(keys.OUTCOME) for seen in trusted}
    call.outcome = next((outcome for outcome in ("cancelled", "failure", "success") if outcome in outcomes), "unknown")
