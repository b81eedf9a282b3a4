"""The keys of the labels that are stored."""

import msgspec
from typing_extensions import TypedDict

from storage.engines.protocol import EACH_REALM
from storage.ledger.dimensions import LABEL_PREFIX
from storage.reports.parameters import Query
from storage.reports.view import View

_decode_dimensions = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class Labels(TypedDict):
    keys: list[str]
    pending: int


def labels(view: View, query: Query) -> Labels:
    select = "SELECT body FROM dimensions WHERE realm = ? AND instr(body, ?) > 0"
    rows = view.tx.rows_of_each(view.realms, select, [EACH_REALM, f'"{LABEL_PREFIX}'])
    names = {name for _, body in rows for name in _decode_dimensions(body)}
    keys = sorted(name.removeprefix(LABEL_PREFIX) for name in names if name.startswith(LABEL_PREFIX))
    return {"keys": keys, "pending": view.pending}
