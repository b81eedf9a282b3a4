"""Everything that a store says about its ledger, for comparing two stores or one with its rebuild."""

from storage.updating.rollups import ROLLUPS

_DERIVED_ROWS = {
    **{rollup.table: f"SELECT * FROM {rollup.table} WHERE realm = ?" for rollup in ROLLUPS},
    "session_rows": "SELECT * FROM sessions WHERE realm = ?",
    "segments": "SELECT thread, start, body, context, causes, indicators, carry FROM segments WHERE realm = ?",
    "ledger_counts": "SELECT * FROM ledger_counts WHERE realm = ? AND count <> 0",
}


def ledger_of(pipeline):
    loops = pipeline.items("loops")
    status = pipeline.get("status")
    realms = status["realms"]
    with pipeline.store.database.reading() as tx:
        rows = {
            table: sorted((row for realm in realms for row in tx.rows(sql, [realm])), key=repr)
            for table, sql in _DERIVED_ROWS.items()
        }
    return {
        "loops": loops,
        "details": [pipeline.loop(loop["id"]) for loop in loops],
        "usage": pipeline.get("usage", group_by="hour,session,model,query_source,client_version"),
        "causes": pipeline.get("causes"),
        "advice": pipeline.get("advice"),
        "identity": pipeline.get("identity"),
        "status": {key: status[key] for key in ("lost_events", "calls", "unpriced_models")},
        **{route: pipeline.items(route) for route in ("tools", "sessions", "conflicts", "records")},
        **rows,
    }
