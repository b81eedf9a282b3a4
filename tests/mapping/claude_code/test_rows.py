"""One assertion for each rule of the mapping. A golden file only shows that nothing changed."""

import pytest

from tests.support import otlp
from tests.support.otlp import chat, event, interaction, span, tool

UNAVAILABLE = "agent_harness.unavailable"
IDENTITY = "agent_harness.source.record.identity"
TOKEN = {"agent_harness.source.instance.id": "process-1"}


@pytest.mark.parametrize(
    ("native", "name", "kind", "operation"),
    [
        (span("interaction", 1, 9), "invoke_agent claude_code", "INTERNAL", "invoke_agent"),
        (chat(1, parent=9), "chat claude-opus-5", "CLIENT", "chat"),
        (tool(1, parent=9), "execute_tool Bash", "INTERNAL", "execute_tool"),
        (span("tool.execution", 1, 9), "agent_harness.tool.execution", "INTERNAL", None),
        (span("tool.blocked_on_user", 1, 9), "agent_harness.tool.permission_wait", "INTERNAL", None),
        (span("hook", 1, 9), "agent_harness.hook", "INTERNAL", None),
        (span("novel", 1, 9, **{"gen_ai.operation.name": "plan"}), "agent_harness.other", "INTERNAL", None),
    ],
)
def test_a_span_keeps_its_ids_parent_and_interval(mapped, native, name, kind, operation):
    record = mapped(native)
    attributes = record.pop("attributes")
    assert record == {
        "record_kind": "span",
        "name": name,
        "trace_id": otlp.TRACE,
        "span_id": "0000000000000001",
        "parent_span_id": "0000000000000009",
        "span_kind": kind,
        "status": "UNSET",
        "start_time": "2026-05-28T20:26:40.000Z",
        "end_time": "2026-05-28T20:26:40.100Z",
        "duration_ms": 100,
    }
    assert attributes.get("gen_ai.operation.name") == operation
    assert (attributes[IDENTITY], attributes["agent_harness.source.namespace"]) == ("native_span", "default")
    assert (attributes["agent_harness.source.name"], attributes["agent_harness.source.version"]) == (
        "claude_code",
        "2.1.280",
    )
    assert (attributes["agent_harness.schema.version"], attributes["agent_harness.content.capture"]) == ("0", "off")


def test_a_known_root_has_a_null_parent(mapped):
    assert mapped(interaction())["parent_span_id"] is None


