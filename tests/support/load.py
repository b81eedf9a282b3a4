"""Steady exports, with a record of which were acknowledged."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.client import HTTPException
from itertools import count
from threading import Event

from tests.support import otlp
from tests.support.server import PROTOBUF, eventually

CALLS_A_TURN = 4
CLIENT_TIMEOUT_SECONDS = 10


def turn(number):
    """Each turn has a session of its own, so the store can be asked about it."""
    own = {"trace": f"{number:032x}", "session": f"turn-{number}"}
    calls = [otlp.chat(2 + n, request_id=f"req_{number}_{n}", **own) for n in range(CALLS_A_TURN)]
    return otlp.as_protobuf("traces", otlp.traces(otlp.interaction(**own), *calls))


class Load:
    """Senders that behave like the client: they resend the same bytes until some receiver takes them."""

    def __init__(self, receivers, pause_seconds=0):
        self.acknowledged, self.failures = [], []
        self.longest_wait = 0
        self._receivers, self._pause_seconds = receivers, pause_seconds
        self._numbers, self._done = count(1), Event()

    @contextmanager
    def running(self):
        with ThreadPoolExecutor(4) as pool:
            senders = [pool.submit(self._send) for _ in range(4)]
            try:
                yield self
            finally:
                self._done.set()
            for sender in senders:
                sender.result()

    def advance(self, exports=40):
        goal = len(self.acknowledged) + exports
        eventually(lambda: len(self.acknowledged) >= goal)

    def _send(self):
        while not self._done.wait(self._pause_seconds):
            number = next(self._numbers)
            body, began = turn(number), time.monotonic()
            for attempt in range(number, number + 2000):
                status = None
                with suppress(OSError, HTTPException):
                    receiver = self._receivers[attempt % len(self._receivers)]
                    status = receiver.request("POST", "/v1/traces", body, PROTOBUF).status
                if status == 200:
                    self.acknowledged.append(number)
                    self.longest_wait = max(self.longest_wait, time.monotonic() - began)
                    break
                self.failures.append(status)
                time.sleep(0.05)

    def assert_counted_once(self, receiver):
        for each in self._receivers:
            each.wait_for_empty_spool()
        groups = receiver.get("usage?group_by=session")["groups"]
        counted = {group["key"]["session"]: group["totals"]["requests"] for group in groups}
        assert counted == {f"turn-{number}": CALLS_A_TURN for number in self.acknowledged}
        assert receiver.totals()["tokens"]["output"] == len(counted) * CALLS_A_TURN * otlp.USAGE["output_tokens"]
        assert receiver.get("identity?kind=span")["deduplicated_records"] == len(counted) * (1 + CALLS_A_TURN)
