"""Questions that take a report down each of its ways through the store."""

from storage.reports.parameters import is_list, is_required


def questions(team, report):
    """The plain one, and one for each way in which a report may be narrowed or grouped."""
    [loop] = team.get("loops", limit=1, worked=True)["items"]
    moment = loop["first_seen"]
    fields = report.query.parameters()

    def given(name, value):
        return [value] if name in fields and is_list(fields[name]) else value

    session, model = given("session", loop["session_id"]), given("model", loop["models"][0])
    known = {"id": loop["id"], "session": session}
    plain = {name: known[name] for name, field in fields.items() if is_required(field)}
    plain |= {"limit": 1} if "limit" in fields else {}
    plain |= {"at": "2021-01-01T01:02:03Z"} if "at" in fields else {}
    ragged = {"since": "2020-01-01T01:02:03Z", "until": moment}
    for more in (
        {},
        {"id": loop["id"][:8]},
        {"session": session},
        {"trace_id": [loop["trace_id"] or "ab" * 16]},
        {"worked": True, "sort": "cost"},
        {"waited": True, "by_step": True, "sort": "wait"},
        {"group_by": ["day,project"]},
        ragged,
        ragged | {"model": model},
        ragged | {"session": session},
    ):
        if more.keys() <= fields.keys():
            yield report.query(**plain | more)