@pytest.mark.parametrize(
    ("native", "key", "value"),
    [
        (interaction(), "gen_ai.conversation.id", otlp.SESSION),
        (interaction(session=None, **{"gen_ai.conversation.id": "s-1"}), "gen_ai.conversation.id", "s-1"),
        (interaction(**{"interaction.duration_ms": 990}), "agent_harness.duration_ms", 990),
        (interaction(**{"interaction.sequence": 3}), "agent_harness.interaction.sequence", 3),
        (chat(request_id=None, **{"gen_ai.response.id": "req_9"}), "agent_harness.provider.request.id", "req_9"),
        (chat(**{"gen_ai.response.id": "msg_9"}), "gen_ai.response.id", "msg_9"),
        (chat(client_request_id="c-1"), "agent_harness.provider.client_request.id", "c-1"),
        (chat(**{"gen_ai.request.model": "claude-opus-5[1m]"}), "gen_ai.request.model", "claude-opus-5"),
        (chat(model="claude-opus-5[1m]"), "agent_harness.request.long_context", True),
        (chat(**{"gen_ai.response.model": "claude-haiku-4-5"}), "gen_ai.response.model", "claude-haiku-4-5"),
        (chat(**{"gen_ai.system": "anthropic"}), "gen_ai.provider.name", "anthropic"),
        (chat(**{"gen_ai.system": "anthropic"}), "agent_harness.provider.basis", "unverified"),
        (
            chat(**{"gen_ai.system": "anthropic", "anthropic.provider": "bedrock"}),
            "gen_ai.provider.name",
            "aws.bedrock",
        ),
        (chat(**{"anthropic.provider": "mantle"}), "gen_ai.provider.name", "aws.bedrock"),
        (chat(**{"anthropic.provider": "anthropicAws"}), "gen_ai.provider.name", "anthropic"),
        (interaction(), "gen_ai.agent.name", "claude_code"),
        (chat(query_source_safe="agent_classifier"), "agent_harness.request.query_source", "agent_classifier"),
        (chat(**{"anthropic.provider": "firstParty"}), "agent_harness.provider.basis", "client_reported"),
        (
            chat(**{"anthropic.provider": "firstParty", "anthropic.custom_base_url": True}),
            "agent_harness.provider.basis",
            "unverified",
        ),
        (chat(query_source_safe="agent.builtin.Plan"), "agent_harness.request.query_source", "agent.builtin.Plan"),
        (chat(success=False, error_class="api_timeout"), "error.type", "api_timeout"),
        (chat(success=False, error_class="Novel"), "error.type", "_OTHER"),
        (chat(success=False, error="text"), "error.type", "_OTHER"),
        (chat(success=False), "agent_harness.outcome", "failure"),
        (chat(success=False, error_class="aborted"), "agent_harness.outcome", "cancelled"),
        (chat(success=None), "agent_harness.outcome", "unknown"),
        (chat(agent_id="a1", parent_agent_id="a2"), "agent_harness.agent.id", "a1"),
        (chat(agent_id="a1", parent_agent_id="a2"), "agent_harness.agent.parent.id", "a2"),
        (chat(agent_id="areviewer-0123456789abcdef"), "agent_harness.agent.id", "a0123456789abcdef"),
        (chat(attempt=3), "agent_harness.request.attempt_count", 3),
        (chat(attempt=3), "gen_ai.usage.input_tokens", 1000),
        (chat(ttft_ms=40, first_content_ms=55), "agent_harness.latency.first_token_ms", 40),
        (chat(ttft_ms=40, first_content_ms=55), "agent_harness.latency.first_content_ms", 55),
        (chat(effort="xhigh"), "gen_ai.request.reasoning.level", "xhigh"),
        (chat(stop_reason="max_tokens"), "gen_ai.response.finish_reasons", ["max_tokens"]),
        (chat(cost_usd=0.00594), "agent_harness.cost.amount", "0.00594"),
        (chat(cost_usd=0), "agent_harness.cost.amount", "0"),
        (chat(cost_usd=1), "agent_harness.cost.currency", "USD"),
        (chat(cost_usd=1), "agent_harness.cost.basis", "vendor_reported"),
        (chat(cost_usd=1), "agent_harness.cost.source", "claude_code"),
        (tool(tool_use_id=None, **{"gen_ai.tool.call.id": "toolu_9"}), "gen_ai.tool.call.id", "toolu_9"),
        (tool(tool_name="Bash", tool_name_safe="mcp_other"), "gen_ai.tool.name", "mcp_other"),
        (tool(tool_name="mcp__a__b"), "gen_ai.tool.name", "mcp_other"),
        (tool(result_tokens=77), "agent_harness.tool.result_tokens", 77),
        (tool(tool_name="Write"), "agent_harness.phase", "edit"),
        (tool(full_command="pytest"), "agent_harness.phase", "tool"),
        (span("tool.blocked_on_user", 4, decision="reject"), "agent_harness.outcome", "denied"),
        (span("tool.blocked_on_user", 4, decision="cancelled"), "agent_harness.outcome", "cancelled"),
        (span("tool.blocked_on_user", 4, decision="unknown"), "agent_harness.outcome", "unknown"),
        (event("api_request", 1, input_tokens="300"), "agent_harness.usage.uncached_input_tokens", 300),
        (event("api_request", 1, output_tokens=200.0), "gen_ai.usage.output_tokens", 200),
        (event("api_request", 1, cost_usd_micros=5940), "agent_harness.cost.amount", "0.00594"),
        (
            event("api_request", 1, cost_usd={"doubleValue": {}}, cost_usd_micros=7),
            "agent_harness.cost.amount",
            "0.000007",
        ),
        (event("api_request", 1, request_status="failed"), "agent_harness.outcome", "failure"),
        (event("api_request", 1, request_status="novel"), "agent_harness.outcome", "unknown"),
        (
            event("api_request", 1, query_source="agent:custom:mine"),
            "agent_harness.request.query_source",
            "agent.custom",
        ),
        (event("api_error", 1, status_code="undefined"), "agent_harness.outcome", "failure"),
        (event("tool_result", 1, success="false", error_type="Error:ENOENT"), "error.type", "Error_ENOENT"),
        (event("tool_result", 1, use_id="toolu_1"), "gen_ai.tool.call.id", "toolu_1"),
    ],
)
def test_a_field_reaches_its_destination(mapped, native, key, value):
    assert mapped(native)["attributes"][key] == value


