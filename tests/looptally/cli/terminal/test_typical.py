from tests.looptally.cli.terminal.reading import row, sheet
from tests.support import otlp
from tests.support.commands import looptally


def test_two_client_versions_are_compared_by_their_usual_turn(db, pipeline):
    turns = [("2.1.280", 0.1, 1), ("2.1.280", 0.2, 2), ("2.1.280", 9.0, 50), ("2.1.358", 0.5, 4)]
    for number, (version, cost, seconds) in enumerate(turns, 1):
        ms, trace = (number * 100_000, number * 100_000 + seconds * 1000), f"{number:032x}"
        spans = [
            otlp.interaction(1, ms, trace=trace),
            otlp.chat(2, ms, trace=trace, request_id=f"req_{number}", cost_usd=cost, ttft_ms=100 * seconds),
        ]
        spans += [otlp.chat(3, ms, trace=trace, request_id="req_failed", success=False, cost_usd=0.0)] * (number == 1)
        pipeline.spans(*spans, resource={"service.version": version})
    asked = ("usage", "--since", "all", "--group-by")
    shown = looptally(*asked, "client_version").out.partition("What is typical")[2]
    assert row(shown, "2.1.280")[1:] == ["3", "$0.200", "2.0 s", "200 ms", "25.0%"]
    assert row(shown, "2.1.358")[1:] == ["1", "$0.500", "4.0 s", "400 ms", "0.0%"]
    assert [each["median_turn_ms"] for each in sheet(*asked, "client_version")] == ["2000", "4000"]
    assert "typical" not in looptally(*asked, "day,client_version").out
