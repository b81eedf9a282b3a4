"""Keeps the memory that one thread has freed from lying idle while another asks for more."""

import ctypes
import platform

_M_ARENA_MAX = -8  # from glibc's malloc.h


def share_one_heap() -> None:
    """glibc gives each thread a heap, and each of gRPC's would stay as large as the largest message that it read."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
