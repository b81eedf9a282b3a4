"""A program that keeps a copy of the loops from the feed of changes alone."""

from urllib.parse import urlencode


class Follower:
    def __init__(self, limit=2, **filters):
        self.given, self.loops = filters | {"limit": limit}, {}
        self.changed, self.removed = [], []  # ids, in the last `follow`

    def follow(self, get):
        """Read pages until one is empty, and return the copy. `get` is that of a pipeline, or `over_http(server)`."""
        self.changed, self.removed = [], []
        while True:
            page = get("changes", **self.given)
            self.given["cursor"], loops = page["cursor"], by_id(page["items"])
            assert len(page["items"]) + len(page["removed"]) <= self.given["limit"]
            assert loops.keys().isdisjoint(page["removed"])
            self.changed += loops
            self.removed += page["removed"]
            self.loops = {id: loop for id, loop in self.loops.items() if id not in page["removed"]} | loops
            if not loops and not page["removed"]:
                return self.loops


def by_id(loops):
    return {loop["id"]: loop for loop in loops}


def over_http(server):
    return lambda route, **given: server.get(f"{route}?{urlencode(given)}")
