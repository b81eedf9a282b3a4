import pytest

from tests.support.otlp import USAGE, chat, event, interaction


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ("", "rootless monday sunday january"),
        ("sort=cost", "january rootless monday sunday"),
        ("sort=duration", "monday january sunday rootless"),
        ("session=one", "sunday january"),
        ("session=one&sort=cost", "january sunday"),
        ("session=two&session=three", "rootless monday"),
        ("session=on", ""),
        ("model=claude-haiku-4-5", "sunday"),
        ("model=claude-haiku-4", ""),
        ("tool=Bash", "sunday january"),
        ("outcome=failure", "monday sunday"),
        ("tool=Bash&outcome=failure", "sunday"),
        ("tool=Edit&outcome=success", ""),
        ("gap=root_missing", "rootless"),
        ("gap=conflict", ""),
        ("client_version=2.1.358", "rootless monday"),
        ("query_source=sdk", "sunday january"),
        ("label=team.id=data&model=claude-opus-5&outcome=failure", "monday"),
        ("kind=command", ""),
        ("worked=false", ""),
        ("realm=other", ""),
        ("since=2026-02-01T18:20:00Z&until=2026-02-02T00:10:00Z", "sunday"),
        ("since=2026-02-01T18:20:00.000000001Z&until=2026-02-02T00:10:00.000000001Z", "monday"),
        ("since=2026-02-01&until=2026-02-02", "sunday"),
        ("since=2026-02-01&until=2026-02-02&tz=America/New_York", "monday sunday"),
        ("until=2026-02-01T01:00:00%2B01:00", "january"),
        ("since=0001-01-01&until=9999-12-31", "rootless monday sunday january"),
        ("model=%27%20OR%201=1--&session=%25", ""),
    ],
)
def test_filters_and_sorts(loop_names, query, names):
    assert loop_names(query) == names.split()


def test_a_loop_without_a_root_has_no_interval(turns):
    (loop,) = turns.items("loops?session=three")
    assert (loop["start_time"], loop["duration_ms"], loop["time_ms"], loop["after_ms"]) == (None,) * 4
    assert (loop["state"], loop["totals"]["bound"]) == ("unknown", "lower")


def test_a_loop_shows_its_tree_calls_and_tool_calls(turns):
    (listed,) = turns.items("loops?session=two")
    loop = turns.get(f"loops/{listed['id']}")
    assert {key: loop[key] for key in listed} == listed
    assert loop["time_ms"] == {"permission_wait": 0, "model": 500, "tool": 200, "other": 8300}
    assert {item["name"]: item["parent_span_id"] and int(item["parent_span_id"]) for item in loop["spans"]} == {
        "invoke_agent claude_code": None,
        "chat claude-opus-5": 1,
        "execute_tool Edit": 1,
        "agent_harness.tool.execution": 3,
    }
    ((call,), (used,)) = loop["calls"], loop["tool_calls"]
    assert (call["request_id"], call["cost"]) == ("req_3", {"usd": "0.2", "basis": "vendor_reported"})
    assert (used["name"], used["outcome"], used["execution_ms"]) == ("Edit", "failure", 200)


@pytest.mark.parametrize("id", ["0123456789abcdef", "nothing", "%00", "f" * 5000])
def test_an_unknown_loop_is_not_found(turns, id):
    reply = turns.request("GET", f"/api/v1/loops/{id}")
    assert (reply.status, reply.json()) == (404, {"message": "there is no turn with this id"})


@pytest.mark.parametrize("sort", ["time", "cost", "duration"])
def test_pages_hold_each_loop_once_although_all_tie(pipeline, sort):
    for realm in ("a", "b"):
        pipeline.spans(*(interaction(trace=f"{number:032x}") for number in range(1, 12)), realm=realm)
    paged = [loop["id"] for loop in pipeline.items("loops", limit=3, sort=sort)]
    assert paged == [loop["id"] for loop in pipeline.items("loops", sort=sort)]
    assert len(set(paged)) == 22


def test_a_new_loop_does_not_shift_the_next_page(pipeline):
    pipeline.spans(*(interaction(number, (number * 2000, number * 2000 + 1)) for number in (1, 2, 3)))
    first = pipeline.get("loops", limit=2)
    pipeline.spans(interaction(4, (8000, 8001)))
    rest = pipeline.get("loops", cursor=first["next_cursor"])["items"]
    assert rest == pipeline.items("loops")[3:]


def test_nested_lists_are_paged_past_a_thousand(pipeline):
    pipeline.spans(interaction(), *(chat(number) for number in range(2, 1004)))
    (listed,) = pipeline.items("loops")
    first = pipeline.loop(listed["id"])
    second = pipeline.loop(listed["id"], cursor=first["next_cursor"])
    assert (len(first["calls"]), len(second["calls"]), second["next_cursor"]) == (1000, 2, None)
    assert len({call["request_id"] for call in first["calls"] + second["calls"]}) == 1002
    assert first["totals"]["requests"] == 1002


def test_an_id_keeps_resolving_after_loops_merge(pipeline):
    pipeline.events(event("api_request", 1, 100, request_id="req_2", **{"prompt.id": "p1"}, **USAGE))
    (early,) = pipeline.items("loops")
    pipeline.spans(interaction(), chat(2))
    (merged,) = pipeline.items("loops")
    assert merged["id"] != early["id"]
    assert pipeline.loop(early["id"])["id"] == merged["id"]
    assert (merged["sources"], merged["totals"]["requests"]) == (["span", "event"], 1)
