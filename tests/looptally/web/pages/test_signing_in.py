import hmac
from hashlib import sha256

import pytest
from playwright.sync_api import expect

from tests.support.server import Server
from tests.system.access.team import INGEST, READ_ALL, READ_RED, READ_RED_AND_GREEN

SENDER = ("--ingest-token", f"red={INGEST['red']}")


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    readers = ("--read-token", READ_ALL, "--read-token", f"red,green={READ_RED_AND_GREEN}")
    with Server(tmp_path_factory.mktemp("team"), *SENDER, *readers) as server:
        yield server


def sign_in(page, server, token):
    page.goto(f"{server.url}/status")
    page.get_by_label("Read token").fill(token)
    page.get_by_role("button", name="Sign in").click()
    expect(page).to_have_url(f"{server.url}/status")


def test_two_servers_on_one_host_keep_a_sign_in_each_until_a_token_goes(team, start_server, browser):
    other = start_server(*SENDER, "--read-token", f"red={READ_RED}")
    with browser.new_context() as context:
        page = context.new_page()
        sign_in(page, team, READ_RED_AND_GREEN)
        page.goto(other.url)
        expect(page.locator(".notice")).to_have_count(0)
        sign_in(page, other, READ_RED)
        for server, realms in ((team, "Reading red, green"), (other, "Reading red")):
            page.goto(server.url)
            expect(page.locator("#realms")).to_have_text(realms)

        other.stop()
        other.arguments[-1] = "red=another-read-token"
        other.start()
        expect(page.locator(".sign-in .notice")).to_contain_text("no longer has its token")
        page.goto(team.url)
        page.get_by_role("button", name="Sign out").click()
        page.goto(team.url)
        expect(page.get_by_label("Read token")).to_be_visible()
        expect(page.locator(".notice")).to_have_count(0)


@pytest.mark.parametrize(("expires", "words"), [(10**9, "as each does after 7 days"), (10**10, "Reading all realms")])
def test_a_cookie_holds_until_it_expires(team, open_page, expires, words):
    signature = hmac.digest(sha256(READ_ALL.encode()).digest(), f"sign-in until {expires}".encode(), "sha256").hex()
    page = open_page(team, "/sign-in")
    name = f"looptally_{team.http_port}"
    page.context.add_cookies([{"name": name, "value": f"{expires}.{signature}", "url": team.url}])
    page.goto("/status")
    expect(page.locator("body")).to_contain_text(words)


def test_a_server_that_nobody_can_read_says_so(start_server, open_page):
    server = start_server(*SENDER)
    expect(open_page(server).locator(".notice")).to_contain_text("nobody can sign in")
    assert "warning: nobody can read" in server.log.read_text()


def test_a_server_that_nobody_can_send_to_says_so(start_server):
    assert "warning: nobody can send" in start_server("--read-token", READ_ALL).log.read_text()


def test_an_address_may_end_in_a_slash(module_server, open_page):
    expect(open_page(module_server, "/loops/?sort=cost")).to_have_url("/loops?sort=cost")
    assert module_server.request("GET", "/sessions/one/").headers["location"] == "/sessions/one"
    for path in ("//example.com/", "/api/v1/loops/", "/nothing/"):
        assert module_server.request("GET", path).status == 404
