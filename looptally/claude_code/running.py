"""Tells which sessions are running, from the records that Claude Code keeps of its live processes."""

import os
import sys
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil

# `startedAt` is taken once the client has loaded, some time after the system started its process.
_LONGEST_LOAD_SECONDS = 60
_CLOCK_SLACK_SECONDS = 2


class _ProcessRecord(msgspec.Struct):
    pid: int
    sessionId: str
    startedAt: float = 0
    procStart: str | int | None = None


def running_sessions(claude_folder: Path) -> dict[psutil.Process, str]:
    """Map each running client to its session.

    A killed client leaves its record behind, and the system may since have given its pid to another process.
    """
    sessions = {}
    # The `.key` files beside the records are secrets.
    for path in (claude_folder / "sessions").glob("*.json"):
        with suppress(OSError, ValueError, OverflowError, msgspec.DecodeError, psutil.Error):
            record = msgspec.json.decode(path.read_bytes(), type=_ProcessRecord)
            process = psutil.Process(record.pid)
            if process.status() != psutil.STATUS_ZOMBIE and _started_as_recorded(process, record):
                sessions[process] = record.sessionId
    return sessions


def records_stamp(claude_folder: Path) -> object:
    """Return a value that changes whenever a record does. This costs far less than reading the records."""
    with suppress(OSError), os.scandir(claude_folder / "sessions") as entries:
        return {(entry.name, entry.stat().st_mtime_ns, entry.stat().st_size) for entry in entries}
    return None


def _started_as_recorded(process: psutil.Process, record: _ProcessRecord) -> bool:
    if sys.platform == "linux" and str(record.procStart).isdecimal():
        # Ticks since boot are exact, and do not move when the clock is set.
        ticks = (process.create_time() - psutil.boot_time()) * os.sysconf("SC_CLK_TCK")
        return round(ticks) == int(str(record.procStart))
    return -_CLOCK_SLACK_SECONDS <= record.startedAt / 1000 - process.create_time() <= _LONGEST_LOAD_SECONDS
