"""A file is split into the same objects in every layout, and damage costs only the object that it is in."""

import io
import json

import pytest

from receiver.files import documents
from receiver.files.documents import FileFault

OBJECTS = [{"n": n, "text": 'a "}{" \\', "inner": [{"a": {}}, {"b": "\u00e9"}]} for n in range(3)]
LAYOUTS = {
    "lines": lambda objects: "".join(json.dumps(each) + "\n" for each in objects),
    "one line": lambda objects: "".join(map(json.dumps, objects)),
    "spread": lambda objects: "\n".join(json.dumps(each, indent=2) for each in objects),
    "not indented": lambda objects: json.dumps(objects, indent=0),
    "array": json.dumps,
    "spread array": lambda objects: json.dumps(objects, indent="\t").replace("\n", "\r\n"),
    "joined files": lambda objects: "".join(f"\ufeff{json.dumps([each], ensure_ascii=False)}\n" for each in objects),
}


class Trickle(io.BytesIO):
    def read(self, size):
        return super().read(1)


def split(text):
    """Return each object, or the line and cause of a fault. The size of the reads must make no difference."""
    at_once, bytewise = (split_file(kind(text.encode())) for kind in (io.BytesIO, Trickle))
    assert at_once == bytewise
    return at_once


def split_file(file):
    found = documents.documents(file, lambda size: None)
    return [json.loads(each.content) if isinstance(each.content, bytes) else tuple(each) for each in found]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_objects(layout):
    assert split(LAYOUTS[layout](OBJECTS)) == OBJECTS


def test_a_line_that_is_cut_anywhere_costs_only_itself():
    first, middle, last = map(json.dumps, OBJECTS)
    for size in range(1, len(middle)):
        text = "\n".join([first, middle[:size], last, first])
        assert split(text) == [OBJECTS[0], (2, FileFault.NOT_JSON), OBJECTS[2], OBJECTS[0]], size


@pytest.mark.parametrize("layout", ["spread", "spread array"])
@pytest.mark.parametrize("damaged", ['"n": 1, "open": {"x": 1', '"n: 1'])
def test_a_damaged_object_over_many_lines_is_one_fault(layout, damaged):
    text = LAYOUTS[layout](OBJECTS)
    its_first_line = text[: text.index('"n": 1')].count("\n")
    assert split(text.replace('"n": 1', damaged)) == [OBJECTS[0], (its_first_line, FileFault.NOT_JSON), OBJECTS[2]]


def test_an_array_that_is_cut_between_its_elements_does_not_pass_for_whole():
    assert split(json.dumps(OBJECTS)[:-1]) == [*OBJECTS, (1, FileFault.NOT_JSON)]


def test_the_limit_is_for_one_object_and_not_for_the_array(monkeypatch):
    monkeypatch.setattr(documents, "MAX_BODY_BYTES", len(json.dumps(OBJECTS[0])))
    assert split(json.dumps(OBJECTS * 9)) == OBJECTS * 9
    assert split(LAYOUTS["lines"]([OBJECTS[0] | {"n": 10}, OBJECTS[1]])) == [(1, FileFault.TOO_LONG), OBJECTS[1]]
