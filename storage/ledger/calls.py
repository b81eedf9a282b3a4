"""Joins the observations of each model request into one call, so that the request counts once.

Up to three sources observe a request: its span, its log event and its transcript message. They join by a shared id,
or else by equal token counts close in time. A gateway may repeat ids, so no join is made against the evidence.
"""

from collections.abc import Callable, Iterable
from itertools import product, starmap
from operator import attrgetter, mul
from typing import Final, Generic, NamedTuple, TypeVar

from msgspec.structs import replace

from mapping.claude_code.vocabulary import NO_LIMIT
from mapping.filter.checks import MAX_TIME, OTHER, is_global_id
from mapping.model import record
from mapping.model.durations import MINUTE
from mapping.model.fields import Fields
from storage.ledger.evidence import (
    EVENT,
    SPAN,
    TRANSCRIPT,
    StoredRecord,
    are_two_originals,
    merged_fields,
    reading_rank,
    source_key,
)
from storage.ledger.intervals import around, grouped, pairs_within, time_of
from storage.ledger.links import CALL_TYPES, SAME_MOMENT, call_ids, counts_of, has_input, scoped

IMPLIED = "implied by the client"  # the price version of a rate that follows from the client's own costs
JOIN_WINDOW: Final = 10 * MINUTE  # observations that lie further apart join only by a unique id
_MAIN_SOURCES = (None, "repl_main_thread", "sdk")
_OUTCOMES = ("cancelled", "failure", "success")  # where sources disagree, the first of these counts
_Groups = dict[StoredRecord, list[StoredRecord]]  # for each observation, all that are known to be of its request
_Objection = Callable[[StoredRecord, StoredRecord], bool]  # a reason why two observations are not of one request
Number = TypeVar("Number", int, float)


class ByKind(NamedTuple, Generic[Number]):
    """A count or a rate for each kind of token."""

    input: Number  # uncached
    cache_read: Number
    cache_write_5m: Number
    cache_write_1h: Number
    output: Number


USUAL_RATES: Final = ByKind[float](1, 0.1, 1.25, 2, 5)  # as multiples of the input rate


def tokens_by_kind(usage: Fields) -> ByKind[int]:
    written = usage.cache_write or 0
    one_hour = written if usage.cache_ttl == "1h" else 0
    if usage.cache_write_1h is not None:
        one_hour = min(written, usage.cache_write_1h)
    return ByKind(usage.uncached_input or 0, usage.cache_read or 0, written - one_hour, one_hour, usage.output or 0)


def weighted(tokens: ByKind[int], rates: ByKind[float]) -> float:
    return float(sum(map(mul, tokens, rates)))


class Call:
    """One model request, retries included. Pricing sets the attributes from `cost` on."""

    def __init__(self, observations: list[StoredRecord]) -> None:
        self.sources = {each.source for each in observations}
        if len(observations) > len(self.sources):
            observations.sort(key=lambda each: (each.record.type == record.API_ERROR, reading_rank(each)))
        observations.sort(key=attrgetter("source"))
        self.observations = observations  # the best source first, and within a source the best reading
        best = observations[0]
        self.id = best.digest
        self.version = best.record.version  # of the client
        self.span = best if best.source == SPAN else None
        # The observations that are in no conflict. A conflict of the span leaves none, and the call is then lost.
        is_lost = best.conflicted and best.source == SPAN
        self.trusted = [] if is_lost else [each for each in observations if not each.conflicted]
        self.time = (self.trusted or observations)[0].time
        self.start = (self.trusted or observations)[0].record.time  # of its span; without one, its end
        self.fields = fields = _best_fields(self.trusted)
        self.model = _model_of(fields)
        said = {each.fields.outcome for each in self.trusted}
        self.outcome = next((outcome for outcome in _OUTCOMES if outcome in said), "unknown")
        self.interval = next(filter(None, (each.interval for each in self.trusted)), None)
        # A request of the conversation itself: not a subagent's, and not a chore such as making a title.
        self.is_main = bool(self.trusted) and fields.agent_id is None and fields.query_source in _MAIN_SOURCES
        # The call may stand for several requests, or repeat another call.
        self.doubtful = self.sources == {TRANSCRIPT} and fields.may_be_several
        self.cost: int | None = None  # nano-dollars
        self.fee = 0  # the part of the cost that is not for tokens
        self.tokens = tokens_by_kind(fields)  # the client's cost may show that the writes were for an hour
        self.rates = USUAL_RATES  # in any unit: only the proportions are used
        self.price_version: str | None = None  # set when the cost is an estimate

    @property
    def is_partial(self) -> bool:
        """Whether the output is only a lower bound. Ask only if the call has an output."""
        fields = self.fields
        if self.outcome in ("failure", "cancelled"):
            return True
        if fields.cost == "0" and fields.input and fields.stop_reason is None:
            return True  # clients such as 2.1.280 call a cut stream a success, but never price it
        return not _has_final_output(next(each for each in self.trusted if each.fields.output is not None))


def _model_of(fields: Fields) -> str | None:
    model = fields.response_model
    return model if model and model != OTHER else fields.model_name or model or fields.request_model


def _best_fields(trusted: list[StoredRecord]) -> Fields:
    """A worse source may be more specific about an error or a limit."""
    fields = merged_fields(trusted)
    for each in trusted[1:]:
        if fields.error_type == OTHER and each.fields.error_type:
            fields = replace(fields, error_type=each.fields.error_type)
        if fields.limit == NO_LIMIT and each.fields.limit:
            fields = replace(fields, limit=each.fields.limit)
    return fields


