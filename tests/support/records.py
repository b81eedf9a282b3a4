"""Records for tests that need no receiver."""

from mapping.model import keys, record
from mapping.model.record import Batch, SafeRecord
from storage.delivery import Delivery

START = 1_700_000_000 * 10**9


def chat(number, *, output=1, session="s-1"):
    start = START + number * 10**9
    ids = {"trace_id": number.to_bytes(16), "span_id": number.to_bytes(8)}
    attributes = {keys.SESSION: session, keys.OUTPUT: output}
    return SafeRecord(record.CHAT, "native_span", start, attributes, end=start + 10**6, status="UNSET", **ids)


def deliver(store, records, realm="default"):
    store.write([Delivery(realm, Batch(list(records)), "traces")])


def output_tokens(store):
    store.catch_up()
    return one_value(store, "SELECT SUM(output_tokens) FROM facts")


def one_value(store, sql):
    with store.database.reading() as tx:
        return tx.rows(sql)[0][0]
