"""First inputs: a few records at a time from the recordings, with their planted content."""

import base64
import json

from google.protobuf import json_format

from receiver.otlp.encoding import SIGNALS
from tests.support.captures import CAPTURES
from tests.support.otlp import REQUESTS
from tests.system.fuzzing.targets import PLANTED

_RECORDS_A_SEED = 4
_RECORDINGS = ("contenton", "detailed", "interactive", "subagent", "fail500", "aborted", "retry")
_CAPTURES = [capture for capture in CAPTURES if capture.name.split("-")[1] in _RECORDINGS]
_KEYS = {
    "traces": ("resource_spans", "scope_spans", "spans"),
    "logs": ("resource_logs", "scope_logs", "log_records"),
    "metrics": ("resource_metrics", "scope_metrics", "metrics"),
}


def _planted(data):
    # Both have one length, so protobuf's framing stays right.
    return data.replace(b"CANARY", PLANTED)


def _small_requests():
    for export in (export for capture in _CAPTURES for export in capture.exports()):
        if "json" in export.headers["content-type"]:
            continue
        origins, scopes, records = _KEYS[export.signal]
        request = REQUESTS[export.signal].FromString(_planted(export.body))
        listed = getattr(getattr(getattr(request, origins)[0], scopes)[0], records)
        every_record = list(listed)
        for at in range(0, len(every_record), _RECORDS_A_SEED):
            del listed[:]
            listed.extend(every_record[at : at + _RECORDS_A_SEED])
            yield SIGNALS.index(export.signal), request


def protobuf():
    for choice, request in _small_requests():
        yield bytes([choice]) + request.SerializeToString()


def otlp_json():
    def with_hex_ids(node):
        ids = node.keys() & {"traceId", "spanId", "parentSpanId"}
        return node | {key: base64.b64decode(node[key]).hex() for key in ids}

    for choice, request in _small_requests():
        document = json.loads(json_format.MessageToJson(request), object_hook=with_hex_ids)
        yield bytes([choice]) + json.dumps(document).encode()


def transcripts():
    for path in (path for capture in _CAPTURES for path in sorted(capture.folder.rglob("*.jsonl*"))):
        lines = _planted(path.read_bytes()).splitlines()
        for at in range(0, len(lines), _RECORDS_A_SEED):
            yield bytes(["subagents" in path.parts]) + b"\n".join(lines[at : at + 2 * _RECORDS_A_SEED])
