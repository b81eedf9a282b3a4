"""Sends the filtered, canonical spans on as OTLP."""
