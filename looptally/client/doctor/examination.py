"""Runs the checks in the order in which telemetry travels."""

from collections.abc import Iterator
from urllib.parse import SplitResult

from looptally.client.doctor.files import check_files
from looptally.client.doctor.finding import Finding
from looptally.client.doctor.receiver import check_arrivals, check_routes, status_url
from looptally.client.doctor.values import check_values, has_headers_helper, routes
from looptally.client.settings import Configuration
from looptally.client.variables import TELEMETRY


def examine(configuration: Configuration, api_url: SplitResult | None, read_token: str | None) -> list[Finding]:
    # The three signals mostly share their faults, and each is said once.
    return list(dict.fromkeys(_findings(configuration, api_url, read_token)))


def _findings(configuration: Configuration, api_url: SplitResult | None, read_token: str | None) -> Iterator[Finding]:
    yield from check_files(configuration)
    of_values = list(check_values(configuration))
    if all(finding.level != "problem" for finding in of_values):
        yield Finding("ok", f"Traces, logs and metrics are turned on in {configuration.place(TELEMETRY)}.")
    yield from of_values

    live_routes = list(routes(configuration))
    of_routes = check_routes(live_routes, has_headers_helper(configuration))
    yield from of_routes
    if api_url is None and live_routes and of_routes[0].level != "problem":
        api_url = status_url(live_routes[0])
        if api_url is None:
            yield Finding("warning", "What has arrived is unknown.", "Give the receiver's HTTP address with --url.")
    if api_url:
        authorities = live_routes[0].authorities if live_routes else ""
        yield from check_arrivals(api_url, read_token, authorities)