@pytest.mark.parametrize(
    ("native", "key", "reason"),
    [
        (interaction(session=None), "gen_ai.conversation.id", "not_observed"),
        (interaction(session="not an id"), "gen_ai.conversation.id", "invalid"),
        (interaction(session="sk-ant-api03-abcdef"), "gen_ai.conversation.id", "invalid"),
        (tool(**{"gen_ai.tool.call.id": "toolu_other"}), "gen_ai.tool.call.id", "invalid"),
        (chat(**{"gen_ai.response.id": "req_other"}), "gen_ai.response.id", "invalid"),
        (chat(**{"gen_ai.request.model": "claude-haiku-4-5"}), "gen_ai.request.model", "invalid"),
        (chat(), "gen_ai.response.model", "not_observed"),
        (chat(query_source="sdk"), "agent_harness.request.query_source", "not_observed"),
        (chat(**{"gen_ai.usage.input_tokens": 1700}), "gen_ai.usage.input_tokens", "invalid"),
        (chat(input_tokens=None, **{"gen_ai.usage.input_tokens": 1000}), "gen_ai.usage.input_tokens", "incomplete"),
        *(
            (chat(output_tokens=bad), "gen_ai.usage.output_tokens", "invalid")
            for bad in (-1, 1.5, 10**12 + 1, True, "many", {"doubleValue": "NaN"}, {"doubleValue": "Infinity"})
        ),
        (chat(ttft_ms=-5), "agent_harness.latency.first_token_ms", "invalid"),
        (chat(cost_usd=10_000.01), "agent_harness.cost.amount", "invalid"),
    ],
)
def test_a_field_that_cannot_be_trusted_is_absent_with_a_reason(mapped, native, key, reason):
    attributes = mapped(native)["attributes"]
    assert (attributes.get(key), attributes[UNAVAILABLE][key]) == (None, reason)


def test_status_and_outcome_are_separate(mapped):
    record = mapped(chat(success=False))
    assert (record["status"], record["attributes"]["agent_harness.outcome"]) == ("UNSET", "failure")


def test_a_tools_result_size_is_no_usage(mapped):
    assert not [key for key in mapped(tool(result_tokens=77))["attributes"] if "usage" in key]


def test_without_a_version_the_dated_fields_are_not_observed(mapped):
    dated = chat(success=False, error_class="api_timeout", effort="high", first_content_ms=5, query_source_safe="sdk")
    attributes = mapped(dated, version=None)["attributes"]
    for key in (
        "agent_harness.source.version",
        "gen_ai.request.reasoning.level",
        "agent_harness.latency.first_content_ms",
        "agent_harness.request.query_source",
    ):
        assert (attributes.get(key), attributes[UNAVAILABLE][key]) == (None, "not_observed")
    assert (attributes["error.type"], attributes["gen_ai.usage.input_tokens"]) == ("_OTHER", 1000)


@pytest.mark.parametrize(
    ("version", "first_content", "effort"),
    [
        ("2.1.99", "not_exposed", "not_exposed"),
        ("2.1.268", "not_observed", "not_exposed"),
        ("2.1.274", "not_observed", "not_observed"),
    ],
)
def test_each_field_is_qualified_by_its_own_version(mapped, version, first_content, effort):
    reasons = mapped(chat(), version=version)["attributes"][UNAVAILABLE]
    assert reasons["agent_harness.latency.first_content_ms"] == first_content
    assert reasons["gen_ai.request.reasoning.level"] == effort


