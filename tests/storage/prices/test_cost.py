"""Estimates for calls that have no figure from the client. A usual call has 300, 600, 100 and 200 tokens."""

import json

import pytest

from mapping.model.errors import UserError
from storage.prices.lists import read_price_file
from tests.support import otlp
from tests.support.captures import Capture
from tests.support.commands import looptally
from tests.support.transcripts import TranscriptFile, response, user

NEW_MODEL = "claude-opus-4-99"
PRICES = {"input": 1, "cache_read": 10, "cache_write_5m": 100, "cache_write_1h": 1000, "output": 10_000}


@pytest.fixture
def set_prices(pipeline, tmp_path):
    def run(models):
        (tmp_path / "prices.json").write_text(json.dumps(models, indent=1), encoding="utf-8-sig", newline="\r\n")
        pipeline.store.set_prices(read_price_file(tmp_path / "prices.json"))

    return run


def only_call(pipeline):
    (call,) = pipeline.loop(pipeline.items("loops")[0]["id"])["calls"]
    return call


@pytest.mark.parametrize("name", ["2.1.100-basic-protobuf", "2.1.267-basic-protobuf"])
def test_the_estimate_for_a_recording_is_near_the_clients_own_figure(pipeline, name):
    pipeline.import_history(Capture(name).folder)
    cost = pipeline.totals()["cost"]
    # 2.1.100 prices one-hour cache writes as five-minute ones.
    tolerance = 0.03 if "2.1.100" in name else 0.0001
    assert float(cost["usd"]) == pytest.approx(Capture(name).expected("live")["cost_usd"], tolerance)
    assert cost["basis"] == "estimated"


@pytest.mark.parametrize(
    ("model", "usage", "usd"),
    [
        ("claude-haiku-4-5-20251001", {}, "0.001485"),  # $1, $0.10, $1.25 and $5 a million
        ("claude-haiku-4-5@20251001", {"cache_creation": {"ephemeral_1h_input_tokens": 40}}, "0.001515"),  # and $2
        ("claude-haiku-4-5", {"server_tool_use": {"web_search_requests": 3}}, "0.031485"),  # and a cent each
        ("us.anthropic.claude-haiku-4-5-20251001-v1:0", {}, "0.0016335"),  # a tenth more
        ("global.anthropic.claude-haiku-4-5-20251001-v1:0", {}, "0.001485"),
        ("openrouter/anthropic/claude-haiku-4.5:beta", {}, "0.001485"),
        ("claude-sonnet-4-5", {"cache_read_input_tokens": 199_600}, "0.064155"),  # $3, $0.30, $3.75 and $15
        (
            "claude-sonnet-4-5",
            {"cache_read_input_tokens": 200_000},
            "0.12705",
        ),  # past 200,000: $6, $0.60, $7.50, $22.50
        ("claude-sonnet-4-20250514", {"cache_read_input_tokens": 200_000}, "0.12705"),  # the same
    ],
)
def test_published_prices(pipeline, claude, imported, model, usage, usd):
    TranscriptFile(claude).add(user(), response(1, model=model, usage=usage))
    assert imported()["cost"] == {"usd": usd, "basis": "estimated"}
    assert only_call(pipeline)["price_version"].startswith("genai-prices ")


@pytest.mark.posix
def test_fast_mode_has_its_own_price(claude, imported):
    TranscriptFile(claude).add(user(), response(1, model="claude-opus-5", usage={"speed": "fast"}))
    assert imported()["cost"]["usd"] == "0.01485"  # twice $5, $0.50, $6.25 and $25


def test_a_model_is_priced_as_of_the_day_of_the_call(pipeline, claude, imported):
    # Its surcharge for long inputs ended in March 2026.
    long = {"model": "claude-sonnet-4-6", "usage": {"cache_read_input_tokens": 200_000}}
    TranscriptFile(claude).add(user(), response(1, timestamp="2026-02-20T00:00:00Z", **long), response(2, **long))
    imported()
    costs = [group["totals"]["cost"]["usd"] for group in pipeline.get("usage", group_by="month")["groups"]]
    assert costs == ["0.12705", "0.064275"]


@pytest.mark.parametrize("model", [NEW_MODEL, "claude-haiku-4-5-1", "sonnet"])
def test_a_model_is_never_priced_as_a_similar_one(pipeline, claude, imported, model):
    TranscriptFile(claude).add(user(), response(1, model=model))
    totals = imported()
    assert (totals["cost"], totals["gaps"]["unpriced"]) == ({"usd": None, "basis": None}, 1)
    (listed,) = pipeline.get("status")["unpriced_models"]
    assert (listed["model"], listed["requests"], "--prices" in listed["remedy"]) == (model, 1, True)


