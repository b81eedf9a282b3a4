"""A task of Windows' scheduler. Made from XML and for one user, it needs no administrator."""

import getpass
import os
import subprocess
import sys
from collections.abc import Sequence
from html import escape
from pathlib import Path

from looptally import config
from looptally.claude_code.shells import quote_powershell
from looptally.setup.program import as_module
from looptally.setup.services.service import NOTICE, Service, call, output_of


class ScheduledTask(Service):
    manager = "Task Scheduler"
    encoding = "utf-16"
    where_to_look = "It keeps no log; `looptally serve --history` in a terminal shows the reason."

    def __init__(self) -> None:
        self.file = config.settings_file().with_name("scheduled-task.xml")
        self._user = "\\".join(filter(None, (os.environ.get("USERDOMAIN"), getpass.getuser())))
        self._task = f"looptally-{getpass.getuser()}"  # all users share one list of tasks

    def is_available(self) -> bool:
        return output_of("schtasks", "/?") is not None

    def is_running(self) -> bool:
        # schtasks would answer in the user's language.
        question = f"(Get-ScheduledTask -TaskName {quote_powershell(self._task)}).State"
        return (output_of("powershell", "-NoProfile", "-Command", question) or "").strip() == "Running"

    def definition(self, arguments: Sequence[str], settings_file: Path) -> str:
        """A task has no variables of its own, so it finds the settings by the user's. Priority 5 is normal."""
        windowless_python = Path(sys.executable).with_name("pythonw.exe")
        _, *words = [*as_module(windowless_python), *arguments]
        user = f"<UserId>{escape(self._user)}</UserId>"
        return f"""\
<?xml version="1.0" encoding="UTF-16"?>
<Task version="1.2" xmlns="http://schemas.microsoft.com/windows/2004/02/mit/task">
  <RegistrationInfo><Description>{NOTICE}</Description></RegistrationInfo>
  <Triggers><LogonTrigger>{user}</LogonTrigger></Triggers>
  <Principals><Principal id="User">{user}<LogonType>InteractiveToken</LogonType></Principal></Principals>
  <Settings>
    <MultipleInstancesPolicy>Queue</MultipleInstancesPolicy>
    <DisallowStartIfOnBatteries>false</DisallowStartIfOnBatteries>
    <StopIfGoingOnBatteries>false</StopIfGoingOnBatteries>
    <ExecutionTimeLimit>PT0S</ExecutionTimeLimit>
    <Priority>5</Priority>
    <RestartOnFailure><Interval>PT1M</Interval><Count>10</Count></RestartOnFailure>
  </Settings>
  <Actions Context="User">
    <Exec>
      <Command>{escape(str(windowless_python))}</Command>
      <Arguments>{escape(subprocess.list2cmdline(words))}</Arguments>
    </Exec>
  </Actions>
</Task>
"""

    def _restart(self) -> None:
        output_of("schtasks", "/End", "/TN", self._task)
        call("schtasks", "/Create", "/TN", self._task, "/XML", str(self.file), "/F")
        call("schtasks", "/Run", "/TN", self._task)

    def _stop(self) -> None:
        if output_of("schtasks", "/Query", "/TN", self._task) is not None:
            output_of("schtasks", "/End", "/TN", self._task)
            call("schtasks", "/Delete", "/TN", self._task, "/F")
