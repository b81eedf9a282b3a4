"""Writes the telemetry variables and the status line into the user's settings file, and takes them out again."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from looptally.claude_code import json_text
from looptally.claude_code.settings import env_of, read_settings
from looptally.claude_code.variables import ENDPOINT, HEADERS, foreign_variables
from mapping.model.errors import UserError
from storage.files import remove_drafts, replace_file

Changes = dict[str, Any]  # the new JSON value of each variable; None removes it

STATUS_LINE = "statusLine"
_OPEN_TO_OTHERS = 0o077 if os.name == "posix" else 0


class UndoRecord(msgspec.Struct):
    had_file: bool
    had_env: bool
    earlier: Changes = {}
    written: dict[str, list[str]] = {}  # digests, so that the record holds no copy of a token
    status_line: str | None = None  # the digests of the added status lines, separated by spaces
    by_setup: bool = False  # `setup` chose the endpoint, not `connect`


class Connection:
    def __init__(self, claude_folder: Path) -> None:
        self.settings_file = claude_folder / "settings.json"
        self.undo_file = claude_folder / "looptally-undo.json"

    def env(self) -> dict[str, str]:
        return env_of(self._settings())

    def changes_to_connect(self, variables: Mapping[str, str]) -> Changes:
        env = self.env()
        wanted: Changes = {**dict.fromkeys(foreign_variables(env, variables[ENDPOINT])), **variables}
        if self.settings_file.exists() and self.settings_file.stat().st_mode & _OPEN_TO_OTHERS and HEADERS in variables:
            env.pop(HEADERS, None)  # writing the token again makes the file private
        return {name: value for name, value in wanted.items() if env.get(name) != value}

    def connect(self, changes: Changes, *, by_setup: bool = False) -> None:
        # Read again: the client may have saved a setting while the user read the question.
        settings = self._settings()
        env = settings.get("env", {})
        record = self.record()
        record.by_setup = by_setup or (record.by_setup and ENDPOINT not in changes)
        for name, value in changes.items():
            # After several connects, undo goes back to the last value that was the user's own.
            if _digest(env.get(name)) not in record.written.get(name, []):
                record.earlier[name], record.written[name] = env.get(name), []
            record.written[name].append(_digest(value))
        # The undo record is saved first, since a record without its change does no harm after a crash.
        self._save_record(record)
        self._save({"env": changes})

    def endpoint_from_setup(self) -> str | None:
        """Return the endpoint in the file, unless `connect` or the user has chosen it."""
        record, endpoint = self.record(), self.env().get(ENDPOINT)
        return endpoint if record.by_setup and _digest(endpoint) in record.written.get(ENDPOINT, []) else None

    def changes_to_undo(self) -> tuple[Changes, list[str]]:
        """Return the changes, and a warning if variables stay because the user has since set them."""
        record = self.record()
        if not record.written:
            raise UserError(f"nothing to undo: `looptally connect` has not changed {self.settings_file}")
        env = self._settings().get("env", {})
        differing = {name: value for name, value in record.earlier.items() if env.get(name) != value}
        edited = [name for name in differing if _digest(env.get(name)) not in record.written.get(name, [])]
        warnings = [f"changed since you connected, and so left alone: {', '.join(edited)}"] if edited else []
        return {name: value for name, value in differing.items() if name not in edited}, warnings

    def undo(self, changes: Changes) -> None:
        record = self.record()
        if changes:
            is_env_left = any(value is not None for value in (self._settings().get("env", {}) | changes).values())
            self._save({"env": changes if is_env_left or record.had_env else None})
        record.earlier, record.written, record.by_setup = {}, {}, False
        self._save_record(record)
        self.tidy()

    def status_line_command(self) -> object:
        status_line = self._settings().get(STATUS_LINE)
        return status_line.get("command", status_line) if isinstance(status_line, dict) else status_line

    def added_status_line(self) -> bool:
        """Say whether the status line's command is one that looptally wrote. Options such as `padding` may differ."""
        return _digest(_status_line(self.status_line_command())) in (self.record().status_line or "").split()

    def add_status_line(self, command: str) -> None:
        """The user's own status line stays, even one that was added while the user read the question."""
        if not self.status_line_command() or self.added_status_line():
            record = self.record()
            record.status_line = f"{record.status_line or ''} {_digest(_status_line(command))}".strip()
            self._save_record(record)
            self._save({STATUS_LINE: _status_line(command)})

    def remove_status_line(self) -> None:
        if self.added_status_line():
            self._save({STATUS_LINE: None})
        self.tidy()

    def tidy(self) -> None:
        """Remove the record of a status line that is gone, and what a killed run has left."""
        remove_drafts(self.settings_file)
        remove_drafts(self.undo_file)
        if self.undo_file.exists() and not self.added_status_line():
            self._save_record(msgspec.structs.replace(self.record(), status_line=None))

    def _save_record(self, record: UndoRecord) -> None:
        is_needed = record.written or record.status_line
        _replace(self.undo_file, json.dumps(msgspec.to_builtins(record), indent=2).encode() if is_needed else None)

    def _settings(self) -> dict[str, Any]:
        try:
            settings = read_settings(self.settings_file)
            if repeated := _repeated_key(self._text()):
                raise UserError(f"{self.settings_file} has the key {repeated!r} twice, and only the last one counts")
        except UserError as error:
            raise UserError(f"{error}; it was left untouched, so mend it and try again") from None
        return settings

    def _text(self) -> str:
        text = self.settings_file.read_bytes().decode() if self.settings_file.exists() else ""
        return text if "{" in text else "{}\n"

    def record(self) -> UndoRecord:
        if not self.undo_file.exists():
            return UndoRecord(self.settings_file.exists(), "env" in self._settings())
        with suppress(OSError, ValueError, msgspec.ValidationError):
            return msgspec.convert(json.loads(self.undo_file.read_bytes()), UndoRecord)
        raise UserError(f"{self.undo_file} is damaged, so the earlier values are unknown; delete it to go on")

    def _save(self, changes: Mapping[str, Changes | None]) -> None:
        text = json_text.edited(self._text(), changes)
        is_needed = text.strip() != "{}" or self.record().had_file or self.settings_file.is_symlink()
        # Half an emoji has no UTF-8 form, and goes back to the JSON escape that it was.
        data = text.encode(errors="backslashreplace") if is_needed else None
        _replace(self.settings_file, data, is_secret=bool((changes.get("env") or {}).get(HEADERS)))


def _repeated_key(text: str) -> str | None:
    """Find a key that is repeated at the top or in "env", where removing one member would activate the other."""
    outer = list(json_text.members(text, text.index("{")))
    env = [each.value_start for each in outer if each.name == "env"]
    for members in (outer, *(json_text.members(text, opening) for opening in env)):
        for name, times in Counter(each.name for each in members).items():
            if times > 1:
                return name
    return None


def _status_line(command: object) -> Changes:
    return {"type": "command", "command": command}


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def _replace(path: Path, data: bytes | None, *, is_secret: bool = False) -> None:
    try:
        replace_file(path, data, is_secret=is_secret)
    except UserError as error:
        raise UserError(f"{error}; `looptally connect --print bash` gives the variables to set by hand") from None
