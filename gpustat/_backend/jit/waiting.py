"""Tells the user when the wait is for the compiler."""

import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from gpustat._backend import settings

PATIENCE = 2.0  # Seconds of compiling for one family that pass without a word.

_spent = defaultdict[str, float](float)
_told = set[str]()


@contextmanager
def explained(family: str, is_cached: bool) -> Iterator[None]:
    """Around the making of a kernel. Each family gets at most one line in a process."""
    if is_cached or family in _told or settings.current().progress is False:
        yield
        return
    timer, start = threading.Timer(PATIENCE - _spent[family], _tell, [family]), time.monotonic()
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
        _spent[family] += time.monotonic() - start


def _tell(family: str) -> None:
    if family not in _told and sys.stderr:
        _told.add(family)
        print(
            f"gpustat: compiling {family.strip('_')} kernels for this CPU. It takes some seconds, "
            "and later runs find them in the cache.",
            file=sys.stderr,
        )
