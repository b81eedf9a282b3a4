"""Joins the observations of each model request into one call, so that the request counts once.

Up to three sources observe a request: its span, its log event and its transcript message. They join by a shared id,
or else by equal token counts close in time. A gateway may repeat ids, so no join is made against the evidence.
"""

from collections.abc import Iterable
from itertools import product, starmap
from operator import attrgetter
from typing import Final, NamedTuple

from mapping.claude_code.vocabulary import NO_LIMIT
from mapping.filter.checks import MAX_TIME, OTHER, is_global_id
from mapping.model import keys, record
from mapping.model.durations import MINUTE
from mapping.model.fields import Fields, fields_of
from storage.ledger.evidence import (
    EVENT,
    SPAN,
    TRANSCRIPT,
    StoredRecord,
    are_two_originals,
    merged_attributes,
    reading_rank,
    source_key,
)
from storage.ledger.intervals import TimeRange, pairs_within, time_of
from storage.ledger.links import CALL_TYPES, SAME_MOMENT, call_ids, counts_of, has_input, scoped

IMPLIED = "implied by the client"  # the price version of a rate that follows from the client's own costs
JOIN_WINDOW: Final = 10 * MINUTE  # observations that lie further apart join only by a unique id
_MAIN_SOURCES = (None, "repl_main_thread", "sdk")
# Where sources disagree on a request's outcome, the outcome with the greater weight counts.
_WEIGHT: dict[str | None, int] = {"unknown": 0, "success": 1, "failure": 2, "cancelled": 3}


class CallRates(NamedTuple):
    """What a token of each kind cost, in any unit: only the proportions are used."""

    input: float = 1
    cache_read: float = 0.1
    cache_write_5m: float = 1.25
    cache_write_1h: float = 2
    output: float = 5
    writes_for_an_hour: bool = False  # the cost shows the longer cache lifetime, though the request names none


USUAL_RATES = CallRates()


class Call:
    """One model request, retries included. Pricing sets `cost`, `fee`, `rates` and `price_version`."""

    def __init__(self, observations: list[StoredRecord]) -> None:
        self.sources = {each.source for each in observations}
        if len(observations) > len(self.sources):
            observations.sort(key=lambda each: (each.record.type == record.API_ERROR, reading_rank(each)))
        observations.sort(key=attrgetter("source"))
        self.observations = observations  # the best source first, and within a source the best reading
        best = observations[0]
        # The observations that are in no conflict. A conflict of the span leaves none, and the call is then lost.
        is_lost = best.conflicted and best.source == SPAN
        self.trusted = [] if is_lost else [each for each in observations if not each.conflicted]
        self.time = (self.trusted or observations)[0].time
        self.fields = fields = _best_fields(self.trusted)
        self.model = _model_of(fields)
        self.outcome = "unknown"
        self.interval: TimeRange | None = None
        for each in self.trusted:
            self.interval = self.interval or each.interval
            if _WEIGHT.get(each.fields.outcome, 0) > _WEIGHT[self.outcome]:
                self.outcome = each.fields.outcome or ""
        # A request of the conversation itself: not a subagent's, and not a chore such as making a title.
        self.is_main = bool(self.trusted) and fields.agent_id is None and fields.query_source in _MAIN_SOURCES
        self.cost: int | None = None  # nano-dollars
        self.fee = 0  # the part of the cost that is not for tokens
        self.rates = USUAL_RATES
        self.price_version: str | None = None  # set when the cost is an estimate
        # The call may stand for several requests, or repeat another call.
        self.doubtful = self.sources == {TRANSCRIPT} and fields.may_be_several

    @property
    def id(self) -> int:
        return self.observations[0].digest

    @property
    def span(self) -> StoredRecord | None:
        return self.observations[0] if SPAN in self.sources else None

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
    if len(trusted) == 1:
        return trusted[0].named_fields
    merged = merged_attributes(trusted)
    for key, vague in ((keys.ERROR_TYPE, OTHER), (keys.LIMIT, NO_LIMIT)):
        if merged.get(key) == vague:
            # A worse source may be more specific.
            said = (each.attributes.get(key, vague) for each in trusted)
            merged[key] = next((word for word in said if word != vague), vague)
    return fields_of(merged)


def _has_final_output(observation: StoredRecord) -> bool:
    if observation.source != TRANSCRIPT or observation.fields.stop_reason:
        return observation.fields.output is not None
    return any(reading.fields.stop_reason for reading in observation.other_readings)


