from storage.causes.segments import Segment
from tests.support.sessions import Session

TURNS = 600


def test_a_transcript_after_its_telemetry_replays_each_turn_only_a_few_times(pipeline, claude, monkeypatch):
    session = Session(claude)
    for _ in range(TURNS):
        session.turn(0)
    pipeline.events(*session.events)
    pipeline.store.catch_up()
    replays, replay = [], Segment.replay
    monkeypatch.setattr(Segment, "replay", lambda *arguments: replays.append(1) or replay(*arguments))
    pipeline.import_history(claude)
    assert pipeline.totals()["requests"] == TURNS
    assert TURNS <= len(replays) < 4 * TURNS
