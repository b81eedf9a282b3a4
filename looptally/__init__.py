"""The application: wiring, query API, pages, command line and session catalog.

Internal: the supported interfaces are the commands, the routes and the stored data.
"""

__all__: list[str] = []
