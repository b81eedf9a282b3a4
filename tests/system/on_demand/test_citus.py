"""A coordinator and two workers on this machine: `make test-citus`."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count

import pytest

from looptally.readers.reader import LocalReader
from looptally.reports.registry import REPORTS
from storage.engines.schema import LEDGER_TABLES, LEDGER_VERSION
from storage.store import Store
from tests.support import otlp
from tests.support.captures import BASIC, Capture
from tests.support.citus import Cluster
from tests.support.commands import looptally
from tests.support.follower import Follower, by_id
from tests.support.load import CALLS_A_TURN, Load, turn
from tests.support.pipeline import Pipeline
from tests.support.postgres import PASSWORD, Postgres, query
from tests.support.questions import questions
from tests.support.server import PROTOBUF, eventually
from tests.support.snapshot import ledger_of
from tests.support.sql_reader import reader_url

SETTINGS = (
    "shared_preload_libraries=citus",
    "citus.enable_statistics_collection=off",
    "citus.local_hostname=127.0.0.1",
    "wal_level=logical",
)
PRICES = '{"claude-opus-5": {"input": 5, "output": 25}}'
READ_TOKEN = "token-that-reads-every-realm"


@pytest.fixture(scope="module")
def nodes():
    with ExitStack() as running:
        coordinator, *workers = nodes = [running.enter_context(Postgres(settings=SETTINGS)) for _ in range(3)]
        for node in nodes:
            query(node.url(), "CREATE EXTENSION citus")
        for worker in workers:
            query(coordinator.url(), f"SELECT citus_add_node('127.0.0.1', {worker.port})")
        yield nodes


@pytest.fixture(scope="module")
def cluster(nodes):
    return Cluster(nodes[0].url())


@pytest.fixture
def url(cluster):
    with cluster.empty_store() as url:
        yield url


def shard_of(url, realm):
    """Return its number, and the port of its worker."""
    shard = f"(SELECT get_shard_id_for_distribution_column('realms', '{realm}'::text))"
    return query(url, f"SELECT shardid, nodeport FROM pg_dist_shard_placement WHERE shardid = {shard}")[0]


def realms_on(url, worker):
    return (realm for number in count() if shard_of(url, realm := f"team-{number}")[1] == worker.port)


def test_a_store_moves_in_by_export_and_import(cluster, tmp_path):
    url = cluster.create_database(distributed=False)
    for _ in range(2):
        assert "distributed by realm over 2 workers" in looptally("distribute", "--db", url).out
    with Pipeline(tmp_path / "laptop.db") as laptop, Pipeline(url) as team:
        laptop.replay(BASIC)
        laptop.import_history(BASIC.folder)
        looptally("export", "--db", tmp_path / "laptop.db", tmp_path / "laptop.jsonl")
        looptally("import", "--db", url, tmp_path / "laptop.jsonl")
        assert team.totals()["tokens"] == BASIC.expected("both")["tokens"]
        assert ledger_of(team) == ledger_of(laptop)
    assert query(url, "SELECT pg_relation_size('records'), citus_relation_size('records') > 0") == [(0, True)]


def test_a_store_with_data_stays_whole_on_the_coordinator(cluster):
    url = cluster.create_database(distributed=False)
    with Pipeline(url) as pipeline:
        pipeline.spans(otlp.chat())
        assert "is not empty" in looptally("distribute", "--db", url, code=1).err
        assert pipeline.totals()["requests"] == 1
    assert query(url, "SELECT * FROM pg_dist_partition") == []


def test_every_report_over_many_realms_is_as_on_sqlite(url, nodes, db):
    first, second = realms_on(url, nodes[1]), realms_on(url, nodes[2])
    realms = [next(first), next(first), next(second), next(second)]
    names = ("basic", "subagent", "retry", "interactive")
    with Pipeline(db, keep="project") as laptop, Pipeline(url, keep="project") as team:
        for pipeline in (laptop, team):
            for realm, name in zip(realms, names, strict=True):
                pipeline.replay(Capture(f"2.1.358-{name}-protobuf"), realm=realm)
            # The feed is in the order of the folds, which the first question would otherwise decide.
            pipeline.store.catch_up()
        # The status has the engine, its size and the times of arrival.
        for route in REPORTS.keys() - {"status"}:
            for question in questions(laptop, REPORTS[route]):
                expected, found = (LocalReader(each.store).ask(REPORTS[route], question) for each in (laptop, team))
                # The feed's cursor holds the times of the folds.
                assert found | {"cursor": None} == expected | {"cursor": None}, (route, question)
        assert team.get("status")["calls"] == laptop.get("status")["calls"]
        assert team.get("status")["store"]["size_bytes"] > 2**20

        for pipeline in (laptop, team):
            pipeline.store.move_realm(realms[0], realms[2])
        assert team.get("usage", group_by="realm") == laptop.get("usage", group_by="realm")


def test_the_feed_follows_realms_on_both_workers(url, nodes):
    first, second = (next(realms_on(url, node)) for node in nodes[1:])
    everyone, only_first = Follower(), Follower(realm=first)
    with Pipeline(url) as team:
        for capture in (BASIC, Capture("2.1.358-interactive-protobuf")):
            for realm in (first, second):
                team.replay(capture, backwards=True, realm=realm)
            assert everyone.follow(team.get) == by_id(team.items("loops"))
        assert only_first.follow(team.get) == by_id(team.items("loops", realm=first))

        team.store.prune(2**62, [second])
        assert everyone.follow(team.get) == only_first.follow(team.get) != {}
        assert everyone.removed and not only_first.removed


def test_a_new_ledger_is_distributed_too_and_the_views_can_still_be_read(url):
    with Pipeline(url) as pipeline:
        pipeline.spans(otlp.chat())
    reader = reader_url(url)
    query(url, f"UPDATE ledger_version SET version = {LEDGER_VERSION - 1}")
    with Store(url) as store:
        store.catch_up()
    assert {(table,) for table in LEDGER_TABLES} < set(query(url, "SELECT logicalrelid::text FROM pg_dist_partition"))
    assert query(reader, "SELECT output_tokens FROM v1_calls") == [(200,)]


@pytest.mark.parametrize("outage", ["stopped", "hung"])
def test_a_worker_that_is_away_costs_only_its_own_realms(url, nodes, start_server, tmp_path, outage):
    near, far, new = next(on_first := realms_on(url, nodes[1])), next(realms_on(url, nodes[2])), next(on_first)
    tokens = [f"--ingest-token={realm}=token-that-writes-{realm}" for realm in (near, far, new)]
    prices = tmp_path / "prices.json"
    prices.write_text(PRICES)

    def start():
        server = start_server(*tokens, "--read-token", READ_TOKEN, "--prices", prices, db=url)
        server.headers = {"authorization": f"Bearer {READ_TOKEN}"}
        return server

    def export(realm, number):
        headers = PROTOBUF | {"authorization": f"Bearer token-that-writes-{realm}"}
        return receiver.request("POST", "/v1/traces", turn(number), headers)

    receiver = start()
    assert [export(realm, 1).status for realm in (near, far)] == [200, 200]
    assert receiver.totals()["requests"] == 2 * CALLS_A_TURN
    with getattr(nodes[2], outage)(), ThreadPoolExecutor(3) as pool:
        began = time.monotonic()
        taken = list(pool.map(export, (far, near, new), [2] * 3))
        # The client gives an export ten seconds.
        assert time.monotonic() - began < 10
        assert [reply.status for reply in taken] == [200, 200, 200]
        eventually(lambda: receiver.metrics()["looptally_spool_records"] == 1 + CALLS_A_TURN)
        # No reader has asked, so this is the background's work.
        counted = f"SELECT SUM(requests) FROM facts WHERE realm = '{near}'"
        eventually(lambda: query(url, counted) == [(2 * CALLS_A_TURN,)])

        for server in (receiver, start()):
            for route in ("usage", "loops", "sessions", "tools", "causes", "advice", "activity", "status"):
                assert server.request("GET", f"/api/v1/{route}?realm={near}&realm={new}").status == 200, route
            for path in (f"/api/v1/usage?realm={far}", "/api/v1/usage"):
                assert server.request("GET", path).status == 503
            assert [server.request("GET", path).status for path in ("/readyz", "/metrics")] == [200, 200]
        began = time.monotonic()
        assert [export(far, 2).status for _ in range(20)] == [200] * 20
        assert time.monotonic() - began < 10
        assert len(query(url, "SELECT 1 FROM pg_stat_activity WHERE datname = current_catalog")) < 20

    receiver.wait_for_empty_spool()
    assert receiver.totals()["requests"] == 5 * CALLS_A_TURN
    log = receiver.log.read_text()
    assert (
        log.count(f"worker 127.0.0.1:{nodes[2].port} does not answer,"),
        log.count("answers again"),
        PASSWORD in log,
    ) == (1, 1, False)


def test_under_load_a_shard_moves_and_its_worker_crashes(url, nodes, start_server):
    receivers = [start_server(db=url) for _ in range(2)]
    shard, port = shard_of(url, "default")
    [target] = [worker for worker in nodes[1:] if worker.port != port]
    with Load(receivers).running() as load:
        load.advance()
        query(url, f"SELECT citus_move_shard_placement({shard}, '127.0.0.1', {port}, '127.0.0.1', {target.port})")
        load.advance()
        with target.stopped(crash=True):
            load.advance()
        load.advance()
    assert not load.failures
    load.assert_counted_once(receivers[0])
