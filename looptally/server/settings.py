"""Everything that `serve` was told, checked before anything is opened."""

from dataclasses import dataclass, field
from pathlib import Path

from looptally.forwarding import Destination
from looptally.urls import is_loopback
from mapping.filter.names import Keep
from mapping.model.errors import UserError
from receiver.access import REALM, Access
from storage.delivery import DEFAULT_REALM
from storage.prices.lists import PriceList


@dataclass(frozen=True, repr=False)
class Settings:
    db: str
    host: str = "127.0.0.1"
    http_port: int = 4318
    grpc_port: int = 4317
    keep: Keep = field(default_factory=Keep)
    prices: PriceList | None = None
    transcripts_folder: Path | None = None
    transcripts_realm: str | None = None
    titles_folder: Path | None = None
    retain_seconds: int | None = None
    spool_bytes: int = 0  # 0 for no spool
    access: Access = field(default_factory=Access)
    no_auth: bool = False
    tls_cert: Path | None = None
    tls_key: Path | None = None
    destination: Destination | None = None  # of forwarded spans
    json_logs: bool = False
    is_demo: bool = False

    def __post_init__(self) -> None:
        if not self.on_loopback and self.access.is_open and not self.no_auth:
            raise UserError(
                f"--host {self.host} is open to other machines; give --ingest-token and --read-token, or --no-auth"
            )
        if self.no_auth and not self.access.is_open:
            raise UserError("--no-auth and tokens exclude each other; leave one out")
        if self.titles_folder and not self.on_loopback:
            raise UserError("--titles shows your prompts, so it works only on loopback; leave out --host or --titles")
        if (self.tls_cert is None) != (self.tls_key is None):
            raise UserError("--tls-cert and --tls-key go together")
        if self.http_port == self.grpc_port != 0:
            raise UserError("--http-port and --grpc-port must differ")
        if self.transcripts_realm is not None and not REALM.fullmatch(self.transcripts_realm):
            raise UserError("--history-realm takes a name of up to 64 letters, digits and . _ -")
        if self.transcripts_folder and self.own_realm is None:
            raise UserError(
                "--history needs to know where this machine's telemetry goes, or it would count twice;"
                f" give --history-realm with one of: {', '.join(sorted(self.access.ingest_realms))}"
            )

    @property
    def own_realm(self) -> str | None:
        """The realm of this machine's telemetry, where that is known."""
        realms = self.access.ingest_realms or {DEFAULT_REALM}
        return self.transcripts_realm or (min(realms) if len(realms) == 1 else None)

    @property
    def on_loopback(self) -> bool:
        return is_loopback(self.host)
