"""The answers of a server, through its API."""

from contextlib import suppress
from urllib.parse import quote, urlencode

import msgspec

from looptally.http_client import HttpClient, NoReplyError, Reply
from looptally.text import one_line
from looptally.urls import base_url
from mapping.canonical import rfc3339
from mapping.lenient_json import try_decode
from mapping.model.errors import UserError
from storage.reports.parameters import MAX_LIMIT, CursorExpiredError, NotFoundError, Range
from storage.reports.report import A, Q, Report

_TIMEOUT_SECONDS = 60
_LONGEST_ANSWER_BYTES = 2**30
_LONGEST_PROBLEM_BYTES = 2000
_NOT_LOOPTALLY = "{} does not answer as looptally does; --url takes its HTTP port"
_ADVICE = {
    "garbled": _NOT_LOOPTALLY,
    **dict.fromkeys(("tls", "untrusted"), "TLS failed with {}; SSL_CERT_FILE names a certificate to trust"),
}


class _ErrorAnswer(msgspec.Struct):
    message: str


class RemoteReader:
    def __init__(self, address: str, token: str | None) -> None:
        self.location = base_url(address, "--url")
        if token and not (token.isascii() and token.isprintable()):
            raise UserError("--token takes printable ASCII")
        self._client = HttpClient(_TIMEOUT_SECONDS, _LONGEST_ANSWER_BYTES)
        self._headers = {"authorization": f"Bearer {token}".strip()} if token else {}

    def close(self) -> None:
        self._client.close()

    def ask(self, report: Report[Q, A], query: Q) -> A:
        given = query.given()
        route = report.route.format(id=quote(given.pop("id", ""), safe=""))
        if isinstance(query, Range):
            # Else the server would work `since=1h` out anew for every page.
            given |= {name: rfc3339(at) for name, at in (("since", query.start), ("until", query.end)) if name in given}
        if "limit" in given:
            given["limit"] = min(given["limit"], MAX_LIMIT)
        reply = self.send(f"/api/v1/{route}?{urlencode(given, doseq=True)}", {})
        if reply.status != 200:
            raise self.refusal(reply, "a read token", "LOOPTALLY_TOKEN", is_lookup=route.startswith("loops/"))
        with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            answer: A = msgspec.json.decode(reply.body)
            # Only checked, so that the fields of a newer server stay in.
            msgspec.convert(answer, report.answer)
            return answer
        raise UserError(_NOT_LOOPTALLY.format(self.location))

    def send(self, path: str, headers: dict[str, str], body: bytes | None = None) -> Reply:
        try:
            return self._client.send(self.location + path, self._headers | headers, body)
        except NoReplyError as error:
            advice = _ADVICE.get(error.fault, "no answer from {}; is `looptally serve` running there?")
            raise UserError(advice.format(self.location)) from None

    def refusal(self, reply: Reply, wanted_token: str, variable: str, *, is_lookup: bool = False) -> UserError:
        if reply.status == 401:
            fault = "does not know this token" if self._headers else f"wants {wanted_token}"
            return UserError(f"{self.location} {fault}; give one with --token or {variable}")
        problem = try_decode(msgspec.json.Decoder(_ErrorAnswer).decode, reply.body[:_LONGEST_PROBLEM_BYTES])
        message = one_line(problem.message) if problem else ""
        if reply.status == 404 and is_lookup and message:
            return NotFoundError(message)
        if reply.status == 410:
            return CursorExpiredError(message)
        if reply.status == 404 or not message:
            return UserError(f"{self.location} answered {reply.status}; --url takes the address of looptally's pages")
        return UserError(f"{self.location} answered {reply.status}: {message}")
