"""Tokens, addresses and certificates that must stop the server from starting."""

import pytest

from looptally.server.listeners import tls_context
from looptally.server.settings import Settings
from mapping.model.errors import UserError
from receiver.access import Access
from receiver.limits import RefusedError
from tests.support.server import Server
from tests.system.access import team

TOKEN, OTHER = "SECRET-0123456789", "SECRET-abcdefghij"


def test_an_outward_address_with_no_tokens_is_refused_before_anything_is_opened(tmp_path):
    line = Server(tmp_path, "--host", team.OUTWARD_HOST).refusal_to_start()
    assert line.endswith("is open to other machines; give --ingest-token and --read-token, or --no-auth")
    assert list(tmp_path.iterdir()) == []


def test_no_auth_serves_any_host_name_and_warns(start_server):
    server = start_server("--host", team.OUTWARD_HOST, "--no-auth")
    assert server.request("GET", "/api/v1/usage", headers={"host": "looptally.test"}).status == 200
    assert "may read and write" in server.log.read_text()


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "localhost.test", "127.0.0.1.test"])
def test_any_address_but_loopback_needs_tokens_or_no_auth(host):
    with pytest.raises(UserError, match="open to other machines"):
        Settings("", host)
    assert not Settings("", host, no_auth=True).on_loopback
    assert not Settings("", host, access=Access([f"a={TOKEN}"])).on_loopback


@pytest.mark.parametrize("host", ["127.0.0.1", "127.0.0.2", "::1", "localhost"])
def test_loopback_needs_no_tokens(host):
    assert Settings("", host).on_loopback


def test_options_that_contradict_each_other_are_refused(tmp_path):
    with pytest.raises(UserError, match="--no-auth and tokens exclude each other"):
        Settings("", no_auth=True, access=Access([], [TOKEN]))
    with pytest.raises(UserError, match="--titles shows your prompts"):
        Settings("", "0.0.0.0", no_auth=True, titles_folder=tmp_path)
    with pytest.raises(UserError, match="--tls-cert and --tls-key go together"):
        Settings("", tls_cert=tmp_path)


def test_tokens_for_one_role_close_the_other():
    with pytest.raises(RefusedError):
        Access([], [TOKEN]).realm_of_sender(None)
    with pytest.raises(RefusedError):
        Access([f"a={TOKEN}"]).reader(None)


def test_a_realm_may_have_two_tokens_while_one_replaces_the_other():
    access = Access([f"a={TOKEN}", f"a={OTHER}"])
    assert [access.realm_of_sender(f"Bearer {token}") for token in (TOKEN, OTHER)] == ["a", "a"]


@pytest.mark.parametrize("token", ["A" * 22 + "==", "A" * 43 + "=", "a/b+" * 8])
def test_base64_tokens_work_with_and_without_a_name(token):
    assert Access([], [token]).reader(token).reads is None
    assert Access([], [f"a,b={token}"]).reader(token).reads == ("a", "b")


@pytest.mark.parametrize(
    ("ingest", "read", "problem"),
    [
        ([TOKEN], [], "needs one name"),
        ([f"a,b={TOKEN}"], [], "needs one name"),
        ([f"={TOKEN}"], [], "not of the form"),
        ([f"a/b={TOKEN}"], [], "not of the form"),
        ([f'a="{TOKEN}'], [], "not of the form"),
        ([], ['platform-engineering=""'], "is empty"),
        (["a=SECRET"], [], "shorter than 16"),
        ([], [" "], "is empty"),
        ([], [f"a,={TOKEN}"], "not of the form"),
        # What an unset variable leaves of REALM=$TOKEN. The name would be a token for every realm.
        ([], ["platform-engineering="], "is empty"),
        ([f"a={TOKEN}", f"b={TOKEN}"], [], "given twice"),
        ([f"a={TOKEN}"], [TOKEN], "given twice"),
    ],
)
def test_a_bad_token_is_explained_without_being_repeated(ingest, read, problem):
    with pytest.raises(UserError, match=problem) as raised:
        Access(ingest, read)
    assert "SECRET" not in str(raised.value)


@pytest.mark.parametrize(
    ("content", "problem"),
    [(None, "cannot be read"), (b"", "holds no token"), (b"# none yet\n", "holds no token"), (b"a" * 2**21, "1 MiB")],
    ids=["missing", "empty", "comments", "huge"],
)
def test_a_token_file_with_no_tokens_never_leaves_the_server_open(tmp_path, content, problem):
    if content is not None:
        (tmp_path / "tokens").write_bytes(content)
    with pytest.raises(UserError, match=problem):
        Access([tmp_path / "tokens"])


@pytest.mark.parametrize(
    "line", ['a="{}"', "a='{}'", '"a={}"', '"a" = "{}"  # payments', "\ufeff a\t=\t{} \r", "a=\u00a0{}"]
)
def test_a_token_file_may_have_quotes_and_spaces_around_the_parts(tmp_path, line):
    (tmp_path / "tokens").write_text(line.format(TOKEN), encoding="utf-8")
    assert Access([tmp_path / "tokens"]).realm_of_sender(f"Bearer {TOKEN}") == "a"
    assert Access([], [tmp_path / "tokens"]).reader(TOKEN).reads == ("a",)


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (f'b="{OTHER}', "not of the form"),
        (f"export b={OTHER}", "not of the form"),
        (f"b {OTHER}", "not of the form"),
        (f"b: {OTHER}", "not of the form"),
        ("b=SECRET", "shorter than 16"),
        (f"b={TOKEN}", "given twice"),
    ],
)
def test_a_bad_entry_in_a_file_is_named_by_its_line(tmp_path, line, problem):
    (tmp_path / "tokens").write_text(f"# readers\na={TOKEN}\n\n{line}\n")
    with pytest.raises(UserError, match=f"tokens, line 4: .*{problem}") as raised:
        Access([], [tmp_path / "tokens"])
    assert "SECRET" not in str(raised.value)


def test_a_certificate_that_cannot_be_used_is_named(certificate, tmp_path):
    with pytest.raises(UserError, match=r"--tls-key .*missing"):
        tls_context(Settings("", tls_cert=certificate[0], tls_key=tmp_path / "none.pem"))
    with pytest.raises(UserError, match="must be a PEM certificate and its key"):
        tls_context(Settings("", tls_cert=certificate[1], tls_key=certificate[0]))
