"""What a viewer gets when a recording of the real client passes through `serve --forward`."""

from collections import Counter

import pytest

from tests.looptally.forwarding.viewer import attributes
from tests.support import otlp
from tests.support.captures import BASIC, Capture
from tests.support.server import eventually

USAGE = {
    "input": "gen_ai.usage.input_tokens",
    "output": "gen_ai.usage.output_tokens",
    "cache_read": "gen_ai.usage.cache_read.input_tokens",
    "cache_write": "gen_ai.usage.cache_creation.input_tokens",
}


def forwarded(server, viewer):
    server.totals()
    eventually(lambda: server.get("status")["forwarding"]["pending_spans"] == 0)
    return [attributes(span) for span in viewer.spans]


@pytest.mark.parametrize(
    "capture", [Capture("2.1.100-basic-protobuf"), Capture("2.1.267-basic-protobuf"), BASIC], ids=str
)
def test_a_viewer_counts_the_served_tokens_and_each_tool_once(start_server, viewer, capture):
    server = start_server("--forward", viewer.url)
    server.replay(capture)
    server.replay(capture)
    spans, expected = forwarded(server, viewer), capture.expected("live")
    for name, key in USAGE.items():
        assert sum(span.get(key, 0) for span in spans) == expected["tokens"][name]
    requests = [span for span in spans if span.get("gen_ai.operation.name") == "chat"]
    assert {key for span in spans for key in span if key.startswith("gen_ai.usage.")} == set(USAGE.values())
    assert [span for span in spans if {"gen_ai.request.model", *USAGE.values()} & span.keys()] == requests
    assert len(requests) == expected["requests"]
    tools = [span["gen_ai.tool.name"] for span in spans if {"gen_ai.tool.name", "gen_ai.tool.call.id"} & span.keys()]
    assert Counter(tools) == {"Bash": 3, "Read": 2, "Edit": 1, "Write": 1}
    if capture == BASIC:
        failed = [span for span in spans if "error.type" in span]
        assert {span["agent_harness.tool.name"] for span in failed} == {"Bash", "Read"}
        assert sum(span["llm.cost.total"] for span in requests) == pytest.approx(expected["cost_usd"])


def test_spans_keep_their_envelope_and_none_of_the_content(start_server, viewer):
    server = start_server("--forward", viewer.url)
    capture = Capture("2.1.358-contenton-protobuf")
    server.replay(capture)
    forwarded(server, viewer)
    traces = [export.body for export in capture.exports() if export.signal == "traces"]
    resources = [resource for body in traces for resource in otlp.REQUESTS["traces"].FromString(body).resource_spans]
    native = [span for resource in resources for scope in resource.scope_spans for span in scope.spans]

    def envelopes(spans):
        return sorted(
            (s.trace_id, s.span_id, s.parent_span_id, s.start_time_unix_nano, s.end_time_unix_nano, s.status.code)
            for s in spans
        )

    assert envelopes(viewer.spans) == envelopes(native)
    assert b"CANARY" in b"".join(traces)
    assert b"CANARY" not in b"".join(request.body for request in viewer.requests)


def test_the_options_reach_the_viewer_and_a_clean_stop_sends_the_rest(start_server, viewer):
    secret = {"LOOPTALLY_FORWARD_HEADER": "Authorization=Basic CANARY==\nx-langfuse-ingestion-version=4"}
    server = start_server("--forward", viewer.url, "--forward-cache-write-key", "cache_write", env=secret)
    server.send("traces", otlp.traces(otlp.chat()))
    assert server.stop() == 0
    [span] = map(attributes, viewer.spans)
    assert span["gen_ai.usage.cache_write.input_tokens"] == otlp.USAGE["cache_creation_tokens"]
    assert USAGE["cache_write"] not in span
    assert viewer.requests[0].headers["Authorization"] == "Basic CANARY=="
    assert viewer.requests[0].headers["x-langfuse-ingestion-version"] == "4"
    assert b"CANARY" not in server.written()