def join_calls(observations: Iterable[StoredRecord]) -> list[Call]:
    requests = sorted((each for each in observations if each.record.type in CALL_TYPES), key=time_of)
    joining = _Joining(requests)
    joining.join_variants()
    joining.join_by_id()
    if len({each.source for each in requests}) > 1:
        joining.join_by_counts()
    return sorted(map(Call, joining.groups()), key=lambda call: (call.time, call.id))


class _Joining:
    """Starts with a group for each observation, and merges groups, by the strongest evidence first."""

    def __init__(self, in_time_order: list[StoredRecord]) -> None:
        self._group_of = {observation: [observation] for observation in in_time_order}

    def groups(self) -> list[list[StoredRecord]]:
        return [group for observation, group in self._group_of.items() if group[0] is observation]

    def join_variants(self) -> None:
        """The variants of a conflicting record describe one request."""
        first_of_key: dict[object, StoredRecord] = {}
        for observation in self._group_of:
            if observation.conflicted:
                self._merge(first_of_key.setdefault(source_key(observation), observation), observation)

    def join_by_id(self) -> None:
        """An id is evidence, not proof: where a gateway may have repeated the id, time and usage must agree too."""
        by_id: dict[str, list[StoredRecord]] = {}
        for observation in self._group_of:
            for id in call_ids(observation):
                by_id.setdefault(scoped(id, observation.fields.session), []).append(observation)
        for id, same_id in by_id.items():
            if len(same_id) > 1:
                pairs = list(pairs_within(same_id, MAX_TIME))
                is_unique = is_global_id(id) and not any(self._are_two_of_one_source(*pair) for pair in pairs)
                if not is_unique:
                    pairs = list(pairs_within(same_id, JOIN_WINDOW))
                self._join_closest(pairs, usage_must_agree=not is_unique)

    def join_by_counts(self) -> None:
        """Join observations of different sources that share no id, by equal token counts close in time."""
        by_counts: dict[object, list[StoredRecord]] = {}
        for observation in self._group_of:
            by_counts.setdefault((observation.fields.session, counts_of(observation.fields)), []).append(observation)
        for alike in by_counts.values():
            pairs = [
                (one, other)
                for one, other in pairs_within(alike, JOIN_WINDOW if has_input(alike[0].fields) else SAME_MOMENT)
                if one.source != other.source and not (one.fields.request_id and other.fields.request_id)
            ]
            self._join_closest(pairs, usage_must_agree=True, sources_must_differ=True)

    def _join_closest(
        self,
        pairs: list[tuple[StoredRecord, StoredRecord]],
        *,
        usage_must_agree: bool,
        sources_must_differ: bool = False,
    ) -> None:
        """Merge the groups of each pair, the closest in time first, unless two of their observations disagree."""

        def disagree(one: StoredRecord, other: StoredRecord) -> bool:
            if one.source == other.source and (sources_must_differ or _are_two_requests(one, other)):
                return True
            return _ids_differ(one, other) or (usage_must_agree and _usage_differs(one, other))

        for one, other in sorted(pairs, key=lambda pair: pair[1].time - pair[0].time):
            group, other_group = self._group_of[one], self._group_of[other]
            if group is not other_group and not any(starmap(disagree, product(group, other_group))):
                self._merge(one, other)

    def _are_two_of_one_source(self, one: StoredRecord, other: StoredRecord) -> bool:
        are_apart = self._group_of[one] is not self._group_of[other]
        return one.source == other.source and are_apart and _are_two_requests(one, other)

    def _merge(self, one: StoredRecord, other: StoredRecord) -> None:
        group, absorbed = self._group_of[one], self._group_of[other]
        if group is not absorbed:
            group += absorbed
            self._group_of.update(dict.fromkeys(absorbed, group))


def _are_two_requests(one: StoredRecord, other: StoredRecord) -> bool:
    """Whether two observations of one source, with one id, are plainly two requests."""
    first, second = one.fields, other.fields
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


def may_be_one(call: Call, other: Call) -> bool:
    """Whether two calls that did not join may still be one request: no source saw both, and no ids differ."""
    return (
        abs(call.time - other.time) <= JOIN_WINDOW
        and call.sources.isdisjoint(other.sources)
        and not (call.fields.part_of or other.fields.part_of)
        and not any(_ids_differ(*pair) for pair in product(call.observations, other.observations))
    )


def written_for_an_hour(usage: Fields, *, if_unsaid: bool = False) -> int:
    written = usage.cache_write or 0
    if usage.cache_write_1h is not None:
        return min(written, usage.cache_write_1h)
    return written if usage.cache_ttl == "1h" or if_unsaid else 0
