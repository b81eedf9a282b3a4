"""Where `import --url` writes: a server gets the filtered records, and this machine keeps only the bookmarks."""

import gzip
import time
from collections import Counter
from hashlib import sha256
from pathlib import Path

import msgspec

from looptally.config import LOCAL_INGEST_TOKEN, data_folder, local_token
from looptally.http_client import Reply
from looptally.readers.remote import RemoteReader
from looptally.text import one_line
from mapping.canonical import batch_to_json
from mapping.lenient_json import try_decode
from mapping.model.errors import UserError
from mapping.model.record import Batch, Erasure
from receiver.otlp.ingest import UploadReply
from storage.delivery import DEFAULT_REALM, NO_REALM, Delivery
from storage.store import Store

_HEADERS = {"content-type": "application/json", "content-encoding": "gzip"}
_TRIES = 10


class Upload(Store):
    """A store to the importers. Each server and token has bookmarks of its own, since the token decides the realm."""

    def __init__(self, address: str, token: str | None, own_store: str, *, sends_files: bool) -> None:
        token = token or local_token(LOCAL_INGEST_TOKEN, address)
        self._server = RemoteReader(address, token)
        self._dropped: Counter[str] = Counter()
        name = sha256(f"{self._server.location} {token} {sends_files}".encode()).hexdigest()[:16]
        super().__init__(str(data_folder() / "uploads" / f"{name}.db"))
        # What was erased here must not leave the machine. An export keeps whole the turns that cross a horizon.
        if Path(own_store).expanduser().exists():
            with Store(own_store, only_reading=True) as own:
                for realm in (NO_REALM, *own.realms()):
                    erasure = own.erasure_of(realm)
                    self.remember_erasure(DEFAULT_REALM, Erasure(erasure.tombstones) if sends_files else erasure)

    def close(self) -> None:
        self._server.close()
        super().close()
        for reason, count in sorted(self._dropped.items()):
            print(f"Left out by the server, as {one_line(reason)}: {count:,}")

    def write_import(self, delivery: Delivery) -> int:
        """Return how many records were sent. A bookmark moves only once the server has the records before it."""
        delivery.is_import = True
        self.leave_out_erased(delivery)
        reply = self._send(delivery.batch)
        answer = try_decode(msgspec.json.Decoder(UploadReply).decode, reply.body)
        if reply.status != 200 or answer is None:
            raise self._server.refusal(reply, "an ingest token", "LOOPTALLY_CLIENT_TOKEN")
        self._dropped.update(answer.dropped)
        self.write([Delivery(delivery.realm, Batch(), files=delivery.files)])
        return len(delivery.batch.records)

    def _send(self, batch: Batch) -> Reply:
        body = gzip.compress(batch_to_json(batch), compresslevel=1)
        for _ in range(_TRIES):
            if (reply := self._server.send("/v1/records", _HEADERS, body)).status != 503:
                return reply
            time.sleep(1)
        raise UserError(f"{self._server.location} takes no records just now; import again to send the rest")
