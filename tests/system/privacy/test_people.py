"""`--keep person` stores a keyed digest and never the identity, and `forget` takes a person or a label away."""

import subprocess

import pytest

from tests.support import otlp
from tests.support.captures import BASIC
from tests.support.commands import looptally
from tests.support.pipeline import Pipeline
from tests.support.stores import stored_bytes, totals

KEY = "CANARY-0123456789abcdef0123456789abcdef"
ADDRESS, OTHER_ADDRESS = "canary.one@example.com", "canary.two@example.com"


def digest(identity, key=KEY):
    """As the manual says to make it without looptally."""
    command = ["openssl", "dgst", "-sha256", "-hmac", key, "-r"]
    return subprocess.run(command, input=identity, text=True, capture_output=True, check=True).stdout[:16]


@pytest.fixture
def key_file(tmp_path_factory):
    file = tmp_path_factory.mktemp("secrets") / "person.key"
    file.write_text(f"{KEY}\n")
    return file


def send_turn(send, number, identity, team="web", session="", **resource):
    own = {"session": f"session-{number}" if session == "" else session, **identity}
    ms, trace, resource = (number * 5000, number * 5000 + 900), f"{number:032x}", {"team.id": team, **resource}
    spans = [
        otlp.interaction(1, ms, trace=trace, **own),
        otlp.chat(2, ms, request_id=f"req_{number}", cost_usd=float(number), trace=trace, **own),
    ]
    send("traces", otlp.traces(*spans, resource=resource))
    send("logs", otlp.logs(otlp.event("user_prompt", 0, ms[0] + 1, **own), resource=resource))
    send("metrics", otlp.metrics(otlp.counter("commit.count", 1.0, ms, **own), resource=resource))


def keeping(db):
    return Pipeline(db, "person", "team.id", KEY.encode())


def cost_by_person(pipeline):
    groups = pipeline.get("usage", group_by="person")["groups"]
    return {group["key"]["person"]: group["totals"]["cost"]["usd"] for group in groups}


def test_a_server_groups_by_digest_and_writes_neither_the_address_nor_the_key(start_server, key_file):
    server = start_server("--keep", "person", "--person-key-file", str(key_file))
    send_turn(server.send, 1, {"user.email": ADDRESS, "user.id": "CANARY-laptop"})
    send_turn(server.send, 2, {"user.email": " Canary.One@Example.com", "user.id": "CANARY-desktop"})
    send_turn(server.send, 4, {"user.email": OTHER_ADDRESS})

    looked_up = looptally("person", ADDRESS.upper(), "--person-key-file", key_file).out.strip()

    assert looked_up == digest(ADDRESS)
    assert server.get(f"usage?person={looked_up}")["totals"]["cost"]["usd"] == "3"
    assert looked_up.encode() in server.written()
    assert b"canary" not in server.written().lower()


def test_the_best_identity_that_was_sent_counts(db):
    with keeping(db) as pipeline:
        send_turn(pipeline.send, 1, {"user.id": "a", "user.email": ADDRESS}, **{"enduser.id": "b"})
        send_turn(pipeline.send, 2, {"user.id": "a"}, **{"enduser.id": "b"})
        send_turn(pipeline.send, 3, {"user.id": "a", "user.email": " "})
        send_turn(pipeline.send, 4, {"user.email": 7})
        assert cost_by_person(pipeline) == {digest(ADDRESS): "1", digest("b"): "2", digest("a"): "3", None: "4"}


def test_a_real_clients_telemetry_is_one_person(db):
    with keeping(db) as pipeline:
        pipeline.replay(BASIC)
        pipeline.import_history(BASIC.folder)
        [(person, cost)] = cost_by_person(pipeline).items()
    assert (len(person), cost) == (16, "0.050236")


def test_it_is_off_unless_asked_for_even_with_a_key(start_server, key_file):
    server = start_server("--person-key-file", str(key_file))
    send_turn(server.send, 1, {"user.email": ADDRESS})
    assert server.totals()["requests"] == 1
    assert b"agent_harness.person" not in server.written()


def test_serving_without_a_key_is_refused(db):
    assert "needs --person-key-file" in looptally("serve", "--db", db, "--keep", "person", code=1).err


@pytest.mark.parametrize("content", [b"", b"CANARY", b"\xff" * 40, f"{KEY}\n{KEY}".encode(), KEY.encode() * 200])
def test_a_file_that_holds_no_key_is_refused_unquoted(key_file, content):
    key_file.write_bytes(content)
    refusal = looptally("person", ADDRESS, "--person-key-file", key_file, code=1).err
    assert "at least 32" in refusal or "is not UTF-8 text" in refusal
    assert "CANARY" not in refusal


def test_a_key_saved_on_windows_is_the_same_key(key_file):
    key_file.write_bytes(f"\ufeff{KEY}\r\n\r\n".encode())
    assert looptally("person", ADDRESS, "--person-key-file", key_file).out.strip() == digest(ADDRESS)


