"""Runs a command beside a receiver and a store of its own, so that all in that store is the command's."""

import os
import shutil
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from looptally.asking.local import LocalReader
from looptally.claude_code.launch import RunOptions, prepare_launch
from looptally.claude_code.process import client_command, find_client
from looptally.claude_code.settings import Configuration
from looptally.display.text import warn
from looptally.measuring.child import run_to_its_end
from looptally.measuring.clients import ClientWatch
from looptally.measuring.receiving import RefusalCount, receiving
from looptally.measuring.records import fill_in
from looptally.measuring.summary import Run, Summary, stored_sessions, summarise
from looptally.places import claude_folder
from mapping.filter.names import Keep
from storage.store import Store

# A client that is killed loses what it has not sent, which is otherwise five seconds' worth.
_PROMPT_EXPORTS = {"OTEL_LOGS_EXPORT_INTERVAL": "1000", "OTEL_TRACES_EXPORT_INTERVAL": "1000"}
_CLIENT_NAMES = ("claude", "claude.exe", "claude.cmd")
_MILLISECOND = 10**6


def run_command(command: Sequence[str], store: Store, keep: Keep, *, events_only: bool) -> Run:
    folder, is_client = claude_folder(None), Path(command[0]).name in _CLIENT_NAMES
    program = _program(command[0])
    refusals = RefusalCount()
    with receiving(store, keep, refusals) as endpoint, closing(ClientWatch(folder)) as clients:
        options = RunOptions(endpoint, None, None, events_only, "project" in keep.kinds, is_client)
        launch = prepare_launch(Configuration(folder), list(command[1:]), options)
        for warning in launch.warnings:
            warn(warning)
        # Transcripts give whole milliseconds.
        start, started = time.time_ns() // _MILLISECOND * _MILLISECOND, time.monotonic_ns()
        words = client_command(program, launch.arguments) if is_client else [program, *launch.arguments]
        exit_code = run_to_its_end(words, _PROMPT_EXPORTS | launch.environment | {clients.marker: "1"})
        duration_ms = (time.monotonic_ns() - started) // _MILLISECOND
        running_clients, running_processes = clients.wait_for_the_last()
    return Run(start, duration_ms, exit_code, clients.sessions, running_clients, running_processes, refusals.count)


def run_unmeasured(command: Sequence[str]) -> int:
    return run_to_its_end([_program(command[0]), *command[1:]], os.environ)


def _program(name: str) -> str:
    # On Windows, a process cannot be started from a name such as `npx` alone.
    return find_client() if name == "claude" else shutil.which(name) or name


def summary_of(run: Run, store: Store, keep: Keep) -> Summary:
    store.catch_up()
    sessions = run.sessions | stored_sessions(LocalReader(store))
    imported = fill_in(store, claude_folder(None), sessions, keep)
    return summarise(LocalReader(store), run._replace(sessions=sessions), imported.unreadable_files)
