"""New network, mount and PID namespaces: only loopback can be reached there, and no process outlives the first."""

import os
import socket
import struct

_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


def isolated(*command):
    unshare = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if os.geteuid() != 0:
        unshare += ["--user", "--map-root-user"]
    return [*unshare, *command]


def bring_loopback_up():
    """Call it first thing inside. It fails anywhere else."""
    import fcntl

    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    assert os.getpid() == 1
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
