"""`status` has its counts of requests from the table `ledger_counts`."""

from tests.support import otlp
from tests.support.pipeline import Pipeline


def test_an_unpriced_model_is_counted_over_realms_and_leaves_with_its_records(location):
    with Pipeline(location, keep="model") as pipeline:
        for realm, session in (("red", "kept"), ("red", "erased"), ("blue", "erased")):
            ids = {"session": session, "trace": session.encode().hex().ljust(32, "0"), "request_id": f"req_{session}"}
            pipeline.spans(otlp.chat(model=f"own-{session}", **ids), realm=realm)

        def unpriced():
            return [(each["model"], each["requests"]) for each in pipeline.get("status")["unpriced_models"]]

        assert unpriced() == [("own-erased", 2), ("own-kept", 1)]
        assert pipeline.get("status")["calls"] == {"live_only": 3, "history_only": 0, "both": 0}
        pipeline.store.forget("erased")
        assert unpriced() == [("own-kept", 1)]
        with pipeline.store.database.reading() as tx:
            assert tx.rows("SELECT DISTINCT model FROM ledger_counts WHERE model <> ''") == [("own-kept",)]
