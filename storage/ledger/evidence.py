"""Deduplication, the first step of the fold: turns stored records into observations, which each count once.

Records with one source key (a span's ids, say) describe the same thing. Equal records are duplicates. Different
records are variants that conflict, unless they are only different *readings* of one source: made by another release
(another profile), with other names kept, or from a transcript that grew or was copied. The best reading counts.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Final

import msgspec

from mapping.filter.checks import is_global_id
from mapping.filter.names import is_name
from mapping.model import keys, record
from mapping.model.fields import Fields, fields_of
from mapping.model.record import PROFILE, SafeRecord
from storage.ledger.intervals import TimeRange, grouped

Address = tuple[int, int]  # of a stored record: its time and digest

SPAN, EVENT, TRANSCRIPT = range(3)  # the best source first
SOURCE_NAMES: Final = ("span", "event", "transcript")
# A later reading of these types says all that an earlier reading said.
_RUNNING_TOTALS = (record.SESSION_ENDED, record.TURN_ENDED, record.COST_REPORTED)
_ENDS = (record.SESSION_ENDED, record.TURN_ENDED)
_MAY_SHARE_AN_ID = (record.MESSAGE_COMPLETED, record.TOOL_COMPLETED)
_RECENT_ORIGINALS = 8  # bounds the work where a gateway gives all responses one id
_COUNT_OF_IDENTITY = {
    "native_span": "span.consistent",
    "producer_record": "event.consistent",
    "unavailable": "event.unavailable",
    "history_record": "history.records",
}


class StoredRecord(msgspec.Struct, eq=False, gc=False):
    """A record as the store holds it. `deduplicate` sets `conflicted` and `other_readings`."""

    record: SafeRecord
    fields: Fields
    source: int  # SPAN, EVENT or TRANSCRIPT
    digest: int
    address: Address
    copies: int = 1
    hidden: bool = False  # a better reading outranked this record when it was last counted
    conflicted: bool = False
    other_readings: Sequence["StoredRecord"] = ()

    @property
    def time(self) -> int:
        """The end of a span, or the time of an event."""
        return self.record.end or self.record.time

    @property
    def interval(self) -> TimeRange | None:
        item = self.record
        return TimeRange(item.time, item.end) if item.end else TimeRange.ending(item.time, self.fields.duration_ms)

    @property
    def attributes(self) -> Mapping[str, object]:
        """The record's attributes, with what only its other readings know.

        Another import of the same file may have kept more names. A parent's file that relays a subagent's line
        knows which tool call launched the subagent.
        """
        if not self.other_readings:
            return self.record.attributes
        lent: dict[str, object] = {}
        for other in self.other_readings:
            if other.fields.file_start_ms == self.fields.file_start_ms:
                lent.update((key, other.record.attributes[key]) for key in _names(other.record))
            if other.fields.is_relayed and other.fields.launched_by:
                lent[keys.LAUNCHED_BY] = other.fields.launched_by
        return {**lent, **self.record.attributes}


def stored_record(item: SafeRecord, digest: int, copies: int = 1, hidden: bool = False) -> StoredRecord:
    source = SPAN if item.end else TRANSCRIPT if item.identity == "history_record" else EVENT
    return StoredRecord(item, fields_of(item.attributes), source, digest, (item.time, digest), copies, hidden)


address_of: Final = attrgetter("address")


def merged_attributes(best_first: Sequence[StoredRecord]) -> dict[str, object]:
    """Take each attribute from the best observation that has the attribute."""
    merged: dict[str, object] = {}
    for observation in reversed(best_first):
        merged.update(observation.attributes)
    return merged


def merged_fields(best_first: Sequence[StoredRecord]) -> Fields:
    if len(best_first) == 1 and not best_first[0].other_readings:
        return best_first[0].fields
    return fields_of(merged_attributes(best_first))


@dataclass
class Deduplicated:
    """What `deduplicate` makes of a unit's records."""

    observations: list[StoredRecord] = field(default_factory=list)  # in order of time, then content
    counts: Counter[str] = field(default_factory=Counter)  # "<kind>.<count>", for the identity report
    conflicts: list[list[StoredRecord]] = field(default_factory=list)  # the variants of each conflicting key
    outranked: list[StoredRecord] = field(default_factory=list)  # a better reading counts in their place
    redundant: list[StoredRecord] = field(default_factory=list)  # outranked for good, so they can be deleted


