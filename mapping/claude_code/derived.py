"""Canonical fields that follow from the copied ones: totals, outcomes and phases."""

from typing import Any

from mapping.claude_code.vocabulary import EDITING_TOOLS, LONG_CONTEXT_SUFFIX, error_class
from mapping.filter.checks import OTHER
from mapping.model import keys, record
from mapping.model.native import Attributes

Values = dict[str, Any]
Unavailable = dict[str, str]
LIVE_REQUESTS = (record.CHAT, record.API_REQUEST, record.API_ERROR)
_WITH_USAGE = (record.CHAT, record.API_REQUEST, record.MESSAGE_COMPLETED, record.COST_REPORTED)
_WITH_PHASE = (record.TOOL, record.TOOL_RESULT, record.TOOL_COMPLETED)
_PROVIDER_OF_ENDPOINT = {"anthropicAws": "anthropic", "mantle": "aws.bedrock"}
_OUTCOME_OF_DECISION = {"accept": "success", "reject": "denied", "cancelled": "cancelled"}


def add_derived(type: str, native: Attributes, values: Values, unavailable: Unavailable) -> None:
    """Add to `values` what follows from them. `unavailable` has the reason for each field that has no value."""
    if type in _WITH_USAGE:
        _add_total_input(values, unavailable)
    if type in LIVE_REQUESTS:
        _add_model_and_provider(native, values, unavailable)
    if type in _WITH_PHASE:
        # Never `verify`: a tool's name does not say what it checked.
        values[keys.PHASE] = "edit" if values.get(keys.TOOL) in EDITING_TOOLS else "tool"

    if type == record.CHAT:
        _correct_request_span(native, values, unavailable)
    elif type == record.API_REQUEST:
        values.setdefault(keys.OUTCOME, "success")
    elif type == record.API_ERROR:
        values[keys.OUTCOME] = "failure"
    elif type == record.TOOL_RESULT and values.get(keys.DECISION) == "reject":
        values[keys.OUTCOME] = "denied"
    elif type in (record.PERMISSION_WAIT, record.TOOL_DECISION):
        values[keys.OUTCOME] = _OUTCOME_OF_DECISION.get(values.get(keys.DECISION, ""), "unknown")

    if values.get(keys.OUTCOME) == OTHER:
        values[keys.OUTCOME] = "unknown"
    if values.get(keys.OUTCOME) == "failure":
        values.setdefault(keys.ERROR_TYPE, OTHER)


def _add_total_input(values: Values, unavailable: Unavailable) -> None:
    """The input is the sum of its three parts. A total that the client sent only checks that sum."""
    claimed = values.pop(keys.INPUT, None)
    parts: list[Any] = [values.get(key) for key in (keys.UNCACHED_INPUT, keys.CACHE_READ, keys.CACHE_WRITE)]
    if None in parts:
        unavailable[keys.INPUT] = "incomplete" if parts.count(None) < len(parts) else "not_observed"
    elif claimed is not None and claimed != sum(parts):
        unavailable[keys.INPUT] = "invalid"
    else:
        values[keys.INPUT] = sum(parts)
        unavailable.pop(keys.INPUT, None)


def _add_model_and_provider(native: Attributes, values: Values, unavailable: Unavailable) -> None:
    model = native.get("model")
    if isinstance(model, str) and model.endswith(LONG_CONTEXT_SUFFIX):
        values[keys.LONG_CONTEXT] = True
    if values.get(keys.PROVIDER) == "gateway":
        del values[keys.PROVIDER]
        unavailable[keys.PROVIDER] = "not_exposed"
    elif provider := values.get(keys.PROVIDER):
        values[keys.PROVIDER] = _PROVIDER_OF_ENDPOINT.get(provider, provider)
        # `gen_ai.system` says "anthropic" whatever stands behind a proxy.
        direct = "anthropic.provider" in native and native.get("anthropic.custom_base_url") is not True
        values[keys.PROVIDER_BASIS] = "client_reported" if direct else "unverified"


def _correct_request_span(native: Attributes, values: Values, unavailable: Unavailable) -> None:
    if values.get(keys.ERROR_TYPE) == OTHER and (general := error_class(native.get("error.type"))) not in (None, OTHER):
        # The client's own class is not listed yet, but the API's is.
        values[keys.ERROR_TYPE] = general
        unavailable.pop(keys.ERROR_TYPE, None)
    if values.get(keys.ERROR_TYPE) == "aborted":
        values[keys.OUTCOME] = "cancelled"
    response_id = values.get(keys.MESSAGE_ID)
    if response_id and (response_id == values.get(keys.REQUEST_ID) or not response_id.startswith("msg_")):
        # Older clients repeat the request header under this key.
        del values[keys.MESSAGE_ID]
        if "request_id" not in native:
            values[keys.REQUEST_ID] = response_id
        unavailable[keys.MESSAGE_ID] = "not_exposed" if values.get(keys.REQUEST_ID) == response_id else "invalid"
