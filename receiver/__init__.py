"""Ways in: OTLP over gRPC and HTTP, transcripts and export files."""
