"""How looptally's commands open a URL that may be sent a token."""

import urllib.request
from urllib.parse import SplitResult

from looptally.client.destination import is_loopback


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect would carry the token to another host."""

    def redirect_request(self, *_: object) -> None:
        return None


def opener_for(url: SplitResult) -> urllib.request.OpenerDirector:
    return urllib.request.build_opener(urllib.request.ProxyHandler({} if is_loopback(url) else None), _NoRedirects)
