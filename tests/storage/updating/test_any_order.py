"""Whatever the order, duplication, loss and conflict, the ledger is the one that its records give when folded anew."""

import itertools
import random
import tempfile
from decimal import Decimal
from functools import cache
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mapping.claude_code.telemetry import to_canonical
from mapping.filter.names import Keep
from mapping.model import keys
from mapping.model.record import Batch
from receiver.otlp.json import JsonRequest
from storage.delivery import Delivery
from tests.support import otlp
from tests.support.captures import CAPTURES
from tests.support.conversations import paid_in_all
from tests.support.pipeline import Pipeline
from tests.support.properties import seeded
from tests.support.snapshot import ledger_of

pytestmark = pytest.mark.slow

SCENARIOS = (
    "background",
    "causes",
    "deferred",
    "eventsonly",
    "interactive",
    "latesink",
    "nested",
    "resume",
    "sig",
    "subagent",
)
TANGLED = [capture for capture in CAPTURES if any(name in capture.name for name in SCENARIOS)]
_realms = (f"realm-{number}" for number in itertools.count())


class InRealm(Pipeline):
    """Examples share one store, each in a realm of its own."""

    realm = None

    def get(self, route, **given):
        return super().get(route, realm=self.realm, **given)

    def loop(self, id):
        return super().loop(id)

    def write(self, records):
        self.store.write([Delivery(self.realm, Batch(list(records)))])


@pytest.fixture(scope="module")
def shared(new_location):
    with new_location() as location, InRealm(location) as pipeline:
        yield pipeline


@cache
def recorded(capture):
    with tempfile.TemporaryDirectory() as folder, Pipeline(Path(folder) / "store.db") as pipeline:
        pipeline.replay(capture)
        pipeline.import_history(capture.folder)
        return list(pipeline.store.every_record("default"))


def variants(record):
    """Other records under the same key."""
    changes = [
        st.integers(0, 999).map(lambda output: {"attributes": {**record.attributes, keys.OUTPUT: output}}),
        st.just({"attributes": {**record.attributes, keys.SESSION: "another-session"}}),
        st.sampled_from([1, 10**9, 3600 * 10**9]).map(lambda earlier: {"time": record.time - earlier}),
    ]
    if record.end:
        changes.append(st.binary(min_size=8, max_size=8).map(lambda parent: {"parent_span_id": parent}))
    return st.one_of(changes).map(lambda change: msgspec.structs.replace(record, **change))


@st.composite
def arrivals(draw, records):
    """The records in batches and in any order, with copies and conflicts. It shrinks to one batch with neither."""
    any_record = st.integers(0, len(records) - 1).map(records.__getitem__)
    copies = draw(st.lists(any_record, max_size=len(records) // 3))
    conflicts = draw(st.lists(any_record.flatmap(variants), max_size=5))
    sent = records + copies + conflicts
    order = draw(st.permutations(range(len(sent))))
    cuts = {0, len(sent)} | draw(st.sets(st.integers(0, len(sent)), min_size=1, max_size=12))
    return [[sent[at] for at in order[start:end]] for start, end in itertools.pairwise(sorted(cuts))]


def check(pipeline, batches):
    pipeline.realm = next(_realms)
    for batch in batches:
        pipeline.write(batch)
        pipeline.store.catch_up()
    stepwise = ledger_of(pipeline)
    assert stepwise["records"]
    assert paid_in_all(stepwise["causes"]) == Decimal(stepwise["causes"]["totals"]["cost"]["usd"] or 0)

    assert pipeline.get("status")["damage"] == []
    pipeline.rebuild(pipeline.realm, from_nothing=True)
    assert ledger_of(pipeline) == stepwise


@seeded
@given(st.sampled_from(TANGLED), st.data())
def test_recorded_turns(shared, capture, data):
    records = recorded(capture)
    lost = data.draw(st.sets(st.integers(0, len(records) - 1), max_size=len(records) // 2), "lost")
    check(shared, data.draw(arrivals([record for at, record in enumerate(records) if at not in lost]), "batches"))


# Few ids and a short time, so that trees break, cross and loop, and every kind of join is tried.
SPAN_NUMBERS = st.integers(0, 15)
MOMENTS = st.sampled_from(range(0, 3000, 250))
VALUES = st.fixed_dictionaries(
    {
        "session": st.sampled_from([otlp.SESSION, otlp.SESSION, "other"]),
        "request_id": st.sampled_from([None, "req_1", "req_2", "req_3"]),
        "input_tokens": st.sampled_from([1, 2]),
        "tool_use_id": st.sampled_from([None, "toolu_1", "toolu_2"]),
    }
).map(lambda values: otlp.USAGE | {"tool_name": "Bash"} | values)


@st.composite
def spans(draw):
    names = ["llm_request", "llm_request", "interaction", "tool", "tool.execution", "tool.blocked_on_user"]
    name, number, parent = draw(st.sampled_from(names)), draw(st.integers(1, 15)), draw(SPAN_NUMBERS)
    start, trace = draw(MOMENTS), draw(st.sampled_from([otlp.TRACE, otlp.TRACE, "cd" * 16]))
    return otlp.span(name, number, parent, (start, start + draw(MOMENTS)), trace=trace, **draw(VALUES))


@st.composite
def events(draw):
    name = draw(st.sampled_from(["user_prompt", "api_request", "api_error", "tool_decision", "tool_result"]))
    values = draw(VALUES) | {"prompt.id": draw(st.sampled_from([None, "p1", "p2", "p3"]))}
    event, span = otlp.event(name, draw(st.integers(0, 20)), draw(MOMENTS), **values), draw(st.none() | SPAN_NUMBERS)
    return event | ({"traceId": otlp.TRACE, "spanId": f"{span:016x}"} if span else {})


@seeded
@given(
    st.lists(spans(), min_size=1, max_size=13, unique_by=lambda span: span["spanId"]),
    st.lists(events(), max_size=10),
    st.sampled_from([None, {keys.INSTANCE: "process"}]),
    st.data(),
)
def test_made_up_tangles(shared, sent_spans, sent_events, resource, data):
    document = otlp.traces(*sent_spans) | otlp.logs(*sent_events, resource=resource)
    records = to_canonical(JsonRequest(None, msgspec.json.encode(document)), Keep()).records
    check(shared, data.draw(arrivals(records), "batches"))


@pytest.mark.parametrize("capture", TANGLED, ids=str)
def test_an_id_once_shown_keeps_resolving(shared, capture):
    shared.realm = next(_realms)
    records = random.Random(capture.name).sample(recorded(capture), len(recorded(capture)))
    shown = set()
    for part in range(6):
        shared.write(records[part::6])
        shown.update(loop["id"] for loop in shared.items("loops"))
    assert {shared.loop(id)["id"] for id in shown} == {loop["id"] for loop in shared.items("loops")}
