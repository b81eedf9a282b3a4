"""Settings of the interpreter and the allocator. They change speed and memory, never a result."""

import atexit
import gc
import sys

_M_ARENA_MAX = -8  # from glibc's malloc.h


def collect_garbage_rarely() -> None:
    """Call this once the modules are loaded. `looptally.__main__` turns the collector off until then."""
    # Modules live to the end, so neither later passes nor the last one at exit need to visit their objects.
    gc.freeze()
    atexit.register(gc.freeze)
    # A batch is many objects with no cycles. Rare passes make a large import about 8% faster.
    gc.set_threshold(100_000, 20, 20)
    gc.enable()


def prepare_for_serving() -> None:
    # Loaded late, since every command loads this module.
    import ctypes
    import platform

    # A reply crosses threads several times, and by default may wait 5 ms each time for a thread that folds or renders.
    sys.setswitchinterval(0.0005)
    # glibc gives each thread a heap, and each of gRPC's would stay as large as the largest message that it read.
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
