"""Sends the generated sessions through the filter into a store, as time passes."""

import time
from pathlib import Path
from random import Random

import msgspec

from looptally.demo.story import busy_session, past_sessions
from looptally.demo.telemetry import Playback
from mapping.claude_code.telemetry import to_canonical
from mapping.filter.names import Keep
from mapping.model import keys
from mapping.model.native import NativeScope
from receiver.background import BackgroundThread
from storage.delivery import DEFAULT_REALM, Delivery
from storage.store import StoreWriter

KEEP = Keep(frozenset({"project", "mcp", "agent"}))
SEED = 11
_OLD_VERSION, _NEW_VERSION = "2.1.351", "2.1.358"
_UPGRADED_SECONDS_AGO = 5 * 86_400


class Feed(BackgroundThread):
    """Fills the store up to `now`, and then keeps a turn running until it is closed."""

    def __init__(self, store: StoreWriter, claude_folder: Path, now: float, pause: float = 2) -> None:
        self._store, self._claude_folder, self._pause = store, claude_folder, pause
        self._rng = Random(SEED)
        for session in past_sessions(self._rng, now):
            version = _NEW_VERSION if now - session.start < _UPGRADED_SECONDS_AGO else _OLD_VERSION
            self._send(Playback(self._rng, session), version, now)
        self._running = Playback(self._rng, busy_session(self._rng, now - 45))
        self.send_until(now)
        super().__init__("demo")

    def send_until(self, now: float) -> None:
        """Send what the running session has done by now. When it has ended, the next begins."""
        self._send(self._running, _NEW_VERSION, now)
        if not self._running.unsent:
            self._running = Playback(self._rng, busy_session(self._rng, now))
        self._store.catch_up()

    def _run(self) -> None:
        while not self._closing.wait(self._pause):
            self.send_until(time.time())

    def _send(self, session: Playback, version: str, until: float) -> None:
        transcript = self._claude_folder / "projects" / session.project / f"{session.id}.jsonl"
        if not transcript.exists():
            transcript.parent.mkdir(parents=True, exist_ok=True)
            transcript.write_bytes(msgspec.json.Encoder().encode_lines(session.transcript))
        due = [sent for sent in session.unsent if sent.time <= until]
        session.unsent = [sent for sent in session.unsent if sent.time > until]
        resource = {"service.version": version, keys.PROJECT: session.project, keys.INSTANCE: session.id}
        for signal in {sent.signal for sent in due}:
            records = [sent.record for sent in due if sent.signal == signal]
            batch = to_canonical([NativeScope(resource, "com.anthropic.claude_code", version, records)], KEEP)
            self._store.write([Delivery(DEFAULT_REALM, batch, signal)])
