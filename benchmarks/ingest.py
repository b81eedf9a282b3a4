"""CPU time from an export's arrival until usage counts it: by transport, for one huge loop and for a long session."""

import base64
import json
import statistics
import time

import grpc
from google.protobuf import json_format

from benchmarks.measure import cpu_to_ingest, cpu_until_counted, report, serving
from benchmarks.workload import Export, exports
from tests.support import otlp
from tests.support.server import JSON, SERVICES

RECORDS, ROUNDS = 60_000, 3


def floor_seconds(load: list[Export]) -> float:
    """The least that Python could do: parse the requests and read each attribute once."""
    start = time.process_time()
    for export in load:
        for origin in otlp.REQUESTS["traces"].FromString(export.body).resource_spans:
            for span in origin.scope_spans[0].spans:
                {item.key: getattr(item.value, item.value.WhichOneof("value")) for item in span.attributes}
    return time.process_time() - start


def as_json(export: Export) -> Export:
    def with_hex_ids(node: dict[str, str]) -> dict[str, str]:
        ids = node.keys() & {"traceId", "spanId", "parentSpanId"}
        return node | {key: base64.b64decode(node[key]).hex() for key in ids}

    message = otlp.REQUESTS[export.signal].FromString(export.body)
    document = json_format.MessageToDict(message, use_integers_for_enums=True)
    document = json.loads(json.dumps(document), object_hook=with_hex_ids)
    return export._replace(body=json.dumps(document, separators=(",", ":")).encode())


def over_http(load: list[Export], **options: dict[str, str]) -> float:
    with serving() as server:
        return cpu_to_ingest(server, load, **options)


def over_grpc(load: list[Export]) -> float:
    with (
        serving() as server,
        grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}", [("grpc.enable_http_proxy", 0)]) as channel,
        cpu_until_counted(server, sum(export.requests for export in load)) as seconds,
    ):
        for export in load:
            channel.unary_unary(f"/opentelemetry.proto.collector.{SERVICES[export.signal]}/Export")(export.body)
    return seconds[0]


def transports() -> None:
    spans, mixed = list(exports(RECORDS, signals=("traces",))), list(exports(RECORDS))
    in_json = [as_json(export) for export in mixed]
    rounds = [
        (floor_seconds(spans), over_http(spans), over_http(mixed), over_http(in_json, headers=JSON), over_grpc(mixed))
        for _ in range(ROUNDS)
    ]
    floor, spans_alone, protobuf, text, remote_call = map(statistics.median, zip(*rounds, strict=True))
    report("spans alone", sum(export.records for export in spans) / spans_alone, "spans a CPU second", least=5000)
    report("spans alone, beside the floor", floor / spans_alone, least=0.25)
    report("spans with their log events", sum(export.stored for export in mixed) / protobuf, "records a CPU second")
    report("JSON beside HTTP protobuf", protobuf / text, least=0.7)
    report("gRPC beside HTTP protobuf", protobuf / remote_call, least=0.7)


def huge_loop(size: int = 10_000, at_a_time: int = 5) -> None:
    spans = []
    for number in range(2, size + 1, 4):
        start = number * 100
        spans += [
            otlp.chat(number, (start, start + 100), input_tokens=number),
            otlp.span("tool.blocked_on_user", number + 1, number + 3, (start + 100, start + 150), decision="accept"),
            otlp.span("tool.execution", number + 2, number + 3, (start + 150, start + 300), success=True),
            otlp.tool(number + 3, (start + 100, start + 300)),
        ]
    spans.append(otlp.interaction(1, (0, size * 100 + 1000)))
    load = []
    for at in range(0, len(spans), at_a_time):
        part = spans[at : at + at_a_time]
        requests = sum(span["name"].endswith("llm_request") for span in part)
        load.append(Export("traces", otlp.as_protobuf("traces", otlp.traces(*part)), len(part), len(part), requests))
    report(f"a loop of {size:,} spans, {at_a_time} at a time", over_http(load), "CPU seconds", most=5)


def long_session(turns: int = 1000, sample: int = 100) -> None:
    """Each turn is folded before the next comes, as when someone watches."""
    seconds = []
    with serving() as server:
        for first in range(0, turns, sample):
            with cpu_until_counted(server, sample * 8) as spent:
                for turn in range(first, first + sample):
                    start, trace = turn * 60_000, f"{turn + 1:032x}"
                    calls = [
                        otlp.chat(n, (start + n, start + n + 1), trace=trace, request_id=f"req_{turn}_{n}")
                        for n in range(2, 10)
                    ]
                    server.send("traces", otlp.traces(*calls, otlp.interaction(1, (start, start + 20), trace=trace)))
                    server.get("identity")
            seconds += spent
    report(f"a session's last {sample} of {turns:,} turns beside its first", seconds[-1] / seconds[0], "times the CPU")


def main() -> None:
    transports()
    huge_loop()
    long_session()


if __name__ == "__main__":
    main()
