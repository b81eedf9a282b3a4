"""One receiver at a time folds a realm, while any number may store into it."""

from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import pytest

from looptally.server import upkeep
from storage.store import Store
from tests.support.records import chat, deliver


@pytest.fixture
def stores(postgres_url):
    with Store(postgres_url) as own, Store(postgres_url) as other:
        yield own, other


def test_senders_wait_while_another_receiver_is_behind_with_their_realm(stores):
    own, other = stores
    with (
        closing(upkeep.BackgroundUpdater(own, max_backlog=10, hold_seconds=60)) as updater,
        ThreadPoolExecutor(1) as commit_thread,
    ):
        with other.database.folding("default") as is_free:
            assert is_free
            deliver(own, [chat(number) for number in range(1, 11)])
            commit_thread.submit(updater.notice, 10).result(30)
            deliver(own, [chat(11)])
            held = commit_thread.submit(updater.notice, 1)
            assert wait([held], timeout=1.5).not_done
        held.result(30)
        assert own.backlog() == 0


def test_senders_do_not_wait_for_a_rebuild(stores):
    own, _ = stores
    deliver(own, [chat(number) for number in range(1, 21)])
    assert own.longest_queue() == 20
    own.catch_up()
    own.start_rebuild()
    assert (own.backlog(), own.longest_queue()) == (20, 0)
