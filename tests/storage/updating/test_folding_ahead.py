"""What was folded before its turn to write is used only if nothing that it depends on has changed."""

import json

import pytest

from mapping.filter.names import Keep
from receiver.transcripts.discovery import find_transcripts
from receiver.transcripts.reading import read_transcript
from storage.delivery import Delivery
from storage.prices.lists import read_price_file
from storage.updating import units
from tests.support import otlp
from tests.support.transcripts import MODEL, TranscriptFile, response, user

# 300 uncached, 600 read, 100 written and 200 output tokens, at $1, $0.10, $1.25 and $5 a million.
LISTED_USD = "0.001485"


@pytest.fixture
def finish(pipeline, claude):
    """Fold one turn ahead, and return the function that writes it and gives the totals."""
    TranscriptFile(claude).add(user(), response(1))
    [chunk] = read_transcript(find_transcripts(claude).transcripts[0], b"", Keep())
    packed = pipeline.store.prepare_import(Delivery("default", chunk.batch, "history"), fold_ahead=True)

    def write():
        pipeline.store.write_import(packed)
        return pipeline.totals()

    return write


def test_it_is_not_folded_again_and_its_prices_are_kept(pipeline, finish, monkeypatch):
    with monkeypatch.context() as patched:
        patched.delattr(units, "fold")
        assert finish()["cost"]["usd"] == LISTED_USD
    # One loop is priced again from the prices that were kept.
    assert pipeline.loop(pipeline.items("loops")[0]["id"])["calls"][0]["cost"]["usd"] == LISTED_USD


def test_prices_that_came_meanwhile_count(pipeline, finish, tmp_path):
    prices = tmp_path / "prices.json"
    prices.write_text(json.dumps({MODEL: {"input": 10, "cache_read": 10, "cache_write_5m": 10, "output": 10}}))
    pipeline.store.set_prices(read_price_file(prices))
    assert finish()["cost"]["usd"] == "0.012"  # 1,200 tokens at $10 a million


def test_a_span_that_came_meanwhile_is_the_same_request(pipeline, finish):
    pipeline.spans(otlp.chat(request_id="req_1"))
    assert finish()["requests"] == 1