def test_a_price_file_prices_what_was_unpriced(pipeline, claude, imported, set_prices):
    usage = {"cache_creation": {"ephemeral_5m_input_tokens": 60, "ephemeral_1h_input_tokens": 40}}
    TranscriptFile(claude).add(user(), response(1, model=f"us.anthropic.{NEW_MODEL}-v1:0", usage=usage))
    imported()
    set_prices({NEW_MODEL: PRICES})
    assert pipeline.totals()["cost"] == {"usd": "2.0523", "basis": "estimated"}
    assert only_call(pipeline)["price_version"].startswith("file ")
    assert pipeline.get("status")["unpriced_models"] == []


def test_a_kind_of_token_with_no_price_leaves_the_call_unpriced_until_it_is_added(
    pipeline, claude, imported, set_prices
):
    set_prices({NEW_MODEL: {"input": 1, "output": 10_000}})
    TranscriptFile(claude).add(user(), response(1, model=NEW_MODEL))
    assert imported()["cost"]["usd"] is None
    set_prices({NEW_MODEL: PRICES})
    assert pipeline.totals()["cost"]["usd"] == "2.0163"


def test_a_private_model_needs_its_name_kept(pipeline, claude, imported, set_prices):
    TranscriptFile(claude).add(user(), response(1, model="qwen3-coder"))
    set_prices({"qwen3-coder": PRICES})
    assert imported()["cost"]["usd"] is None
    assert "--keep model" in pipeline.get("status")["unpriced_models"][0]["remedy"]
    pipeline.keep = pipeline.keep.parse(["model"], [])
    assert imported()["cost"]["usd"] == "2.0163"


@pytest.mark.parametrize("live_first", [True, False])
def test_a_price_file_applies_whichever_source_came_first(pipeline, claude, imported, set_prices, live_first):
    def live(number=1):
        pipeline.spans(otlp.chat(number, model="claude-haiku-4-5", cost_usd=9.0))
        return pipeline.totals()

    TranscriptFile(claude).add(user(), response(1, model="claude-haiku-4-5"))
    for step in (live, imported) if live_first else (imported, live):
        step()
    set_prices({"claude-haiku-4-5": PRICES})
    assert live(2)["cost"] == {"usd": "4.0326", "basis": "estimated"}


def test_a_changed_or_removed_price_applies_at_once(pipeline, claude, imported, set_prices):
    TranscriptFile(claude).add(user(), response(1, model="claude-haiku-4-5"))
    imported()
    for prices, usd in ((PRICES, "2.0163"), (PRICES | {"output": 0}, "0.0163"), (None, "0.001485")):
        set_prices({"claude-haiku-4-5": prices} if prices else {})
        assert pipeline.totals()["cost"]["usd"] == only_call(pipeline)["cost"]["usd"] == usd


def test_fast_mode_had_no_surcharge_for_long_inputs(claude, imported):
    usage = {"speed": "fast", "cache_read_input_tokens": 200_000}
    TranscriptFile(claude).add(
        user(), response(1, timestamp="2026-02-20T00:00:00Z", model="claude-opus-4-6", usage=usage)
    )
    assert imported()["cost"]["usd"] == "0.64275"  # $30, $3, $37.50 and $150 a million


@pytest.mark.parametrize(
    ("models", "cause"),
    [
        ({NEW_MODEL: {"input": 1}}, "output"),
        ({NEW_MODEL: PRICES | {"cache_write": 1}}, "cache_write"),
        ({NEW_MODEL: PRICES | {"input": -1}}, "input"),
        ([], "should look like"),
    ],
)
def test_a_bad_price_file_names_the_cause(set_prices, models, cause):
    with pytest.raises(UserError, match=cause):
        set_prices(models)


FAST = {"input": 3000, "output": 30_000, "cache_read": 0, "cache_write_5m": 0}


@pytest.mark.parametrize(
    ("extras", "usage", "usd"),
    [
        ({"fast": FAST}, {"speed": "fast"}, "6.9"),
        ({}, {"speed": "fast"}, None),
        ({"web_search": 25}, {"server_tool_use": {"web_search_requests": 2}}, "2.0663"),
        ({}, {"inference_geo": "us"}, "2.21793"),
        ({"regional": 2}, {"inference_geo": "us"}, "4.0326"),
        ({}, {"inference_geo": "mars"}, None),
    ],
)
def test_a_price_file_gives_what_changes_the_price(claude, imported, set_prices, extras, usage, usd):
    set_prices({NEW_MODEL: PRICES | extras})
    TranscriptFile(claude).add(user(), response(1, model=NEW_MODEL, usage=usage))
    totals = imported()
    assert (totals["cost"]["usd"], "unpriced" in totals["gaps"]) == (usd, usd is None)


