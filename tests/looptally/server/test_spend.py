"""The gauges of spend, and the example alerts on them, which Prometheus's own promtool runs."""

import json
import shutil
import subprocess
import time
from datetime import date, datetime

import pytest
from prometheus_client.parser import text_string_to_metric_families

from looptally.server.probes import spend_gauges
from mapping.filter.names import Keep
from tests.support import otlp
from tests.support.paths import ROOT

RULES = ROOT / "deploy/prometheus/alerts.yaml"
OPUS = "claude-opus-5"


def request(number, moment, **values):
    end = int(moment * 1000) - otlp.START // 10**6
    return otlp.chat(number, (end - 1, end), trace=f"{number:032x}", **values)


def promtool(*arguments, text=None):
    assert shutil.which("promtool"), "promtool is missing: run `make test-interop`"
    done = subprocess.run(["promtool", *map(str, arguments)], input=text, text=True, capture_output=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("month", ["2026-02", "2026-11"])
def test_today_and_this_month_hold_exactly_their_requests(pipeline, month):
    first = datetime.fromisoformat(f"{month}-01T00:00Z").timestamp()
    length = {"2026-02": 28, "2026-11": 30}[month]
    costs = {-0.001: 1, 0: 2, 9: 4, 9.999: 8, 10: 16, length: 32}  # by days into the month
    for number, (days, cost) in enumerate(costs.items(), 2):
        pipeline.spans(request(number, first + days * 86_400, cost_usd=float(cost)))
    pipeline.spans(request(9, first, model="claude-haiku-4-5", cost_usd=0.5), realm="blue")
    pipeline.spans(request(10, first, model="private"), realm="blue")
    pipeline.store.catch_up()

    cost, tokens, unpriced = (
        {tuple(sample.labels.values()): sample.value for sample in family.samples}
        for family in spend_gauges(pipeline.store, pipeline.keep, date.fromisoformat(f"{month}-10"))
    )

    assert cost == {
        ("today", "default", OPUS, ""): 12,
        ("month", "default", OPUS, ""): 30,
        ("month", "blue", "claude-haiku-4-5", ""): 0.5,
    }
    assert unpriced == {("month", "blue", "_OTHER", ""): 1}
    assert {kind: count for (period, _, _, _, kind), count in tokens.items() if period == "today"} == {
        "uncached_input": 600,
        "cache_read": 1200,
        "cache_write": 200,
        "output": 400,
    }


def test_spend_is_told_apart_by_team_and_by_no_other_label(pipeline):
    pipeline.keep, moment = Keep.parse([], ["job.id,team.id"]), datetime.fromisoformat("2026-02-10T12:00Z")
    for number, team in enumerate(("web", "web", "data", None), 2):
        labels = {"job.id": f"job-{number}"} | ({"team.id": team} if team else {})
        pipeline.spans(request(number, moment.timestamp(), cost_usd=float(number)), resource=labels)
    pipeline.store.catch_up()

    cost, *_ = spend_gauges(pipeline.store, pipeline.keep, moment.date())

    today = [(each.labels["team"], each.value) for each in cost.samples if each.labels["period"] == "today"]
    assert sorted(today) == [("", 5), ("data", 4), ("web", 5)]


@pytest.mark.interop
@pytest.mark.parametrize(("cost", "fires"), [(400, False), (6000, True)])
def test_the_example_alerts_fire_on_what_two_receivers_report(start_server, tmp_path, cost, fires):
    """Added up over both receivers, even the smaller spend would be over the day's limit."""
    server = start_server("--label", "team.id")
    # One request in each of the two days, should midnight fall between sending and asking.
    for day, number in ((0, 2), (86_400, 12)):
        now = time.time() + day
        for n, team in enumerate(("web", "data"), number):
            server.send("traces", otlp.traces(request(n, now, cost_usd=cost / 2), resource={"team.id": team}))
        if fires:
            server.send("traces", otlp.traces(request(number + 2, now, model="private")))
    server.totals()
    scraped = server.request("GET", "/metrics").body.decode()
    promtool("check", "metrics", text=scraped)

    samples = [each for family in text_string_to_metric_families(scraped) for each in family.samples]
    month = sum(
        each.value for each in samples if each.name == "looptally_cost_usd" and each.labels["period"] == "month"
    )
    series = [
        {"series": f"{each.name}{{{labels}}}", "values": f"{each.value:f}+0x20"}
        for each in samples
        if "period" in each.labels
        for receiver in ("one", "two")
        if (labels := ",".join(f'{key}="{value}"' for key, value in (each.labels | {"instance": receiver}).items()))
    ]
    alerts = {
        "ClaudeCodeCostlyDay": ({"realm": "default", "period": "today"}, "The realm default has spent 6000 USD today."),
        "ClaudeCodeMonthlyBudget": ({}, f"Claude Code has cost {month:.0f} USD this month, which is over the budget."),
        "ClaudeCodeUnpricedModel": (
            {"model": "_OTHER", "severity": "info"},
            "The cost lacks the requests to _OTHER. Give its price with --prices.",
        ),
    }
    cases = [
        {
            "eval_time": "20m",
            "alertname": name,
            "exp_alerts": [{"exp_labels": {"severity": "warning"} | labels, "exp_annotations": {"summary": summary}}]
            * fires,
        }
        for name, (labels, summary) in alerts.items()
    ]
    test = {"rule_files": [str(RULES)], "tests": [{"interval": "1m", "input_series": series, "alert_rule_test": cases}]}
    (tmp_path / "test.yaml").write_text(json.dumps(test))
    promtool("check", "rules", RULES)
    promtool("test", "rules", tmp_path / "test.yaml")
