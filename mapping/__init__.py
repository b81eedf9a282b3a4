"""Pure functions that turn what Claude Code sends and writes into content-free records.

Internal: the supported interfaces are the commands, the routes and the stored data.
"""

__all__: list[str] = []
