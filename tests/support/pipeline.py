"""The whole way from an export or a transcript to an answer, in process: no sockets and no server."""

import json
import os
from collections import Counter
from dataclasses import replace

import msgspec

from looptally.readers.reader import LocalReader
from looptally.reports import registry as reports
from mapping.filter.names import Keep
from receiver.otlp.ingest import Export, to_delivery
from receiver.otlp.json import JSON
from receiver.otlp.protobuf import PROTOBUF
from receiver.transcripts.discovery import find_transcripts
from receiver.transcripts.importer import TranscriptImport
from storage.delivery import DEFAULT_REALM
from storage.reports import parameters
from storage.reports.parameters import is_list
from storage.store import Store
from storage.updating.rebuilding import start_rebuild
from tests.support import otlp

_GZIP_WINDOW_BITS = 31


class Pipeline:
    def __init__(self, location, keep="", label="", person_key=None):
        """`keep` and `label` are spelt as on the command line."""
        self.store = Store(os.fspath(location))
        self.keep = replace(Keep.parse([keep], [label]), person_key=person_key)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.store.close()

    def send(self, signal, document, realm=DEFAULT_REALM):
        """Store one OTLP/JSON request, and return what the filter made of it."""
        return self._store(Export(realm, signal, json.dumps(document).encode(), JSON))

    def send_protobuf(self, signal, body):
        return self._store(Export(DEFAULT_REALM, signal, body))

    def spans(self, *spans, resource=None, realm=DEFAULT_REALM):
        return self.send("traces", otlp.traces(*spans, resource=resource), realm)

    def events(self, *events, resource=None, realm=DEFAULT_REALM):
        return self.send("logs", otlp.logs(*events, resource=resource), realm)

    def counters(self, *counters, resource=None, realm=DEFAULT_REALM):
        return self.send("metrics", otlp.metrics(*counters, resource=resource), realm)

    def replay(self, capture, *, backwards=False, realm=DEFAULT_REALM):
        for export in capture.exports()[:: -1 if backwards else 1]:
            self.send_recorded(export, realm)

    def send_recorded(self, export, realm=DEFAULT_REALM):
        encoding = JSON if "json" in export.headers.get("content-type", "") else PROTOBUF
        window_bits = _GZIP_WINDOW_BITS if export.headers.get("content-encoding") == "gzip" else 0
        self._store(Export(realm, export.signal, export.body, encoding, window_bits))

    def import_history(self, claude_folder, *, stopping=lambda: False, **when):
        """Run one pass, and return its report. `when` is `since` and `until`."""
        wanted = parameters.Range(**when)
        job = TranscriptImport(self.store, self.keep, wanted.start, wanted.end)
        job.run({DEFAULT_REALM: find_transcripts(claude_folder).transcripts}, stopping=stopping)
        self.store.catch_up()
        return job.report

    def rebuild(self, realm=None, from_nothing=False):
        if from_nothing:
            with self.store.database.writing() as tx:
                for each in [realm] if realm else self.store.realms():
                    start_rebuild(tx, each, from_nothing=True)
        else:
            self.store.start_rebuild()
        self.store.catch_up()

    def get(self, route, **given):
        """Return the answer as the API's client sees it. A single value stands for a list of one."""
        report = reports.REPORTS[route]
        kind = report.query
        lists = {name for name, field in kind.parameters().items() if is_list(field)}
        given = {name: [value] if name in lists and isinstance(value, str) else value for name, value in given.items()}
        return _as_json(self._reader().ask(report, kind(**given)))

    def loop(self, id, **given):
        return self.get("loops/{id}", id=id, **given)

    def items(self, route, limit=1000, **given):
        """Return every page of a list."""
        found, cursor = [], None
        while True:
            page = self.get(route, limit=limit, cursor=cursor, **given)
            assert len(page["items"]) <= limit
            found += page["items"]
            if not (cursor := page["next_cursor"]):
                return found

    def totals(self, **given):
        return self.get("usage", **given)["totals"]

    def record(self, name):
        """Return the one record whose name starts so."""
        (found,) = [record for record in self.items("records") if record["name"].startswith(name)]
        return found

    def record_counts(self):
        return Counter(record["name"] for record in self.items("records"))

    def _store(self, export):
        delivery = to_delivery(export, self.keep)
        self.store.write([delivery])
        return delivery.batch

    def _reader(self):
        # An answer waits only two seconds for the ledger, which a busy machine may need.
        self.store.catch_up()
        return LocalReader(self.store, kept_labels=self.keep.labels)


def _as_json(answer):
    return json.loads(msgspec.json.encode(answer))
