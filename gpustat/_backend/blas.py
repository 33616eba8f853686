"""Holds NumPy's and SciPy's BLAS to the `threads` setting while our calls run."""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

from gpustat._backend import settings


class _SharedLimit:
    """BLAS has one limit for the whole process, so calls that overlap get the lowest of theirs."""

    def __init__(self) -> None:
        self._lock, self._requests = threading.Lock(), list[int]()
        self._original: Any = None

    @contextmanager
    def hold(self, threads: int) -> Iterator[None]:
        with self._lock:
            self._requests.append(threads)
            limiter = _libraries().limit(limits=min(self._requests))
            if len(self._requests) == 1:
                self._original = limiter
        try:
            yield
        finally:
            with self._lock:
                self._requests.remove(threads)
                if self._requests:
                    _libraries().limit(limits=min(self._requests))
                else:
                    self._original.restore_original_limits()


@cache
def _libraries() -> Any:
    return ThreadpoolController().select(user_api="blas")


def blas_threads() -> AbstractContextManager[None]:
    return _limit.hold(settings.thread_count())


_limit = _SharedLimit()

if hasattr(os, "register_at_fork"):  # Another thread may have held the lock.
    os.register_at_fork(after_in_child=lambda: setattr(_limit, "_lock", threading.Lock()))