def test_a_tier_applies_to_each_pass_and_not_to_their_sum(claude, imported):
    one_pass = {"type": "message", "input_tokens": 60_000}
    usage = {"input_tokens": 120_000, "cache_read_input_tokens": 0, "cache_creation_input_tokens": 0}
    usage |= {"output_tokens": 0, "iterations": [one_pass, one_pass]}
    TranscriptFile(claude).add(user(), response(1, model="claude-haiku-5-5", usage=usage))
    assert imported()["cost"]["usd"] == "0.012"  # $0.10 a million, and not the $0.50 past 100,000


def test_a_later_price_file_wins_over_what_the_client_said(pipeline, set_prices):
    pipeline.spans(otlp.chat(model=NEW_MODEL, cost_usd=9.0))
    assert pipeline.totals()["cost"] == {"usd": "9", "basis": "vendor_reported"}
    set_prices({NEW_MODEL: PRICES})
    assert pipeline.totals()["cost"] == {"usd": "2.0163", "basis": "estimated"}


@pytest.mark.parametrize("name", ["2.1.358-basic-protobuf", "2.1.358-subagent-protobuf"])
def test_a_model_that_no_list_knows_is_priced_by_the_transcripts_own_total(pipeline, name):
    pipeline.import_history(Capture(name).folder)
    cost = pipeline.totals()["cost"]
    assert (float(cost["usd"]), cost["basis"]) == (
        pytest.approx(Capture(name).expected("live")["cost_usd"]),
        "estimated",
    )
    assert pipeline.loop(pipeline.items("loops")[0]["id"])["calls"][0]["price_version"] == "implied by the client"
    (listed,) = pipeline.get("status")["unpriced_models"]
    assert listed["requests"] == listed["estimated"] == Capture(name).expected("history")["requests"]


@pytest.mark.parametrize("live_first", [True, False])
def test_or_by_a_live_request_in_either_order(pipeline, claude, imported, live_first):
    # $6 a million for input, so $0.30 to read, $7.50 to write and $30 for output
    steps = [lambda: pipeline.spans(otlp.chat(7, model=NEW_MODEL, cost_usd=0.00873, session="other")), imported]
    TranscriptFile(claude).add(user(), response(1, model=NEW_MODEL, usage={"cache_read_input_tokens": 100_000}))
    for step in steps if live_first else steps[::-1]:
        step()
    assert pipeline.totals(session=otlp.SESSION)["cost"] == {"usd": "0.03855", "basis": "estimated"}


def test_a_total_that_the_client_guessed_implies_nothing(claude, imported):
    usage = {"inputTokens": 300, "cacheReadInputTokens": 600, "cacheCreationInputTokens": 100, "outputTokens": 200}
    total = {"type": "cost-state", "modelUsage": {NEW_MODEL: usage | {"costUSD": 1}}, "hasUnknownModelCost": True}
    TranscriptFile(claude).add(user(), response(1, model=NEW_MODEL), total)
    assert imported()["cost"]["usd"] is None


def test_the_clients_figure_already_holds_its_advisors_cost(pipeline, claude, imported):
    advice = {"type": "advisor_message", "model": "claude-opus-5", "input_tokens": 100_000, "output_tokens": 4000}
    TranscriptFile(claude).add(user(), response(2, usage={"iterations": [advice]}))
    pipeline.spans(otlp.chat(2, model="claude-haiku-4-5", cost_usd=0.601485))
    assert imported()["cost"] == {"usd": "0.601485", "basis": "vendor_reported"}
    groups = pipeline.get("usage", group_by="model")["groups"]
    assert [(group["key"]["model"], group["totals"]["cost"]["usd"]) for group in groups] == [
        ("claude-opus-5", "0.6"),
        ("claude-haiku-4-5", "0.001485"),
    ]


@pytest.mark.parametrize(
    ("key", "keep", "warning"),
    [
        ("Claude-Opus-5", "model", "is not spelt like a public model id"),
        ("claude-opus5", "model", "is not spelt like a public model id"),
        ("glm-4.7", "project", "stored only with --keep model"),
        ("glm-4.7", "model", None),
        ("anthropic/claude-opus-5", "project", None),
    ],
)
def test_a_key_that_can_match_nothing_is_reported(claude, tmp_path, key, keep, warning):
    TranscriptFile(claude).add(user(), response(1))
    (tmp_path / "prices.json").write_text(json.dumps({key: PRICES}))
    said = looptally("import", "--db", tmp_path / "s.db", "--prices", tmp_path / "prices.json", "--keep", keep).err
    assert (warning in said and key in said) if warning else said == ""
