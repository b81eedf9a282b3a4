"""Reads one transcript from where the last import stopped."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec

from mapping.claude_code.transcript.lines import MAX_LINE_BYTES, parse_line
from mapping.claude_code.transcript.mapper import Sidecar, TranscriptMapper
from mapping.claude_code.transcript.state import FileState
from mapping.filter import checks
from mapping.filter.names import Keep
from mapping.lenient_json import decode_document, try_decode
from mapping.model.record import PROFILE, Batch, Drop
from receiver.transcripts.discovery import Transcript
from receiver.transcripts.projects import project_of
from receiver.transcripts.selection import file_id, stamp
from storage.delivery import FileProgress
from storage.hashing import hash64

# A chunk is folded in one step, and a receiver beside the import waits for that.
_RECORDS_A_CHUNK = 200
_BYTES_A_CHUNK = 16 * 2**20
_SAMPLE_BYTES = 512
_MAX_SIDECAR_BYTES = 2**20
_LINES_TO_FIND_DIRECTORY = 200
DAMAGE_LISTED = 20
_TAIL_BYTES = 2**15
_SKIP_BYTES = 2**20
_TIMESTAMP = re.compile(rb'"timestamp": ?"([\w:.+-]{20,40})"')


class Bookmarked(NamedTuple):
    transcript: Transcript
    bookmark: bytes  # as it was stored; empty for a new file


class Chunk(NamedTuple):
    batch: Batch
    size: int  # in bytes of the file
    progress: FileProgress
    damage: list[str]  # the first few damaged lines, as people read of them
    unfinished: bool  # the file ends in a line that is still being written


class _Bookmark(msgspec.Struct):
    """Where the last import stopped. A bookmark is stored, so it holds no path and no content."""

    rules: int = 0  # a hash of what decides the records of a line; with other rules the file is read from its start
    offset: int = 0
    line: int = 1
    sample: int = 0  # a hash of the bytes around what was read, which tells a replaced file from a grown one
    state: FileState = msgspec.field(default_factory=FileState)


_decode_bookmark = msgspec.msgpack.Decoder(_Bookmark).decode
_decode_sidecar = msgspec.json.Decoder(Sidecar).decode


def read_all(files: Iterable[Bookmarked], keep: Keep) -> Iterator[Chunk | None]:
    """Yield None for each file that cannot be read."""
    for transcript, bookmark in files:
        try:
            yield from read_transcript(transcript, bookmark, keep)
        except FileNotFoundError:
            pass  # Claude Code deletes old transcripts
        except OSError:
            yield None


def read_transcript(transcript: Transcript, stored: bytes, keep: Keep) -> Iterator[Chunk]:
    """Each chunk can be committed alone, so an interrupted import goes on from the last chunk. Raises OSError."""
    kept = ",".join(sorted(keep.kinds))
    rules = hash64(f"{PROFILE} {kept} {bool(transcript.sidecar)}".encode())
    with Path(transcript.path).open("rb", buffering=2**18) as file:
        # Another release's bookmark may have another shape.
        bookmark = try_decode(_decode_bookmark, stored) or _Bookmark(rules)
        if bookmark.rules != rules or bookmark.sample != _sample(file, bookmark.offset):
            bookmark = _Bookmark(rules)
        directory = _first_directory(file) if bookmark.offset and keep.kinds else None
        mapper = TranscriptMapper(bookmark.state, keep, _sidecar(transcript), transcript.agent, directory, project_of)
        damaged: dict[int, str] = {}  # the fault, by the number of the line

        def chunk(file_stamp: int, unfinished: bool = False) -> Chunk:
            batch, session = mapper.take(), bookmark.state.session
            bookmark.sample = _sample(file, bookmark.offset)
            state = msgspec.msgpack.encode(bookmark)
            progress = FileProgress(file_id(transcript), file_stamp, session or "", transcript.modified, state, kept)
            damage = [f"line {number} of {_owner(transcript, session)}: {fault}" for number, fault in damaged.items()]
            damaged.clear()
            return Chunk(batch, bookmark.offset - began_at, progress, damage, unfinished)

        began_at = 0  # the first chunk's size includes what an earlier import read
        file.seek(bookmark.offset)
        for data, size, complete in lines(file, MAX_LINE_BYTES):
            line = None if data is None else parse_line(data)
            if line is None and not complete:
                yield chunk(stamp(transcript), unfinished=True)
                return
            if line is None or not mapper.read(line):
                mapper.batch.dropped[Drop.DAMAGED_LINE] += 1
                if len(damaged) < DAMAGE_LISTED:
                    damaged[bookmark.line] = "damaged" if data else f"longer than {MAX_LINE_BYTES >> 20} MiB"
            bookmark.offset += size
            bookmark.line += complete
            if len(mapper.batch.records) >= _RECORDS_A_CHUNK or bookmark.offset - began_at >= _BYTES_A_CHUNK:
                yield chunk(file_stamp=0)  # no stamp, since the file is not finished
                began_at = bookmark.offset
        yield chunk(stamp(transcript))


def _owner(transcript: Transcript, session: str | None) -> str:
    """Name a file by ids that have passed their checks, since its path may hold names."""
    session = checks.opaque_id(session or (transcript.stem if checks.is_global_id(transcript.stem) else None))
    owner, agent = f"session {session}" if session else "an unknown session", checks.agent_id(transcript.agent)
    return f"subagent {agent} of {owner}" if agent else owner


def last_activity(transcript: Transcript) -> int:
    """A copied or restored file has a new date, so the times in its last lines are used where there are any."""
    with suppress(OSError), Path(transcript.path).open("rb") as file:
        file.seek(max(0, transcript.size - _TAIL_BYTES))
        times = (checks.timestamp(text.decode()) for text in _TIMESTAMP.findall(file.read(_TAIL_BYTES)))
        return max(filter(None, times), default=transcript.modified)
    return transcript.modified


def _sample(file: BinaryIO, offset: int) -> int:
    """Return a hash of the first and the last bytes before the offset, and leave the file at the offset."""
    size = min(offset, _SAMPLE_BYTES)
    file.seek(0)
    first = file.read(size)
    file.seek(offset - size)
    return hash64(first + file.read(size)) if offset else 0


def _first_directory(file: BinaryIO) -> object:
    file.seek(0)
    for data, _, _ in islice(lines(file, MAX_LINE_BYTES), _LINES_TO_FIND_DIRECTORY):
        if (line := parse_line(data or b"")) and line.cwd:
            return line.cwd
    return None


def _sidecar(transcript: Transcript) -> Sidecar:
    if transcript.sidecar:
        with suppress(OSError), Path(transcript.sidecar).open("rb") as file:
            return decode_document(_decode_sidecar, file.read(_MAX_SIDECAR_BYTES)) or Sidecar()
    return Sidecar()


def lines(file: BinaryIO, limit: int) -> Iterator[tuple[bytes | None, int, bool]]:
    """Yield each line, its size, and whether a line break ended it. A line past the limit is None, and never held."""
    while data := file.readline(limit + 1):
        size = len(data)
        if size <= limit:
            yield data, size, data.endswith(b"\n")
            continue
        while not data.endswith(b"\n") and (data := file.readline(_SKIP_BYTES)):
            size += len(data)
        complete, data = bool(data), b""
        yield None, size, complete
