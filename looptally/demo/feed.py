"""Sends the generated activity through the receiver's pipeline and the importer, into a store."""

import threading
import time
from collections.abc import Iterable
from pathlib import Path
from random import Random

from looptally.demo.sessions import DemoSession, coming_turns, past_sessions
from looptally.demo.telemetry import OtlpRecord, TurnTelemetry, exports, write_transcript
from mapping.filter.names import Keep
from mapping.model.durations import MILLISECOND
from receiver.otlp.ingest import to_delivery
from receiver.transcripts.discovery import find_transcripts
from receiver.transcripts.importer import ImportOptions, TranscriptImport
from storage.delivery import DEFAULT_REALM
from storage.store import StoreWriter

KEEP = Keep(frozenset({"project", "mcp", "agent"}))
_SEED = 11
_EXPORT_SECONDS = 2


class Feed:
    def __init__(self, store: StoreWriter, claude_folder: Path, now: float) -> None:
        self._store, self._claude_folder, self._now = store, claude_folder, now
        self._rng = Random(_SEED)
        self._turns = coming_turns(Random(_SEED + 1), now)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._keep_sending, name="demo", daemon=True)
        self._begin_turn()

    def send_past(self) -> list[DemoSession]:
        """Fill the store up to now, and return the sessions that are over."""
        sessions = past_sessions(self._rng, self._now)
        live = [session for session in sessions if session.sources != "history"]
        for session in live:
            records = [sent for turn in session.turns for sent in TurnTelemetry(session, turn).records]
            self._send(session, _with_mishaps(records) if session is live[-6] else records)
        for session in sessions:
            write_transcript(self._claude_folder, session)
        wanted = {session.id for session in sessions if session.sources in ("history", "both")}
        transcripts = [found for found in find_transcripts(self._claude_folder).transcripts if found.stem in wanted]
        TranscriptImport(self._store, ImportOptions(DEFAULT_REALM, KEEP)).run(transcripts)
        self.send_until(self._now)
        return sessions

    def send_until(self, now: float) -> None:
        """Send what the running turn has done by now. When it has ended, the next begins."""
        while self._unsent[0].time <= now and not self._stopping.is_set():
            due = [sent for sent in self._unsent if sent.time <= now]
            self._send(self._session, due)
            del self._unsent[: len(due)]
            if not self._unsent:
                self._begin_turn()
        self._store.catch_up()

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join()

    def _keep_sending(self) -> None:
        while not self._stopping.wait(_EXPORT_SECONDS):
            self.send_until(time.time())

    def _begin_turn(self) -> None:
        self._session, turn = next(self._turns)
        self._unsent = TurnTelemetry(self._session, turn).records
        write_transcript(self._claude_folder, self._session)

    def _send(self, session: DemoSession, records: Iterable[OtlpRecord]) -> None:
        self._store.write([to_delivery(export, KEEP) for export in exports(session, records)])


def _with_mishaps(records: list[OtlpRecord]) -> list[OtlpRecord]:
    """Lose a log event, send some spans twice, and send one again with another end."""
    lost = next(sent for sent in records if sent.record.get("body") == {"stringValue": "claude_code.tool_decision"})
    spans = [sent for sent in records if sent.signal == "traces"]
    waits = [sent for sent in spans if sent.record["name"].endswith("blocked_on_user")]
    later = str(int(waits[0].record["endTimeUnixNano"]) + 250 * MILLISECOND)
    variant = waits[0]._replace(record=waits[0].record | {"endTimeUnixNano": later})
    return [*(sent for sent in records if sent is not lost), *waits[1:], variant]