@pytest.mark.parametrize(
    ("service", "app_version", "version"),
    [("my-agent", None, "1.5.0"), ("claude-code-desktop", None, None), ("cowork", "2.1.300", "2.1.300")],
)
def test_a_host_apps_version_is_not_the_clients(mapped, service, app_version, version):
    record = mapped(chat(**{"app.version": app_version}), version="1.5.0", resource={"service.name": service})
    assert record["attributes"].get("agent_harness.source.version") == version


def test_a_sequence_number_is_a_key_only_within_a_process_lifetime(mapped):
    keyed = mapped(event("user_prompt", "007"), resource=TOKEN)["attributes"]
    assert (keyed[IDENTITY], keyed["agent_harness.source.record.id"]) == ("producer_record", "event:7")
    assert mapped(event("user_prompt", 7))["attributes"][IDENTITY] == "unavailable"
    assert mapped(event("user_prompt", None), resource=TOKEN)["attributes"][IDENTITY] == "unavailable"


def test_an_event_has_trace_ids_only_if_the_source_gave_them(mapped):
    assert mapped(event("subagent_completed", 1, duration_ms=900)).keys() == {
        "record_kind",
        "name",
        "time",
        "attributes",
    }
    traced = mapped(event("user_prompt", 1) | {"traceId": otlp.TRACE, "spanId": "0" * 15 + "1"})
    assert (traced["trace_id"], traced["span_id"]) == (otlp.TRACE, "0000000000000001")


def test_an_attempt_keeps_its_own_id_and_has_no_key(pipeline):
    values = otlp.attributes({"attempt": 1, "client_request_id": "first"})
    attempt = {"name": "gen_ai.request.attempt", "timeUnixNano": otlp.at(1), "attributes": values}
    pipeline.spans(chat(client_request_id="final") | {"events": [attempt]}, resource=TOKEN)
    record = pipeline.record("agent_harness.request.attempt")
    assert (record["span_id"], record["attributes"][IDENTITY]) == ("0000000000000002", "unavailable")
    assert record["attributes"]["agent_harness.provider.client_request.id"] == "first"


def test_namespaces_and_realms_keep_keys_apart(pipeline):
    for output, namespace, realm in ((1, "a", "default"), (2, "b", "default"), (4, "a", "team")):
        native = chat(request_id=None, output_tokens=output)
        pipeline.spans(native, resource={"agent_harness.source.namespace": namespace}, realm=realm)
    assert (pipeline.get("identity")["distinct_keys"], pipeline.totals()["tokens"]["output"]) == (3, 7)


def test_variants_that_differ_only_in_kept_names_are_no_conflict(pipeline):
    pipeline.spans(tool(tool_name="mcp__tracker__search"))
    pipeline.keep = pipeline.keep.parse(["mcp"], [])
    pipeline.spans(tool(tool_name="mcp__tracker__search"))
    assert pipeline.get("identity")["identity_state"] == "consistent"
    assert pipeline.record("execute_tool")["attributes"]["agent_harness.mcp.server.name"] == "tracker"


def test_a_public_response_model_wins_over_a_kept_private_request_model(pipeline):
    pipeline.keep = pipeline.keep.parse(["model"], [])
    pipeline.spans(chat(2, model="prod", **{"gen_ai.response.model": "claude-haiku-4-5"}), chat(3, model="prod"))
    groups = pipeline.get("usage", group_by="model")["groups"]
    assert {group["key"]["model"]: group["totals"]["requests"] for group in groups} == {
        "claude-haiku-4-5": 1,
        "prod": 1,
    }


def test_another_producers_records_are_counted_and_not_stored(pipeline):
    document = otlp.traces(chat() | {"name": "GET /cart"}, chat(3))
    document["resourceSpans"][0]["scopeSpans"][0]["scope"]["name"] = "shop"
    pipeline.send("traces", document)
    assert pipeline.record_counts() == {"chat claude-opus-5": 1}
    assert pipeline.get("status")["drops"] == {"foreign_record": 1}


def test_a_gateway_is_no_provider(pipeline):
    pipeline.spans(chat(**{"gen_ai.system": "anthropic", "anthropic.provider": "gateway"}))
    attributes = pipeline.items("records")[0]["attributes"]
    assert "gen_ai.provider.name" not in attributes
    assert attributes["agent_harness.unavailable"]["gen_ai.provider.name"] == "not_exposed"