def test_an_export_carries_digests_only_to_a_store_that_keeps_them(db):
    with keeping(db) as pipeline:
        send_turn(pipeline.send, 1, {"user.email": ADDRESS})
    exported = looptally("export", "--db", db).out
    kept, plain, forged = (db.with_name(f"{name}.db") for name in ("kept", "plain", "forged"))

    looptally("import", "--db", kept, "--keep", "person", "-", stdin=exported)
    told = looptally("import", "--db", plain, "-", stdin=exported).out
    looptally("import", "--db", forged, "--keep", "person", "-", stdin=exported.replace(digest(ADDRESS), "CANARY"))

    assert totals(kept, person=digest(ADDRESS))["requests"] == totals(forged)["requests"] == 1
    assert "--keep person" in told
    assert digest(ADDRESS).encode() not in stored_bytes(plain)
    assert b"CANARY" not in stored_bytes(forged)


def test_a_counter_that_comes_with_and_without_names_counts_once(any_db):
    for keep in ("", "person", ""):
        with Pipeline(any_db, keep, person_key=KEY.encode() if keep else None) as pipeline:
            send_turn(pipeline.send, 1, {"user.email": ADDRESS})
            assert [(each["attributes"], each["value"]) for each in pipeline.items("counters")] == [({}, 1)]


def test_points_from_before_and_after_signing_in_add_up(db):
    identities = [{"user.id": "a"}, {"user.id": "a", "user.email": ADDRESS}]
    with keeping(db) as pipeline:
        pipeline.counters(*(otlp.counter("commit.count", 1.0, **identity) for identity in identities))
        assert [each["value"] for each in pipeline.items("counters")] == [2]


@pytest.mark.parametrize("session", ["", None], ids=["with sessions", "without"])
@pytest.mark.parametrize("how", ["address", "digest", "label"])
def test_forget_takes_one_person_or_label_and_leaves_the_rest(any_db, key_file, how, session):
    with keeping(any_db) as pipeline:
        for number in (1, 2):
            send_turn(pipeline.send, number, {"user.email": ADDRESS}, "CANARY-team", session)
        send_turn(pipeline.send, 4, {"user.email": OTHER_ADDRESS}, "CANARY-team-2".lower(), session)
    whom = {
        "address": ("--person", ADDRESS, "--person-key-file", key_file),
        "digest": ("--person", digest(ADDRESS)),
        "label": ("--label", "team.id=CANARY-team"),
    }[how]

    planned = looptally("forget", "--db", any_db, *whom, "--dry-run").out
    assert totals(any_db)["requests"] == 3
    done = looptally("forget", "--db", any_db, *whom, "--yes").out

    assert planned.startswith("Would remove 2 turns (6 records, 2 counter points)")
    assert done.startswith("Removed 2 turns (6 records, 2 counter points)")
    assert ADDRESS not in planned + done
    with keeping(any_db) as pipeline:
        assert cost_by_person(pipeline) == {digest(OTHER_ADDRESS): "4"}
        assert [each["value"] for each in pipeline.items("counters")] == [1]
    left = looptally("export", "--db", any_db).out.encode() if isinstance(any_db, str) else stored_bytes(any_db)
    assert digest(OTHER_ADDRESS).encode() in left
    assert digest(ADDRESS).encode() not in left
    assert b"CANARY-team" not in left


def test_a_person_is_found_where_nothing_was_counted(db):
    with keeping(db) as pipeline:
        pipeline.events(otlp.event("user_prompt", 0, session="idle", **{"user.email": ADDRESS}))
        pipeline.counters(otlp.counter("commit.count", 1.0, session="counted", **{"user.email": ADDRESS}))
    assert "(1 record, 1 counter point)" in looptally("forget", "--db", db, "--person", digest(ADDRESS), "-y").out
    assert digest(ADDRESS).encode() not in stored_bytes(db)


def test_a_forgotten_persons_transcripts_stay_out_but_new_sessions_come_in(db):
    with keeping(db) as pipeline:
        pipeline.replay(BASIC)
        pipeline.import_history(BASIC.folder)
        [person] = cost_by_person(pipeline)
        send_turn(pipeline.send, 1, {"user.email": ADDRESS})
    looptally("forget", "--db", db, "--person", person, "--person", digest(ADDRESS), "--yes")
    with keeping(db) as pipeline:
        pipeline.replay(BASIC)
        looptally("import", "--db", db, "--claude-dir", BASIC.folder, "--keep", "project")
        assert pipeline.items("records") == []
        send_turn(pipeline.send, 2, {"user.email": ADDRESS})
        assert cost_by_person(pipeline) == {digest(ADDRESS): "2"}


@pytest.mark.parametrize(
    ("arguments", "refusal"),
    [((), "say what to forget"), (("--label", "team.id"), "KEY=VALUE"), (("--person", ADDRESS), "--person-key-file")],
)
def test_forget_says_what_it_lacks(db, arguments, refusal):
    assert refusal in looptally("forget", "--db", db, *arguments, code=1).err
