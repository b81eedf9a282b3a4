"""Every option, refusal and metric of the server stands in the manual."""

import re

from receiver.limits import Refusal
from tests.support.commands import looptally
from tests.support.paths import DOCS


def quoted_in(*pages):
    return {word for page in pages for word in re.findall(r"`([\w-]+)", (DOCS / page).read_text())}


def test_every_option_of_serve():
    options = set(re.findall(r"--[a-z-]+[a-z]", looptally("serve", "--help").out)) - {"--some-name", "--help"}
    assert "--tls-key" in options
    assert options <= quoted_in("receiver.md", "access.md", "forwarding.md")


def test_every_refusal_beside_its_status():
    rows = re.findall(r"^\| (\d{3}[\d, ]*) \|(.*)", (DOCS / "receiver.md").read_text(), re.MULTILINE)
    for refusal in Refusal:
        assert any(str(refusal.http_status) in codes and f"`{refusal.reason}`" in rest for codes, rest in rows), refusal


def test_every_metric(shared_server):
    names = set(re.findall(r"# TYPE (looptally_\w+)", shared_server.request("GET", "/metrics").body.decode()))
    assert "looptally_records_total" in names
    assert names <= quoted_in("receiver.md")
