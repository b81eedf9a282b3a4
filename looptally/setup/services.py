"""The receiver as a service that starts at login: under systemd, launchd or Windows' Task Scheduler."""

import getpass
import os
import plistlib
import re
import subprocess
import sys
import sysconfig
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from html import escape
from pathlib import Path
from typing import ClassVar

from looptally import config
from looptally.claude_code.shells import quote_powershell
from looptally.config import FILE_VARIABLE
from looptally.text import one_line
from mapping.model.errors import UserError
from storage.files import replace_file

NOTICE = "Written by `looptally setup`, which replaces it. Options go in looptally's settings file."
STOP_SECONDS = 30
_MARK = "Written by `looptally setup`"
_UNIT = "looptally.service"
_SYSTEMCTL = ("systemctl", "--user")
_LABEL = "looptally"


class Service(ABC):
    manager: ClassVar[str]
    encoding: ClassVar[str] = "utf-8"
    file: Path
    where_to_look: str  # tells the user where to find out why the service does not run
    probe: Sequence[str]  # a command that works only if the manager serves this user

    @abstractmethod
    def is_running(self) -> bool: ...

    @abstractmethod
    def definition(self, arguments: Sequence[str], settings_file: Path) -> str:
        """Return the text of `file`, which holds NOTICE."""

    @abstractmethod
    def restart(self) -> None:
        """Have the manager read `file`, start the service at every login, and restart the service now."""

    @abstractmethod
    def stop(self) -> None:
        """Stop the service, for later logins too. A service that does not run is no error."""

    def is_available(self) -> bool:
        """Over SSH or in a container the manager may not serve this user."""
        return output_of(*self.probe) is not None

    def is_installed(self) -> bool:
        with suppress(OSError, UnicodeError):
            return _MARK in self.file.read_text(encoding=self.encoding)
        return False

    def install(self, arguments: Sequence[str], settings_file: Path) -> None:
        replace_file(self.file, self.definition(arguments, settings_file).encode(self.encoding))
        self.restart()

    def remove(self) -> None:
        self.stop()
        replace_file(self.file, None)


def output_of(*command: str) -> str | None:
    """Return the command's output, or None if the command fails."""
    with suppress(UserError):
        return call(*command)
    return None


def call(*command: str) -> str:
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=2 * STOP_SECONDS
        )
    except OSError as error:
        fault = str(error.strerror)
    except subprocess.TimeoutExpired:
        fault = "no answer"
    else:
        if done.returncode == 0:
            return done.stdout
        fault = one_line(done.stderr) or f"exit code {done.returncode}"
    raise UserError(f"`{' '.join(command)}` failed: {fault}")


class SystemdService(Service):
    manager = "systemd"
    where_to_look = "`journalctl --user -u looptally` has its log."
    probe = (*_SYSTEMCTL, "show", "--property=Version")

    def __init__(self) -> None:
        self.file = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "systemd", "user", _UNIT)

    def is_running(self) -> bool:
        return output_of(*_SYSTEMCTL, "is-active", _UNIT) is not None

    def definition(self, arguments: Sequence[str], settings_file: Path) -> str:
        program, *words = [*own_command(), *arguments]
        # Variables are expanded in a command's arguments, and nowhere else.
        command = " ".join(map(_quoted, [program, *(word.replace("$", "$$") for word in words)]))
        return f"""\
# {NOTICE}
[Unit]
Description=looptally, the receiver for Claude Code's telemetry

[Service]
ExecStart={command}
Environment={_quoted(f"{FILE_VARIABLE}={settings_file}")}
Restart=on-failure
RestartSec=5
TimeoutStopSec={STOP_SECONDS}
UMask=0077
NoNewPrivileges=yes

[Install]
WantedBy=default.target
"""

    def restart(self) -> None:
        call(*_SYSTEMCTL, "daemon-reload")
        call(*_SYSTEMCTL, "enable", _UNIT)
        call(*_SYSTEMCTL, "restart", _UNIT)

    def stop(self) -> None:
        output_of(*_SYSTEMCTL, "disable", "--now", _UNIT)
        # With no manager to ask, the link that starts the service at login would stay.
        replace_file(self.file.parent / "default.target.wants" / _UNIT, None)

    def remove(self) -> None:
        super().remove()
        output_of(*_SYSTEMCTL, "daemon-reload")


