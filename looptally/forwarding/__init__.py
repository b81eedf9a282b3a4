"""Sends the filtered, canonical spans on as OTLP."""

from typing import TYPE_CHECKING

__all__ = ["Forwarder"]

if TYPE_CHECKING:
    from looptally.forwarding.forwarder import Forwarder
else:

    def __getattr__(name: str) -> object:
        """Load the store and protobuf only on use, so that importing `status` stays cheap."""
        if name != "Forwarder":
            raise AttributeError(name)
        from looptally.forwarding.forwarder import Forwarder

        return Forwarder
