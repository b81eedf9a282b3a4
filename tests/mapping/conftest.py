import json

import pytest

from mapping.canonical import to_json
from mapping.filter.names import Keep
from receiver.otlp.ingest import Export, to_delivery
from receiver.otlp.json import JSON
from tests.support import otlp


@pytest.fixture
def mapped():
    """Return the canonical form of one span or log event, without a store."""

    def map_one(native, *, version="2.1.280", keep="", resource=None):
        signal, request = ("traces", otlp.traces) if "startTimeUnixNano" in native else ("logs", otlp.logs)
        body = json.dumps(request(native, resource={"service.version": version} | (resource or {}))).encode()
        batch = to_delivery(Export("default", signal, body, JSON), Keep.parse([keep], [])).batch
        return to_json(batch.records[0])

    return map_one
