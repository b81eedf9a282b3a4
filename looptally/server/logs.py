"""The server's log. An exception shows as its type and frames, never its text, which could quote a payload."""

import json
import logging
import sys
import threading
import traceback
from datetime import UTC, datetime
from pathlib import Path

log = logging.getLogger("looptally")


class Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        # A library may put anything into its arguments, or into the lines after the first.
        first_line = str(record.msg).strip().partition("\n")[0]
        message = record.getMessage() if record.name == log.name else f"{record.name}: {first_line}"
        if record.exc_info and record.exc_info[0]:
            frames = traceback.extract_tb(record.exc_info[2])[-6:]
            where = " < ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in reversed(frames))
            message += f" ({record.exc_info[0].__name__} at {where})"
        time = datetime.fromtimestamp(record.created, UTC)
        if self._as_json:
            fields = {"time": time.isoformat(timespec="milliseconds"), "level": record.levelname.lower()}
            return json.dumps(fields | {"message": message} | getattr(record, "fields", {}))
        return f"{time.astimezone():%Y-%m-%d %H:%M:%S} {record.levelname.lower()}: {message}"


def configure_logs(*, as_json: bool) -> logging.Handler:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(Formatter(as_json))
    # Libraries warn once for every bad request, which would let any sender fill the disk.
    logging.basicConfig(level=logging.ERROR, handlers=[handler], force=True)
    log.setLevel(logging.INFO)
    # A log on a full disk is no reason to print tracebacks.
    logging.raiseExceptions = False
    threading.excepthook = lambda fault: log.error("a thread ended", exc_info=fault.exc_value)
    return handler