def _quoted(word: str) -> str:
    """See "Quoting" in systemd.syntax(7), and "Specifiers" in systemd.unit(5)."""
    escaped = re.sub(r'[\x00-\x1f"\\]', lambda found: f"\\x{ord(found[0]):02x}", word)
    return f'"{escaped.replace("%", "%%")}"'


class LaunchdService(Service):
    manager = "launchd"

    def __init__(self) -> None:
        self.file = Path.home() / "Library" / "LaunchAgents" / f"{_LABEL}.plist"
        self._log = Path.home() / "Library" / "Logs" / f"{_LABEL}.log"
        self._domain = f"gui/{os.getuid()}"
        self.where_to_look = f"Its log is {self._log}."
        self.probe = ("launchctl", "print", self._domain)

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

    def restart(self) -> None:
        self.stop()
        call("launchctl", "bootstrap", self._domain, str(self.file))

    def stop(self) -> None:
        output_of("launchctl", "bootout", f"{self._domain}/{_LABEL}")
        # `bootout` returns before the agent is gone, and until then the agent cannot be loaded again.
        deadline = time.monotonic() + STOP_SECONDS
        while self._description() is not None and time.monotonic() < deadline:
            time.sleep(0.2)

    def _description(self) -> str | None:
        return output_of("launchctl", "print", f"{self._domain}/{_LABEL}")


class ScheduledTask(Service):
    """A task that is made from XML and for one user needs no administrator."""

    manager = "Task Scheduler"
    encoding = "utf-16"
    where_to_look = "It keeps no log; `looptally serve --history` in a terminal shows the reason."
    probe = ("schtasks", "/?")

    def __init__(self) -> None:
        self.file = config.settings_file().with_name("scheduled-task.xml")
        self._user = "\\".join(filter(None, (os.environ.get("USERDOMAIN"), getpass.getuser())))
        self._task = f"looptally-{getpass.getuser()}"  # all users share one list of tasks

    def is_running(self) -> bool:
        # schtasks would answer in the user's language.
        question = f"(Get-ScheduledTask -TaskName {quote_powershell(self._task)}).State"
        return (output_of("powershell", "-NoProfile", "-Command", question) or "").strip() == "Running"

    def definition(self, arguments: Sequence[str], settings_file: Path) -> str:
        """A task cannot set variables, so the user's variables locate the settings file. Priority 5 is normal."""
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

    def restart(self) -> None:
        output_of("schtasks", "/End", "/TN", self._task)
        call("schtasks", "/Create", "/TN", self._task, "/XML", str(self.file), "/F")
        call("schtasks", "/Run", "/TN", self._task)

    def stop(self) -> None:
        if output_of("schtasks", "/Query", "/TN", self._task) is not None:
            output_of("schtasks", "/End", "/TN", self._task)
            call("schtasks", "/Delete", "/TN", self._task, "/F")


def local_service() -> Service:
    by_platform: dict[str, type[Service]] = {"darwin": LaunchdService, "win32": ScheduledTask}
    return by_platform.get(sys.platform, SystemdService)()


def own_command() -> list[str]:
    """Return the command that starts this installation from another program, whose PATH may lack our folder."""
    script = Path(sysconfig.get_path("scripts"), "looptally.exe" if sys.platform == "win32" else "looptally")
    return [script.as_posix()] if script.is_file() else as_module(Path(sys.executable))


def as_module(python: Path) -> list[str]:
    # Without -P, a folder named `storage` in the current directory would be imported in place of ours.
    return [python.as_posix(), "-P", "-m", "looptally"]
