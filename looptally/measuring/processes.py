"""Runs the measured command, and watches for the Claude Code clients that the command starts."""

import os
import signal
import subprocess
import sys
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from looptally.claude_code.running import records_stamp, running_sessions
from looptally.measuring.summary import Hole
from looptally.text import complain, one_line
from receiver.background import BackgroundThread

_PAUSE_SECONDS = 0.02
_NOT_FOUND, _NOT_RUNNABLE, _KILLED = 127, 126, 128  # as a shell has them
if sys.platform == "win32":
    _FROM_KEYS = [signal.SIGINT, signal.SIGBREAK]
    _PASSED_ON = _FROM_KEYS
else:
    _FROM_KEYS = [signal.SIGINT, signal.SIGQUIT]
    _PASSED_ON = [*_FROM_KEYS, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2]
# A client is registered for only some 40 ms longer than its requests take.
_WATCH_PAUSE_SECONDS = 0.01
# A client gives its last exports up to five seconds.
_FLUSH_SECONDS = 5
_SCAN_PAUSE_SECONDS = 0.05


def run_to_its_end(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Run the command and return its exit code. The handlers stay, so that a late signal spares the summary."""
    process: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int, frame: object) -> None:
        if process is None:
            early.append(number)
        elif not (number in _FROM_KEYS and _keys_reach_the_command()):
            process.send_signal(number)

    for each in _PASSED_ON:
        # What `nohup` or a shell's `&` has ignored must stay so for the command.
        if signal.getsignal(each) is not signal.SIG_IGN:
            signal.signal(each, pass_on)
    try:
        process = subprocess.Popen(command, env=environment, close_fds=False)
    except OSError as error:
        complain(f"cannot start {one_line(command[0])} ({error.strerror})")
        sys.exit(_NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_RUNNABLE)
    for number in early:
        process.send_signal(number)
    # A signal that the system hands to another thread would not interrupt a blocking wait, and its handler never run.
    while (code := process.poll()) is None:
        time.sleep(_PAUSE_SECONDS)
    return _KILLED - code if code < 0 else code


def _keys_reach_the_command() -> bool:
    """A terminal sends Ctrl+C to its whole foreground, and many programs take a second one as "stop at once"."""
    if sys.platform == "win32":
        return True
    with suppress(OSError), Path(os.ctermid()).open("rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


class ClientWatch(BackgroundThread):
    """Notes the command's clients. Telemetry would miss a nested client, and a client that is killed early."""

    def __init__(self, claude_folder: Path) -> None:
        self.sessions: set[str] = set()
        # A process whose parent has ended is no longer below us, but it still has this variable.
        self.marker = f"MEASURED_BY_LOOPTALLY_{uuid.uuid4().hex.upper()}"
        self._claude_folder = claude_folder
        self._root = psutil.Process()
        self._ours: set[psutil.Process] = set()
        super().__init__("clients")

    def wait_for_the_last(self) -> dict[Hole, int]:
        """Return how many clients are still running, and how many other processes, which may yet become one."""
        deadline = time.monotonic() + _FLUSH_SECONDS
        # A scan can miss a process that is just starting another program, so only two empty ones count.
        while processes := self._left_running() or self._left_running():
            if time.monotonic() > deadline:
                break
        clients = self._note_ours()
        return {Hole.RUNNING_CLIENTS: clients, Hole.RUNNING_PROCESSES: max(processes - clients, 0)}

    def _left_running(self) -> int:
        time.sleep(_SCAN_PAUSE_SECONDS)
        return sum(map(self._is_ours, psutil.process_iter()))

    def _run(self) -> None:
        noted = None
        while not self._closing.wait(_WATCH_PAUSE_SECONDS):
            if (stamp := records_stamp(self._claude_folder)) != noted:
                noted = stamp
                self._note_ours()

    def _note_ours(self) -> int:
        """Note the sessions of the command's clients, and return how many clients are running."""
        ours = [session for client, session in running_sessions(self._claude_folder).items() if self._is_ours(client)]
        self.sessions.update(ours)
        return len(ours)

    def _is_ours(self, process: psutil.Process) -> bool:
        """Say whether the process runs and stems from the command. Its origin is remembered, since parents may end."""
        with suppress(psutil.Error):
            if process == self._root or process.create_time() < self._root.create_time():
                return False
            if process in self._ours or self._root in process.parents() or self.marker in process.environ():
                self._ours.add(process)
                return process.status() != psutil.STATUS_ZOMBIE
        return False
