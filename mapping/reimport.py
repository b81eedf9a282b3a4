"""Reads exported records back, through the same value checks as the wire."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache, partial
from typing import Any, get_args

from mapping.canonical import AGENT, PROFILE_KEY, UNAVAILABLE_KEY, VERSION_KEY
from mapping.claude_code import vocabulary
from mapping.claude_code.allowlist.events import EVENTS, UNLISTED_EVENT
from mapping.claude_code.allowlist.metrics import METRICS
from mapping.claude_code.allowlist.spans import SPAN_EVENTS, SPANS
from mapping.claude_code.allowlist.transcripts import HISTORY
from mapping.claude_code.telemetry import identify_event, valid_ids
from mapping.filter import checks, names
from mapping.filter.checks import Check
from mapping.filter.ids import with_todays_ids
from mapping.filter.names import Keep, person_digest
from mapping.lenient_json import whole_as_int
from mapping.model import keys, record
from mapping.model.record import Batch, Drop, Erasure, Identity, Point, SafeRecord, Temporality

_KNOWN_PROFILE = re.compile(r"claude_code/[1-9]\d{0,3}", re.ASCII)
_REASONS = ("not_exposed", "not_observed", "not_applicable", "redacted", "incomplete", "invalid")
_HEX_ID = re.compile(r"([0-9a-fA-F]{16}){1,2}")
_INVALID_ID = b"?"  # no id has this length
_TIME = re.compile(r"(.{19})(?:[.,](\d{1,9})0*)?(Z|[-+]\d\d(?::?\d\d)?)", re.ASCII)


def read_batch(documents: Iterable[Mapping[str, Any]], keep: Keep) -> Batch:
    """Read exported records and counter points. A file is trusted no more than the wire."""
    batch = Batch()
    for document in documents:
        read = _read_point if document.get("record_kind") == "counter" else _read_record
        is_whole = isinstance(document.get("name"), str) and isinstance(document.get("attributes"), dict)
        fault = read(document, keep, batch) if is_whole else Drop.MALFORMED_RECORD
        if fault:
            batch.dropped[fault] += 1
    return batch


def own_attributes(document: Mapping[str, Any]) -> dict[str, Any]:
    """Return an exported record's attributes, without the agent's name that the export adds to an interaction."""
    attributes: dict[str, Any] = document["attributes"]
    if document["name"] == f"{record.INTERACTION} {AGENT}" and attributes.get(keys.AGENT_NAME) == AGENT:
        return {key: value for key, value in attributes.items() if key != keys.AGENT_NAME}
    return attributes


def read_erasure(document: Mapping[str, Any]) -> Erasure | None:
    """Return None if a value is invalid."""
    hashes, before = document.get("tombstones", []), document.get("pruned_before")
    if not isinstance(hashes, list) or any(len(_id(each)) != 8 for each in hashes):
        return None
    if before is not None and not _nanoseconds(before):
        return None
    return Erasure({int.from_bytes(_id(each), signed=True) for each in hashes}, _nanoseconds(before))


def _read_record(document: Mapping[str, Any], keep: Keep, batch: Batch) -> Drop | None:
    kind, type, native = document.get("record_kind"), document["name"].partition(" ")[0], own_attributes(document)
    is_span, absent = kind == "span", native.get(UNAVAILABLE_KEY) or {}
    allowed = _checks_by_type(is_span).get(type)
    # A program that cuts nested values short leaves a text in place of the map of unavailable fields. Without that
    # map, the record would conflict with its original.
    if kind not in ("span", "event") or allowed is None or not isinstance(absent, dict):
        return Drop.MALFORMED_RECORD
    time = _nanoseconds(document.get("start_time" if is_span else "time"))
    end = _nanoseconds(document.get("end_time")) if is_span else 0
    if not time or (is_span and end < time):
        return Drop.INVALID_TIME
    trace_id, span_id, parent = (_id(document.get(key)) for key in ("trace_id", "span_id", "parent_span_id"))
    if (is_span or trace_id or span_id or parent) and not valid_ids(trace_id, span_id, parent):
        return Drop.INVALID_ID
    values = _checked(with_todays_ids(type, native), allowed, keep, batch.dropped)
    if (identity := _identity(type, is_span, values)) is None:
        return Drop.INVALID_ID
    status, profile = document.get("status"), native.get(PROFILE_KEY)
    absences = [(key, why) for key, why in absent.items() if (key in allowed or key == "end_time") and why in _REASONS]
    batch.records.append(
        SafeRecord(
            type=type,
            identity=identity,
            time=time,
            attributes=values,
            version=checks.client_version(native.get(VERSION_KEY)),
            unavailable=tuple(sorted(absences)),
            namespace=checks.chosen_id(native.get(keys.NAMESPACE)) or record.DEFAULT_NAMESPACE,
            trace_id=trace_id,
            span_id=span_id,
            parent_span_id=parent,
            end=end,
            status=(status if status in ("OK", "ERROR") else "UNSET") if is_span else None,
            # The profile stays, since under today's profile the record could conflict with a newer reading.
            profile=profile if isinstance(profile, str) and _KNOWN_PROFILE.fullmatch(profile) else record.PROFILE,
        )
    )
    return None


def _read_point(document: Mapping[str, Any], keep: Keep, batch: Batch) -> Drop | None:
    rule = METRICS.get(document["name"].removeprefix("claude_code."))
    time, value = _nanoseconds(document.get("time")), checks.amount(document.get("value"))
    temporality: Any = document.get("temporality")
    if rule is None or not time or value is None or temporality not in get_args(Temporality):
        return Drop.INVALID_POINT
    allowed = rule.checks | dict.fromkeys((keys.NAMESPACE, keys.INSTANCE), checks.chosen_id)
    values = tuple(sorted(_checked(document["attributes"], allowed, keep, batch.dropped).items()))
    batch.points.append(Point(rule.type, values, temporality, _nanoseconds(document.get("start_time")), time, value))
    return None


def _checked(
    native: dict[str, Any], allowed: Mapping[str, Check], keep: Keep, dropped: Counter[Drop]
) -> dict[str, Any]:
    values = {}
    for key, raw in native.items():
        accept = person_digest if key == keys.PERSON else names.chosen_name if names.is_name(key) else allowed.get(key)
        if names.is_name(key) and not keep.allows(key):
            dropped[Drop.NAME_NOT_KEPT] += 1
        elif accept:
            if (value := accept(whole_as_int(raw))) is None:
                dropped[Drop.INVALID_VALUE] += 1
            else:
                values[key] = value
    if values.get(keys.OUTCOME) == checks.OTHER:
        values[keys.OUTCOME] = "unknown"
    return values


def _identity(type: str, is_span: bool, values: dict[str, Any]) -> Identity | None:
    """Work the identity out again, so that a file cannot claim a key that the record does not have."""
    if type.startswith("ai."):
        return "history_record" if keys.RECORD_ID in values else None
    values.pop(keys.RECORD_ID, None)
    instance = values.pop(keys.INSTANCE, None)
    return "native_span" if is_span else identify_event(values, instance)


def _nanoseconds(text: object) -> int:
    found = _TIME.fullmatch(text.upper()) if isinstance(text, str) else None
    whole = found and checks.timestamp(found[1] + found[3])
    time = whole + int((found[2] or "").ljust(9, "0")) if found and whole else 0
    return time if time <= checks.MAX_TIME else 0


def _id(text: object) -> bytes:
    if text is None:
        return b""
    return bytes.fromhex(text) if isinstance(text, str) and _HEX_ID.fullmatch(text) else _INVALID_ID


_DERIVED_CHECKS: dict[str, Check] = {
    keys.INPUT: partial(checks.count, most=3 * checks.MAX_COUNT),  # the sum of three counts
    keys.COST: checks.dollars,
    keys.OUTCOME: vocabulary.outcome,
    keys.ERROR_TYPE: vocabulary.error_class,
    keys.PHASE: checks.one_of("edit tool"),
    keys.LONG_CONTEXT: checks.flag,
    keys.PROVIDER_BASIS: checks.one_of("client_reported unverified"),
    keys.SESSION: checks.opaque_id,
    keys.HOST_APP: vocabulary.host_app,
    keys.INSTANCE: checks.chosen_id,
    keys.RECORD_ID: checks.chosen_id,
}


@cache
def _checks_by_type(is_span: bool) -> dict[str, dict[str, Check]]:
    rules = [*SPANS.values()] if is_span else [*EVENTS.values(), *SPAN_EVENTS.values(), *HISTORY]
    found = {rule.type: rule.checks | _DERIVED_CHECKS for rule in [*rules, UNLISTED_EVENT]}
    if not is_span:
        of_spans = _checks_by_type(True)
        found[record.UNFINISHED] = {key: check for allowed in of_spans.values() for key, check in allowed.items()}
        found[record.UNFINISHED][keys.INTENDED_TYPE] = checks.one_of(" ".join(of_spans))
    return found
