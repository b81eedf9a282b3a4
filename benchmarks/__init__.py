"""Benchmarks. Each module runs as `python -m benchmarks.<name>`, and `make bench` runs them all."""
