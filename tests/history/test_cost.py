"""Estimates for calls that have no figure from the client. A usual call has 300, 600, 100 and 200 tokens."""

import json

import pytest

from mapping.errors import UserError
from storage.prices import read_price_file
from tests.support.captures import Capture
from tests.support.transcripts import TranscriptFile, response, user

NEW_MODEL = "claude-opus-4-99"
PRICES = {"input": 1, "cache_read": 10, "cache_write_5m": 100, "cache_write_1h": 1000, "output": 10_000}


@pytest.fixture
def set_prices(pipeline, tmp_path):
    def run(models):
        (tmp_path / "prices.json").write_text(json.dumps(models, indent=1), encoding="utf-8-sig", newline="\r\n")
        return pipeline.store.set_prices(read_price_file(tmp_path / "prices.json"))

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
        ("claude-haiku-4-5", {"server_tool_use": {"web_search_requests": 3}}, "0.001485"),
        ("claude-sonnet-4-5", {"cache_read_input_tokens": 199_600}, "0.064155"),  # $3, $0.30, $3.75 and $15
        (
            "claude-sonnet-4-5",
            {"cache_read_input_tokens": 200_000},
            "0.12705",
        ),  # past 200,000: $6, $0.60, $7.50, $22.50
    ],
)
def test_published_prices(pipeline, claude, imported, model, usage, usd):
    TranscriptFile(claude).add(user(), response(1, model=model, usage=usage))
    assert imported()["cost"] == {"usd": usd, "basis": "estimated"}
    assert only_call(pipeline)["price_version"].startswith("genai-prices ")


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
    assert set_prices({NEW_MODEL: PRICES}) == []
    assert pipeline.totals()["cost"]["usd"] == "2.0163"


def test_a_private_model_needs_its_name_kept(pipeline, claude, imported, set_prices):
    TranscriptFile(claude).add(user(), response(1, model="qwen3-coder"))
    set_prices({"qwen3-coder": PRICES})
    assert imported()["cost"]["usd"] is None
    assert "--keep model" in pipeline.get("status")["unpriced_models"][0]["remedy"]
    pipeline.keep = pipeline.keep.parse(["model"], [])
    assert imported()["cost"]["usd"] == "2.0163"


def test_estimates_change_only_on_rebuild(pipeline, claude, imported, set_prices):
    file = TranscriptFile(claude).add(user(), response(1))
    imported()
    assert set_prices({"claude-haiku-4-5": PRICES}) == ["claude-haiku-4-5"]
    file.add(response(2))
    assert imported()["cost"]["usd"] == "0.00297"
    pipeline.store.rebuild()
    assert pipeline.totals()["cost"]["usd"] == "4.0326"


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
