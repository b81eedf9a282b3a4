"""Records as JSON in the agent-loop v0 envelope."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec

from mapping.filter import names
from mapping.model import keys, record
from mapping.model.durations import SECOND
from mapping.model.record import Batch, Erasure, Point, SafeRecord

AGENT = "claude_code"
_OPERATIONS = (record.INTERACTION, record.CHAT, record.TOOL)
_TOMBSTONES_A_LINE = 1000
UNAVAILABLE_KEY = "agent_harness.unavailable"
VERSION_KEY = "agent_harness.source.version"
_IDENTITY = "agent_harness.source.record.identity"
PROFILE_KEY = "agent_harness.normalization.profile"


def rfc3339(nanoseconds: int) -> str:
    seconds, fraction = divmod(nanoseconds, SECOND)
    digits = f"{fraction:09}".removesuffix("000").removesuffix("000")
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", f".{digits}Z")


def record_name(item: SafeRecord) -> str:
    if item.type == record.INTERACTION:
        return f"invoke_agent {AGENT}"
    subject = {record.CHAT: keys.REQUEST_MODEL, record.TOOL: keys.TOOL}.get(item.type, "")
    return f"{item.type} {item.attributes[subject]}" if subject in item.attributes else item.type


def canonical_attributes(item: SafeRecord) -> dict[str, Any]:
    """Return the record's own attributes, with those that follow from its envelope."""
    values = dict(item.attributes)
    if item.type in _OPERATIONS:
        values["gen_ai.operation.name"] = item.type
    if item.type == record.INTERACTION:
        values.setdefault(keys.AGENT_NAME, AGENT)
    if keys.STOP_REASON in values:
        values["gen_ai.response.finish_reasons"] = [values[keys.STOP_REASON]]
    if keys.COST in values:
        values["agent_harness.cost.currency"] = "USD"
        values["agent_harness.cost.basis"] = "vendor_reported"
        values["agent_harness.cost.source"] = "claude_code"
    if item.identity == "history_record":
        values["agent_harness.provenance.mode"] = "history"
        values["agent_harness.provenance.confidence"] = "reduced"
    unavailable = dict(item.unavailable)
    if item.version:
        values[VERSION_KEY] = item.version
    else:
        unavailable[VERSION_KEY] = "not_observed"
    return values | {
        "agent_harness.schema.version": "0",
        "agent_harness.source.name": "claude_code",
        keys.NAMESPACE: item.namespace,
        _IDENTITY: item.identity,
        PROFILE_KEY: item.profile,
        "agent_harness.content.capture": "redacted" if any(map(names.is_name, item.attributes)) else "off",
        UNAVAILABLE_KEY: unavailable,
    }


def to_json(item: SafeRecord) -> dict[str, Any]:
    document: dict[str, Any] = {"record_kind": item.kind, "name": record_name(item)}
    if item.trace_id:
        document |= {"trace_id": item.trace_id.hex(), "span_id": item.span_id.hex()}
    if item.end or item.parent_span_id:
        document["parent_span_id"] = item.parent_span_id.hex() or None
    if item.end:
        document |= {
            "span_kind": "CLIENT" if item.type == record.CHAT else "INTERNAL",
            "status": item.status,
            "start_time": rfc3339(item.time),
            "end_time": rfc3339(item.end),
            "duration_ms": (item.end - item.time) / 1e6,
        }
    else:
        document["time"] = rfc3339(item.time)
    return document | {"attributes": canonical_attributes(item)}


def point_to_json(point: Point) -> dict[str, Any]:
    return {
        "record_kind": "counter",
        "name": point.name,
        "temporality": point.temporality,
        "start_time": rfc3339(point.start),
        "time": rfc3339(point.time),
        "value": point.value,
        "attributes": dict(point.attributes),
    }


def batch_to_json(batch: Batch) -> bytes:
    """Return an array of the objects that `export` writes. `mapping.reimport.read_batch` reads the array back."""
    return msgspec.json.encode([*map(to_json, batch.records), *map(point_to_json, batch.points)])


def erasure_to_json(erasure: Erasure) -> Iterator[dict[str, Any]]:
    """Hashes are written as text, since many programs round a 64-bit number."""
    if erasure.horizon:
        yield {"record_kind": "erasure", "pruned_before": rfc3339(erasure.horizon)}
    hashes = [key.to_bytes(8, signed=True).hex() for key in erasure.tombstones]
    for at in range(0, len(hashes), _TOMBSTONES_A_LINE):
        yield {"record_kind": "erasure", "tombstones": hashes[at : at + _TOMBSTONES_A_LINE]}