def _has_final_output(observation: StoredRecord) -> bool:
    if observation.source != TRANSCRIPT or observation.fields.stop_reason:
        return observation.fields.output is not None
    return any(reading.fields.stop_reason for reading in observation.other_readings)


def join_calls(observations: Iterable[StoredRecord]) -> list[Call]:
    """Start with a group for each observation, and merge groups, by the strongest evidence first."""
    requests = sorted((each for each in observations if each.record.type in CALL_TYPES), key=time_of)
    groups = {each: [each] for each in requests}
    # The variants of a conflicting record describe one request.
    for variants in grouped((each for each in requests if each.conflicted), source_key).values():
        groups.update(dict.fromkeys(variants, variants))
    _join_by_id(requests, groups)
    if len({each.source for each in requests}) > 1:
        _join_by_counts(requests, groups)
    distinct = [group for each, group in groups.items() if each is group[0]]
    return sorted(map(Call, distinct), key=lambda call: (call.time, call.id))


def _join_by_id(requests: list[StoredRecord], groups: _Groups) -> None:
    """An id is evidence, not proof: where a gateway may have repeated the id, time and usage must agree too."""
    by_id: dict[str, list[StoredRecord]] = {}
    for observation in requests:
        for id in call_ids(observation):
            by_id.setdefault(scoped(id, observation.fields.session), []).append(observation)
    for id, same_id in by_id.items():
        apart = [(one, other) for one, other in pairs_within(same_id, MAX_TIME) if groups[one] is not groups[other]]
        if is_global_id(id) and not any(starmap(_are_two_requests, apart)):
            _join_closest(apart, groups, unless=[_are_two_requests, _ids_differ])
        else:
            close = pairs_within(same_id, JOIN_WINDOW)
            _join_closest(close, groups, unless=[_are_two_requests, _ids_differ, _usage_differs])


def _join_by_counts(requests: list[StoredRecord], groups: _Groups) -> None:
    """Join observations of different sources that share no id, by equal token counts close in time."""
    for alike in grouped(requests, lambda each: (each.fields.session, counts_of(each.fields))).values():
        close = pairs_within(alike, JOIN_WINDOW if has_input(alike[0].fields) else SAME_MOMENT)
        unnamed = [(one, other) for one, other in close if not (one.fields.request_id and other.fields.request_id)]
        _join_closest(unnamed, groups, unless=[_share_a_source, _ids_differ, _usage_differs])


def _join_closest(
    pairs: Iterable[tuple[StoredRecord, StoredRecord]], groups: _Groups, *, unless: list[_Objection]
) -> None:
    """Merge the groups of each pair, the closest in time first, unless an objection holds for two of their members."""
    for one, other in sorted(pairs, key=lambda pair: pair[1].time - pair[0].time):
        group, absorbed = groups[one], groups[other]
        if group is not absorbed and not any(holds(*pair) for pair in product(group, absorbed) for holds in unless):
            group += absorbed
            groups.update(dict.fromkeys(absorbed, group))


def _share_a_source(one: StoredRecord, other: StoredRecord) -> bool:
    return one.source == other.source


def _are_two_requests(one: StoredRecord, other: StoredRecord) -> bool:
    """Whether one source has plainly seen two requests, though both observations have one id."""
    first, second = one.fields, other.fields
    if one.source != other.source:
        return False
    if one.source == SPAN:
        return True
    if one.time == other.time and first.sequence == second.sequence:
        return False
    has_unique_id = is_global_id(first.request_id or "")
    if one.source == EVENT:
        # One request may send both a request event and an error event, but only at the same moment.
        if abs(one.time - other.time) > SAME_MOMENT:
            return True
        return one.record.type == other.record.type and (not has_unique_id or _usage_differs(one, other))
    # The mapper has already joined the lines of one response in a file, except for an error line that ends a response.
    is_one_file = (first.session, first.file_start_ms) == (second.session, second.file_start_ms)
    may_end_in_error = has_unique_id and first.outcome != second.outcome
    return (is_one_file and not may_end_in_error) or are_two_originals(one, other)


def _ids_differ(one: StoredRecord, other: StoredRecord) -> bool:
    first, second = one.fields, other.fields
    pairs = ((first.request_id, second.request_id), (first.message_id, second.message_id))
    return not (one.conflicted or other.conflicted) and any(own and theirs and own != theirs for own, theirs in pairs)


def _usage_differs(one: StoredRecord, other: StoredRecord) -> bool:
    first, second = one.fields, other.fields
    if one.conflicted or other.conflicted:
        return False
    if first.input and second.input and first.input != second.input:
        return True
    # The client makes up the output of a request that was cut off.
    are_whole = first.outcome == second.outcome == "success" and _has_final_output(one) and _has_final_output(other)
    return are_whole and first.output != second.output


def flag_possible_duplicates(calls: list[Call]) -> None:
    """Flag each call of a loop that did not join a call from a better source, but may still be the same request."""
    if len({frozenset(call.sources) for call in calls}) > 1:
        for call in calls:
            if call.trusted and not call.span:
                call.doubtful |= any(_may_repeat(call, other) for other in around(calls, call.time))


def _may_repeat(call: Call, other: Call) -> bool:
    return (
        min(other.sources) < min(call.sources)
        and abs(call.time - other.time) <= JOIN_WINDOW
        and call.sources.isdisjoint(other.sources)
        and not (call.fields.part_of or other.fields.part_of)
        and not any(_ids_differ(*pair) for pair in product(call.observations, other.observations))
    )
