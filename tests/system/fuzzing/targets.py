"""What must hold for any input. A target raises if it does not."""

import io
import tempfile
import zlib
from contextlib import suppress
from itertools import count
from pathlib import Path

import msgspec

from looptally.readers.reader import LocalReader
from looptally.reports import registry as reports
from mapping.claude_code.transcript.lines import MAX_LINE_BYTES, parse_line
from mapping.claude_code.transcript.mapper import Sidecar, TranscriptMapper
from mapping.claude_code.transcript.state import FileState
from mapping.filter.names import KINDS, Keep
from receiver.limits import RefusedError
from receiver.otlp.encoding import SIGNALS
from receiver.otlp.ingest import Export, to_delivery
from receiver.otlp.json import JSON
from receiver.otlp.protobuf import PROTOBUF
from receiver.transcripts.projects import project_of
from receiver.transcripts.reading import lines
from storage.delivery import Delivery
from storage.ledger.evidence import stored_record
from storage.ledger.fold import fold
from storage.records.packing import decode_shape, pack, unpack
from storage.reports import parameters
from storage.store import Store

# No id, category or number can hold a space, so this may be kept nowhere, wherever a mutation moves it.
PLANTED = b"CAN RY"
_KEEP_ALL = Keep(frozenset(KINDS), ("team.id", "host.name"))
_INPUTS_A_STORED_ONE = 16
_REALMS_A_STORE = 200


def export(data, *, is_json):
    """The first byte chooses the signal and whether names are kept."""
    if not data:
        return
    signal, keep = SIGNALS[data[0] % 3], _keep(data)
    with suppress(RefusedError):
        _check(to_delivery(Export("fuzz", signal, data[1:], JSON if is_json else PROTOBUF), keep).batch, keep, data)


def transcript(data):
    """The first byte chooses a main or a subagent's file and whether names are kept."""
    if not data:
        return
    keep, agent = _keep(data), "a0123456789abcdef" if data[0] % 3 == 1 else None
    mapper = TranscriptMapper(FileState(), keep, Sidecar(PLANTED.decode(), PLANTED.decode()), agent, None, project_of)
    for text, _, _ in lines(io.BytesIO(data[1:]), MAX_LINE_BYTES):
        if line := parse_line(text):
            mapper.read(line)
    batch = mapper.take()
    bookmark = msgspec.msgpack.encode(mapper.state)
    assert msgspec.msgpack.decode(bookmark, type=FileState) == mapper.state
    assert keep.kinds or PLANTED not in bookmark
    _check(batch, keep, data)


def _keep(data):
    return _KEEP_ALL if data[0] >= 192 else Keep()


def _check(batch, keep, data):
    stored = {}
    for record in batch.records:
        packed = pack(record)
        again = unpack(packed.time, decode_shape(packed.shape), packed.body)
        assert pack(again) == packed
        assert keep.kinds or PLANTED not in packed.body + packed.shape
        ref = (packed.time, packed.digest)
        stored[ref] = stored_record(again, packed.digest)
    assert keep.kinds or PLANTED.decode() not in repr((batch.points, batch.versions, batch.content_switches))
    fold(stored.values(), lambda call: None)
    # A real store is many times slower, so it sees a sample.
    if (batch.records or batch.points) and zlib.crc32(data) % _INPUTS_A_STORED_ONE == 0:
        _store_and_ask(batch, *next(_empty_realms))


def _store_and_ask(batch, store, realm):
    store.write([Delivery(realm, batch)])
    store.catch_up()
    answers = LocalReader(store, [realm])
    loops = answers.ask(reports.LOOPS, parameters.LoopsQuery())
    msgspec.json.encode(
        [
            [answers.ask(reports.LOOP, parameters.LoopLookup(id=loop["id"])) for loop in loops["items"]],
            answers.ask(reports.USAGE, parameters.UsageQuery(group_by=["week,model"], tz="Pacific/Kiritimati")),
            answers.ask(reports.TOOLS, parameters.ToolsQuery()),
            answers.ask(reports.SESSIONS, parameters.SessionsQuery()),
            answers.ask(reports.COUNTERS, parameters.CountersQuery()),
            answers.ask(reports.RECORDS, parameters.RecordsQuery()),
            answers.ask(reports.STATUS, parameters.Query()),
        ]
    )


def _new_realms():
    for number in count():
        with tempfile.TemporaryDirectory() as folder, Store(str(Path(folder) / f"{number}.db")) as store:
            for realm in range(_REALMS_A_STORE):
                yield store, str(realm)


_empty_realms = _new_realms()
