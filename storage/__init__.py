"""Records, the ledger derived from them, and the queries on both.

Internal: the supported interfaces are the commands, the routes and the stored data.
"""

__all__: list[str] = []
