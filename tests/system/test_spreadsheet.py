"""LibreOffice opens the CSV files: names stay text in their own cell, figures are numbers, and nothing is run."""

import os
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from tests.support import otlp
from tests.support.server import Server

pytestmark = pytest.mark.interop

PLAIN = ["Café 東京", 'a, "quoted" name', "semi;colon", "x;=2+3"]
FORMULAS = ["=1+1", "+1+1", "-1+1", "@SUM(1;1)"]
NAMES = PLAIN + FORMULAS
# As its import dialog has them: comma, semicolon and tab all separate, double quotes enclose, and the text is UTF-8.
_IMPORT_OPTIONS = "CSV:44/59/9,34,76"
_TABLE, _OFFICE = (f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}" for name in ("table", "office"))


@pytest.fixture(scope="module")
def sheets(tmp_path_factory):
    """Return the rows of each file as LibreOffice understood them."""
    folder = tmp_path_factory.mktemp("sheets")
    with Server(folder / "server", "--label", "team.id") as server:
        for number, name in enumerate(NAMES, 1):
            place = {"trace": f"{number:032x}", "session": f"session-{number}"}
            request = otlp.chat(request_id=f"req_{number}", output_tokens=number, cost_usd=number / 64, **place)
            server.send("traces", otlp.traces(otlp.interaction(**place), request, resource={"team.id": name}))
        server.send("traces", otlp.traces(otlp.chat(model="private-model"), resource={"team.id": "unpriced"}))
        server.totals()
        (folder / "page.csv").write_bytes(server.request("GET", "/usage.csv?group_by=label:team.id&since=all").body)
        printed = server.run("usage", "--group-by", "label:team.id", "--format", "csv").stdout
        (folder / "terminal.csv").write_text(printed, encoding="utf-8")
    soffice = shutil.which("soffice")
    assert soffice, "this test needs LibreOffice Calc; `make test` installs it"
    convert = [
        soffice,
        "--headless",
        f"--infilter={_IMPORT_OPTIONS}",
        "--convert-to",
        "fods",
        "page.csv",
        "terminal.csv",
    ]
    env = {"PATH": os.defpath, "HOME": str(folder), "LANG": "C.UTF-8"}
    subprocess.run(convert, cwd=folder, env=env, check=True, capture_output=True, timeout=180)
    return {path.stem: _rows(path) for path in folder.glob("*.fods")}


def _rows(path):
    header, *rows = [
        [_value(cell) for cell in row for _ in range(int(cell.get(f"{_TABLE}number-columns-repeated", 1)))]
        for row in ElementTree.parse(path).iter(f"{_TABLE}table-row")
    ]
    return [dict(zip(header, row, strict=True)) for row in rows]


def _value(cell):
    assert cell.get(f"{_TABLE}formula") is None
    if cell.get(f"{_OFFICE}value-type") == "float":
        return float(cell.get(f"{_OFFICE}value"))
    return "".join(cell.itertext()).strip() or None


@pytest.mark.parametrize("source", ["page", "terminal"])
def test_each_name_has_its_own_figures_and_an_unknown_cost_is_empty(sheets, source):
    found = {
        row["label:team.id"]: (row["input_tokens"], row["output_tokens"], row["cost_usd"]) for row in sheets[source]
    }
    wanted = {f"'{name}" if name in FORMULAS else name: (1000, n, n / 64) for n, name in enumerate(NAMES, 1)}
    assert found == wanted | {"unpriced": (1000, 200, None)}
