"""Pages that are open while the store or the server changes."""

import json

from playwright.sync_api import expect

from tests.looptally.web.pages.turns import cells, now_ms, plain_turn, send, tiles, waiting_turn
from tests.support import otlp

MARKUP = '<img src=x onerror="alert(1)"><b>'
READ_TOKEN, TEAM_TOKEN, INGEST_TOKEN = "r" * 20, "t" * 20, "i" * 20


def test_an_empty_store_says_how_to_connect_and_then_follows_a_turn(server, open_page):
    overview, loops = open_page(server), open_page(server, "/loops")
    expect(overview.locator("pre").first).to_have_text(f"looptally connect --endpoint {server.url}")
    expect(overview.locator("pre").last).to_contain_text(f"export OTEL_EXPORTER_OTLP_ENDPOINT={server.url}")
    expect(loops.locator(".nothing")).to_contain_text("No turns yet")
    assert b"No requests yet" in server.request("GET", "/why").body

    root, request, *tool_call = waiting_turn(now_ms() - 8000)
    send(server, [request])
    expect(overview.locator(".figure").first).to_have_text("≥$1.25")
    expect(loops.locator("tbody tr")).to_contain_text("Running")
    turn = open_page(server, loops.locator("a.name").get_attribute("href"))
    expect(turn.locator("h1")).to_contain_text("Running")
    turn.locator("a.line").click()
    turn.locator(".record summary").click()

    send(server, [*tool_call, root])
    expect(turn.locator(".sentence").last).to_contain_text("7.6 s of 8.0 s")
    expect(turn.locator("a.line")).to_have_count(2)
    expect(turn.locator("a.line[aria-current]")).to_contain_text("opus-5")
    expect(turn.locator(".record[open]")).to_have_count(0)
    expect(loops.locator("td.time")).to_have_text("8.0 s")
    expect(loops.locator("tbody tr")).not_to_contain_text("Running")

    loops.locator("a.name").focus()
    send(server, plain_turn(now_ms()))
    expect(loops.locator("td.cost")).to_have_text(["$0.500", "$1.25"])
    expect(loops.locator("a.name").last).to_be_focused()


def test_a_page_says_when_its_server_is_away(server, open_page):
    page = open_page(server, expected_errors=["net::ERR_"])
    server.kill()
    expect(page.get_by_text("Not connected")).to_be_visible()
    server.start()
    expect(page.get_by_text("Not connected")).to_be_hidden()


def test_titles_and_kept_names_stay_text_and_titles_stay_on_the_pages(start_server, open_page, tmp_path):
    transcript = tmp_path / "projects" / "shop" / f"{otlp.SESSION}.jsonl"
    transcript.parent.mkdir(parents=True)

    def write_transcript(title):
        prompt = {"type": "user", "uuid": "line-1", "message": {"role": "user", "content": f"CANARY {MARKUP}\nLine 2"}}
        prompt["timestamp"] = "2026-05-28T20:26:40Z"
        lines = [prompt, {"type": "custom-title", "customTitle": title, "sessionId": otlp.SESSION}]
        transcript.write_text("".join(f"{json.dumps(line)}\n" for line in lines))

    write_transcript(f"CANARY title {MARKUP}")
    server = start_server("--titles", "--claude-dir", tmp_path, "--keep", "project")
    send(server, waiting_turn(), MARKUP)
    send(server, plain_turn(60_000), "=1+1")
    opening = otlp.event("user_prompt", 0, 1, **{"prompt.id": "prompt-1", "message.uuid": "line-1"})
    server.send("logs", otlp.logs(opening))
    loop = server.items("loops?tool=Bash")[0]

    page = open_page(server, f"/loops/{loop['id']}")
    expect(page.locator("h1")).to_contain_text(f"CANARY {MARKUP}")
    lists = ("/", "/loops", "/sessions", "/usage?group_by=session,project", f"/loops?project={MARKUP}&branch={MARKUP}")
    for path in (*lists, f"/sessions/{otlp.SESSION}", f"/loops/{loop['id']}"):
        page.goto(path)
        assert MARKUP in page.locator("main").inner_text(), path
        assert page.locator("main img").count() == 0, path
        assert "CANARY" not in page.title()
    write_transcript("Renamed")
    page.goto(f"/sessions/{otlp.SESSION}")
    expect(page.locator("h1")).to_have_text("Renamed")

    answers = [server.get(route) for route in ("loops", f"loops/{loop['id']}", "sessions", "records")]
    download = server.request("GET", "/usage.csv?group_by=project,session").body.decode()
    assert "\n'=1+1," in download
    assert "CANARY" not in json.dumps(answers) + download
    assert b"CANARY" not in server.written()
    assert server.request("GET", "/loops").headers["cache-control"] == "no-store"


