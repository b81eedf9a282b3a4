"""OTLP over HTTP and gRPC, and its two encodings."""
