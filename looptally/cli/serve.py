"""`looptally serve` and `looptally demo`."""

import signal
import sys
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

import click

from looptally.cli.command import command, flag, option
from looptally.cli.options import CLAUDE_DIR, DB, KEPT_NAMES, PATH, PRICES, port
from looptally.cli.people import kept_names
from looptally.config import GRPC_PORT, HTTP_PORT, claude_folder, store_location
from mapping.model.errors import UserError
from receiver.access import Access
from storage.reports.time_ranges import age_in_seconds
from storage.store import Store


class _Header(click.ParamType[str]):
    name = "header"
    # A header's value may hold spaces, so the variable has one header a line.
    envvar_list_splitter = "\n"


@command(
    DB,
    option(
        "host", "The address to listen on. Any but loopback needs tokens or --no-auth.", "HOST", default="127.0.0.1"
    ),
    port("http-port", f"OTLP/HTTP, the API and the pages. Default: {HTTP_PORT}.", default=HTTP_PORT),
    port("grpc-port", f"OTLP/gRPC. Default: {GRPC_PORT}.", default=GRPC_PORT),
    flag("history", "Also import transcripts, and keep doing so as they grow."),
    option("history-realm", "Their realm, if there are several ingest tokens.", "NAME"),
    flag("titles", "Show titles and prompts on the pages. They are never stored."),
    CLAUDE_DIR,
    KEPT_NAMES,
    PRICES,
    option("retain", "Remove what is older, such as 90d.", "AGE"),
    option(
        "spool-size",
        "How much may wait on disk while PostgreSQL is away. Default: 1024; 0 for none.",
        "MIB",
        type=click.IntRange(min=0),
        default=1024,
    ),
    option("log-format", "How to write log lines.", type=click.Choice(["text", "json"])),
    option("ingest-token", "Lets a sender write to the realm NAME.", "NAME=TOKEN", multiple=True),
    option("ingest-token-file", "The same, one a line.", "FILE", type=PATH),
    option("read-token", "Reads every realm; as REALM,REALM=TOKEN only those.", "TOKEN", multiple=True),
    option("read-token-file", "The same, one a line.", "FILE", type=PATH),
    flag("any-user", "With no tokens, let in the other users of this machine too."),
    flag("no-auth", "Let everyone in with no token: other users, and other machines."),
    option("tls-cert", "A PEM certificate for both ports.", "FILE", type=PATH),
    option("tls-key", "Its key.", "FILE", type=PATH),
    option("forward", "Send the filtered spans on as OTLP.", "URL"),
    option("forward-header", "A header to send with them, as KEY=VALUE.", "HEADER", multiple=True, type=_Header()),
    option(
        "forward-cache-write-key",
        "The name for cache writes there.",
        type=click.Choice(["cache_creation", "cache_write"]),
        default="cache_creation",
    ),
)
def serve(**options: Any) -> None:
    """Receive telemetry, and serve the API and the pages.

    Examples:
      looptally serve
      looptally serve --history --keep project --retain 90d
      looptally serve --host 0.0.0.0 --ingest-token-file senders.txt
    """
    # Loaded late, since the list of commands would otherwise wait for these modules.
    from looptally.forwarding import Destination
    from looptally.server import running
    from looptally.server.settings import Settings

    given = SimpleNamespace(**options)
    destination = None
    if given.forward:
        destination = Destination(given.forward, given.forward_header, given.forward_cache_write_key)
    elif given.forward_header:
        raise UserError("--forward-header needs --forward URL")
    settings = Settings(
        db=store_location(given.db),
        host=given.host.strip("[]"),
        http_port=given.http_port,
        grpc_port=given.grpc_port,
        keep=kept_names(given.keep, given.label, given.person_key_file, needs_key=True),
        prices=given.prices,
        transcripts_folder=claude_folder(given.claude_dir) if given.history else None,
        transcripts_realm=given.history_realm,
        titles_folder=claude_folder(given.claude_dir) if given.titles else None,
        retain_seconds=age_in_seconds(given.retain, "--retain") if given.retain else None,
        spool_bytes=given.spool_size * 2**20,
        access=Access(
            [*given.ingest_token, *filter(None, [given.ingest_token_file])],
            [*given.read_token, *filter(None, [given.read_token_file])],
            any_user=given.any_user or given.no_auth,
        ),
        no_auth=given.no_auth,
        tls_cert=given.tls_cert,
        tls_key=given.tls_key,
        destination=destination,
        json_logs=given.log_format == "json",
    )
    running.serve(settings)


# The first variable names the key in the settings file, so the file's `http-port` does not apply to the demo.
_PORT_VARIABLES = ["LOOPTALLY_DEMO_HTTP_PORT", "LOOPTALLY_HTTP_PORT"]


@command(port("http-port", "The pages' port.", default=0, envvar=_PORT_VARIABLES))
def demo(http_port: int) -> None:
    """Serve the pages on two weeks of generated activity.

    It uses a temporary store and by default a free port, so it never meets your own data or a running `serve`.

    Examples:
      looptally demo
      looptally demo --http-port 8000
    """
    # Loaded late, since the list of commands would otherwise wait for these modules.
    from looptally.demo.feed import KEEP, Feed
    from looptally.server import running
    from looptally.server.settings import Settings

    # The folder must also go when the command is ended before it serves, or its terminal is closed.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    if sys.platform != "win32":
        signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))
    print("Generating two weeks of activity...", flush=True)
    with TemporaryDirectory(prefix="looptally-demo-") as name:
        db, claude_folder = str(Path(name, "demo.db")), Path(name, "claude")
        with Store(db) as store, closing(Feed(store, claude_folder, time.time())):
            running.serve(
                Settings(db, http_port=http_port, grpc_port=0, keep=KEEP, titles_folder=claude_folder, is_demo=True)
            )
