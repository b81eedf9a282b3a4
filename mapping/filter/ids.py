"""Builds the keys of transcript records, and turns ids that version 0.1.0 stored whole into today's digests."""

from collections.abc import Mapping
from typing import Any

from mapping.filter import checks
from mapping.model import keys, record

_CHECK_OF_ID = {
    **dict.fromkeys((keys.SESSION, keys.REQUEST_ID, keys.MESSAGE_ID, keys.PROMPT_ID), checks.opaque_id),
    **dict.fromkeys((keys.LINE_ID, keys.TURN_ID, keys.TRANSCRIPT_PROMPT_ID), checks.opaque_id),
    **dict.fromkeys((keys.TOOL_CALL_ID, keys.LAUNCHED_BY), checks.tool_use_id),
    **dict.fromkeys((keys.AGENT_ID, keys.PARENT_AGENT_ID, keys.LAUNCHED_AGENT), checks.agent_id),
    **dict.fromkeys((keys.CLIENT_REQUEST_ID, keys.WORKFLOW_RUN), checks.opaque_id),
}
_PART_LENGTH = 60


def record_id(native_id: str, qualifier: str) -> str:
    """Return the key of a record whose native id may repeat. Both parts have passed an id check."""
    return f"{native_id[:_PART_LENGTH]}:{qualifier[:_PART_LENGTH]}"


def with_todays_ids(type: str, attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Put digests where version 0.1.0 kept an id whole, so that the record joins today's reading and shows no name."""
    values = dict(attributes)
    for key in values.keys() & _CHECK_OF_ID.keys():
        values[key] = _CHECK_OF_ID[key](values[key]) or values[key]
    if isinstance(asked := values.get(keys.ASKED_TOOL_IDS), list):
        values[keys.ASKED_TOOL_IDS] = [checks.tool_use_id(each) or each for each in asked]
    if type.startswith("ai.") and isinstance(stored := values.get(keys.RECORD_ID), str):
        values[keys.RECORD_ID] = _todays_record_id(type, stored, attributes)
    for key in values.keys() & {keys.PART_OF, keys.FOLLOWS}:
        if isinstance(other := values[key], str):
            values[key] = _todays_record_id(type, other, {})
    return values


def _todays_record_id(type: str, stored: str, attributes: Mapping[str, Any]) -> str:
    """Check both parts of a key from `record_id`. The key may hold a shortened id, so an attribute's id is better."""
    is_tool = type == record.TOOL_COMPLETED
    check = checks.tool_use_id if is_tool else checks.opaque_id
    is_qualified = ":" in stored and type in (record.TOOL_COMPLETED, record.MESSAGE_COMPLETED, record.COST_REPORTED)
    native_id, _, qualifier = stored.rpartition(":") if is_qualified else (stored, "", "")
    whole = attributes.get(keys.TOOL_CALL_ID if is_tool else keys.MESSAGE_ID)
    checked = check(whole if isinstance(whole, str) and whole[:_PART_LENGTH] == native_id else native_id) or ""
    if is_qualified:
        return record_id(checked, checks.opaque_id(qualifier) or "")
    return checked
