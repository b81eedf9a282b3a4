"""How long each page takes on a large store, and how a loop of 2,000 spans behaves in a browser."""

import os
import shutil
import statistics
import time
from collections.abc import Callable

from playwright.sync_api import sync_playwright

from benchmarks.measure import large_store, median_ms, report, serving
from tests.support import otlp
from tests.support.server import Server

TARGET_MS, ROUNDS, LONG_LOOP_SPANS = 200, 7, 2000


def pages(server: Server) -> None:
    newest, dearest = (server.get(f"loops?limit=1&sort={order}")["items"][0] for order in ("time", "cost"))
    model = newest["models"][0]
    paths = (
        *("/", "/?since=today", "/?since=30d&tz=Asia/Kathmandu", "/?since=all", f"/?since=30d&model={model}"),
        *("/loops", "/loops?sort=cost&since=today", "/loops?outcome=cancelled&sort=duration"),
        *("/sessions", f"/sessions?model={model}", "/tools", "/tools?since=7d", f"/tools?model={model}"),
        *("/usage", "/usage?group_by=hour,model", "/usage?group_by=session", "/usage.csv", "/status", "/docs"),
    )
    named = {
        "the newest loop": f"/loops/{newest['id']}",
        "the dearest loop": f"/loops/{dearest['id']}",
        "its session": f"/sessions/{dearest['session_id']}",
    }
    report("the first page, which loads the templates", median_ms(server, ["/"]), "ms")
    for name, path in ({path: path for path in paths} | named).items():
        report(name, median_ms(server, [path] * ROUNDS), "ms", most=TARGET_MS)


def long_loop(server: Server) -> None:
    steps = LONG_LOOP_SPANS // 4
    spans = [otlp.interaction(ms=(0, steps * 1000))]
    for step in range(steps):
        number, at = 2 + 4 * step, 1000 * step
        spans += [
            otlp.chat(number, (at, at + 600)),
            otlp.tool(number + 1, (at + 600, at + 990)),
            otlp.span("tool.blocked_on_user", number + 2, number + 1, (at + 600, at + 800), source="user_temporary"),
            otlp.span("tool.execution", number + 3, number + 1, (at + 800, at + 990), success=True),
        ]
    server.send("traces", otlp.traces(*spans))
    path = f"/loops/{server.items('loops')[0]['id']}"
    report(f"a loop of {LONG_LOOP_SPANS:,} spans, served", median_ms(server, [path] * ROUNDS), "ms")
    with sync_playwright() as playwright:
        env = {"PATH": os.environ["PATH"], "HOME": str(server.folder)}
        chromium = shutil.which("chromium-headless-shell") or shutil.which("chromium")
        page = playwright.chromium.launch(executable_path=chromium, env=env).new_page()
        report("the same, loaded in a browser", _median_ms(lambda _: page.goto(server.url + path)), "ms")
        rows = page.locator("a.line").evaluate_all("rows => rows.map(row => row.dataset.row)")
        assert len(rows) == 2 * steps

        def select(round: int) -> None:
            page.evaluate("row => document.getElementById(`row-${row}`).click()", row := rows[100 * round])
            page.wait_for_selector(f"#panel-{row}", state="attached")

        report("selecting a row there", _median_ms(select), "ms")


def _median_ms(action: Callable[[int], object]) -> float:
    times = []
    for round in range(ROUNDS):
        start = time.perf_counter()
        action(round)
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1000


def main() -> None:
    with large_store(__doc__, records=1_000_000, days=30) as server:
        pages(server)
    with serving() as server:
        long_loop(server)


if __name__ == "__main__":
    main()
