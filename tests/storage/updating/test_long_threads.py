from tests.support.sessions import Session

TURNS = 60


def test_steps_grow_with_the_later_turns_that_an_early_change_replays(pipeline, claude):
    """With steps of a fixed size, importing a session that came live would cost the square of its length."""
    session = Session(claude).turn(0)
    first_turn = session.file.path.read_bytes()
    for _ in range(TURNS):
        session.turn(0)
    pipeline.events(*session.events)
    pipeline.store.catch_up()
    assert pipeline.store.largest_unit < 10
    session.file.path.write_bytes(first_turn)
    pipeline.import_history(claude)
    assert pipeline.store.largest_unit == TURNS
    assert pipeline.totals()["requests"] == TURNS + 1