def test_signing_in_shows_the_tokens_realms_and_signing_out_ends_it(start_server, open_page):
    server = start_server(
        *("--ingest-token", f"team={INGEST_TOKEN}", "--ingest-token", f"other={'o' * 20}"),
        *("--read-token", READ_TOKEN, "--read-token", f"team={TEAM_TOKEN}"),
    )
    server.send("traces", otlp.traces(*waiting_turn()), {"authorization": f"Bearer {INGEST_TOKEN}"})
    server.send("traces", otlp.traces(*plain_turn(0)), {"authorization": f"Bearer {'o' * 20}"})
    page = open_page(server, "/loops?sort=cost", expected_errors=["status of 401", "status of 403"])

    def sign_in(token):
        page.get_by_label("Read token").fill(token)
        page.get_by_role("button", name="Sign in").click()

    sign_in("w" * 20)
    expect(page.get_by_role("alert")).to_contain_text("not known")
    sign_in(INGEST_TOKEN)
    expect(page.get_by_role("alert")).to_contain_text("ingest token")
    sign_in(TEAM_TOKEN)
    expect(page).to_have_url("/loops?sort=cost")
    expect(page.locator("td.cost")).to_have_text(["$1.25"])
    assert TEAM_TOKEN not in json.dumps(page.context.cookies())
    assert page.evaluate("document.cookie") == "looptally_tz=UTC"
    page.get_by_role("button", name="Sign out").click()
    expect(page).to_have_url("/sign-in")
    page.goto("/usage?group_by=realm")
    sign_in(READ_TOKEN)
    expect(page.locator("#groups tbody tr")).to_have_count(3)
    assert [row[:2] for row in cells(page, "#groups")] == [["Total", "$1.75"], ["team", "$1.25"], ["other", "$0.500"]]

    form = f"token={READ_TOKEN}".encode()
    for elsewhere in ("//example.com", "/%5Cexample.com", "/%09/example.com", "https://example.com"):
        assert server.request("POST", f"/sign-in?next={elsewhere}", form).headers["location"] == "/"
    foreign = server.request("POST", "/sign-in", form, {"sec-fetch-site": "cross-site"})
    assert (foreign.status, foreign.headers["set-cookie"]) == (403, None)
    assert server.request("POST", "/sign-in", b"token=" + b"x" * 10_000).status == 413


def test_status_shows_conflicting_variants_side_by_side(server, open_page):
    spans = waiting_turn()
    send(server, [*spans, spans[0], otlp.chat(9, output_tokens=5, tool_input="x"), otlp.chat(9, output_tokens=6)])
    server.send("logs", otlp.logs(otlp.event("user_prompt", 0), otlp.event("user_prompt", 3, 5)))
    assert server.request("POST", "/v1/traces", b"{", {"content-type": "application/json"}).status == 400
    page = open_page(server, "/status")
    assert tiles(page) == {"Duplicates": "1", "Conflicts": "1", "Lost events": "2", "Refused exports": "1"}
    [(field, *values)] = cells(page, ".variants")
    assert (field, sorted(values)) == ("gen_ai.usage.output_tokens", ["5", "6"])
    expect(page.locator("#drops")).to_contain_text("not on the allowlist")
    expect(page.locator("#diagnoses")).to_contain_text("marked as JSON, but held no OTLP request")
    expect(page.locator("#arrivals tr", has_text="Metrics")).to_contain_text("never")
