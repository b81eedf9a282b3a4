"""Sends the filtered, canonical spans on as OTLP."""

from looptally.forwarding.forwarder import Forwarder

__all__ = ["Forwarder"]
