"""Reads transcripts in a second process, while the first stores and counts them."""

import pickle
import signal
import sys
from collections.abc import Iterable, Iterator
from itertools import islice
from subprocess import DEVNULL, PIPE, Popen

from mapping.filter.names import Keep
from mapping.model.errors import UserError
from receiver.transcripts.reading import Bookmarked, Chunk, read_all
from receiver.tuning import collect_garbage_rarely

# The reader is one message ahead, so a message must last as long as a fold step.
_CHUNKS_A_MESSAGE = 40
# The reader finds its modules where this process does. With `multiprocessing`, it would look in the current folder.
_PYTHON = (sys.executable, "-EP" if sys.flags.ignore_environment else "-P", "-c")
_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import _send_all; _send_all()"


def read_in_another_process(files: Iterable[Bookmarked], keep: Keep) -> Iterator[Chunk | None]:
    """Yield what `read_all` does."""
    # The reader's traceback could quote a transcript.
    with Popen([*_PYTHON, _PROGRAM, *sys.path], stdin=PIPE, stdout=PIPE, stderr=DEVNULL) as reader:
        assert reader.stdin and reader.stdout
        try:
            with reader.stdin:
                pickle.dump((list(files), keep), reader.stdin)
            while chunks := pickle.load(reader.stdout):
                yield from chunks
        except (EOFError, OSError, pickle.UnpicklingError):
            raise UserError("a process of this import ended early; import again to read the rest") from None
        finally:
            reader.kill()


def _send_all() -> None:
    # Ctrl-C reaches the whole group, and the parent handles the signal.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    collect_garbage_rarely()
    with sys.stdout.buffer as to_writer:
        chunks = read_all(*pickle.load(sys.stdin.buffer))
        while message := list(islice(chunks, _CHUNKS_A_MESSAGE)):
            to_writer.write(pickle.dumps(message))
            to_writer.flush()
        pickle.dump([], to_writer)
