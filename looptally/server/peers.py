"""Whether the receiver can tell its owner from other users. The layers let every package import `receiver.peers`."""

from receiver.peers import can_identify_peers

__all__ = ["can_identify_peers"]
