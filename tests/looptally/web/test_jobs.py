"""docs/jobs.md over HTTP, on pages and in the terminal."""

import json

from tests.support import otlp
from tests.support.commands import looptally
from tests.support.pipeline import Pipeline


def test_a_loops_otlp_holds_its_canonical_spans(turns):
    (listed,) = turns.items("loops?session=two")
    request = turns.get(f"loops/{listed['id'][:8]}/otlp")
    (resource,) = otlp.REQUESTS["traces"].FromString(otlp.as_protobuf("traces", request)).resource_spans

    def of_otlp(span):
        parent = span.parent_span_id.hex() or None
        return span.name, span.trace_id.hex(), span.span_id.hex(), parent, {each.key for each in span.attributes}

    canonical = [
        (span["name"], span["trace_id"], span["span_id"], span["parent_span_id"], set(span["attributes"]))
        for span in turns.get(f"loops/{listed['id']}")["spans"]
    ]
    assert len(canonical) == 4
    assert list(map(of_otlp, resource.scope_spans[0].spans)) == canonical
    assert {span["kind"] for span in request["resourceSpans"][0]["scopeSpans"][0]["spans"]} == {1, 3}
    assert turns.request("GET", "/api/v1/loops/0123456789abcdef/otlp").status == 404


def test_a_label_is_known_if_it_is_kept_or_stored(start_server):
    server = start_server("--label", "job.id")
    with Pipeline(server.db, label="team.id") as pipeline:
        pipeline.spans(otlp.interaction(), resource={"team.id": "web"})
    for route in ("/api/v1/loops", "/loops"):
        statuses = [server.request("GET", f"{route}?label={key}=x").status for key in ("team.id", "job.id", "jobid")]
        assert statuses == [200, 200, 422]


def test_the_pages_take_the_filters(turns):
    (open_loop,) = turns.items("loops?session=three")
    (ended,) = turns.items("loops?session=two")
    for query in ("complete=false&state=unknown", f"trace_id={open_loop['trace_id']}"):
        page = turns.request("GET", f"/loops?since=all&{query}").body.decode()
        assert (open_loop["id"] in page, ended["id"] in page) == (True, False)
    assert ended["id"] not in turns.request("GET", "/loops?since=all&complete=true").body.decode()
    for page in ("", "usage", "why", "tools", "sessions"):
        assert turns.request("GET", f"/{page}?since=all&trace_id={ended['trace_id']}").status == 200


def test_the_terminal_takes_the_filters(tmp_path):
    db, killed = tmp_path / "jobs.db", "cd" * 16
    with Pipeline(db) as pipeline:
        pipeline.spans(otlp.interaction(), otlp.chat(2), otlp.chat(3, trace=killed, session="other"))

    def traces(*options):
        return [
            loop["trace_id"] for loop in json.loads(looptally("loops", "--db", db, "--json", *options).out)["items"]
        ]

    assert traces("--complete") == traces("--state", "ended") == [otlp.TRACE]
    assert traces("--no-complete") == traces("--trace-id", killed) == [killed]
