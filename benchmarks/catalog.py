"""How long `looptally sessions` takes for 1,000 sessions, and how long a page waits for 50 titles.

Run it as `python -m benchmarks.catalog`. The files are in the page cache, and each figure is a median of five runs.
"""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any
from uuid import UUID

from looptally.claude_code.catalog import read_titles

SESSIONS = 1000
LOOPS_ON_A_PAGE = 50
TARGET_SECONDS = 1.5
_START = datetime(2025, 3, 1, tzinfo=UTC)
_CODE = 'def total(items):\n    return sum(item["price"] for item in items)\n' * 2000
_USAGE = {
    "input_tokens": 3,
    "cache_read_input_tokens": 40_000,
    "cache_creation_input_tokens": 900,
    "output_tokens": 250,
}


def conversation(chance: random.Random, is_long: bool) -> Iterator[dict[str, Any]]:
    """A long session ends with an agent run of some megabytes."""
    for steps in [chance.randint(1, 12) for _ in range(chance.randint(1, 5))] + [400] * is_long:
        yield {"type": "user", "promptSource": "typed", "message": {"role": "user", "content": "Fix the cart's total"}}
        # Clients from 2.1.280 write their system prompt and tool descriptions into the transcript.
        yield {"type": "api-request-blob", "message": _CODE[:40_000]}
        for _ in range(steps):
            name = f"{chance.getrandbits(64):016x}"
            use = {"type": "tool_use", "id": f"toolu_{name}", "name": "Read", "input": {"file_path": "cart.py"}}
            response = {"id": f"msg_{name}", "model": "claude-sonnet-4-5", "stop_reason": "tool_use", "usage": _USAGE}
            yield {"type": "assistant", "message": response | {"content": [use]}}
            output = _CODE[: int(chance.lognormvariate(8, 1.2))]
            result = {"type": "tool_result", "tool_use_id": use["id"], "content": output}
            yield {"type": "user", "message": {"role": "user", "content": [result]}}
        yield {"type": "ai-title", "aiTitle": "Fix the cart"}


def write_sessions(claude_folder: Path) -> dict[str, list[str]]:
    """Return the uuids of each session's prompts."""
    chance = random.Random(1)
    prompts: dict[str, list[str]] = {}
    for number in range(SESSIONS):
        session = str(UUID(int=chance.getrandbits(128), version=4))
        path = claude_folder / "projects" / f"-code-p{number % 40}" / f"{session}.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w") as file:
            for second, line in enumerate(conversation(chance, is_long=number % 50 == 0)):
                uuid = str(UUID(int=chance.getrandbits(128), version=4))
                moment = (_START + timedelta(hours=number, seconds=second)).isoformat()
                place = {"cwd": f"/code/p{number % 40}", "sessionId": session, "version": "2.1.358"}
                print(json.dumps(line | {"uuid": uuid, "timestamp": moment} | place), file=file)
                if "promptSource" in line:
                    prompts.setdefault(session, []).append(uuid)
    return prompts


def children_cpu_seconds() -> float:
    return os.times().children_user + os.times().children_system


def median_seconds(work: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    times = []
    for _ in range(5):
        start = clock()
        work()
        times.append(clock() - start)
    return statistics.median(times)


def main() -> None:
    with tempfile.TemporaryDirectory() as home:
        claude_folder = Path(home, ".claude")
        prompts = write_sessions(claude_folder)
        megabytes = sum(path.stat().st_size for path in claude_folder.rglob("*.jsonl")) / 1e6
        env = {"HOME": home, "CLAUDE_CONFIG_DIR": str(claude_folder), "LOOPTALLY_DB": str(Path(home, "tally.db"))}

        def looptally(*arguments: str) -> bytes:
            command = [sys.executable, "-m", "looptally", *arguments]
            return subprocess.run(command, env=env, check=True, capture_output=True).stdout

        looptally("import")
        items = json.loads(looptally("sessions", "--format", "json"))["items"]
        assert sum(bool(item["totals"] and item["recent_prompts"]) for item in items) == SESSIONS
        listing = partial(looptally, "sessions", "--limit", str(SESSIONS))
        print(
            f"{SESSIONS:,} sessions ({megabytes:.0f} MB) with totals: {median_seconds(listing):.2f} s,"
            f" {median_seconds(listing, children_cpu_seconds):.2f} s of CPU (target {TARGET_SECONDS} s)"
        )

        # A hard page: each loop is of a different session.
        wanted = dict(list(prompts.items())[:LOOPS_ON_A_PAGE])
        assert {id: list(found.prompts) for id, found in read_titles(claude_folder, wanted).items()} == wanted
        titles = median_seconds(lambda: read_titles(claude_folder, wanted))
        print(f"titles for {LOOPS_ON_A_PAGE} loops: {titles * 1000:.0f} ms")


if __name__ == "__main__":
    main()
