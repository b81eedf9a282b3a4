"""Notes the clients that a command starts.

Telemetry would not name them all: a client hides its OTEL_* variables from the ones that it starts, and one that is
killed early has sent nothing.
"""

import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil

from looptally.claude_code.catalog.running import records_stamp, running_clients
from receiver.background import BackgroundThread

# A client is registered for only some 40 ms longer than its requests take.
_PAUSE_SECONDS = 0.01
# A client gives its last exports up to five seconds.
_FLUSH_SECONDS = 5
_SCAN_PAUSE_SECONDS = 0.05


class ClientWatch(BackgroundThread):
    def __init__(self, claude_folder: Path) -> None:
        self.sessions: set[str] = set()
        # A process whose parent has ended is no longer below us, but it still has this variable.
        self.marker = f"MEASURED_BY_LOOPTALLY_{uuid.uuid4().hex.upper()}"
        self._claude_folder = claude_folder
        self._root = psutil.Process()
        self._ours: set[psutil.Process] = set()
        super().__init__("clients")

    def wait_for_the_last(self) -> tuple[int, int]:
        """Return how many clients are still running, and how many other processes, which may yet become one."""
        deadline = time.monotonic() + _FLUSH_SECONDS
        # A scan can miss a process that is just starting another program, so only two empty ones count.
        while processes := self._left_running() or self._left_running():
            if time.monotonic() > deadline:
                break
        clients = self._note_ours()
        return clients, max(processes - clients, 0)

    def _left_running(self) -> int:
        time.sleep(_SCAN_PAUSE_SECONDS)
        return sum(map(self._is_ours, psutil.process_iter()))

    def _run(self) -> None:
        noted = None
        while not self._closing.wait(_PAUSE_SECONDS):
            if (stamp := records_stamp(self._claude_folder)) != noted:
                noted = stamp
                self._note_ours()

    def _note_ours(self) -> int:
        """Return how many are running."""
        ours = [each for each in running_clients(self._claude_folder) if self._is_ours(each.process)]
        self.sessions.update(each.session for each in ours)
        return len(ours)

    def _is_ours(self, process: psutil.Process) -> bool:
        """Whether it runs, and stems from the command. That is remembered, since it may lose its parents."""
        with suppress(psutil.Error):
            if process == self._root or process.create_time() < self._root.create_time():
                return False
            if process in self._ours or self._root in process.parents() or self.marker in process.environ():
                self._ours.add(process)
                return process.status() != psutil.STATUS_ZOMBIE
        return False
