"""A launch agent of macOS."""

import os
import plistlib
import time
from collections.abc import Sequence
from pathlib import Path

from looptally.config import FILE_VARIABLE
from looptally.setup.program import own_command
from looptally.setup.services.service import NOTICE, STOP_SECONDS, Service, call, output_of

_LABEL = "looptally"


class LaunchdService(Service):
    manager = "launchd"

    def __init__(self) -> None:
        self.file = Path.home() / "Library" / "LaunchAgents" / f"{_LABEL}.plist"
        self._log = Path.home() / "Library" / "Logs" / f"{_LABEL}.log"
        self._domain = f"gui/{os.getuid()}"
        self.where_to_look = f"Its log is {self._log}."

    def is_available(self) -> bool:
        return output_of("launchctl", "print", self._domain) is not None

    def is_running(self) -> bool:
        return "state = running" in (self._description() or "")

    def definition(self, arguments: Sequence[str], settings_file: Path) -> str:
        agent = {
            "Comment": NOTICE,
            "Label": _LABEL,
            "ProgramArguments": [*own_command(), *arguments],
            "EnvironmentVariables": {FILE_VARIABLE: str(settings_file)},
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "ExitTimeOut": STOP_SECONDS,
            "ProcessType": "Interactive",  # not throttled, since the status line waits only milliseconds
            "Umask": 0o077,
            "StandardOutPath": str(self._log),
            "StandardErrorPath": str(self._log),
        }
        return plistlib.dumps(agent, sort_keys=False).decode()

    def _restart(self) -> None:
        self._stop()
        call("launchctl", "bootstrap", self._domain, str(self.file))

    def _stop(self) -> None:
        output_of("launchctl", "bootout", f"{self._domain}/{_LABEL}")
        # That returns before the agent is gone, and until then it cannot be loaded again.
        deadline = time.monotonic() + STOP_SECONDS
        while self._description() is not None and time.monotonic() < deadline:
            time.sleep(0.2)

    def _description(self) -> str | None:
        return output_of("launchctl", "print", f"{self._domain}/{_LABEL}")