def deduplicate(members: Iterable[StoredRecord]) -> Deduplicated:
    evidence = Deduplicated()
    for group in grouped(members, source_key).values():
        for member in group:
            member.conflicted, member.other_readings = False, ()
        first = group[0]
        if len(group) == 1 and first.copies == 1:
            evidence.counts[_COUNT_OF_IDENTITY[first.record.identity]] += 1
            evidence.observations.append(first)
        elif first.source == TRANSCRIPT:
            _choose_readings(group, evidence)
        elif first.record.identity == "unavailable":
            _keep_keyless(group, evidence)
        else:
            _judge_key(group, evidence)
    evidence.observations.sort(key=address_of)
    return evidence


def source_key(member: StoredRecord) -> object:
    item, fields = member.record, member.fields
    if item.identity == "native_span":
        return item.namespace, item.trace_id, item.span_id
    if item.identity == "producer_record":
        return item.namespace, fields.process, fields.sequence
    if item.identity == "history_record":
        return item.type, fields.record_id
    # An event with no key is grouped with the records that might be the same event. A sequence number is better
    # than the type, which a later release may map differently.
    return item.time, item.span_id, fields.session, item.type if fields.sequence is None else fields.sequence


def _by_profile(group: list[StoredRecord]) -> list[list[StoredRecord]]:
    """Split the records by the profile that mapped them, the newest profile first."""
    numbers = sorted({member.record.profile_number for member in group}, reverse=True)
    return [[member for member in group if member.record.profile_number == number] for number in numbers]


def _judge_key(group: list[StoredRecord], evidence: Deduplicated) -> None:
    """Count the records of one key. They conflict only within a profile, since releases read the bytes differently."""
    kind, copies = group[0].record.kind, sum(member.copies for member in group)
    readings = _by_profile(group)
    if conflicting := next((reading for reading in readings if len(_variants(reading)) > 1), None):
        evidence.counts[f"{kind}.conflicting_keys"] += 1
        evidence.counts[f"{kind}.conflicting"] += copies
        for member in conflicting:
            member.conflicted = True
        evidence.observations += conflicting
        evidence.conflicts.append(sorted(conflicting, key=address_of))
        evidence.outranked += [member for member in group if not member.conflicted]
        return
    evidence.counts[f"{kind}.consistent"] += 1
    evidence.counts[f"{kind}.duplicate"] += copies - 1
    _keep_best(min(readings[0], key=_fullest_first), group, evidence)


def _keep_keyless(group: list[StoredRecord], evidence: Deduplicated) -> None:
    """Without a key, nothing proves a conflict, so each variant of the newest profile is an observation."""
    evidence.counts["event.unavailable"] += sum(member.copies for member in group)
    newest, *older = _by_profile(group)
    variants = _variants(newest)
    outranked = sorted((member for reading in older for member in reading), key=address_of)
    for best, *others in variants:
        best.other_readings = others + outranked if len(variants) == 1 else others
        evidence.observations.append(best)
    evidence.outranked += outranked


def _keep_best(best: StoredRecord, group: list[StoredRecord], evidence: Deduplicated) -> None:
    others = sorted((member for member in group if member is not best), key=address_of)
    redundant = {other for other in others if best.source == TRANSCRIPT and _adds_nothing(other, best)}
    best.other_readings = [other for other in others if other not in redundant]
    evidence.observations.append(best)
    evidence.outranked += best.other_readings
    evidence.redundant += redundant


def _variants(group: list[StoredRecord]) -> list[list[StoredRecord]]:
    """Return each distinct record, followed by its readings that only lack some kept names."""
    variants = []
    for fullest, *others in grouped(sorted(group, key=_fullest_first), _without_names).values():
        variants.append([fullest, *(other for other in others if _names_agree(fullest.record, other.record))])
        variants += [[other] for other in others if not _names_agree(fullest.record, other.record)]
    return variants


def _fullest_first(member: StoredRecord) -> tuple[int, int]:
    return -len(_names(member.record)), member.digest


def _without_names(member: StoredRecord) -> bytes:
    unnamed = {key: value for key, value in member.record.attributes.items() if not is_name(key)}
    return msgspec.msgpack.encode(msgspec.structs.replace(member.record, attributes=unnamed), order="deterministic")


