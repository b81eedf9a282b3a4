"""Ways in: OTLP over gRPC and HTTP, transcripts and export files.

Internal: the supported interfaces are the commands, the routes and the stored data.
"""

__all__: list[str] = []
