"""Puts a report's question to a store or to a server."""