def _names(item: SafeRecord) -> list[str]:
    return [key for key in item.attributes if is_name(key)]


def _names_agree(one: SafeRecord, other: SafeRecord) -> bool:
    return all(one.attributes.get(key, other.attributes[key]) == other.attributes[key] for key in _names(other))


def _choose_readings(group: list[StoredRecord], evidence: Deduplicated) -> None:
    """Choose among transcript records with one key. They never conflict, since files grow and are copied.

    In each file, the newest profile supersedes the older ones. The rest are normally readings of one original, but
    a gateway that repeats ids makes several originals. The best reading of each original counts.
    """
    newest = {_file_of(each): each.record.profile for reading in reversed(_by_profile(group)) for each in reading}
    current = [each for each in group if each.record.profile == newest[_file_of(each)]]
    superseded = grouped((each for each in group if each.record.profile != newest[_file_of(each)]), _file_of)
    originals: list[list[StoredRecord]] = []
    for member in sorted(current, key=lambda each: (each.time, each.fields.agent_id is not None, each.digest)):
        recent = reversed(originals[-_RECENT_ORIGINALS:])
        if readings := next((readings for readings in recent if not are_two_originals(readings[0], member)), None):
            readings.append(member)
        else:
            originals.append([member])
    evidence.counts["history.records"] += len(originals)
    for readings in originals:
        older = [each for file in map(_file_of, readings) for each in superseded.pop(file, ())]
        _keep_best(min(readings, key=reading_rank), readings + older, evidence)


def _file_of(member: StoredRecord) -> tuple[str | None, int | None]:
    return member.fields.session, member.fields.file_start_ms


def are_two_originals(one: StoredRecord, other: StoredRecord) -> bool:
    """Whether two transcript records with one id are plainly two responses or results, and not a record and a copy."""
    first, second = one.fields, other.fields
    if one.record.type not in _MAY_SHARE_AN_ID or _is_replay(first, second):
        return False
    if first.request_id and second.request_id and first.request_id != second.request_id:
        return True
    if one.time == other.time:
        return False  # a copy keeps the time
    if one.record.type == record.TOOL_COMPLETED:
        return True
    if first.input and second.input and first.input != second.input:
        return bool(first.stop_reason and second.stop_reason) or first.session != second.session
    return not first.request_id and bool(first.turn_id and second.turn_id) and first.turn_id != second.turn_id


def _is_replay(first: Fields, second: Fields) -> bool:
    """A side question's file repeats a response of the main thread, with its usage but under another request id."""
    return (
        is_global_id(first.message_id or "")
        and (first.agent_id is None) != (second.agent_id is None)
        and bool(first.input)
        and (first.input, first.cache_read) == (second.input, second.cache_read)
        and (first.output == second.output or not (first.stop_reason and second.stop_reason))
    )


def _adds_nothing(other: StoredRecord, best: StoredRecord) -> bool:
    """Whether an outranked transcript record can be deleted.

    Keeping every fork's copy would make each further fork slower to fold. A copy that an earlier release stored stays.
    """
    if other.record.type in _RUNNING_TOTALS:
        return True
    copy, original = other.fields, best.fields
    return (
        copy.session != original.session
        and other.record.profile == best.record.profile == PROFILE
        and copy.stop_reason in (None, original.stop_reason)
        and set(copy.asked_tool_ids) <= set(original.asked_tool_ids)
    )


def reading_rank(member: StoredRecord) -> tuple[int | str, ...]:
    """The smallest rank wins: the largest output, then the original, then the newer profile, then the fuller record."""
    item, fields = member.record, member.fields
    # Of a session's or turn's ends the latest wins, and of a session's starts the earliest.
    by_time = -item.time if item.type in _ENDS else item.time if item.type == record.SESSION_STARTED else 0
    return (
        by_time,
        1 if fields.output is None else -fields.output,
        fields.is_copy,
        fields.is_relayed,
        fields.agent_id is not None,  # a subagent's file may start with a copy of the conversation
        fields.file_start_ms or 0,
        fields.session or "",
        -item.profile_number,
        -len(_names(item)),
        -item.time,
        -len(item.attributes),
        member.digest,
    )
