"""Exports shaped like the real client's: recorded turns, copied with new ids and times."""

import math
import random
import re
import struct
import time
from collections.abc import Iterator
from itertools import chain, cycle, islice
from typing import NamedTuple

from tests.support.captures import Capture
from tests.support.otlp import REQUESTS

# Each recording with how often it is drawn: mostly short turns, some with retries or subagents, a few long ones.
_RECORDINGS = {
    "2.1.358-basic-protobuf": 50,
    "2.1.358-subagent-protobuf": 20,
    "2.1.358-retry-protobuf": 15,
    "2.1.267-basic-protobuf": 14,
    "2.1.358-burst-protobuf": 1,
}
_PATHS = {"traces": ("resource_spans", "scope_spans", "spans"), "logs": ("resource_logs", "scope_logs", "log_records")}
_ID_KEYS = (
    "agent_id",
    "request_id",
    "client_request_id",
    "gen_ai.response.id",
    "tool_use_id",
    "prompt.id",
    "message.uuid",
)
_STEP_EVENT = re.compile("api_|tool_|subagent_")
_TIME_FIELDS = ("start_time_unix_nano", "end_time_unix_nano", "time_unix_nano", "observed_time_unix_nano")
_SESSIONS_AT_ONCE, _TURNS_A_SESSION = 6, 20
_LONG_TURNS_FROM, _RECORDS_AN_EXPORT = "2.1.358-basic-protobuf", 8
# In 359 real sessions, a tenth of all requests fell in turns of about each of these lengths.
_REQUESTS_A_TURN = (3, 6, 10, 14, 20, 26, 34, 45, 59, 96)


# A record's resource and scope, its bytes, how many records it stores, and whether it is a model request.
_Queued = tuple[tuple[bytes, bytes], bytes, int, bool]


class Export(NamedTuple):
    signal: str
    body: bytes
    records: int  # spans or log records
    stored: int  # with the span events
    requests: int  # model requests among its spans


def _field(number: int, data: bytes) -> bytes:
    size, prefix = len(data), bytearray([number << 3 | 2])
    while size > 0x7F:
        prefix.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*prefix, size]) + data


def _split(data: bytes, pieces: dict[bytes, list[bytes]]) -> list[bytes]:
    """`pieces` lists each under its first eight bytes."""
    parts, cut, at = [], 0, 0
    while at < len(data):
        candidates = pieces.get(data[at : at + 8])
        if candidates and (piece := next((piece for piece in candidates if data.startswith(piece, at)), None)):
            parts += [data[cut:at], piece]
            cut = at = at + len(piece)
        else:
            at += 1
    return [*parts, data[cut:]]


class _Recording:
    """Ids and times have fixed widths, so a copy is the recorded bytes with those pieces swapped."""

    def __init__(self, name: str) -> None:
        self.records = {"traces": [], "logs": []}
        self.frames = {}
        for export in Capture(name).exports():
            if export.signal in _PATHS:
                resources, scopes, records = _PATHS[export.signal]
                for origin in getattr(REQUESTS[export.signal].FromString(export.body), resources):
                    for scoped in getattr(origin, scopes):
                        self.frames[export.signal] = (
                            origin.resource.SerializeToString(),
                            scoped.scope.SerializeToString(),
                        )
                        self.records[export.signal] += getattr(scoped, records)
        spans = self.records["traces"]
        everything = [*spans, *self.records["logs"], *(event for span in spans for event in span.events)]
        texts = [(item.key, item.value.string_value.encode()) for record in everything for item in record.attributes]
        self.sessions = {text for key, text in texts if key == "session.id"}
        self.text_ids = sorted({text for key, text in texts if key in _ID_KEYS and len(text) > 12})
        ids = (getattr(record, key, b"") for record in everything for key in ("trace_id", "span_id", "parent_span_id"))
        self.binary_ids = sorted(set(filter(None, ids)))
        times = {moment for record in everything for key in _TIME_FIELDS if (moment := getattr(record, key, 0))}
        self.times = {struct.pack("<Q", moment): moment - min(times) for moment in times}
        pieces = {}
        for piece in (*self.sessions, *self.text_ids, *self.binary_ids, *self.times):
            pieces.setdefault(piece[:8], []).append(piece)
        roots = [span for span in spans if span.name.endswith("interaction")]
        self.turn_pieces = {text for key, text in texts if key == "prompt.id"} | {
            piece
            for root in roots
            for piece in (root.trace_id, root.span_id, struct.pack("<Q", root.start_time_unix_nano))
        }
        self.occurs_once = {
            "traces": [span in roots for span in spans],
            "logs": [not _STEP_EVENT.search(log.body.string_value) for log in self.records["logs"]],
        }
        self.parts = {
            signal: [_split(_field(2, record.SerializeToString()), pieces) for record in records]
            for signal, records in self.records.items()
        }
        self.counts = {
            "traces": [(1 + len(span.events), span.name.endswith("llm_request")) for span in spans],
            "logs": [(1, False)] * len(self.records["logs"]),
        }

    def copy(self, rng: random.Random, session: bytes, start: int) -> dict[str, list[bytes]]:
        return self._swapped(self._new_pieces(rng, session, start, stretch=rng.lognormvariate(1, 0.8)))

    def long_turn(self, rng: random.Random, session: bytes, start: int, requests: int) -> dict[str, list[_Queued]]:
        """Repeat the recording's steps within one turn. Its opening events come first, and its root span last."""
        repeats = max(1, round(requests / sum(is_request for _, is_request in self.counts["traces"])))
        length, queues, kept = max(self.times.values()), {signal: [] for signal in _PATHS}, {}
        for repeat in range(repeats):
            new = self._new_pieces(rng, session, start + repeat * length, stretch=1) | kept
            kept = {old: new[old] for old in self.turn_pieces}
            for signal, records in self._swapped(new).items():
                is_whole = repeat == (repeats - 1 if signal == "traces" else 0)
                queues[signal] += [
                    (self.frames[signal], data, *counts)
                    for data, counts, once in zip(records, self.counts[signal], self.occurs_once[signal], strict=True)
                    if is_whole or not once
                ]
        return queues

    def _new_pieces(self, rng: random.Random, session: bytes, start: int, stretch: float) -> dict[bytes, bytes]:
        new = dict.fromkeys(self.sessions, session)
        new |= {old: old[:-12] + b"%012x" % rng.getrandbits(48) for old in self.text_ids}
        new |= {old: rng.randbytes(len(old)) for old in self.binary_ids}
        return new | {old: struct.pack("<Q", start + int(offset * stretch)) for old, offset in self.times.items()}

    def _swapped(self, new: dict[bytes, bytes]) -> dict[str, list[bytes]]:
        return {
            signal: [b"".join(map(new.get, parts, parts)) for parts in records]
            for signal, records in self.parts.items()
        }


