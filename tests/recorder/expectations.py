"""Works out a capture's expected.json: the totals of truth.json, less what each source never heard of.

The exports and transcripts only say which requests they mention. Three figures are the client's own, since the API has
none: the cost, the output of a response that was not heard to its end, and the number of root spans.

`python -m tests.recorder.expectations` writes the file again for every capture.
"""

import json
from collections import Counter
from typing import NamedTuple

from tests.recorder.scripts import OUTCOMES
from tests.recorder.sightings import exported_records, transcript_lines, written_responses
from tests.support.captures import CAPTURES

_INPUT_COUNTS = {"input": "input_tokens", "cache_read": "cache_read_tokens", "cache_creation": "cache_creation_tokens"}


class Call(NamedTuple):
    usage: dict | None
    failed: bool = False
    session: str | None = None
    cost: float | None = None


def expected_of(capture):
    truth, records, lines = capture.truth(), exported_records(capture), transcript_lines(capture)
    live, history = _live_calls(truth, records), _written_calls(truth, lines)
    both, refused = history | live, [Call(None, failed=True)] * _final_failures(truth)
    roots = sum(record.name == "interaction" for record in records)
    # A transcript has a loop for each turn that asks the model. Telemetry also has one for each command.
    turns = max(truth["prompts_typed"], truth["processes_started"]) + sum(map(_is_notice, lines))
    loops = turns + truth["commands_typed"]
    # A process that exported nothing had one turn, in a session of its own.
    silent = {call.session for call in history.values()} - {history[id].session for id in history.keys() & live}
    live_tools = _live_tools(truth, records)
    all_tools = tool_totals(OUTCOMES[use["expect"]] for use in truth["tool_uses"])

    expected = {
        "live": _totals([*live.values(), *refused], roots, loops - len(silent), live_tools),
        "history": _totals([*history.values(), *refused], 0, turns, all_tools),
        "both": _totals([*both.values(), *refused], roots, loops, all_tools if _names_tools(records) else live_tools),
    }
    if any(use["expect"] == "interrupted" for use in truth["tool_uses"]):
        del expected["history"]["tools"]  # some clients write Esc as a refusal
    if live and None not in (costs := [call.cost for call in live.values()]):
        expected["live"]["cost_usd"] = round(sum(costs), 6)
        if _is_whole(truth, records, roots):
            expected["live"]["gaps"] = _gaps_in_numbers(records)
    return expected


def expected_text(capture):
    return json.dumps(expected_of(capture), indent=1) + "\n"


def write_expected(capture):
    (capture.folder / "expected.json").write_text(expected_text(capture), newline="\n")


def token_totals(usages):
    sums = {kind: sum(usage[kind] for usage in usages) for kind in (*_INPUT_COUNTS, "output")}
    totals = {
        "input": sum(sums[kind] for kind in _INPUT_COUNTS),
        "uncached_input": sums["input"],
        "cache_read": sums["cache_read"],
        "cache_write": sums["cache_creation"],
        "output": sums["output"],
    }
    return totals if usages else dict.fromkeys(totals)


def tool_totals(outcomes):
    counts = Counter(outcomes)
    return {"total": counts.total()} | {outcome: counts[outcome] for outcome in OUTCOMES.values()}


def _totals(calls, roots, loops, tools):
    totals = {
        "tokens": token_totals([call.usage for call in calls if call.usage]),
        "requests": len(calls),
        "failed_requests": sum(call.failed for call in calls),
        "rooted_loops": roots,
        "loops": loops,
        "tools": tools,
    }
    sessions = Counter(call.session for call in calls)
    if len(sessions) > 1 and None not in sessions:
        totals["requests_by_session"] = dict(sorted(sessions.items()))
    return totals


def _live_calls(truth, records):
    reports = [record.values for record in records if record.name in ("llm_request", "api_request")]
    calls = {}
    for request in (each for each in truth["requests"] if each["usage"]):
        if mentions := [values for values in reports if _is_about(values, request)]:
            told = {key: value for values in mentions for key, value in values.items()}
            usage = request["usage"] | ({} if request["complete"] else {"output": int(told["output_tokens"])})
            cost = float(told["cost_usd"]) if "cost_usd" in told else None
            calls[request["request_id"]] = Call(
                usage, told.get("request_status") == "failed", told.get("session.id"), cost
            )
    return calls


def _is_about(values, request):
    if "request_id" in values:
        return values["request_id"] == request["request_id"]
    return all(int(values.get(key, -1)) == request["usage"][kind] for kind, key in _INPUT_COUNTS.items())


def _written_calls(truth, lines):
    written, calls = written_responses(lines), {}
    for request in truth["requests"]:
        if request["usage"] and (response := written.get(request["request_id"])):
            is_whole = request["complete"] and response.is_final
            usage = request["usage"] | ({} if is_whole else {"output": response.output})
            calls[request["request_id"]] = Call(usage, session=response.session)
    return calls


def _final_failures(truth):
    """A refusal with another request of its script after it was retried, and is part of that call."""
    last_status = {request["script"]: request["status"] for request in truth["requests"]}
    return sum(status != 200 for status in last_status.values())


def _is_notice(line):
    return line["type"] == "user" and str(line["message"]["content"]).startswith("<task-notification>")


def _names_tools(records):
    """The oldest clients give a tool's span no id."""
    spans = [record for record in records if record.name == "tool"]
    return not spans or any("tool_use_id" in span.values for span in spans)


def _live_tools(truth, records):
    """Telemetry leaves out a use with invalid input."""
    uses = [use for use in truth["tool_uses"] if use["expect"] != "invalid"]
    if not _names_tools(records):
        return tool_totals(OUTCOMES[use["expect"]] for use in uses)
    seen = {record.values.get("tool_use_id") for record in records}
    ended = {each.values.get("tool_use_id") for each in records if each.name in ("tool.execution", "tool_result")}
    return tool_totals(
        OUTCOMES[use["expect"]] if use["id"] in ended or OUTCOMES[use["expect"]] == "denied" else "unknown"
        for use in uses
        if use["id"] in seen
    )


def _gaps_in_numbers(records):
    numbers = {int(record.values["event.sequence"]) for record in records if "event.sequence" in record.values}
    lost = max(numbers, default=-1) + 1 - len(numbers)
    return {"events_lost": lost} if lost else {}


def _is_whole(truth, records, roots):
    has_orphans = not roots and any(record.name == "llm_request" for record in records)
    return all(request["complete"] for request in truth["requests"]) and _names_tools(records) and not has_orphans


if __name__ == "__main__":
    for capture in CAPTURES:
        write_expected(capture)
