"""The pipeline that every export goes through: decode, filter, map, commit."""

import asyncio
import io
import logging
import time
import zlib
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Final, Literal

import msgspec
from prometheus_client import Histogram

from mapping.claude_code.telemetry import to_canonical
from mapping.filter.names import Keep
from mapping.lenient_json import try_decode
from mapping.model.record import REJECTIONS, Batch, Drop
from mapping.reimport import read_batch
from receiver.access import Access
from receiver.commits import CommitQueue
from receiver.limits import MAX_BODY_BYTES, MAX_JSON_VALUES, MAX_RECORD_BYTES, MAX_RECORDS, Refusal, RefusedError
from receiver.otlp.admission import Admission
from receiver.otlp.encoding import Encoding, Signal
from receiver.otlp.protobuf import PROTOBUF
from storage.delivery import NO_REALM, OF_A_READER, Delivery
from storage.errors import StoreError

Transport = Literal["http", "grpc"]
Source = Signal | Literal["history"]  # history is what `import --url` uploads
_SMALL_BYTES, _SMALL_COMPRESSED_BYTES = 2**16, 2**13
# The value that zlib needs for each Content-Encoding; 0 for none.
WINDOW_BITS: Final = {"": 0, "none": 0, "identity": 0, "gzip": 31, "deflate": 15}
_MAX_GZIP_MEMBERS = 64
_STEP_BYTES = 2**13  # of input, which inflates to about a thousand times as much at most
_REPLY_SECONDS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)

log = logging.getLogger("looptally")


@dataclass(frozen=True, repr=False)
class Export:
    realm: str
    signal: Source
    body: bytes
    encoding: Encoding = PROTOBUF
    window_bits: int = 0  # see WINDOW_BITS

    @property
    def is_large(self) -> bool:
        """Whether the body may take more than a few milliseconds to decode."""
        return len(self.body) > (_SMALL_COMPRESSED_BYTES if self.window_bits else _SMALL_BYTES)


class UploadReply(msgspec.Struct):
    dropped: dict[str, int]  # by reason


def to_delivery(export: Export, keep: Keep) -> Delivery:
    if export.signal == "history":
        batch = _read_upload(_inflate(export.body, export.window_bits), keep)
        return Delivery(export.realm, batch, export.signal, is_import=True, may_repeat=True)
    request = export.encoding.decode(export.signal, _inflate(export.body, export.window_bits))
    batch = to_canonical(request, keep)
    if not request.record_count and not batch.rejected:
        batch.dropped[Drop.WRONG_SIGNAL if request.is_for_another_signal else Drop.EMPTY_REQUEST] += 1
    return Delivery(export.realm, batch, export.signal)


def _read_upload(body: bytes, keep: Keep) -> Batch:
    """Only records and counter points are read, so that a sender can neither erase nor choose a realm."""
    if body.count(b",") > MAX_JSON_VALUES:
        raise RefusedError(Refusal.TOO_MANY_VALUES)
    items = try_decode(msgspec.json.Decoder(list[msgspec.Raw]).decode, body)
    if items is None:
        raise RefusedError(Refusal.NOT_RECORDS)
    if len(items) > MAX_RECORDS:
        raise RefusedError(Refusal.TOO_MANY_RECORDS)
    decode = msgspec.json.Decoder(dict[str, Any]).decode
    documents = (try_decode(decode, item) if len(item) <= MAX_RECORD_BYTES else None for item in items)
    return read_batch((document or {} for document in documents), keep)


class Receiver:
    """What HTTP and gRPC share: the access check, the bound on memory, the way to the store and the counts so far."""

    def __init__(self, commits: CommitQueue, keep: Keep, access: Access) -> None:
        self.commits, self.keep, self.access, self.admission = commits, keep, access, Admission()
        self.records, self.drops, self.refusals = Counter[str](), Counter[Drop](), Counter[Refusal]()
        meaning = "From the end of an export to its commit"
        self.reply_seconds = Histogram(
            "looptally_reply_seconds", meaning, ["transport"], buckets=_REPLY_SECONDS, registry=None
        )

    async def ingest(self, export: Export, transport: Transport) -> bytes:
        """Return the reply once the export is durable. The only error is RefusedError, and then nothing was stored."""
        started = time.perf_counter()
        try:
            prepare = partial(to_delivery, export, self.keep)
            batch = await asyncio.wrap_future(self.commits.submit(prepare, is_large=export.is_large))
        except RefusedError as error:
            refusal = error.refusal
        except StoreError:
            refusal = Refusal.STORE_UNAVAILABLE
        except Exception as error:
            log.exception("an export failed with %s", type(error).__name__)
            refusal = Refusal.INTERNAL_FAULT
        else:
            self.records[export.signal] += len(batch.records) + len(batch.points)
            self.drops.update(batch.dropped)
            self.reply_seconds.labels(transport).observe(time.perf_counter() - started)
            return _reply(export, batch)
        # Raised out here, since the first error's traceback holds the inflated body.
        raise RefusedError(refusal)

    def count_refusal(self, refusal: Refusal, realm: str = NO_REALM, *, of_reader: bool = False) -> None:
        self.commits.count_refusal(realm, refusal.reason + (OF_A_READER if of_reader else ""))
        self.refusals[refusal] += 1


def _reply(export: Export, batch: Batch) -> bytes:
    if export.signal == "history":
        return msgspec.json.encode(UploadReply({reason: count for reason, count in batch.dropped.items() if count}))
    if not batch.rejected:
        return export.encoding.success
    reasons = ", ".join(f"{count} {reason}" for reason in REJECTIONS if (count := batch.dropped[reason]))
    return export.encoding.partial_success(export.signal, batch.rejected, f"rejected: {reasons}")


def _inflate(body: bytes, window_bits: int) -> bytes:
    if not window_bits or not body:
        return body
    # Unlike a join of parts, a buffer never holds the result twice.
    inflated, rest = io.BytesIO(), memoryview(body)
    with suppress(zlib.error):
        # A gzip body may be several streams in a row.
        for _ in range(_MAX_GZIP_MEMBERS):
            stream = zlib.decompressobj(window_bits)
            while rest and not stream.eof:
                step = rest[:_STEP_BYTES]
                inflated.write(stream.decompress(step))
                rest = rest[len(step) - len(stream.unused_data) :]
                if inflated.tell() > MAX_BODY_BYTES:
                    raise RefusedError(Refusal.TOO_LARGE)
            if stream.eof and not rest:
                return inflated.getvalue()
    raise RefusedError(Refusal.BAD_COMPRESSION)