def exports(
    records: int,
    *,
    batch: int = 512,
    signals: tuple[str, ...] = ("traces", "logs"),
    seed: int = 0,
    days: float = 30,
    turns_a_session: int = _TURNS_A_SESSION,
) -> Iterator[Export]:
    """Yield protobuf exports of whole turns until they store this many records, spread over the past `days`."""
    rng = random.Random(seed)
    recordings = [_Recording(name) for name in _RECORDINGS]
    sessions = [_session_id(rng) for _ in range(_SESSIONS_AT_ONCE)]
    waiting = {signal: [] for signal in signals}
    span_of_time = int(days * 86_400 * 10**9)
    first, made = time.time_ns() - span_of_time - 3600 * 10**9, 0
    while made < records:
        [recording] = rng.choices(recordings, list(_RECORDINGS.values()))
        slot = rng.randrange(_SESSIONS_AT_ONCE)
        if rng.random() < 1 / turns_a_session:
            sessions[slot] = _session_id(rng)
        copy = recording.copy(rng, sessions[slot], first + span_of_time * made // records)
        for signal in signals:
            counted = zip(copy[signal], recording.counts[signal], strict=True)
            waiting[signal] += [(recording.frames[signal], data, *counts) for data, counts in counted]
            made += sum(stored for stored, _ in recording.counts[signal])
        for signal, queue in waiting.items():
            while len(queue) >= batch or (queue and made >= records):
                yield _export(signal, queue[:batch])
                del queue[:batch]


class Load(NamedTuple):
    earlier: list[Export]  # brings the clients to where the measurement begins
    exports: list[Export]


def working_clients(clients: int, count: int) -> Load:
    """Return `count` exports of clients in mid-turn. Each sends a little of its turn, and then all the others do."""
    rng, recording = random.Random(0), _Recording(_LONG_TURNS_FROM)
    earlier, flushes = [], []
    for requests in islice(cycle(_REQUESTS_A_TURN), clients):
        turns = _turns(rng, recording, requests)
        first = next(turns)
        cut = rng.randrange(len(first))
        earlier += _joined(first[:cut])
        flushes.append(chain(first[cut:], chain.from_iterable(turns)))
    return Load(earlier, list(islice((export for own in cycle(flushes) for export in next(own)), count)))


def running_turn(requests: int, flushes: int) -> Load:
    """Return one client's turn of about this many requests, and some more flushes of the turn, without its end."""
    turn = next(_turns(random.Random(0), _Recording(_LONG_TURNS_FROM), requests + 2 * flushes))[:-1]
    return Load(_joined(turn[:-flushes]), list(chain.from_iterable(turn[-flushes:])))


def _turns(rng: random.Random, recording: _Recording, requests: int) -> Iterator[list[list[Export]]]:
    """Yield one client's turns, as what it sends every five seconds: an export of spans and one of log events."""
    start = time.time_ns() - 86_400 * 10**9
    while True:
        session = _session_id(rng)
        for _ in range(_TURNS_A_SESSION):
            start += rng.randrange(300 * 10**9, 600 * 10**9)
            queues = recording.long_turn(rng, session, start, requests)
            count = math.ceil(sum(map(len, queues.values())) / (_RECORDS_AN_EXPORT * len(queues)))
            yield [
                [_export(signal, q[len(q) * at // count : len(q) * (at + 1) // count]) for signal, q in queues.items()]
                for at in range(count)
            ]


def _joined(flushes: list[list[Export]]) -> list[Export]:
    """Return one export for each signal. Protobuf messages merge when their bytes are joined."""
    by_signal = (zip(*own, strict=True) for own in zip(*flushes, strict=True))
    return [Export(signals[0], b"".join(bodies), *map(sum, counts)) for signals, bodies, *counts in by_signal]


def _session_id(rng: random.Random) -> bytes:
    return b"%08x-%04x-4000-8000-%012x" % (rng.getrandbits(32), rng.getrandbits(16), rng.getrandbits(48))


def _export(signal: str, queued: list[_Queued]) -> Export:
    by_frame = {}
    for frame, data, _, _ in queued:
        by_frame.setdefault(frame, []).append(data)
    body = b"".join(
        _field(1, _field(1, resource) + _field(2, _field(1, scope) + b"".join(records)))
        for (resource, scope), records in by_frame.items()
    )
    return Export(signal, body, len(queued), sum(entry[2] for entry in queued), sum(entry[3] for entry in queued))
