"""A rebuild works in place only while every rollup equals what its facts and segments give."""

import pytest

from storage.updating.rollups import ROLLUPS, rollups_are_sound
from tests.storage.released import KEPT
from tests.support.snapshot import ledger_of


def are_sound(pipeline):
    with pipeline.store.database.reading() as tx:
        return rollups_are_sound(tx, "default")


@pytest.mark.parametrize(
    "damage",
    [
        *(f"UPDATE {rollup.table} SET {rollup.source.summed[0]} = 77" for rollup in ROLLUPS),
        "DELETE FROM tool_buckets",
        "UPDATE cause_sums SET causes = NULL",
        "UPDATE dimension_cause_sums SET start = start + 86400000000000",
        "UPDATE segments SET indicators = '['",
    ],
)
def test_a_rebuild_mends_any_wrong_rollup(pipeline, damage):
    for capture in KEPT:
        pipeline.replay(capture)
    before = ledger_of(pipeline)
    assert are_sound(pipeline)
    with pipeline.store.database.writing() as tx:
        assert tx.run(damage)
    assert not are_sound(pipeline)

    pipeline.rebuild()

    assert ledger_of(pipeline) == before
