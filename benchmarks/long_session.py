"""The CPU time that one more request costs, in a short session and in a long one."""

import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.measure import report
from tests.support import otlp
from tests.support.pipeline import Pipeline

SHORT, LONG, REQUESTS_A_TURN, SAMPLES = 100, 10_000, 10, 50


def request(number: int) -> dict[str, object]:
    turn, step = divmod(number, REQUESTS_A_TURN)
    usage = {"cache_read_tokens": 20_000 + 50 * number, "cache_creation_tokens": 50, "cost_usd": 0.01}
    own = {"trace": f"{turn + 1:032x}", "request_id": f"req_{number}", "query_source_safe": "repl_main_thread"}
    return otlp.chat(step + 2, (number * 5000, number * 5000 + 4000), **usage, **own)


def ms_for_one_more(length: int) -> float:
    with tempfile.TemporaryDirectory() as folder, Pipeline(Path(folder, "store.db")) as pipeline:
        pipeline.spans(*map(request, range(length)))
        pipeline.store.catch_up()
        times = []
        for number in range(length, length + SAMPLES):
            start = time.process_time()
            pipeline.spans(request(number))
            pipeline.store.catch_up()
            times.append(time.process_time() - start)
        assert pipeline.get("context", session=otlp.SESSION)["requests"] == length + SAMPLES
    return statistics.median(times) * 1000


def main() -> None:
    short, long = ms_for_one_more(SHORT), ms_for_one_more(LONG)
    report(f"one more request in a session of {SHORT:,}", short, "CPU ms")
    report(f"in one of {LONG:,}", long, "CPU ms", most=round(short * 1.25, 1))


if __name__ == "__main__":
    main()
