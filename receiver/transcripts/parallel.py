"""Reads transcripts in a second process, while the first stores and counts them."""

import multiprocessing
import signal
import sysconfig
from collections.abc import Iterator
from contextlib import chdir, suppress
from itertools import islice
from multiprocessing.connection import Connection

from mapping.filter.names import Keep
from mapping.model.errors import UserError
from receiver.transcripts.reading import Bookmarked, Chunk, read_all
from receiver.tuning import collect_garbage_rarely

# The reader is one message ahead, so a message must last as long as a fold step.
_CHUNKS_A_MESSAGE = 40
# A child may not inherit an open SQLite connection.
_spawning = multiprocessing.get_context("spawn")


def read_in_another_process(files: list[Bookmarked], keep: Keep) -> Iterator[Chunk | None]:
    """Yield what `read_all` does."""
    from_reader, to_writer = _spawning.Pipe(duplex=False)
    reader = _spawning.Process(target=_send_all, args=(files, keep, to_writer), daemon=True)
    # A spawned Python first imports from the folder in which it starts. PYTHONSAFEPATH is no cure, as pipx passes -E.
    with suppress(OSError), to_writer, chdir(sysconfig.get_path("stdlib")):
        reader.start()
    if reader.pid is None:  # the current folder is gone, or the system starts no process
        yield from read_all(files, keep)
        return
    try:
        while chunks := from_reader.recv():
            yield from chunks
    except (EOFError, OSError):
        raise UserError("a process of this import was ended from outside; import again to read the rest") from None
    finally:
        reader.kill()
        reader.join()


def _send_all(files: list[Bookmarked], keep: Keep, to_writer: Connection) -> None:
    # Ctrl-C reaches the whole group, and the parent handles the signal.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    collect_garbage_rarely()
    with suppress(BrokenPipeError):
        chunks = read_all(files, keep)
        while message := list(islice(chunks, _CHUNKS_A_MESSAGE)):
            to_writer.send(message)
        to_writer.send([])
